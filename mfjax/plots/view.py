"""Which run a picture of the population shows."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mfjax.plots.style import verbatim
from mfjax.runs import Runs
from mfjax.solvers.base import Result

_MOST_POPULATIONS = 6


class Coordinate(NamedTuple):
    name: str
    values: np.ndarray


class View(NamedTuple):
    """One run's flow, and what it is drawn on."""

    flow: Any
    """[P, T + 1, S], [P, 1, S] in a stationary game, or a simulator's statistics."""
    title: str
    walls: np.ndarray | None = None
    """In the shape of the game's layout."""
    demand: np.ndarray | None = None
    bounds: np.ndarray | None = None
    coordinates: Sequence[dict[str, np.ndarray]] = ()
    """The name and values of each axis of the layout, if the game names them."""
    names: np.ndarray | None = None
    """JSON in bytes: the names of the populations, states and actions."""
    numbers: Sequence[int] = ()
    """Which populations `flow` holds, if not all."""

    @property
    def has_states(self) -> bool:
        is_table = isinstance(self.flow, np.ndarray) and self.flow.ndim == 3
        return is_table and self.walls is not None and self.walls.size == self.flow.shape[2]

    @property
    def is_map(self) -> bool:
        return not self.coordinates and self.walls is not None and self.walls.squeeze().ndim > 1

    @property
    def is_stationary(self) -> bool:
        return self.has_states and self.flow.shape[1] == 1

    @property
    def has_many_populations(self) -> bool:
        return len(self.flow) > _MOST_POPULATIONS

    def thinned(self) -> "View":
        """With only as many populations, evenly spaced, as can have a panel each."""
        numbers = evenly_spaced(len(self.flow), _MOST_POPULATIONS)
        return self._replace(flow=self.flow[numbers], numbers=numbers)

    def population_name(self, row: int) -> str:
        return self.name("population", self.numbers[row] if self.numbers else row) * (len(self.flow) > 1)

    def named(self, kind: str) -> list[str]:
        text = b"" if self.names is None else self.names.tobytes().strip(b"\0")
        return list(map(verbatim, json.loads(text or "{}").get(kind, [])))

    def name(self, kind: str, index: int) -> str:
        return names[index] if (names := self.named(kind)) else f"{kind} {index}"

    def by_coordinate(self) -> tuple[list[Coordinate], np.ndarray]:
        """The coordinates that vary, each in rising order, and the flow as [P, times, *their sizes]."""
        named = [Coordinate(verbatim(name), x) for axis in self.coordinates for name, x in axis.items()]
        varying = [x for x in named if len(x.values) > 1] or [
            Coordinate("state", np.arange(self.flow.shape[2]))
        ]
        masses = self.flow.reshape(*self.flow.shape[:2], *(len(x.values) for x in varying))
        masses = masses[:, :, *np.ix_(*(np.argsort(x.values) for x in varying))]
        return [Coordinate(name, np.sort(values)) for name, values in varying], masses

    def marginals(self) -> list[tuple[Coordinate, np.ndarray]]:
        """Each coordinate, with its own law [P, times, n]."""
        coordinates, masses = self.by_coordinate()
        axes = set(range(2, masses.ndim))
        return [(x, masses.sum(tuple(axes - {axis}))) for axis, x in enumerate(coordinates, 2)]


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` of the numbers below `count`, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def chosen(runs: Runs, setting: int | None, seed: int | None) -> tuple[int, int]:
    """By default the best setting, and the first of its seeds that has started and is finite."""
    sound = (runs.steps > 0) & ~runs.failed
    if setting is None:
        setting = runs.best_index if runs.has_best else int(sound.any(axis=1).argmax())
    if seed is None:
        seed = runs.seeds[sound[setting].argmax() if setting in range(len(sound)) else 0]
    return setting, seed


def view_of(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> View:
    if isinstance(source, Result):
        if game is None:
            raise ValueError("a picture of a Result needs its game, as in population(result, game)")
        return View(jax.device_get(source.flow), "", **jax.device_get(game.scene()))
    setting, seed = chosen(source, setting, seed)
    outcome = source.outcome(setting, seed)
    title = ", ".join(filter(None, [source.label(setting), f"seed {seed}"]))
    return View(outcome.get("flow"), verbatim(title), **outcome.get("scene", {}))
