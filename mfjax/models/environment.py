"""The root of all environments."""

import abc
from typing import TYPE_CHECKING, Any

import numpy as np

from mfjax.config import Config


class Environment(Config, abc.ABC):
    """Identical agents in each of P populations, who decide at t = 0..horizon−1 and maximise rewards.

    A `Simulator` samples any state, a `Game` also lists its states, and a `ControlEnvironment` has cells,
    bounded actions and Gaussian moves.
    """

    if TYPE_CHECKING:  # A field here would come first among every subclass's arguments.

        @property
        def horizon(self) -> int:
            """T, the number of decisions."""

    @property
    def num_populations(self) -> int:
        """P. Each population has mass 1 and its own policy."""
        return 1

    def require_sound(self) -> None:
        """For `check`: override to raise if the parameters are each valid, but make no sense together."""

    def scene(self) -> dict[str, Any]:
        """The arrays that a flow is drawn on, which are saved with it."""
        return {"walls": np.zeros(self.layout, bool)} if hasattr(self, "layout") else {}
