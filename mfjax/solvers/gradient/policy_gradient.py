"""An agent's exact gradient against the present crowd."""

from types import ModuleType
from typing import Any

from jax import Array

from mfjax.config import real
from mfjax.models import Game
from mfjax.solvers.gradient import pathwise, tables
from mfjax.solvers.gradient.base import GradientSolver, GradientState
from mfjax.solvers.gradient.smoothness import require_smooth


class PolicyGradient(GradientSolver):
    """Gradient ascent on a network's policy, with gradients that come from the game's own rules.

    Where states are listed, the gradient goes through the table of transitions. In a simulator it goes
    through the rules themselves, which must be differentiable.
    """

    entropy: float = real(default=None, low=0, kw_only=True)
    """For listed games: the first weight of entropy, as a share of what a best action would gain. It falls to
    0 over the run. At 0 the gradient is the plain one of MFAX's SPG and RSPG."""

    @property
    def method(self) -> ModuleType:
        return tables if isinstance(self.game, Game) else pathwise

    @property
    def num_paths(self) -> int:
        """Few paths blur the answer to the noise, so a short simulator gets as many steps as a long one."""
        if self.paths or self.method is tables or not self.watches:
            return super().num_paths
        return min(max(200 // (self.game.periods * self.game.num_populations), 8), 32)

    def defaults(self) -> dict[str, Any]:
        return self.method.DEFAULTS

    def validate(self) -> None:
        super().validate()
        if self.method is pathwise:
            self.require(self.entropy is None, "entropy is for a game whose states can be listed")
            require_smooth(self.game, self.social)
        else:
            self.require(
                self.particles is None, "particles is for a simulator; a listed game's flow is exact"
            )

    def init(self, key: Array) -> GradientState:
        return self.method.init(self, key)

    def update(self, state: GradientState, iteration: Array) -> GradientState:
        return self.method.update(self, state, iteration)
