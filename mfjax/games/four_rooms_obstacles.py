from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import count, real
from mfjax.models.game import FreeStart, MeanField
from mfjax.models.grid_game import STAY, ClippedGame, Moves


class FourRoomsObstacles(FreeStart, ClippedGame):
    """Spread out over four rooms whose walls can be jumped. The uniform policy is an equilibrium.

    r = −aversion · log max(μ(x), 10⁻¹²). The actions are row + 1, column + 1, row − 1, column − 1 and stay.
    A random one is added, and an agent who would end in a wall or outside stays. μ_0 covers the walls too.

    Source: Bench-MFG's `four_rooms_obstacles`.
    """

    moves: ClassVar[Moves] = ((0, 1), (1, 0), (0, -1), (-1, 0), STAY)

    horizon = None
    discount = 0.9
    noise = 0.8
    size: int = count(default=11, low=5)
    """The side of the grid."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def walls(self) -> np.ndarray:
        rows, door = np.zeros(self.layout, bool), self.size // 4
        rows[self.size // 2] = True
        rows[self.size // 2, [door, -1 - door]] = False
        return rows | rows.T

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        landings, probabilities = super().outcomes(t, population, state, action, field)
        moves = jnp.array(self.moves)
        aims = self.position(state) + moves[action] + moves
        return jnp.where(((aims >= 0) & (aims < self.size)).all(-1), landings, state), probabilities

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return -self.aversion * jnp.log(jnp.maximum(field.mu[0, state], 1e-12))
