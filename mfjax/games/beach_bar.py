from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mfjax.config import count
from mfjax.games.crowd_1d import Crowd1D
from mfjax.models.game import FreeStart, MeanField, surprisal
from mfjax.models.grid_game import ClippedGame, Moves


class BeachBar(FreeStart, ClippedGame):
    """A short beach with a bar.

    r = −d(x, bar) − |a|/size − log μ_t(x), for moves a = −1, 0, 1. As in the source, d is measured round a
    ring although movement stops at the two ends.

    Source: Perrin et al. (NeurIPS 2020), as in MFGLib's `beach_bar`.
    """

    moves: ClassVar[Moves] = Crowd1D.moves

    horizon = 3
    size: int = count(default=4)
    """The number of cells."""
    bar: int = count(default=2, low=0)
    """The bar's cell."""

    def validate(self) -> None:
        super().validate()
        self.require(self.bar < self.size, f"bar must be a cell from 0 to {self.size - 1}, got {self.bar}")

    @property
    def layout(self) -> tuple[int, ...]:
        return (1, self.size)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        apart = jnp.abs(state - self.bar)
        distance = jnp.minimum(apart, self.size - apart)
        return surprisal(field.mu[0, state], 1e-20) - distance - self.effort(action) / self.size
