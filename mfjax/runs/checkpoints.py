"""Numbered Orbax checkpoints of named arrays. Only this module knows Orbax."""

import contextlib
import glob
import json
import logging
import re
import shutil
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mfjax.runs.description import Arrays

KEPT = 3
_CUT_SHORT = r"\.orbax-checkpoint-tmp(-[0-9]+)?"


class Checkpoints:
    """The checkpoints in `folder`, for the one process that holds the lock on it."""

    def __init__(self, folder: Path) -> None:
        if any("\\" in part or part.endswith(".__lock") for part in folder.parts[1:]):
            raise ValueError(f"Orbax cannot write under {folder.parent}: a name has a backslash or .__lock")
        self._folder = folder
        self._damaged: set[Path] = set()

    def save(self, arrays: Arrays) -> None:
        """Older checkpoints are removed only once this one is whole."""
        earlier = self._paths()
        path = self._folder / str(max(map(_number, self._numbered("")), default=0) + 1)
        # Orbax takes no empty array, and does not notice a changed byte.
        contents = [[name, array.shape, array.dtype.name, _checksum(array)] for name, array in arrays.items()]
        tree = {str(number): array for number, array in enumerate(arrays.values()) if array.size}
        self._keep_only(earlier)
        try:
            with _checkpointer(path) as checkpointer:
                checkpointer.save(path, tree, custom_metadata={"contents": contents, "number": _number(path)})
        except Exception as error:  # A full disk comes as any of several types.
            self._keep_only(earlier)
            raise OSError(
                f"could not write {path}; earlier checkpoints are intact: {error!s:.300}"
            ) from error
        self._keep_only([*(path for path in earlier if path not in self._damaged), path][-KEPT:])

    def newest(self) -> Arrays | None:
        """The newest that is undamaged."""
        for path in reversed(self._paths()):
            try:
                return _read(path)
            except Exception as error:  # So does damage.
                warnings.warn(f"skipping the damaged checkpoint {path}: {error!s:.100}", stacklevel=2)
                self._damaged.add(path)
        return None

    def clear(self) -> None:
        self._keep_only([])

    def _keep_only(self, kept: list[Path]) -> None:
        for path in {*self._paths(), *self._numbered(_CUT_SHORT)} - set(kept):
            shutil.rmtree(path, ignore_errors=True)

    def _paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(filter(_is_ours, self._numbered("")), key=_number)

    def _numbered(self, suffix: str) -> list[Path]:
        return [path for path in self._folder.glob("*") if re.fullmatch(f"[1-9][0-9]*{suffix}", path.name)]


def _number(path: Path) -> int:
    return int(path.name)


def _is_ours(path: Path) -> bool:
    """A user's folder lacks Orbax's file, and their copy of a checkpoint holds the original's number."""
    try:
        metadata = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]
        return "contents" in metadata and metadata.get("number", _number(path)) == _number(path)
    except (OSError, LookupError, TypeError):
        return False
    except ValueError:  # It is damaged.
        return True


def _read(path: Path) -> Arrays:
    with _checkpointer(path) as checkpointer:
        contents, tree = checkpointer.metadata(path).custom_metadata["contents"], checkpointer.restore(path)
    arrays = {}
    for number, (name, shape, dtype, checksum) in enumerate(contents):
        arrays[name] = np.asarray(tree[str(number)]) if all(shape) else np.empty(shape, dtype)
        if _checksum(arrays[name]) != checksum:
            raise ValueError(f"{name} has changed")
    return arrays


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def _checkpointer(path: Path) -> Iterator[Any]:
    """One that works alone in a distributed job. Orbax's `v1.save` would wait for the other processes."""
    # Orbax configures the root logger if nobody has, which would silence a later `basicConfig`.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        import orbax.checkpoint as ocp  # Here, as it takes a while to load.

        alone = ocp.options.MultiprocessingOptions(active_processes={0}, barrier_sync_key_prefix="mfjax")
        # Its packed format takes the path for a pattern, and so loses one with a bracket in it.
        packed = glob.escape(str(path)) == str(path)
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_ocdbt=packed)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        logging.root.removeHandler(placeholder)
