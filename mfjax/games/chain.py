"""Bench-MFG's three games on a chain."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, real
from mfjax.models.game import FreeStart, MeanField
from mfjax.models.grid_game import STAY, ClippedGame, Moves


class Chain(FreeStart, ClippedGame):
    """x' = clip(x + a + k), where a is −1, 0 or 1, and k is ±1 with probability `noise`."""

    moves: ClassVar[Moves] = ((-1, 0), STAY, (1, 0))

    horizon = None
    discount = 0.9
    noise = 0.05
    size: int = count(default=7, low=2)
    """The number of states."""
    move_cost: float = real(default=0.1)
    """The weight of −|a|."""

    @property
    def layout(self) -> tuple[int, ...]:
        return (1, self.size)


class NoInteraction(Chain):
    """Walk to the right end of a chain, whatever the others do.

    r = x − move_cost · |a|. A move of −1, 0 or 1 and a random step add up, and the ends stop them.

    Source: Bench-MFG's `no_interaction_game`.
    """

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return state - self.move_cost * self.effort(action)


class LasryLionsChain(Chain):
    """Be near the middle of a chain, but not in a crowd. It is monotone.

    r = −move_cost · |a| − attraction · (x − (size − 1)/2)² − aversion · μ(x). A move of −1, 0 or 1 and a
    random step add up, and the ends stop them.

    Source: Bench-MFG's `lasry_lions_chain`.
    """

    move_cost: float = 2.0
    attraction: float = real(default=3.0)
    """The weight of the squared distance to the middle."""
    aversion: float = real(default=40.0)
    """The weight of −μ."""

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        away = self.attraction * (state - (self.size - 1) / 2) ** 2
        return -self.move_cost * self.effort(action) - away - self.aversion * field.mu[0, state]


class MultipleEquilibria(Chain):
    """Gather at one of several places on a chain. Any of them will do if the others go there too.

    r = −move_cost · |a| − attraction · (the distance to the nearest place) + herding · μ(x). A move of −1, 0
    or 1 and a random step add up, and the ends stop them.

    Source: Bench-MFG's `multiple_equilibria`.
    """

    move_cost: float = 4.0
    places: Array = array(default=(2.0, 4.0))
    """[n]: the states to gather at."""
    attraction: float = real(default=20.0)
    """The weight of the distance."""
    herding: float = real(default=5.0)
    """The weight of μ."""

    def validate(self) -> None:
        super().validate()
        listed = np.ndim(self.places) == 1 and np.size(self.places)
        self.require(listed, "places must be a list of states, got {}", self.places)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        away = self.attraction * jnp.abs(state - jnp.asarray(self.places)).min()
        return -self.move_cost * self.effort(action) - away + self.herding * field.mu[0, state]
