"""Vehicle repositioning in a city."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from mfjax.config import array, count, real
from mfjax.games.demand import Demand, synthetic_city
from mfjax.models.control import EMPTY, ControlEnvironment
from mfjax.operators.cells import Grid


class Vehicles(ControlEnvironment):
    """A fleet on a square that serves trips and is then moved to match the demand.

    With demand ν, origin-destination matrix Φ, an action in [−1, 1]² and ε ~ N(0, noise²) truncated to the
    square, a step is:

        r_t = −KL(ν ‖ μ_t)
        m = oΦ + μ_t − o,   o = min(μ_t, ν)      the occupied vehicles take their trips
        s' = clip(s + a, 0, 1) + ε               then all move, by a policy that sees m

    A demand with several periods spreads them evenly over the horizon.

    Source: Jusup et al., "Safe Model-Based Multi-Agent Mean-Field Reinforcement Learning", AAMAS 2024.
    """

    demand: Any = None
    """The trips, from `read_trips` or `Demand.from_matrix`. By default it is `synthetic_city()`."""
    horizon: int = count(default=12)
    """T, the number of steps in an episode."""
    noise: float = real(default=0.0175, above=0)
    """The standard deviation of one step's noise on each axis."""
    initial: Any = array(default=None)
    """[S]: the distribution at time 0. By default it is uniform."""

    def completions(self) -> dict[str, Any]:
        return {"demand": synthetic_city()} if self.demand is None else {}

    def scene(self) -> dict[str, Any]:
        bounds = {"bounds": jnp.array(self.demand.bounds)} if hasattr(self.demand, "bounds") else {}
        return super().scene() | {"demand": self.demand.pickups} | bounds

    def validate(self) -> None:
        self.require(
            isinstance(self.demand, Demand),
            f"demand must come from read_trips or Demand.from_matrix, got {type(self.demand).__name__}",
        )
        self.require(
            self.demand.periods <= self.horizon,
            f"the demand has {self.demand.periods} periods, more than the horizon of {self.horizon}",
        )
        super().validate()

    @property
    def grid(self) -> Grid:
        return Grid(self.demand.size, dimensions=2)

    @property
    def action_limit(self) -> np.ndarray:
        return np.ones(2)

    def drift(self, s: Array, mu: Array, a: Array) -> Array:
        return a

    def agent_rewards(self, t: Array, mu: Array, actions: Array) -> Array:
        nu = self.demand.pickups_in(self._period(t))
        return jnp.sum(nu * jnp.log(jnp.maximum(mu, EMPTY)) - xlogy(nu, nu))

    def carry(self, t: Array, mu: Array) -> Array:
        return self._carry(self.demand.deliver, t, mu)

    def carrier(self) -> Callable[[Array, Array], Array]:
        is_own = type(self).carry is Vehicles.carry
        return functools.partial(self._carry, self.demand.delivery()) if is_own else self.carry

    def carry_agents(self, key: Array, t: Array, mu: Array, cells: Array) -> Array:
        hail_key, trip_key = jax.random.split(key)
        hailed = jax.random.uniform(hail_key, cells.shape) * mu[cells] < self._occupied(t, mu)[cells]
        return jnp.where(hailed, self.demand.sample_targets(trip_key, self._period(t), cells), cells)

    def _carry(self, deliver: Callable[[Array, Array], Array], t: Array, mu: Array) -> Array:
        occupied = self._occupied(t, mu)
        return deliver(self._period(t), occupied) + (mu - occupied)

    def _occupied(self, t: Array, mu: Array) -> Array:
        return jnp.minimum(mu, self.demand.pickups_in(self._period(t)))

    def _period(self, t: Array) -> Array:
        return t * self.demand.periods // self.horizon
