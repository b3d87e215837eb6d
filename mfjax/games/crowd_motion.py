from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, real
from mfjax.models.game import FreeStart, MeanField, given_or, surprisal
from mfjax.models.grid_game import STAY, ClippedGame, Moves


class CrowdMotion(FreeStart, ClippedGame):
    """A crowd follows a bar that wanders over a square, along a path that everyone knows.

    r = attraction · (1 − ‖x − bar_t‖₁/(width + height)) − log μ_t(x). The bar starts in the centre and every
    `move_every` steps takes a random diagonal step, unless that would leave the grid.

    Source: MFGLib's `crowd_motion`, which draws other paths from the same seed.
    """

    moves: ClassVar[Moves] = ((1, 0), (-1, 0), (0, 1), (0, -1), STAY)

    horizon: int = count(default=4)
    width: int = count(default=20)
    """Cells along x."""
    height: int = count(default=20)
    """Cells along y."""
    attraction: float = real(default=10.0)
    """The reward for being at the bar."""
    move_every: int = count(default=2)
    """Steps between the bar's moves."""
    seed: int = count(default=0, low=0)
    """The seed that draws the bar's path."""
    path: Array | None = array(default=None)
    """[T, 2]: your own path, as (x, y)."""

    def validate(self) -> None:
        super().validate()
        self.require_shape("path", (self.horizon, 2))

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.height, self.width)

    def random_path(self) -> np.ndarray:
        sides, random = np.array([self.width, self.height]), np.random.RandomState(self.seed)
        path = [sides // 2]
        for t in range(1, self.horizon):
            moved = path[-1] + (random.choice([-1, 1], 2) if t % self.move_every == 0 else 0)
            path.append(moved if np.all((moved >= 0) & (moved < sides)) else path[-1])
        return np.array(path)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        distance = jnp.abs(self.position(state) - given_or(self.path, self.random_path())[t]).sum()
        nearness = 1 - distance / (self.width + self.height)
        return self.attraction * nearness + surprisal(field.mu[0, state], 1e-10)
