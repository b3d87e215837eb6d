import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, pairs, real
from mfjax.games.base import Game, MeanField, given_or
from mfjax.numerics import once

Links = tuple[tuple[str, str], ...]
_BRAESS = (("A", "B"), ("A", "C"), ("B", "C"), ("B", "D"), ("C", "D"))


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
    dt: float = real(default=0.05, above=0)
    """Δ, the length of a step."""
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

    def validate(self) -> None:
        for name in ("free_time", "slope"):
            self.require(
                self.links == _BRAESS or getattr(self, name) is not None, f"your own links need {name}"
            )
            self.require_shape(name, (len(self.links),))
        self.require(self.trips, "trips is empty")
        if self.shares is not None:
            self.require_distribution("shares", self.shares, (len(self.trips),))
        for origin, destination in self.trips:
            reached = {origin}
            for _ in self.links:
                reached |= {end for start, end in self.links if start in reached}
            self.require(destination in reached, "no road leads from {!r} to {!r}", origin, destination)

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
        return Routing.legal_table(self)[:, state]

    def legal_table(self) -> Array:
        return self._by_state((self.exits().T >= 0) | (np.arange(self.num_actions)[:, None] == 0))

    def observe(self, state: Array) -> Array:
        place, wait = jnp.divmod(state, self.layout[1])
        return jnp.append(jax.nn.one_hot(place, self.layout[0]), jnp.stack([wait / self.horizon, wait == 0]))

    def initial_distribution(self) -> Array:
        return jax.nn.one_hot(
            (len(self.links) + np.arange(len(self.trips))) * self.layout[1], self.num_states
        )

    def _waits(self, field: MeanField) -> Array:
        """[places]: the steps that a newcomer must wait."""
        shares = given_or(self.shares, np.full(len(self.trips), 1 / len(self.trips)))
        load = (shares[:, None] * field.mu).reshape(-1, *self.layout).sum((0, 2))[: len(self.links)]
        free_time, slope = given_or(self.free_time, [1, 2, 0.25, 2, 1]), given_or(self.slope, [1, 0, 0, 0, 1])
        time = free_time + slope * load**self.power
        steps = jnp.floor(time / self.dt * (1 + 1e-6))  # A whole number of steps survives rounding.
        return once(jnp.pad(jnp.clip(steps - 1, 0, self.horizon), (0, len(self.trips) + 1))).astype(int)

    def _by_state(self, by_place: np.ndarray) -> Array:
        """[..., places] → [..., S]. Indexed by the state itself, a table needs no gather."""
        return jnp.asarray(by_place.repeat(self.layout[1], -1))

    def _onward(self) -> np.ndarray:
        """[P, A, places]: the next state of a vehicle whose wait is over."""
        exits, (places, slots) = self.exits().T, self.layout
        finished = np.array([[[end in (goal, None) for end in self.junctions]] for _, goal in self.trips])
        options = [self._arrived, exits * slots + self.horizon]
        return np.select([finished, exits >= 0], options, slots * np.arange(places))

    def _next(self, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        place, slot = (jnp.asarray(x)[state] for x in np.divmod(np.arange(self.num_states), self.layout[1]))
        wait = jnp.where(slot == self.horizon, self._waits(field)[place], slot)
        onward = self._by_state(self._onward())[population, action, state]
        return jnp.where(wait > 0, state - slot + wait - 1, onward)

    @property
    def _arrived(self) -> int:
        return self.num_states - self.layout[1]

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return self._next(population, state, action, field)[None], jnp.ones(1)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self.terminal_reward(population, self._next(population, state, action, field), field)

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return -self.dt * (state < self._arrived)
