from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.models.game import MeanField, surprisal
from mfjax.models.grid_game import STAY, GridGame, Moves


class Crowd1D(GridGame):
    """A beach on a ring: be near the bar, but not in a crowd.

    With the bar at h = ⌊size/2⌋, r = 1 − |x − h|/h − |a|/size − aversion · log μ_t(x), and the last move is
    free. Moves and slips are −1, 0 or 1, the slips uniform. μ_0 is uniform.

    Source: Perrin et al. (NeurIPS 2020), as an agent is paid in OpenSpiel's `mfg_crowd_modelling`.
    """

    moves: ClassVar[Moves] = ((-1, 0), STAY, (1, 0))
    wraps = True

    horizon: int = count(default=10)
    size: int = count(default=10, low=2)
    """The number of cells."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""

    @property
    def layout(self) -> tuple[int, ...]:
        return (1, self.size)

    def slips(self, passable: Array) -> Array:
        return self.lazy_slips(2 / 3)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        bar = self.size // 2
        move_cost = jnp.where(t < self.horizon - 1, self.effort(action) / self.size, 0)
        crowd = self.aversion * surprisal(field.mu[population, state])
        return 1 - jnp.abs(state - bar) / bar - move_cost + crowd
