"""Numbered Orbax checkpoints of named arrays. Only this module knows Orbax."""

import shutil
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from mfjax.runs.description import Arrays

KEPT = 3


class Checkpoints:
    """The checkpoints in `folder`, for the one process that holds the lock on it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._damaged: set[Path] = set()

    def save(self, arrays: Arrays) -> None:
        """Older checkpoints are removed only once this one is whole."""
        earlier = self._paths()
        path = self._folder / str(int(earlier[-1].name) + 1 if earlier else 1)
        # Orbax takes no empty array, and does not notice a changed byte.
        contents = [[name, array.shape, array.dtype.name, _checksum(array)] for name, array in arrays.items()]
        tree = {str(number): array for number, array in enumerate(arrays.values()) if array.size}
        self._keep_only(earlier)
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save(path, tree, custom_metadata={"contents": contents})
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

    def _keep_only(self, kept: list[Path]) -> None:
        for path in set(self._folder.glob("[0-9]*")) - set(kept):
            shutil.rmtree(path, ignore_errors=True)

    def _paths(self) -> list[Path]:
        """Oldest first. One that was cut short has a suffix."""
        return sorted(
            (path for path in self._folder.glob("*") if path.name.isdigit()), key=lambda p: int(p.name)
        )


def _read(path: Path) -> Arrays:
    with _checkpointer() as checkpointer:
        contents, tree = checkpointer.metadata(path).custom_metadata["contents"], checkpointer.restore(path)
    arrays = {}
    for number, (name, shape, dtype, checksum) in enumerate(contents):
        arrays[name] = np.asarray(tree[str(number)]) if all(shape) else np.empty(shape, dtype)
        if _checksum(arrays[name]) != checksum:
            raise ValueError(f"{name} has changed")
    return arrays


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _checkpointer() -> Any:
    """One that works alone in a distributed job. Orbax's `v1.save` would wait for the other processes."""
    import orbax.checkpoint as ocp  # Here, as it takes a while to load.

    alone = ocp.options.MultiprocessingOptions(active_processes={0}, barrier_sync_key_prefix="mfjax")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
