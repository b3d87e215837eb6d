import jax
import numpy as np
from jax import Array

from mfjax.config import count, real
from mfjax.models.game import MeanField, surprisal
from mfjax.models.grid_game import WalledGame


class FourRooms(WalledGame):
    """Exploration: a crowd spreads from one corner through four rooms joined by doors.

    r = −aversion · log μ_t(x). Everyone starts at (1, 1).

    Source: Laurière et al. (ICML 2022), with the map of OpenSpiel's `mfg_crowd_modelling_2d`.
    """

    horizon = 40
    size: int = count(default=13, low=5)
    """The side of the grid, outer wall included."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def walls(self) -> np.ndarray:
        middle, last = self.size // 2, self.size - 1
        rows = np.zeros(self.layout, bool)
        rows[[0, middle, last]] = True
        rows[middle, [middle // 2, (middle + last) // 2]] = False
        return rows | rows.T

    def initial_distribution(self) -> Array:
        return jax.nn.one_hot(1 + self.size, self.num_states)[None]

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self.aversion * surprisal(field.mu[population, state])
