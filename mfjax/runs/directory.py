"""The run directory. docs/experiments.md states its format."""

import contextlib
import importlib.metadata
import json
import os
import platform
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from mfjax.runs.checkpoints import Checkpoints
from mfjax.runs.description import Arrays, differences, label, rebuild, salvage
from mfjax.runs.experiment import Experiment
from mfjax.runs.results import Part, Runs
from mfjax.runs.settings import Axis, combinations, configs_of

FORMAT_VERSION = 1
CONFIG, INPUTS, RESULTS, METRICS = "config.json", "inputs.npz", "results.npz", "metrics.csv"
CHECKPOINTS = "checkpoints"
_PACKAGES = ("mfjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_UNREADABLE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError)


def load(directory: str | os.PathLike) -> Runs:
    """The results in a run directory, finished or not. Nothing in the directory is executed."""
    path = Path(directory).expanduser()
    manifest = _read_manifest(path)
    if not (path / RESULTS).exists():
        raise FileNotFoundError(f"{path} holds no results yet: its sweep has not reached a checkpoint")
    arrays, inputs = _read_arrays(path / RESULTS), _read_arrays(path / INPUTS)
    index, experiment = json.loads(arrays["index"].item()), manifest["experiment"]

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

    return Runs(
        settings=combinations(axes(value_or_label)),
        seeds=experiment["seeds"],
        objective=index["objective"],
        maximise=index["maximise"],
        unit=index["unit"],
        steps=arrays["steps"],
        parts=[Part(part["settings"], salvage(part["outcome"], arrays)) for part in index["parts"]],
        build_configs=build_configs,
    )


class Directory:
    """A run directory, for the sweep that writes it."""

    def __init__(self, directory: str | os.PathLike) -> None:
        self.path = Path(directory).expanduser().resolve()
        self._checkpoints = Checkpoints(self.path / CHECKPOINTS)
        self._complete = False

    @contextlib.contextmanager
    def claimed(self, experiment: Experiment) -> Iterator[None]:
        """Lock the directory for this experiment, or refuse."""
        description, inputs, code = experiment.identity()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(f"{self.path} is in use by another sweep") from None
        with lock:
            versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
            manifest = {
                "format_version": FORMAT_VERSION,
                "experiment": description,
                "code": code,
                "versions": versions,
            }
            if (self.path / CONFIG).exists():
                self._require_same(_read_manifest(self.path), manifest)
            elif taken := [
                name for name in (INPUTS, RESULTS, METRICS, CHECKPOINTS) if (self.path / name).exists()
            ]:
                raise ValueError(f"{self.path} holds {taken[0]} but no {CONFIG}; choose another directory")
            else:
                text = json.dumps(
                    manifest | {"python": platform.python_version()}, indent=2, ensure_ascii=False
                )
                self._write(CONFIG, lambda file: file.write(f"{text}\n".encode()))
            self._write_arrays(INPUTS, inputs)
            yield

    def restore(self) -> Arrays | None:
        """The furthest progress on disk. Without a checkpoint, the results still hold the finished runs."""
        results = None
        if (self.path / RESULTS).exists():
            try:
                results = _read_arrays(self.path / RESULTS)
            except ValueError as error:
                warnings.warn(str(error), stacklevel=2)
        if results and json.loads(results["index"].item())["finished"] and (self.path / METRICS).exists():
            self._complete = True
            return results
        return self._checkpoints.newest() or results

    def save(self, experiment: Experiment) -> None:
        """A checkpoint, and then the files for readers. A directory found complete is left alone."""
        if self._complete:
            return
        runs, outcomes, results = experiment.runs(), experiment.described_outcomes(), experiment.results
        self._checkpoints.save(results | experiment.states())
        self._write(METRICS, lambda file: _write_csv(runs.columns(), file))
        parts = [
            {"settings": part.settings, "outcome": tree}
            for part, tree in zip(runs.parts, outcomes, strict=True)
        ]
        index = {
            "objective": runs.objective,
            "maximise": runs.maximise,
            "unit": runs.unit,
            "finished": bool(runs.finished.all()),
        }
        self._write_arrays(RESULTS, results | {"index": np.array(json.dumps(index | {"parts": parts}))})

    def _require_same(self, saved: dict[str, Any], given: dict[str, Any]) -> None:
        found = list(differences(saved["experiment"], given["experiment"]))
        orders = [list(side["experiment"]["grid"]) for side in (saved, given)]
        if not found and orders[0] != orders[1]:
            found = [f"the order of the grid is {orders[0]} there and {orders[1]} here"]
        updates = list(differences(saved["versions"], given["versions"]))
        # Other versions may trace the same functions differently.
        if not found and not updates and saved["code"] != given["code"]:
            found = ["your functions or classes in the config, or the values that they read, have changed"]
        if found:
            raise ValueError(
                f"{self.path} holds a different experiment: {'; '.join(found)}. Choose another directory"
            )
        if updates:
            warnings.warn(f"{self.path} was begun with other packages: {'; '.join(updates)}", stacklevel=2)

    def _write_arrays(self, name: str, arrays: Arrays) -> None:
        self._write(name, lambda file: np.savez(file, allow_pickle=False, **arrays))

    def _write(self, name: str, write: Callable[[BinaryIO], Any]) -> None:
        """A reader, or a crash, finds the old file or the new one, never a part."""
        draft = self.path / f".{name}.tmp"
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        except OSError as error:
            raise OSError(
                error.errno, f"could not write {self.path / name}: {error.strerror or error}"
            ) from error
        finally:
            draft.unlink(missing_ok=True)


def _read_manifest(path: Path) -> dict[str, Any]:
    if not (path / CONFIG).is_file():
        raise FileNotFoundError(f"{path} is not a run directory: it has no {CONFIG}")
    try:
        manifest = json.loads((path / CONFIG).read_bytes())
        version = manifest["format_version"]
        if version == FORMAT_VERSION:
            return {name: manifest[name] for name in ("experiment", "code", "versions")}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path / CONFIG} is damaged, or was not written by mfjax: {error!r}") from error
    raise ValueError(
        f"{path} has format version {version}, and this mfjax reads {FORMAT_VERSION}: upgrade it"
    )


def _read_arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except _UNREADABLE as error:
        raise ValueError(f"{path} is damaged ({error}); running its sweep again writes it anew") from error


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
