"""The root of all environments."""

import abc
import functools
import json
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import Config


class Environment(Config, abc.ABC):
    """Identical agents in each of P populations, who decide at t = 0..horizon−1 and maximise rewards.

    A `Simulator` samples any state, a `Game` also lists its states, and a `ControlEnvironment` has cells,
    bounded actions and Gaussian moves.
    """

    if TYPE_CHECKING:  # A field here would come first among every subclass's arguments.

        @property
        def horizon(self) -> Any:
            """T, the number of decisions, or None if there is no last one."""

    @property
    def is_stationary(self) -> bool:
        return self.horizon is None

    @property
    def periods(self) -> int:
        """The length of a policy's axis of time: T, or 1 in a stationary game."""
        return self.horizon or 1

    @property
    def num_populations(self) -> int:
        """P, the number of populations. Each has its own policy, and a distribution that sums to 1."""
        return 1

    @functools.cached_property  # Unlike a property, this lets a subclass make it a parameter.
    def masses(self) -> Any:
        """[P]: the size of each population, which weights welfare and exploitability."""
        return np.ones(self.num_populations)

    @functools.cached_property
    def population_names(self) -> Any:
        """For pictures: a text for each population. Likewise `state_names` and `action_names` in a `Game`."""
        return None

    def weigh(self, amounts: Array, axis: int = 0) -> Array:
        """`amounts` for one agent of each population, along `axis`, times the populations' masses."""
        masses, shape = jnp.asarray(self.masses, float), (self.num_populations,)
        self.require(masses.shape == shape, f"masses must have shape [P] = {shape}, got {masses.shape}")
        sizes = jnp.where(masses >= 0, masses, jnp.nan).reshape(-1, *[1] * (amounts.ndim - 1 - axis))
        return sizes * amounts

    def require_horizon(self, user: str) -> None:
        """Raise if the game is stationary, which `user` cannot handle."""
        if self.is_stationary:
            raise ValueError(f"{user} needs a finite horizon, but {type(self).__name__} has horizon=None")

    def require_sound(self) -> None:
        """For `check`: override to raise if the parameters are each valid, but make no sense together."""

    def scene(self) -> dict[str, Any]:
        """The arrays that a flow is drawn on, which are saved with it."""
        scene = {"walls": np.zeros(self.layout, bool)} if hasattr(self, "layout") else {}
        if names := self._names_by_kind():  # As bytes, since a compiled program gives only arrays.
            scene["names"] = np.frombuffer(json.dumps(names).encode(), np.uint8)
        return scene

    def _names_by_kind(self) -> dict[str, list[str]]:
        found = {}
        for kind in ("population", "state", "action"):
            if (names := getattr(self, f"{kind}_names", None)) is not None:
                found[kind], size = list(map(str, names)), getattr(self, f"num_{kind}s", len(names))
                self.require(len(names) == size, f"{kind}_names must hold {size} names, got {len(names)}")
        return found
