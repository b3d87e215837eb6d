"""The run directory. docs/experiments.md states its format."""

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mfjax.runs.checkpoints import Checkpoints
from mfjax.runs.description import Arrays, holds_user_code, known_parts, label, rebuild, salvage
from mfjax.runs.experiment import Experiment
from mfjax.runs.extension import inherited, is_extension, run_name
from mfjax.runs.named import prefixed, under
from mfjax.runs.releases import migrated_index, release_of, with_gained_state
from mfjax.runs.rescoring import contradiction
from mfjax.runs.results import Runs
from mfjax.runs.settings import combinations, configs_of, lengths, saved_axes
from mfjax.runs.store import CONFIG, INPUTS, Store, experiment_in

RESULTS, METRICS, CHECKPOINTS = "results.npz", "metrics.csv", "checkpoints"
STATES, EARLIER = "states", "earlier"
_STATE_FILE = "[0-9a-f]" * 24 + ".npz"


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
        solver=index.get("solver", ""),
    )


class Directory(Store):
    """The directory of a sweep."""

    kind, format_version, contents = "sweep", 1, (RESULTS, METRICS, CHECKPOINTS)
    remedy = "running its sweep again writes it anew"

    def __init__(self, directory: str | os.PathLike) -> None:
        super().__init__(directory)
        self._checkpoints = Checkpoints(self.path / CHECKPOINTS)
        self._complete = False

    def read(self, code: Any = ()) -> Runs:
        """What `load` gives. `code` holds parts of the config that only the user can supply."""
        path, manifest, known = self.path, self.manifest(), known_parts(code)
        if not (path / RESULTS).exists():
            raise FileNotFoundError(f"{path} holds no results yet: its sweep has not reached a checkpoint")
        arrays, inputs = self.read_arrays(RESULTS) | known, self.read_arrays(INPUTS) | known
        experiment = experiment_in(manifest, code)

        def value_or_label(description: Any) -> Any:
            if isinstance(description, dict) and "game" in description:
                return description  # A whole solver, which `combinations` names.
            try:
                return rebuild(description, inputs)
            except (ValueError, TypeError):
                return label(description)

        def build_configs() -> list:
            try:
                axes = saved_axes(experiment, lambda value: rebuild(value, inputs))
                return configs_of(rebuild(experiment["config"], inputs), axes)
            except (ValueError, TypeError) as error:
                advice = (
                    "pass it, as in load(directory, game) or load(directory, config), with the values it had"
                )
                raise ValueError(f"the config of {path} cannot be rebuilt, as {error}: {advice}") from error

        settings = combinations(saved_axes(experiment, value_or_label))
        return runs_from(arrays, settings, experiment["seeds"], build_configs)

    def is_empty(self) -> bool:
        return not (self.path / RESULTS).exists()

    def require_empty(self) -> None:
        if not self.is_empty():
            raise ValueError(f"{self.path} already holds results; choose another directory")

    def stages(self) -> list["Directory"]:
        """The experiments that this one grew from, oldest first."""
        count = self.manifest().get("extensions", 0) if (self.path / CONFIG).exists() else 0
        return [Directory(self.path / EARLIER / str(number)) for number in range(1, count + 1)]

    def first_lengths(self, code: Any) -> dict[str, int]:
        """By the digests of `lengths`, how long each setting was when it was first run here."""
        manifests = [each.manifest() for each in (*self.stages(), self) if (each.path / CONFIG).exists()]
        return dict(pair for each in reversed(manifests) for pair in lengths(experiment_in(each, code)))

    def beginning(self) -> tuple[Any, str]:
        """The description of the config that began this directory, and the version of mfjax that did."""
        if not (self.path / CONFIG).exists():
            return None, ""
        manifest = self.manifest()
        return manifest["experiment"]["config"], release_of(manifest)

    def restore(self, experiment: Experiment) -> Arrays:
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
        if not (newest or results) and (stages := self.stages()):
            earlier = experiment_in(stages[-1].manifest(), experiment.configs)
            return inherited(experiment, earlier, stages[-1].read_arrays(RESULTS), self._states)
        return with_gained_state(newest or results or {})

    def keep_state(self, runs: list[str], step: int, state: Arrays) -> None:
        """What a longer experiment goes on from."""
        (self.path / STATES).mkdir(exist_ok=True)
        name = hashlib.sha256(" ".join(runs).encode()).hexdigest()[:24]
        self.write_arrays(
            f"{STATES}/{name}.npz",
            {"runs": np.array(runs), "step": np.array(step)} | prefixed("state", state),
        )

    def _state_files(self) -> Iterator[tuple[str, list[str]]]:
        """Each with its runs. A damaged one has none."""
        for path in sorted((self.path / STATES).glob(_STATE_FILE)):
            with contextlib.suppress(ValueError):
                yield (
                    f"{STATES}/{path.name}",
                    self.read_arrays(f"{STATES}/{path.name}", ["runs"])["runs"].tolist(),
                )

    def _states(self, wanted: set[str]) -> Iterator[tuple[list[str], int, Arrays]]:
        for name, runs in self._state_files():
            with contextlib.suppress(ValueError):
                if wanted.intersection(runs):
                    arrays = self.read_arrays(name)
                    yield runs, arrays["step"].item(), under("state", arrays)

    def save(self, experiment: Experiment) -> None:
        """A checkpoint, and then the files for readers. A directory found complete is left alone."""
        if self._complete:
            return
        runs, outcomes, results = experiment.runs(), experiment.described_outcomes(), experiment.results
        self.require_lock()
        self._checkpoints.save(results | experiment.states())
        self.publish(runs, outcomes, results)
        if not experiment.queue and self.stages():
            present = {run_name(x, 0).rpartition("/")[0] for x in lengths(experiment.identity().description)}
            for name, held in list(self._state_files()):
                if not any(run.rpartition("/")[0] in present for run in held):
                    (self.path / name).unlink()

    def publish(self, runs: Runs, outcomes: list, results: Arrays) -> None:
        """The files for readers. `outcomes` describe the arrays of `results`."""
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
            "solver": runs.solver,
            "finished": bool(runs.finished.all()),
        }
        self.write_arrays(RESULTS, results | {"index": np.array(json.dumps(index | {"parts": parts}))})

    def _require_same(self, saved: dict[str, Any], given: dict[str, Any], described: Any) -> bool:
        """An earlier stage is answered from its own folder, and a larger experiment takes over."""
        begun, wanted = experiment_in(saved, described), given["experiment"]
        if not self._differences(begun, wanted):
            return super()._require_same(saved, given, described)
        for stage in self.stages():
            if not self._differences(experiment_in(stage.manifest(), described), wanted):
                vars(self).update(vars(stage))
                return super()._require_same(self.manifest(), given, described)
        if not is_extension(begun, wanted):
            return super()._require_same(saved, given, described)
        # A longer run traces to another program, so the source decides.
        super()._require_same(saved | {"experiment": wanted, "python": None}, given, described)
        self._make_way(described)
        self.write_manifest(given | {"extensions": len(self.stages()) + 1})
        return True

    def _make_way(self, described: Any) -> None:
        """Move the finished experiment into a folder of its own."""
        stage = Directory(self.path / EARLIER / str(len(self.stages()) + 1))
        holder = self if (self.path / RESULTS).exists() else stage  # A crash may have come after the move.
        if not ((holder.path / RESULTS).exists() and is_finished(holder.read_arrays(RESULTS, ["index"]))):
            raise ValueError(
                f"{self.path} is unfinished. Finish it with the call that began it, then extend it"
            )
        if holds_user_code(self.manifest()["experiment"]) and (
            fault := contradiction(holder.read(described))
        ):
            raise ValueError(f"{self.path} holds a different experiment: {fault}. Choose another directory")
        stage.path.mkdir(parents=True, exist_ok=True)
        for name in (CONFIG, INPUTS, METRICS):
            if (self.path / name).exists():
                stage.write(name, partial(_copy, self.path / name))
        self._checkpoints.clear()
        (holder.path / RESULTS).replace(stage.path / RESULTS)

    def _differences(self, saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
        found, orders = super()._differences(saved, given), [list(side["grid"]) for side in (saved, given)]
        if not found and orders[0] != orders[1]:
            return [f"the order of the grid is {orders[0]} there and {orders[1]} here"]
        return found


def _copy(source: Path, file: BinaryIO) -> None:
    file.write(source.read_bytes())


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
