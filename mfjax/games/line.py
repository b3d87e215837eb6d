"""What MFAX's two games on a line share."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count
from mfjax.models.game import Game, MeanField, ramps_and_bumps
from mfjax.operators.kernels import Kernel, distribution_or_nan
from mfjax.operators.slips import Slipped


class LineGame(Game):
    """An agent moves up to `reach` cells either way, and then slips by chance. Action a moves a − reach."""

    horizon = 30
    discount = 0.99
    size: int = count(default=99, low=2)
    """S, the number of cells."""
    reach: int = count(default=3)
    """The longest move."""

    def validate(self) -> None:
        self.require(not self.is_stationary, "horizon must be a number, since the rules read the time")

    @property
    def num_states(self) -> int:
        return self.size

    @property
    def num_actions(self) -> int:
        return 2 * self.reach + 1

    @abc.abstractmethod
    def aim(self, t: Array, state: Array, action: Array) -> Array:
        """The cell that an agent is in before it slips."""

    @abc.abstractmethod
    def slips(self, cell: Array) -> tuple[Array, Array]:
        """The cells [K] that it may slip to from there, and their probabilities [K]."""

    def observe(self, state: Array) -> Array:
        return ramps_and_bumps(state, self.size)

    def centre(self, mu: Array) -> Array:
        """The mean cell under `mu` [1, S]."""
        return jnp.sum(mu * jnp.arange(self.size))

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return self.slips(self.aim(t, state, action))

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        if not self.is_built_in:  # The general kernel checks what a user's rules give.
            return super().kernel(t, field)
        landings, chances = jax.vmap(self.slips, out_axes=1)(jnp.arange(self.size))
        aims = self.over_agents(lambda t, p, x, a: self.aim(t, x, a), t)
        return Slipped(aims, landings, distribution_or_nan(chances, 0))
