import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import count, is_traced, real
from mfjax.models.game import Game, MeanField, ramps_and_bumps, surprisal


class PeriodicAversion(Game):
    """A diffusion on a ring, with a periodic landscape and an aversion to crowds.

    With cell width h = (xmax − xmin)/(size − 1) and θ = 2π (xmin + x h), a jump of m cells earns
    r = Δ [−(m h/Δ)²/2 − aversion · log(μ_t(x)/h) + 2π² (σ sin θ − cos² θ) + 2 sin θ/σ²], and the last jump is
    free. Noise adds e cells with probability ∝ exp(−(e h)²/(2σ²Δ)). μ_0 is uniform.

    Source: Almulla, Ferreira and Gomes (2017), as an agent is paid in OpenSpiel's
    `python_mfg_periodic_aversion`.
    """

    horizon: int = count(default=20)
    size: int = count(default=21, low=2)
    """The number of cells."""
    max_action: int = count(default=10)
    """Jumps and noise span −max_action..max_action cells."""
    dt: float = real(default=0.01, above=0)
    """Δ, the length of a step."""
    volatility: float = real(default=1.0, above=0)
    """σ, the size of the noise."""
    aversion: float = real(default=1.0)
    """The weight of −log of the density."""
    xmin: float = real(default=0.0)
    """The position of the first cell."""
    xmax: float = real(default=1.0)
    """The position of the last cell."""

    def validate(self) -> None:
        self.require(
            is_traced(self.xmin, self.xmax) or np.all(self.xmin < self.xmax), "xmin must be below xmax"
        )

    @property
    def num_states(self) -> int:
        return self.size

    @property
    def num_actions(self) -> int:
        return 2 * self.max_action + 1

    @property
    def width(self) -> float:
        return (self.xmax - self.xmin) / (self.size - 1)

    def observe(self, state: Array) -> Array:
        return ramps_and_bumps(state, self.size)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        jumps = jnp.arange(-self.max_action, self.max_action + 1)
        odds = jax.nn.softmax(-((jumps * self.width / self.volatility) ** 2) / (2 * self.dt))
        return (state + action - self.max_action + jumps) % self.size, odds

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        angle, sigma = 2 * jnp.pi * (self.xmin + state * self.width), self.volatility
        landscape = (
            2 * jnp.pi**2 * (sigma * jnp.sin(angle) - jnp.cos(angle) ** 2) + 2 * jnp.sin(angle) / sigma**2
        )
        speed = jnp.where(t < self.horizon - 1, (action - self.max_action) * self.width / self.dt, 0)
        crowd = self.aversion * surprisal(field.mu[0, state] / self.width, 1e-15)
        return self.dt * (landscape - speed**2 / 2 + crowd)
