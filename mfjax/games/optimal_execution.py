from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, is_traced, real, saved
from mfjax.models.simulator import Simulator


@saved
class Market(NamedTuple):
    mean: Array
    """The mean inventory."""
    variance: Array
    rate: Array
    """The mean rate of trading. At time T it repeats the last."""


class OptimalExecution(Simulator):
    """Traders unwind an inventory x, and the price drifts with the crowd's mean rate of trading ā_t.

    x' = x + a Δ + σ √Δ ξ with ξ standard normal, r = Δ (α ā_t x − κ a² − φ x²) and g = −A x². The first term
    is what the inventory gains as the price moves. x_0 is normal. Where the bounds are idle, the equilibrium
    is affine in x.

    Source: the trade crowding of Cardaliaguet and Lehalle (2018), in discrete time. They have σ = 0.
    """

    horizon: int = count(default=25)
    dt: float = real(default=0.08, above=0)
    """Δ, the length of a step."""
    permanent_impact: float = real(default=0.4)
    """α, the drift of the price for each unit of the crowd's rate."""
    temporary_impact: float = real(default=0.2, above=0)
    """κ, the cost of trading fast."""
    risk_aversion: float = real(default=0.1, low=0)
    """φ, the running cost of holding."""
    terminal_cost: float = real(default=1.0, low=0)
    """A, the cost of what is left at the end."""
    volatility: float = real(default=0.0, low=0)
    """σ, the size of the orders that a trader's own clients add."""
    initial_mean: float = real(default=10.0)
    """The mean of x_0."""
    initial_deviation: float = real(default=2.0, low=0)
    """The standard deviation of x_0."""
    min_rate: float = real(default=-30.0)
    """The lowest a, which is the fastest selling."""
    max_rate: float = real(default=10.0)
    """The highest a."""

    def validate(self) -> None:
        ordered = is_traced(self.min_rate, self.max_rate) or jnp.all(self.min_rate < self.max_rate)
        self.require(ordered, "min_rate must be below max_rate")

    @property
    def action_bounds(self) -> tuple[float, float]:
        return self.min_rate, self.max_rate

    def reset(self, key: Array, population: Array) -> Array:
        return self.initial_mean + self.initial_deviation * jax.random.normal(key)

    def step(
        self, key: Array, t: Array, population: Array, state: Array, action: Array, field: Market
    ) -> Array:
        return state + action * self.dt + self.volatility * jnp.sqrt(self.dt) * jax.random.normal(key)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: Market) -> Array:
        cost = self.temporary_impact * action**2 + self.risk_aversion * state**2
        return self.dt * (self.permanent_impact * field.rate * state - cost)

    def terminal_reward(self, population: Array, state: Array, field: Market) -> Array:
        return -self.terminal_cost * state**2

    def observe(self, state: Array) -> Array:
        return state[None]

    def summarise(self, states: Array, actions: Array) -> Market:
        return Market(states.mean(), states.var(), actions.mean())
