import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import count, real
from mfjax.games.line import LineGame
from mfjax.models.game import MeanField
from mfjax.models.noise import MarkovNoise

_SIGNS = (0, 1, -1)
"""What each state of the noise stands for. At time 0 the sign is still unknown."""


class LinearQuadraticMFAX(LineGame):
    """A crowd tries to stay together in a wind whose direction it cannot see.

    With m the mean cell at t + 1, r = −c_action·a² + q·a(m − x) − (κ/2)(m − x)², and the last decision
    pays −(c_term/2)(m − x)² alone. A fair coin gives the sign z. The wind σρξ_t has ξ_t = −10z before
    t = 8, then 0, and 10z after t = 20. Policies see only the mean cell.

    Source: Wibault et al. (2026), as in MFAX's `linear_quadratic`.
    """

    sigma: float = real(default=1.0, low=0)
    """σ, the size of all noise."""
    rho: float = real(default=0.5, low=-1, high=1)
    """ρ. The wind is σρξ, and an agent's own slip is σ√(1 − ρ²)k."""
    c_action: float = real(default=0.5)
    """The cost of moving."""
    q: float = real(default=0.1)
    """The reward for moving towards the mean."""
    kappa: float = real(default=0.5)
    """κ, the cost of being far from the mean."""
    c_term: float = real(default=1.0)
    """The cost of being far from the mean at the last decision."""
    max_slip: int = count(default=3, low=0)
    """The largest |k|. The chance of k is proportional to exp(−k²/2)."""

    @property
    def common(self) -> MarkovNoise:
        return MarkovNoise([1, 0, 0], [[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]])  # type: ignore[arg-type]

    def path(self, sign: int) -> Array:
        """[T + 1]: the noise when the coin gives `sign`, which is 1 or −1."""
        self.require(sign in (1, -1), f"sign must be 1 or -1, got {sign}")
        return jnp.full(self.periods + 1, _SIGNS.index(sign)).at[0].set(0)

    def view(self, crowd: Array) -> Array:
        return (self.centre(crowd) / self.size)[None]

    def aim(self, t: Array, state: Array, action: Array) -> Array:
        gust = jnp.where(t < 8, -10, jnp.where(t > 20, 10, 0)) * jnp.asarray(_SIGNS)[self.next_z]
        wind = jnp.floor(_snapped(self.sigma * self.rho * gust)).astype(int)
        return jnp.clip(state + action - self.reach + wind, 0, self.size - 1)

    def slips(self, cell: Array) -> tuple[Array, Array]:
        k = np.arange(-self.max_slip, self.max_slip + 1)
        slips, chances = _snapped(self.sigma * jnp.sqrt(1 - self.rho**2) * k), np.exp(-(k**2) / 2)
        odd = cell % 2  # Halves round to even. Adding all of `cell` would cost float32 its last digits.
        landings = cell - odd + jnp.round(odd + slips).astype(int)
        return jnp.clip(landings, 0, self.size - 1), jnp.asarray(chances / chances.sum())

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        gap = self.centre(self.kernel(t, field).push(field.joint.swapaxes(-1, -2))) - state
        move = action - self.reach
        running = -self.c_action * move**2 + self.q * move * gap - self.kappa / 2 * gap**2
        return jnp.where(t < self.periods - 1, running, -self.c_term / 2 * gap**2)


def _snapped(shift: Array) -> Array:
    """`shift`, or the multiple of ½ that it is but for rounding, which would otherwise pick the cell."""
    nearest = jnp.round(2 * shift) / 2
    return jnp.where(jnp.abs(shift - nearest) <= 1e-6 * jnp.abs(shift), nearest, shift)
