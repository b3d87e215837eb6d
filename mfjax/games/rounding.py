"""Bench-MFG draws its noise from a few equally likely values, which rounds its probabilities."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from mfjax.config import flag
from mfjax.models.game import Game


class RoundedGame(Game):
    """A game that can round probabilities to multiples of 1 / `noise_values`, with a half going down."""

    noise_values: ClassVar[int] = 100

    rounded: bool = flag(default=True)
    """Round probabilities as Bench-MFG does. Moves then jump with μ, and a stationary law may not exist."""

    def chance(self, probability: Array | float) -> Array:
        if not self.rounded:
            return jnp.asarray(probability)
        return jnp.clip(jnp.ceil(self.noise_values * probability - 0.5) / self.noise_values, 0, 1)

    def without_jumps(self) -> Self:
        return self.replace(rounded=False)
