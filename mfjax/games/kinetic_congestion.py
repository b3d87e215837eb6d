from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.games.rounding import RoundedGame
from mfjax.models.game import FreeStart, MeanField
from mfjax.models.grid_game import STAY, GridGame, Moves


class KineticCongestion(RoundedGame, FreeStart, GridGame):
    """Reach the last cell of a grid, where a crowd makes a cell hard to enter.

    A move to the neighbour y succeeds with probability 1 − min(1, μ(y) / capacity). r = −1 outside the last
    cell, less move_cost for any action but staying. The actions are row + 1, column + 1, row − 1, column − 1
    and stay.

    Source: Bench-MFG's `kinetic_congestion`.
    """

    moves: ClassVar[Moves] = ((0, 1), (1, 0), (0, -1), (-1, 0), STAY)

    horizon = None
    discount = 0.9
    size: int = count(default=5, low=2)
    """The side of the grid."""
    capacity: float = real(default=0.18, above=0)
    """The mass at which a cell lets nobody in."""
    move_cost: float = real(default=0.1)
    """The cost of trying to move."""

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def slips(self, passable: Array) -> Array:
        return self.lazy_slips(0.0)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        aim = jnp.asarray(self.targets().T)[state, action]
        success = self.chance(1 - jnp.minimum(1, field.mu[0, aim] / self.capacity))
        return jnp.stack([aim, state]), jnp.stack([success, 1 - success])

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return jnp.where(state == self.num_states - 1, 0, -1) - self.move_cost * self.effort(action)
