from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, flag, is_traced, pairs, real
from mfjax.models.game import Game, MeanField, given_or

Links = tuple[tuple[str, str], ...]
_BRAESS = (("A", "B"), ("A", "C"), ("B", "C"), ("B", "D"), ("C", "D"))
_ROUND_NUMBERS = np.array([float(f"{digit}e{power}") for power in range(-15, 15) for digit in (1, 2, 5)])


class Routing(Game):
    """Vehicles choose their way through a road network, by default Braess's, and slow each other down.

    A vehicle that enters a link stays ⌊τ/Δ⌋ steps (at least 1), with τ = free_time + slope · u^power and u
    the share of all vehicles on that link. Each step before arrival costs Δ. Action i takes the i-th link
    out of the next junction. Each trip is a population.

    State place · (horizon + 1) + w waits w more steps at a place, or has just entered if w = horizon. The
    places are the links, each trip's origin, and "arrived".

    Source: Cabannes et al. (AAMAS 2022), as in OpenSpiel's `mfg_dynamic_routing`.
    """

    horizon: int = count(default=100)
    dt: float = real(default=None, above=0)
    """Δ, the length of a step. By default a round number that lets every trip end within the horizon."""
    links: Links = pairs(default=_BRAESS)
    """The roads, as (from, to) by the junctions' names."""
    free_time: Array | None = array(default=None)
    """[links]: the travel time on an empty road."""
    slope: Array | None = array(default=None)
    """[links]: the extra time when everyone is on it."""
    power: float = real(default=1.0, above=0)
    """The exponent of the load."""
    trips: Links = pairs(default=(("A", "D"),))
    """(origin, destination) of each population."""
    shares: Array | None = array(default=None)
    """[trips]: each trip's share of the vehicles. Equal by default."""
    interpolate: bool = flag(default=False)
    """Draw the stay from the two whole numbers of steps around τ/Δ, with mean τ/Δ, to give derivatives."""

    def validate(self) -> None:
        for name in ("free_time", "slope"):
            self.require(
                self.links == _BRAESS or getattr(self, name) is not None, f"your own links need {name}"
            )
            self.require_shape(name, (len(self.links),))
        self.require(self.trips, "trips is empty")
        if self.shares is not None:
            self.require_distribution("shares", self.shares, (len(self.trips),))
        for trip, links in zip(self.trips, self._shortest(np.ones(len(self.links))), strict=True):
            self.require(np.isfinite(links), "no road leads from {!r} to {!r}", *trip)

    def completions(self) -> dict[str, Any]:
        self.validate()
        return {"dt": self._fitting_step()} if self.dt is None else {}

    def require_sound(self) -> None:
        if self.free_time is not None:
            steps = self._shortest(np.maximum(np.floor(self.free_time / self.dt * (1 + 1e-6)), 1))
            for trip, needed in zip(self.trips, steps, strict=True):
                advice = f"the horizon is {self.horizon}; raise it or dt, or leave dt out"
                self.require(
                    needed <= self.horizon,
                    "{!r} to {!r} takes {:g} steps on empty roads, but {}",
                    *trip,
                    needed,
                    advice,
                )

    def _times(self) -> tuple[Any, Any]:
        """The free time and the slope of each link."""
        return (
            np.array([1, 2, 0.25, 2, 1]) if self.free_time is None else self.free_time,
            np.array([1, 0, 0, 0, 1]) if self.slope is None else self.slope,
        )

    def _shortest(self, lengths: Any) -> list:
        """Of each trip, the length of the shortest route, from those of the links, which may be traced."""
        index = {
            name: i for i, name in enumerate({name for pair in self.links + self.trips for name in pair})
        }
        ends = tuple(np.array([[index[name] for name in link] for link in self.links], int).reshape(-1, 2).T)
        distance: Any = np.where(np.eye(len(index)), 0, np.inf)
        if is_traced(lengths):
            distance = jnp.asarray(distance).at[ends].min(lengths)
        else:
            np.minimum.at(distance, ends, lengths)
        for via in index.values():
            distance = distance.clip(max=distance[:, via, None] + distance[via])
        return [distance[index[origin], index[destination]] for origin, destination in self.trips]

    def _fitting_step(self) -> Any:
        """The least of 1, 2, 5, 10, ... with which the horizon outlasts each trip on full roads by 25%."""
        xp: Any = jnp if is_traced(self.free_time, self.slope) else np
        longest = xp.stack(self._shortest(xp.add(*self._times()).clip(0))).max()
        least = 1.25 * xp.where(longest > 0, longest, 1) / self.horizon
        step = xp.where(least * (1 - 1e-6) <= _ROUND_NUMBERS, _ROUND_NUMBERS, np.inf).min()
        return step if is_traced(step) else float(step)

    @property
    def num_populations(self) -> int:
        return len(self.trips)

    @property
    def junctions(self) -> list[str | None]:
        """The junction at the end of each place."""
        return [end for _, end in self.links] + [origin for origin, _ in self.trips] + [None]

    @property
    def layout(self) -> tuple[int, ...]:
        return (len(self.junctions), self.horizon + 1)

    @property
    def num_states(self) -> int:
        return self.layout[0] * self.layout[1]

    @property
    def num_actions(self) -> int:
        return self.exits().shape[1]

    def exits(self) -> np.ndarray:
        """[places, A]: the links that leave each place's junction, padded with −1."""
        leaving = [[i for i, (start, _) in enumerate(self.links) if start == end] for end in self.junctions]
        most = max(1, *map(len, leaving))
        return np.array([row + [-1] * (most - len(row)) for row in leaving])

    def legal(self, state: Array) -> Array:
        return jnp.asarray((self.exits() >= 0) | (np.arange(self.num_actions) == 0))[state // self.layout[1]]

    def observe(self, state: Array) -> Array:
        place, wait = jnp.divmod(state, self.layout[1])
        return jnp.append(jax.nn.one_hot(place, self.layout[0]), jnp.stack([wait / self.horizon, wait == 0]))

    def initial_distribution(self) -> Array:
        return jax.nn.one_hot(
            (len(self.links) + np.arange(len(self.trips))) * self.layout[1], self.num_states
        )

    def _waits(self, field: MeanField) -> Array:
        """[places]: the steps that a newcomer must wait, a whole number unless interpolated."""
        shares = given_or(self.shares, np.full(len(self.trips), 1 / len(self.trips)))
        load = (shares[:, None] * field.mu).reshape(-1, *self.layout).sum((0, 2))[: len(self.links)]
        free_time, slope = self._times()
        time = free_time + slope * load**self.power
        steps = time / self.dt * (1 + 1e-6)  # A whole number of steps survives rounding.
        steps = steps if self.interpolate else jnp.floor(steps)
        return jnp.pad(jnp.clip(steps - 1, 0, self.horizon), (0, len(self.trips) + 1))

    def _by_state(self, by_place: np.ndarray) -> Array:
        """[..., places] → [..., S]."""
        return jnp.asarray(by_place.repeat(self.layout[1], -1))

    def _onward(self) -> np.ndarray:
        """[P, A, places]: the next state of a vehicle whose wait is over."""
        exits, (places, slots) = self.exits().T, self.layout
        finished = np.array([[[end in (goal, None) for end in self.junctions]] for _, goal in self.trips])
        options = [self._arrived, exits * slots + self.horizon]
        return np.select([finished, exits >= 0], options, slots * np.arange(places))

    @property
    def _arrived(self) -> int:
        return self.num_states - self.layout[1]

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        slot = state % self.layout[1]
        wait = jnp.repeat(self._waits(field), self.layout[1])[state]
        waits, odds = wait.astype(int)[None], jnp.ones(1)
        if self.interpolate:
            waits, odds = (
                jnp.minimum(waits + jnp.arange(2), self.horizon),
                jnp.stack([1 - wait % 1, wait % 1]),
            )
        waits = jnp.where(slot == self.horizon, waits, slot)
        onward = self._by_state(self._onward())[population, action, state]
        return jnp.where(waits > 0, state - slot + waits - 1, onward), odds

    def without_jumps(self) -> Self:
        return self.replace(interpolate=True)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        successors, odds = self.outcomes(t, population, state, action, field)
        return jnp.sum(odds * self.terminal_reward(population, successors, field))

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return -self.dt * (state < self._arrived)
