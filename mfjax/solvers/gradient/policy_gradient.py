"""An agent's exact gradient against the present crowd."""

from types import ModuleType
from typing import Any

from jax import Array

from mfjax.models import Game
from mfjax.solvers.gradient import pathwise, tables
from mfjax.solvers.gradient.base import GradientSolver, GradientState


class PolicyGradient(GradientSolver):
    """Through the table of transitions where states are listed, and else through differentiable rules."""

    @property
    def method(self) -> ModuleType:
        return tables if isinstance(self.game, Game) else pathwise

    def defaults(self) -> dict[str, Any]:
        return self.method.DEFAULTS

    def init(self, key: Array) -> GradientState:
        return self.method.init(self, key)

    def update(self, state: GradientState, iteration: Array) -> GradientState:
        return self.method.update(self, state, iteration)
