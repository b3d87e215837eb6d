"""What the directories of sweeps and of learners share: a lock, a manifest, and files replaced whole."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

import jax
import numpy as np

from mfjax.runs.description import Arrays, differences, holds_user_code
from mfjax.runs.locking import exclusive
from mfjax.runs.releases import completed, release_of
from mfjax.runs.sources import code_in, source_digest

CONFIG, INPUTS = "config.json", "inputs.npz"
_PACKAGES = ("mfjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_UNREADABLE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError)
_OPENERS = {"sweep": "`load` or `sweep`", "learner": "`SafeLearner(config, seed, directory)`"}


class Identity(NamedTuple):
    """What tells one experiment from another."""

    description: dict[str, Any]
    inputs: Arrays
    """The description's large arrays."""
    described: Any
    """The configs and values themselves."""
    fingerprints: Callable[[], list[str]]
    """Digests of the programs that the user's code traces to."""


class Store:
    """A directory that belongs to one experiment."""

    kind: ClassVar[str]
    format_version: ClassVar[int]
    contents: ClassVar[tuple[str, ...]]
    """What it holds beside the manifest and the inputs."""
    remedy: ClassVar[str]
    """What to do about a damaged file."""

    def __init__(self, directory: str | os.PathLike) -> None:
        # A `Path` has only one of the two slashes.
        if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:[/\\]", os.fspath(directory)):
            raise ValueError(
                f"the directory {os.fspath(directory)} is a URL, but must be a folder, as it needs locks and "
                "renames: use a mounted disk, and copy the directory from there"
            )
        self.path = Path(directory).expanduser().resolve()
        self._lost = False

    def locked(self) -> contextlib.AbstractContextManager[None]:
        self._lost = False
        return exclusive(self.path, lambda _: setattr(self, "_lost", True))

    def require_lock(self) -> None:
        if self._lost:
            raise OSError(f"another process took over {self.path} while this one was suspended")

    @contextlib.contextmanager
    def claimed(self, identity: Identity) -> Iterator[bool]:
        """Lock the directory for this experiment, or refuse. Gives whether it traces to the same program."""
        has_code, proven = holds_user_code(identity.description), True
        numerics = {
            "precision": jax.dtypes.canonicalize_dtype(float).name,
            "generator": jax.config.values["jax_default_prng_impl"],
        }
        manifest = {
            "format_version": self.format_version,
            "kind": self.kind,
            "experiment": identity.description | numerics,
            "code": identity.fingerprints() if has_code else [],
            "source": source_digest(identity.described) if has_code else "",
            "backend": jax.default_backend(),
            "versions": {name: importlib.metadata.version(name) for name in _PACKAGES},
            "python": platform.python_version(),
        }
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            if (self.path / CONFIG).exists():
                proven = self._require_same(self.manifest(), manifest, identity.described)
            elif taken := [name for name in (INPUTS, *self.contents) if (self.path / name).exists()]:
                raise ValueError(f"{self.path} holds {taken[0]} but no {CONFIG}; choose another directory")
            else:
                self.write_manifest(manifest)
            self.write_arrays(INPUTS, identity.inputs)
            yield proven

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        text = json.dumps(manifest, indent=2, ensure_ascii=False)
        self.write(CONFIG, lambda file: file.write(f"{text}\n".encode()))

    def manifest(self) -> dict[str, Any]:
        path = self.path / CONFIG
        if not path.is_file():
            raise FileNotFoundError(f"{self.path} is not a run directory: it has no {CONFIG}")
        try:
            manifest = json.loads(path.read_bytes())
            version, kind = manifest["format_version"], manifest.get("kind", "sweep")
            if (kind, version) == (self.kind, self.format_version):
                return manifest | {name: manifest[name] for name in ("experiment", "code", "versions")}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or was not written by mfjax: {error!r}") from error
        if kind != self.kind:
            opener = _OPENERS.get(kind, "a later mfjax")
            raise ValueError(f"{self.path} belongs to a {kind}, not a {self.kind}: {opener} opens it")
        raise ValueError(
            f"{self.path} has format version {version}, and this mfjax reads {self.format_version}: "
            "upgrade it"
        )

    def read_arrays(self, name: str, only: list[str] | None = None) -> Arrays:
        try:
            with (self.path / name).open("rb") as file:
                arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
                return {key: arrays[key] for key in only or arrays}
        except _UNREADABLE as error:
            raise ValueError(f"{self.path / name} is damaged ({error}); {self.remedy}") from error

    def write_arrays(self, name: str, arrays: Arrays) -> None:
        self.write(name, lambda file: np.savez(file, allow_pickle=False, **arrays))

    def write(self, name: str, write: Callable[[BinaryIO], Any]) -> None:
        """A reader, or a crash, finds the old file or the new one, never a part."""
        self.require_lock()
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
        return list(differences(saved, given))

    def _require_same(self, saved: dict[str, Any], given: dict[str, Any], described: Any) -> bool:
        begun = experiment_in(saved, described)
        found, proven = self._differences(begun, given["experiment"]), saved["code"] == given["code"]
        updates = "; ".join(differences(saved["versions"], given["versions"]))
        # Other versions and devices trace the same functions differently, so there the source decides.
        moved = any(saved.get(name) != given[name] for name in ("versions", "python", "backend"))
        if not (found or proven or (moved and saved.get("source") in (None, given["source"]))):
            found = ["your functions or classes in the config, or the values that they read, have changed"]
        if found:
            age = f"It was begun with other packages, whose defaults may differ ({updates}). "
            raise ValueError(
                f"{self.path} holds a different experiment: {'; '.join(found)}. "
                f"{age if updates else ''}Choose another directory"
            )
        if updates:
            warnings.warn(f"{self.path} was begun with other packages: {updates}", stacklevel=2)
        if not proven and "source" not in saved:
            warnings.warn(f"{self.path} has no record of your code's text to compare it with", stacklevel=2)
        return proven


def experiment_in(manifest: dict[str, Any], code: Any) -> dict[str, Any]:
    """Its description, with the fields that our classes and those in `code` have gained since."""
    classes = [part for part in code_in(code) if isinstance(part, type)]
    return completed(manifest["experiment"], release_of(manifest), classes)


def _sync(folder: Path) -> None:
    """Make a rename outlast a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
