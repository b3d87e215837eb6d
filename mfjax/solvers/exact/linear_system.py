"""What the two Newton methods for stationary games share: their unknowns, and a solver for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import lu_factor, lu_solve

from mfjax.compiling import TunedJit
from mfjax.dependence import reads
from mfjax.meanfield import rules
from mfjax.meanfield.frozen import Frozen
from mfjax.memory import require_memory
from mfjax.models import Game, MeanField
from mfjax.numerics import total


class View(NamedTuple):
    """What the rules read of a law L [P, A, S]: all of it, or else only the law of the state."""

    game: Game

    @property
    def has_actions(self) -> bool:
        return bool(_marker.eval_shape(self.game).size)

    @property
    def unknowns(self) -> int:
        """A value for each state, and the view."""
        game = self.game
        return game.num_populations * game.num_states * (1 + (game.num_actions if self.has_actions else 1))

    @property
    def footprint(self) -> int:
        """The bytes that a Newton step works in."""
        return 24 * self.unknowns**2

    def require_memory(self, user: str) -> None:
        require_memory(self.footprint, f"{user} with {self.unknowns:,} unknowns")

    def of(self, law: Array) -> Array:
        return law if self.has_actions else total(law, -2)

    def mu(self, seen: Array) -> Array:
        return total(seen, -2) if self.has_actions else seen

    def problem(self, seen: Array) -> Frozen:
        law = seen if self.has_actions else rules.uniform_policy(self.game)[0]
        return Frozen.at(self.game, MeanField(self.mu(seen), law.swapaxes(-1, -2)))

    def inverse(self, linear: Callable[[Any], Any], like: Any) -> Callable[[Any], Any]:
        """The inverse of a `linear` map between trees that are shaped `like` this one."""
        flat, unravel = ravel_pytree(like)
        table = self.game.num_populations * self.game.num_actions * self.game.num_states

        def column(unit: Array) -> Array:
            return ravel_pytree(linear(unravel(unit)))[0]

        matrix = jax.lax.map(column, jnp.eye(flat.size), batch_size=max(1, 2**20 // table)).T
        scale = 1 / jnp.abs(matrix).max(1)
        factors = lu_factor(scale[:, None] * matrix)
        return lambda target: unravel(lu_solve(factors, scale * ravel_pytree(target)[0]))


@TunedJit
def _marker(game: Game) -> Array:
    """Not empty if the rules read the law of actions. As a shape, it is found once for a kind of game."""
    game = game.on_device()
    field = rules.first_situation(game)[1]
    return jnp.zeros(int(reads(lambda joint: Frozen.at(game, field._replace(joint=joint))[2:], field.joint)))
