"""Which run a picture of the population shows."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mfjax.plots.style import verbatim
from mfjax.runs import Runs
from mfjax.solvers.base import Result


class View(NamedTuple):
    """One run's flow, and what it is drawn on."""

    flow: Any
    """[P, T + 1, S], or a simulator's statistics."""
    title: str
    walls: np.ndarray | None = None
    """In the shape of the game's layout."""
    demand: np.ndarray | None = None
    bounds: np.ndarray | None = None

    @property
    def has_states(self) -> bool:
        is_table = isinstance(self.flow, np.ndarray) and self.flow.ndim == 3
        return is_table and self.walls is not None and self.walls.size == self.flow.shape[2]

    @property
    def is_map(self) -> bool:
        return self.walls is not None and self.walls.squeeze().ndim > 1


def view_of(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> View:
    """By default the best setting, and the first of its seeds that has started and is finite."""
    if isinstance(source, Result):
        if game is None:
            raise ValueError("a picture of a Result needs its game, as in population(result, game)")
        return View(jax.device_get(source.flow), "", **jax.device_get(game.scene()))
    sound = (source.steps > 0) & ~source.failed
    if setting is None:
        setting = source.best_index if source.has_best else int(sound.any(axis=1).argmax())
    if seed is None:
        seed = source.seeds[sound[setting].argmax() if setting in range(len(sound)) else 0]
    outcome = source.outcome(setting, seed)
    title = ", ".join(filter(None, [source.label(setting), f"seed {seed}"]))
    return View(outcome.get("flow"), verbatim(title), **outcome.get("scene", {}))
