from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real, saved
from mfjax.games.linear_quadratic import QuadraticCosts
from mfjax.models.game import ramps
from mfjax.models.simulator import Simulator


@saved
class Moments(NamedTuple):
    mean: Array
    variance: Array


class ContinuousLinearQuadratic(QuadraticCosts, Simulator):
    """The linear-quadratic game on the real line, as a simulator.

    x' = x + (a + K (m_t − x)) Δ + σ √Δ ξ with ξ standard normal, and the rewards of `linear_quadratic`.
    x_0 is normal. With free controls, the equilibrium is linear in m_t − x and solves a Riccati equation.

    Source: the model of `linear_quadratic`, without its grid.
    """

    dt: float = real(default=0.2, above=0)
    volatility: float = real(default=0.5, low=0)
    actions: int = count(default=21, low=2)
    """The number of controls, evenly spaced."""
    max_control: float = real(default=2.0, above=0)
    """The largest |a|."""
    initial_mean: float = real(default=1.0)
    """The mean of x_0."""
    initial_deviation: float = real(default=1.0, above=0)
    """The standard deviation of x_0."""

    @property
    def num_actions(self) -> int:
        return self.actions

    def control(self, action: Array) -> Array:
        return self.max_control * (2 * action / (self.actions - 1) - 1)

    def reset(self, key: Array, population: Array) -> Array:
        return self.initial_mean + self.initial_deviation * jax.random.normal(key)

    def step(
        self, key: Array, t: Array, population: Array, state: Array, action: Array, field: Moments
    ) -> Array:
        noise = self.volatility * jnp.sqrt(self.dt) * jax.random.normal(key)
        return state + self.drift(self.control(action), field.mean - state) + noise

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: Moments) -> Array:
        return self.running_reward(self.control(action), field.mean - state)

    def terminal_reward(self, population: Array, state: Array, field: Moments) -> Array:
        return self.final_reward(field.mean - state)

    def observe(self, state: Array) -> Array:
        standard = (state - self.initial_mean) / self.initial_deviation
        return jnp.append(ramps(2 * standard + 6, 13), standard)

    def summarise(self, states: Array, actions: Array) -> Moments:
        return Moments(states.mean(), states.var())
