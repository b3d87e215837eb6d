"""The run directory. docs/experiments.md states its format."""

import json
import os
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from mfjax.runs.checkpoints import Checkpoints
from mfjax.runs.description import Arrays, label, rebuild, salvage
from mfjax.runs.experiment import Experiment
from mfjax.runs.releases import completed, migrated_index, release_of, with_gained_state
from mfjax.runs.results import Runs
from mfjax.runs.settings import Axis, combinations, configs_of
from mfjax.runs.store import CONFIG, INPUTS, Store

RESULTS, METRICS, CHECKPOINTS = "results.npz", "metrics.csv", "checkpoints"


def load(directory: str | os.PathLike) -> Runs:
    """The results in a run directory, finished or not. Nothing in the directory is executed."""
    store = Directory(directory)
    path, manifest = store.path, store.manifest()
    if not (path / RESULTS).exists():
        raise FileNotFoundError(f"{path} holds no results yet: its sweep has not reached a checkpoint")
    arrays, inputs = store.read_arrays(RESULTS), store.read_arrays(INPUTS)
    experiment = completed(manifest["experiment"], release_of(manifest))

    def axes(read: Callable[[Any], Any]) -> list[Axis]:
        grid = experiment["grid"].items()
        return [Axis(name, axis["field"], [read(value) for value in axis["values"]]) for name, axis in grid]

    def value_or_label(description: Any) -> Any:
        try:
            return rebuild(description, inputs)
        except (ValueError, TypeError):
            return label(description)

    def build_configs() -> list:
        try:
            return configs_of(
                rebuild(experiment["config"], inputs), axes(lambda value: rebuild(value, inputs))
            )
        except (ValueError, TypeError) as error:
            advice = "call `sweep` on it as before to get the results with their configs"
            raise ValueError(f"the config of {path} cannot be rebuilt, as {error}: {advice}") from error

    return runs_from(arrays, combinations(axes(value_or_label)), experiment["seeds"], build_configs)


def is_finished(arrays: Arrays) -> bool:
    """Whether these are the contents of `RESULTS`, with every run at its end."""
    return "index" in arrays and json.loads(arrays["index"].item())["finished"]


def runs_from(arrays: Arrays, settings: list[dict], seeds: list[int], build_configs: Callable) -> Runs:
    """From the contents of `RESULTS`."""
    index = migrated_index(arrays["index"].item())
    return Runs(
        settings=settings,
        seeds=seeds,
        objective=index["objective"],
        maximise=index["maximise"],
        unit=index["unit"],
        steps=arrays["steps"],
        safety=index["safety"],
        outcomes=[(part["settings"], salvage(part["outcome"], arrays)) for part in index["parts"]],
        build_configs=build_configs,
    )


class Directory(Store):
    """The directory of a sweep."""

    kind, format_version, contents = "sweep", 1, (RESULTS, METRICS, CHECKPOINTS)
    remedy = "running its sweep again writes it anew"

    def __init__(self, directory: str | os.PathLike) -> None:
        super().__init__(directory)
        self._checkpoints = Checkpoints(self.path / CHECKPOINTS)
        self._complete = False

    def beginning(self) -> tuple[Any, str]:
        """The description of the config that began this directory, and the version of mfjax that did."""
        if not (self.path / CONFIG).exists():
            return None, ""
        manifest = self.manifest()
        return manifest["experiment"]["config"], release_of(manifest)

    def restore(self) -> Arrays:
        """The furthest progress on disk. Without a checkpoint, the results still hold the finished runs."""
        results = None
        if (self.path / RESULTS).exists():
            try:
                results = self.read_arrays(RESULTS)
            except ValueError as error:
                warnings.warn(str(error), stacklevel=2)
        if results and is_finished(results) and (self.path / METRICS).exists():
            self._complete = True
            return results
        newest = self._checkpoints.newest()
        if results and not (newest or is_finished(results)):
            warnings.warn(f"{self.path} has no checkpoint, so its unfinished runs start again", stacklevel=2)
        return with_gained_state(newest or results or {})

    def save(self, experiment: Experiment) -> None:
        """A checkpoint, and then the files for readers. A directory found complete is left alone."""
        if self._complete:
            return
        runs, outcomes, results = experiment.runs(), experiment.described_outcomes(), experiment.results
        self.require_lock()
        self._checkpoints.save(results | experiment.states())
        self.write(METRICS, lambda file: _write_csv(runs.columns(), file))
        parts = [
            {"settings": settings, "outcome": tree}
            for (settings, _), tree in zip(runs.outcomes, outcomes, strict=True)
        ]
        index = {
            "objective": runs.objective,
            "maximise": runs.maximise,
            "safety": runs.safety,
            "unit": runs.unit,
            "finished": bool(runs.finished.all()),
        }
        self.write_arrays(RESULTS, results | {"index": np.array(json.dumps(index | {"parts": parts}))})

    def _differences(self, saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
        found, orders = super()._differences(saved, given), [list(side["grid"]) for side in (saved, given)]
        if not found and orders[0] != orders[1]:
            return [f"the order of the grid is {orders[0]} there and {orders[1]} here"]
        return found


def _write_csv(columns: Arrays, file: BinaryIO) -> None:
    import pyarrow.csv  # Ten times as fast as pandas.

    def as_text(cell: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    def cells(column: np.ndarray) -> Any:
        if column.dtype != object:
            return pyarrow.array(column)
        codes = pyarrow.array(column).dictionary_encode()  # So that each distinct text is escaped once.
        return pyarrow.array(map(as_text, codes.dictionary.to_pylist())).take(codes.indices)

    table = {as_text(name): cells(column) for name, column in columns.items()}
    pyarrow.csv.write_csv(pyarrow.table(table), file)
