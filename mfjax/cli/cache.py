"""The command's cache of compiled programs. JAX alone would never mend or empty it."""

import contextlib
import glob
import os
import re
from pathlib import Path

import jax

LARGEST = 2**30
"""The most bytes that the cache keeps."""


def use_cache() -> None:
    """JAX's own variables take precedence."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mfjax"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
        prune(folder, LARGEST)


def prune(folder: Path, room: int) -> None:
    """Keep the entries last used. JAX's own limit needs a lock, which a lost node may hold for ever."""
    with contextlib.suppress(OSError):  # Another process is at it, or the folder is not ours to change.
        entries = [(path.stat(), path) for path in folder.glob("*-cache")]
        for status, path in sorted(entries, key=lambda entry: entry[0].st_atime, reverse=True):
            room -= status.st_size
            if room < 0:
                path.unlink()


def mends(warning: str) -> bool:
    """Whether `warning` is of a damaged entry, which is now gone, so that JAX writes it again."""
    if not (found := re.match("Error reading persistent compilation cache entry for '(.*?)'", warning)):
        return False
    entries = list(Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{glob.escape(found[1])}-*"))
    try:
        for path in entries:  # The warning names the program, but not which of its entries.
            path.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
