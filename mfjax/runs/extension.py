"""A finished experiment that grows by iterations, seeds or settings, and what it inherits."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mfjax.runs.description import Arrays
from mfjax.runs.experiment import Experiment
from mfjax.runs.named import prefixed
from mfjax.runs.settings import lengths

type Description = dict[str, Any]
type States = Callable[[set[str]], Iterator[tuple[list[str], int, Arrays]]]
"""Gives the kept states that hold any of these runs: their runs, their step, and their arrays [runs, ...]."""


def run_name(setting: tuple[str, int], seed: int) -> str:
    return f"{setting[0]}/{setting[1]}/{seed}"


def is_extension(earlier: Description, later: Description) -> bool:
    """Whether every run of the `earlier` experiment is in the `later` one, and at least as long."""
    rest = [{name: x for name, x in side.items() if name not in _GROWING} for side in (earlier, later)]
    now = dict(lengths(later))
    kept = all((now.get(name, -1) or 0) >= (length or 0) for name, length in lengths(earlier))
    return rest[0] == rest[1] and kept and set(earlier["seeds"]) <= set(later["seeds"])


_GROWING = ("config", "grid", "seeds")


def inherited(experiment: Experiment, earlier: Description, saved: Arrays, states: States) -> Arrays:
    """The progress of `experiment`, as in a checkpoint, given the `saved` results of the `earlier` one."""
    old, new = lengths(earlier), lengths(experiment.identity().description)
    parts = json.loads(saved["index"].item())["parts"]
    places = {
        old[setting][0]: (setting, number, row)
        for number, part in enumerate(parts)
        for row, setting in enumerate(part["settings"])
    }
    results = {name: array.copy() for name, array in experiment.results.items()}
    wanted: dict[str, tuple[int, int]] = {}
    for number, group in enumerate(experiment.groups):
        for run, (members, columns) in enumerate(zip(group.members, group.seeds, strict=True)):
            setting = group.settings[members[0]]
            seed = experiment.seeds[columns[0]] if group.program.uses_seed else earlier["seeds"][0]
            if new[setting][0] not in places or seed not in earlier["seeds"]:
                continue
            before, part, row = places[new[setting][0]]
            column = earlier["seeds"].index(seed)
            pairs: list = [
                (results[f"{number}/{x}"], saved.get(f"{part}/{x}"))
                for x in group.program.outcome
                if x != "scene/names" or f"{part}/{x}" in saved
            ]
            if not all(there is not None and _fits(there[0, 0], here[0, 0]) for here, there in pairs):
                continue  # Another version kept other arrays.
            for here, there in pairs:
                here[members[0], columns, *map(slice, there.shape[2:])] = there[row, column]
            if old[before] == new[setting]:
                results["steps"][setting, columns] = saved["steps"][before, column]
            else:
                wanted[run_name(old[before], seed if group.program.uses_seed else 0)] = number, run
    return results | _cohorts(experiment, results, wanted, states)


def _fits(old: np.ndarray, new: Any) -> bool:
    """Only a first axis, of rows or of a buffer, grows with a run's length."""
    return old.shape[1:] == new.shape[1:] and old.shape[:1] <= new.shape[:1]


def _cohorts(
    experiment: Experiment, results: Arrays, wanted: dict[str, tuple[int, int]], states: States
) -> Arrays:
    """The `wanted` runs, each a group and a place in it, go on from their kept states."""
    found = defaultdict(list)
    for names, step, arrays in states(set(wanted)):
        for row, name in enumerate(names):
            if name in wanted:
                shapes = experiment.groups[wanted[name][0]].program.state
                if state := _grown({key: array[row] for key, array in arrays.items()}, shapes):
                    number, run = wanted.pop(name)
                    found[number, step].append((run, state))
    if wanted:
        warnings.warn(
            f"{len(wanted)} runs have no kept state to go on from, so they start again", stacklevel=2
        )
    cohorts: Arrays = {}
    for index, ((number, step), members) in enumerate(found.items()):
        group, runs = experiment.groups[number], np.array([run for run, _ in members])
        results["steps"][np.array(group.settings)[group.members[runs]], group.seeds[runs]] = step
        rows = {
            name: results[f"{number}/metrics/{name}"][group.members[runs, 0], group.seeds[runs, 0]]
            for name in group.program.metrics
        }
        state = {name: np.stack([state[name] for _, state in members]) for name in group.program.state}
        place = {"group": np.array([number]), "runs": runs, "step": np.array([step])}
        cohorts |= prefixed(f"cohort/{index}", place | prefixed("metrics", rows) | prefixed("state", state))
    return cohorts


def _grown(state: Arrays, shapes: dict[str, Any]) -> Arrays | None:
    """`state` with room for a longer run, or None if it is of another shape. A key has one more axis."""
    grown = {}
    for name, like in shapes.items():
        array = state.get(name)
        if array is None or not _fits(np.empty(array.shape[: like.ndim], bool), like):
            return None
        room = [(0, size - now) for size, now in zip(like.shape, array.shape, strict=False)]
        grown[name] = np.pad(array, room + [(0, 0)] * (array.ndim - like.ndim)) if room else array
    return grown
