import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.games.continuous_linear_quadratic import Moments
from mfjax.games.linear_quadratic import QuadraticCosts
from mfjax.models.noise import CommonNoise
from mfjax.models.simulator import Simulator


class WhiteNoise(CommonNoise):
    """z_0 = 0, and then independent standard normals."""

    def reset(self, key: Array) -> Array:
        return jnp.zeros(())

    def step(self, key: Array, t: Array, z: Array) -> Array:
        return jax.random.normal(key)


class SystemicRisk(QuadraticCosts, Simulator):
    """Banks lend and borrow to keep their log-reserves x near the mean m_t, and a common shock hits them all.

    x' = x + (a + K (m_t − x)) Δ + σ √Δ (ρ z_{t+1} + √(1 − ρ²) ξ), with z and ξ standard normal, and the
    rewards of `linear_quadratic`. x_0 is normal. Where the bounds are idle, the equilibrium is linear in
    m_t − x and solves a Riccati equation.

    Source: the model of Carmona, Fouque and Sun (2015), in discrete time. Their a, q, ε and c are
    `mean_reversion`, `cross_weight`, `gap_cost` and `terminal_cost`.
    """

    horizon: int = count(default=25)
    dt: float = real(default=0.04, above=0)
    volatility: float = real(default=0.5, low=0)
    mean_reversion: float = real(default=1.0)
    cross_weight: float = real(default=1.0)
    gap_cost: float = real(default=10.0)
    terminal_cost: float = real(default=0.5)
    correlation: float = real(default=0.5, low=-1, high=1)
    """ρ, the weight of the common shock."""
    initial_mean: float = real(default=1.0)
    """The mean of x_0."""
    initial_deviation: float = real(default=0.5, low=0)
    """The standard deviation of x_0."""
    max_control: float = real(default=20.0, above=0)
    """The largest |a|."""

    common = WhiteNoise()

    @property
    def action_bounds(self) -> tuple[float, float]:
        return -self.max_control, self.max_control

    def reset(self, key: Array, population: Array) -> Array:
        return self.initial_mean + self.initial_deviation * jax.random.normal(key)

    def step(
        self, key: Array, t: Array, population: Array, state: Array, action: Array, field: Moments
    ) -> Array:
        shock = self.correlation * self.next_z + jnp.sqrt(1 - self.correlation**2) * jax.random.normal(key)
        return state + self.drift(action, field.mean - state) + self.volatility * jnp.sqrt(self.dt) * shock

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: Moments) -> Array:
        return self.running_reward(action, field.mean - state)

    def terminal_reward(self, population: Array, state: Array, field: Moments) -> Array:
        return self.final_reward(field.mean - state)

    def observe(self, state: Array) -> Array:
        return state[None]

    def summarise(self, states: Array, actions: Array) -> Moments:
        return Moments(states.mean(), states.var())
