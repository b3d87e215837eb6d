from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import Config, count, real
from mfjax.models.game import FreeStart, MeanField, ramps_and_bumps


class QuadraticCosts(Config):
    """The coefficients and rewards of the linear-quadratic model, in terms of the gap m_t − x."""

    dt: float = real(default=1.0, above=0)
    """Δ, the length of a step."""
    volatility: float = real(default=1.0, low=0)
    """σ, the size of the noise."""
    mean_reversion: float = real(default=0.0)
    """K, the pull towards the mean."""
    cross_weight: float = real(default=0.01)
    """q, the reward for moving towards the mean."""
    gap_cost: float = real(default=0.5)
    """κ, the running cost of being away from the mean."""
    terminal_cost: float = real(default=1.0)
    """c, the cost of being away from the mean at the end."""

    def drift(self, control: Array, gap: Array) -> Array:
        return (control + self.mean_reversion * gap) * self.dt

    def running_reward(self, control: Array, gap: Array) -> Array:
        return self.dt * (self.cross_weight * control * gap - control**2 / 2 - self.gap_cost * gap**2 / 2)

    def final_reward(self, gap: Array) -> Array:
        return -self.terminal_cost * gap**2 / 2


class LinearQuadratic(QuadraticCosts, FreeStart):
    """Agents on a line pay to move, and pay for being away from the mean m_t.

    x' = x + (a + K (m_t − x)) Δ + σ √Δ ξ, rounded and stopped at the ends, where ξ is a standard normal
    rounded and clamped to −3..3. r = Δ (−a²/2 + q a (m_t − x) − κ (m_t − x)²/2) and g = −c (m_T − x)²/2.

    Source: Laurière et al. (ICML 2022), with the coefficients of OpenSpiel's `mean_field_lin_quad`.
    """

    size: int = count(default=100)
    """The number of positions."""
    max_action: int = count(default=3)
    """Action i is the control a = i − max_action."""

    @property
    def num_states(self) -> int:
        return self.size

    @property
    def num_actions(self) -> int:
        return 2 * self.max_action + 1

    def observe(self, state: Array) -> Array:
        return ramps_and_bumps(state, self.size)

    def gap(self, state: Array, field: MeanField) -> Array:
        return jnp.sum(field.mu[0] * np.arange(self.size, dtype=float)) - state

    def noise(self) -> tuple[Array, Array]:
        """The random displacements [7] and their probabilities [7]."""
        below = [0, *map(NormalDist().cdf, np.arange(-2.5, 3)), 1]
        return self.volatility * jnp.sqrt(self.dt) * np.arange(-3.0, 4), jnp.asarray(np.diff(below))

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        shocks, probabilities = self.noise()
        position = state + self.drift(action - self.max_action, self.gap(state, field)) + shocks
        return jnp.clip(self.nearest(position), 0, self.size - 1).astype(int), probabilities

    def nearest(self, position: Array) -> Array:
        """The nearest state. Halves go to even, and a position within rounding error of a half is one."""
        resolution = 2 ** (jnp.finfo(position.dtype).nmant // 2 + 2)
        return jnp.round(jnp.round(position * resolution) / resolution)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self.running_reward(action - self.max_action, self.gap(state, field))

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return self.final_reward(self.gap(state, field))


class LinearQuadraticMFGLib(LinearQuadratic):
    """MFGLib's small linear-quadratic game, whose drift pulls towards the mean.

    As `linear_quadratic`, on positions centred at 0, but the noise is σ² j √Δ with probability
    ∝ exp(−(σj)²/2) for j = −3..3. Its horizon is MFGLib's T, as the last reward is terminal.

    Source: MFGLib's `linear_quadratic`.
    """

    horizon: int = count(default=3)
    size: int = count(default=11)
    max_action: int = count(default=2)
    dt: float = real(default=0.1, above=0)
    volatility: float = real(default=3.0, low=0)
    mean_reversion: float = real(default=1.0)

    def noise(self) -> tuple[Array, Array]:
        steps = self.volatility * jnp.arange(-3, 4)
        return self.volatility * steps * jnp.sqrt(self.dt), jax.nn.softmax(-(steps**2) / 2)

    def nearest(self, position: Array) -> Array:
        return super().nearest(position - self.size // 2) + self.size // 2
