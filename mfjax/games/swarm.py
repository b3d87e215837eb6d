"""Swarm motion on a circle."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, flag, real
from mfjax.models.control import ControlEnvironment
from mfjax.operators.cells import Grid


class Swarm(ControlEnvironment):
    """A swarm on a circle that gathers where the reward is high, and pays for speed.

    With Δ = 1/T, an action in [−7, 7] and ε ~ N(0, noise² Δ):

        s' = (s + aΔ + ε) mod 1
        r_t = Σ_k μ_k (φ(c_k) − a_k²/2),   φ(s) = 2π²(sin 2πs − cos² 2πs) + 2 sin 2πs

    `congestion` adds the entropy of μ_t to r_t.

    Source: Jusup et al., "Safe Model-Based Multi-Agent Mean-Field Reinforcement Learning", AAMAS 2024.
    """

    cells: int = count(default=100, low=2)
    """The number of cells that the circle is cut into."""
    horizon: int = count(default=100)
    """T, the number of steps in an episode."""
    noise: float = real(default=1.0, above=0)
    """The standard deviation of the noise, summed over a whole episode."""
    congestion: bool = flag(default=False)
    """Whether the reward also pays for the entropy of the swarm's distribution."""
    initial: Any = array(default=None)
    """[cells]: the distribution at time 0. By default it is uniform."""

    @property
    def grid(self) -> Grid:
        return Grid(self.cells, periodic=True)

    @property
    def action_limit(self) -> np.ndarray:
        return np.array([7.0])

    @property
    def step_noise(self) -> float:
        return self.noise / self.horizon**0.5

    def drift(self, s: Array, mu: Array, a: Array) -> Array:
        return a / self.horizon

    def agent_rewards(self, t: Array, mu: Array, actions: Array) -> Array:
        angle = 2 * np.pi * self.grid.centres[:, 0]
        location = 2 * np.pi**2 * (np.sin(angle) - np.cos(angle) ** 2) + 2 * np.sin(angle)
        plain = location - actions[:, 0] ** 2 / 2
        return plain - jnp.log(mu) if self.congestion else plain
