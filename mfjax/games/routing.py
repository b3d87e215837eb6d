import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, checked_field, count, flag, is_traced, pairs, real
from mfjax.games.roads import Junction, Links, Roads, numbered, roads_of
from mfjax.models.game import Game, MeanField, given_or
from mfjax.operators.countdown import Countdown
from mfjax.operators.kernels import Kernel

_BRAESS = (("A", "B"), ("A", "C"), ("B", "C"), ("B", "D"), ("C", "D"))
ROUND_NUMBERS = np.array([float(f"{digit}e{power}") for power in range(-15, 15) for digit in (1, 2, 5)])


def _names(value: Any) -> tuple | None:
    names = np.array(value, object)
    return tuple(names.tolist()) if names.ndim == 1 else None


class Routing(Game):
    """Vehicles choose their way through a road network, by default Braess's, and slow each other down.

    A vehicle that enters a link stays ⌊τ/Δ⌋ steps (at least 1). With u the share of all vehicles on that
    link, τ = free_time + slope · (u/capacity)^power. Each step before arrival costs Δ. Action i takes the
    i-th link out of the next junction. The trips to one destination are a population, with their shares' sum
    as its mass.

    State place · (horizon + 1) + w waits w more steps at a place, or has just entered if w = horizon. The
    places are the links, the origins, and "arrived".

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
    """[links]: the extra time on a road that is at its capacity."""
    power: Array | float = array(default=1.0)
    """One number or [links]: the exponent of the load."""
    trips: Links = pairs(default=(("A", "D"),))
    """The journeys that vehicles make, as (origin, destination)."""
    shares: Array | None = array(default=None)
    """[trips]: each trip's share of the vehicles. Equal by default."""
    interpolate: bool = flag(default=False)
    """Draw the stay from the two whole numbers of steps around τ/Δ, with mean τ/Δ, to give derivatives."""
    capacity: Array | float = array(default=1.0)
    """One number or [links]: the share of all vehicles at which a road takes free_time + slope."""
    zones: tuple[Junction, ...] = checked_field((), "static", "a list of junctions", _names)
    """The junctions that no vehicle may pass through. One that enters another trip's zone stays there."""
    by_destination: bool = flag(default=True)
    """If false, each trip is a population and has an origin of its own. The game is the same, but larger."""
    weighted: bool = flag(default=True)
    """If false, each population has mass 1, so that a rare trip counts as much as a common one."""

    def validate(self) -> None:
        self.require(self.links, "links is empty")
        self.require(self.trips, "trips is empty")
        for name in ("free_time", "slope"):
            self.require(
                self.links == _BRAESS or getattr(self, name) is not None, f"your own links need {name}"
            )
            self.require_shape(name, (len(self.links),))
        for name in ("power", "capacity"):
            self.require_shape(name, (), (len(self.links),))
            value = getattr(self, name)
            self.require(is_traced(value) or np.min(value) > 0, "{} must be > 0, got {}", name, value)
        if self.shares is not None:
            self.require_distribution("shares", self.shares, (len(self.trips),))
        for zone in set(self.zones).difference(*self.links):
            self.require(False, "zone {!r} is on no link", zone)
        for trip in np.flatnonzero(np.isinf(self.roads.shortest(np.ones(len(self.links))))):
            self.require(False, "no road leads from {!r} to {!r}", *self.trips[trip])

    def completions(self) -> dict[str, Any]:
        self.validate()
        return {"dt": self._fitting_step()} if self.dt is None else {}

    def require_sound(self) -> None:
        if self.free_time is not None:
            steps = self.roads.shortest(np.maximum(np.floor(self.free_time / self.dt * (1 + 1e-6)), 1))
            self.require(
                steps.max() <= self.horizon,
                "{!r} to {!r} takes {:g} steps on empty roads, but the horizon is {}; {}",
                *self.trips[steps.argmax()],
                steps.max(),
                self.horizon,
                "raise it or dt, or leave dt out",
            )

    def travel_times(self, load: Any) -> Any:
        """[..., links]: τ, when the links hold these shares of all vehicles."""
        free_time = np.array([1, 2, 0.25, 2, 1]) if self.free_time is None else self.free_time
        slope = np.array([1, 0, 0, 0, 1]) if self.slope is None else self.slope
        return free_time + slope * (load / self.capacity) ** self.power

    def loads(self, mu: Array) -> Array:
        """[..., links]: the share of all vehicles on each link, from `mu` [P, ..., S], such as a flow."""
        everyone = jnp.sum(jnp.moveaxis(mu, 0, -2) * self._sizes[:, None], -2)
        by_place = everyone.reshape(*mu.shape[1:-1], *self.layout).sum(-1)
        return by_place[..., : len(self.links)]

    def _fitting_step(self) -> Any:
        """The least of 1, 2, 5, 10, ... with which the horizon outlasts each trip on full roads by 25%."""
        times = self.travel_times(1.0).clip(0)
        xp: Any = jnp if is_traced(times) else np
        longest = self.roads.shortest(times).max()
        least = 1.25 * xp.where(longest > 0, longest, 1) / self.horizon
        step = xp.where(least * (1 - 1e-6) <= ROUND_NUMBERS, ROUND_NUMBERS, np.inf).min()
        if is_traced(step):
            return step
        if longest > 10 * self.roads.shortest(self.travel_times(self.capacity).clip(0)).max():
            message = f"Routing: dt = {step:g} allows for all vehicles on one road, far beyond its capacity"
            warnings.warn(f"{message}; pass a dt that is shorter than most links", stacklevel=6)
        return float(step)

    @property
    def roads(self) -> Roads:
        return roads_of(self.links, self.trips, self.zones)

    @property
    def _populations(self) -> np.ndarray:
        """[trips]: the population of each."""
        return self.roads.bound_for if self.by_destination else np.arange(len(self.trips))

    @property
    def _origins(self) -> tuple[Any, np.ndarray]:
        """The junctions that are places, and each trip's index among them."""
        origins = self.roads.origins
        return numbered(origins.tolist()) if self.by_destination else (origins, np.arange(len(origins)))

    @property
    def _shares(self) -> Array:
        return given_or(self.shares, np.full(len(self.trips), 1 / len(self.trips)))

    @property
    def _sizes(self) -> Array:
        """[P]: each population's share of the vehicles."""
        return jnp.bincount(self._populations, self._shares, length=self.num_populations)

    @property
    def num_populations(self) -> int:
        return int(self._populations.max()) + 1

    @property
    def masses(self) -> Array:
        return self._sizes if self.weighted else jnp.ones(self.num_populations)

    @property
    def layout(self) -> tuple[int, ...]:
        return (len(self.links) + len(self._origins[0]) + 1, self.horizon + 1)

    @property
    def num_states(self) -> int:
        return self.layout[0] * self.layout[1]

    @property
    def num_actions(self) -> int:
        return self.roads.exits.shape[1]

    def exits(self) -> np.ndarray:
        """[places, A]: the links that leave the junction at the end of each place, padded with −1."""
        roads = self.roads
        after_links = np.where(roads.through[roads.heads, None], roads.exits[roads.heads], -1)
        return np.vstack([after_links, roads.exits[self._origins[0]], np.full(self.num_actions, -1)])

    def legal(self, state: Array) -> Array:
        return jnp.asarray((self.exits() >= 0) | (np.arange(self.num_actions) == 0))[state // self.layout[1]]

    def observe(self, state: Array) -> Array:
        place, wait = jnp.divmod(state, self.layout[1])
        return jnp.append(jax.nn.one_hot(place, self.layout[0]), jnp.stack([wait / self.horizon, wait == 0]))

    def initial_distribution(self) -> Array:
        states = (len(self.links) + self._origins[1]) * self.layout[1]
        shares = jnp.where(self._sizes[self._populations] > 0, self._shares, 1)  # No mass still has a law.
        start = jnp.zeros((self.num_populations, self.num_states)).at[self._populations, states].add(shares)
        return start / start.sum(-1, keepdims=True)

    def _waits(self, field: MeanField) -> tuple[Array, Array]:
        """The steps that a newcomer may have to wait, and their probabilities, each [places, K]."""
        steps = self.travel_times(self.loads(field.mu)) / self.dt
        # A whole number of steps survives rounding.
        steps = steps if self.interpolate else jnp.floor(steps * (1 + 1e-6))
        wait = jnp.pad(jnp.clip(steps - 1, 0, self.horizon), (0, self.layout[0] - len(self.links)))[:, None]
        if not self.interpolate:
            return wait.astype(int), jnp.ones_like(wait)
        around = jnp.minimum(wait.astype(int) + jnp.arange(2), self.horizon)
        return around, jnp.hstack([1 - wait % 1, wait % 1])

    def _onward(self) -> Array:
        """[P, A, places]: the next state of a vehicle whose wait is over."""
        roads, exits, (places, slots) = self.roads, self.exits().T, self.layout
        goals = roads.destinations if self.by_destination else roads.destinations[roads.bound_for]
        finished = goals[:, None, None] == np.hstack([roads.heads, self._origins[0], -1])
        options = [self._arrived, exits * slots + self.horizon]
        return jnp.asarray(np.select([finished, exits >= 0], options, slots * np.arange(places)))

    @property
    def _arrived(self) -> int:
        return self.num_states - self.layout[1]

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        place, slot = jnp.divmod(state, self.layout[1])
        waits, odds = (table[place] for table in self._waits(field))
        waits = jnp.where(slot == self.horizon, waits, slot)
        return jnp.where(waits > 0, state - slot + waits - 1, self._onward()[population, action, place]), odds

    def without_jumps(self) -> Self:
        return self.replace(interpolate=True)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        successors, odds = self.outcomes(t, population, state, action, field)
        return jnp.sum(odds * self.terminal_reward(population, successors, field))

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return -self.dt * (state < self._arrived)

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        if self.overrides(Routing, "outcomes"):
            return super().kernel(t, field)
        return Countdown(*self._waits(field), self._onward())

    def reward_table(self, t: Array, field: MeanField) -> Array:
        if self.overrides(Routing, "reward"):
            return super().reward_table(t, field)
        return self.kernel(t, field).pull(self.terminal_table(field))
