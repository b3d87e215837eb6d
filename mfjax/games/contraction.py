import jax.numpy as jnp
from jax import Array

from mfjax.config import real
from mfjax.models.game import FreeStart, MeanField


class Contraction(FreeStart):
    """Stay in one of two places (action 0), or pay to switch to the other (action 1).

    r = −switching_cost · a − aversion · μ(x).

    Source: Bench-MFG's `contraction_game`.
    """

    horizon = None
    discount = 0.9
    switching_cost: float = real(default=2.0)
    """The cost of a switch."""
    aversion: float = real(default=2.0)
    """The weight of −μ."""

    num_states = num_actions = 2

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return jnp.array([(state + action) % 2]), jnp.ones(1)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return -self.switching_cost * action - self.aversion * field.mu[0, state]
