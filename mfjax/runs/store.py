"""What the directories of sweeps and of learners share: a lock, a manifest, and files replaced whole."""

import contextlib
import importlib.metadata
import json
import os
import platform
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import filelock
import jax
import numpy as np

from mfjax.runs.description import Arrays, differences, with_defaults

CONFIG, INPUTS = "config.json", "inputs.npz"
_PACKAGES = ("mfjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_UNREADABLE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError)
_OPENERS = {"sweep": "`load` or `sweep`", "learner": "`SafeLearner(config, seed, directory)`"}


class Store:
    """A directory that belongs to one experiment."""

    kind: ClassVar[str]
    format_version: ClassVar[int]
    contents: ClassVar[tuple[str, ...]]
    """What it holds beside the manifest and the inputs."""
    remedy: ClassVar[str]
    """What to do about a damaged file."""

    def __init__(self, directory: str | os.PathLike) -> None:
        self.path = Path(directory).expanduser().resolve()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(f"{self.path} is in use by another sweep or learner") from None
        with lock:
            yield

    @contextlib.contextmanager
    def claimed(self, description: dict[str, Any], inputs: Arrays, code: list[str]) -> Iterator[None]:
        """Lock the directory for the experiment with this description, arrays and digests, or refuse."""
        numerics = {
            "precision": jax.dtypes.canonicalize_dtype(float).name,
            "generator": jax.config.values["jax_default_prng_impl"],
        }
        manifest = {
            "format_version": self.format_version,
            "kind": self.kind,
            "experiment": description | numerics,
            "code": code,
            "versions": {name: importlib.metadata.version(name) for name in _PACKAGES},
            "python": platform.python_version(),
        }
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            if (self.path / CONFIG).exists():
                self._require_same(self.manifest(), manifest)
            elif taken := [name for name in (INPUTS, *self.contents) if (self.path / name).exists()]:
                raise ValueError(f"{self.path} holds {taken[0]} but no {CONFIG}; choose another directory")
            else:
                text = json.dumps(manifest, indent=2, ensure_ascii=False)
                self.write(CONFIG, lambda file: file.write(f"{text}\n".encode()))
            self.write_arrays(INPUTS, inputs)
            yield

    def manifest(self) -> dict[str, Any]:
        path = self.path / CONFIG
        if not path.is_file():
            raise FileNotFoundError(f"{self.path} is not a run directory: it has no {CONFIG}")
        try:
            manifest = json.loads(path.read_bytes())
            version, kind = manifest["format_version"], manifest.get("kind", "sweep")
            if (kind, version) == (self.kind, self.format_version):
                return {name: manifest[name] for name in ("experiment", "code", "versions")}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or was not written by mfjax: {error!r}") from error
        if kind != self.kind:
            opener = _OPENERS.get(kind, "a later mfjax")
            raise ValueError(f"{self.path} belongs to a {kind}, not a {self.kind}: {opener} opens it")
        raise ValueError(
            f"{self.path} has format version {version}, and this mfjax reads {self.format_version}: "
            "upgrade it"
        )

    def read_arrays(self, name: str) -> Arrays:
        try:
            with (self.path / name).open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except _UNREADABLE as error:
            raise ValueError(f"{self.path / name} is damaged ({error}); {self.remedy}") from error

    def write_arrays(self, name: str, arrays: Arrays) -> None:
        self.write(name, lambda file: np.savez(file, allow_pickle=False, **arrays))

    def write(self, name: str, write: Callable[[BinaryIO], Any]) -> None:
        """A reader, or a crash, finds the old file or the new one, never a part."""
        path = self.path / name
        draft = path.with_name(f".{path.name}.tmp")
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise OSError(error.errno, f"could not write {path}: {error.strerror or error}") from error
        finally:
            draft.unlink(missing_ok=True)
        _sync(path.parent)

    def _differences(self, saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
        return list(differences(with_defaults(saved), given))

    def _require_same(self, saved: dict[str, Any], given: dict[str, Any]) -> None:
        found = self._differences(saved["experiment"], given["experiment"])
        updates = "; ".join(differences(saved["versions"], given["versions"]))
        # Other versions may trace the same functions differently.
        if not found and not updates and saved["code"] != given["code"]:
            found = ["your functions or classes in the config, or the values that they read, have changed"]
        if found:
            age = f"It was begun with other packages, whose defaults may differ ({updates}). "
            raise ValueError(
                f"{self.path} holds a different experiment: {'; '.join(found)}. "
                f"{age if updates else ''}Choose another directory"
            )
        if updates:
            warnings.warn(f"{self.path} was begun with other packages: {updates}", stacklevel=2)


def _sync(folder: Path) -> None:
    """Make a rename outlast a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
