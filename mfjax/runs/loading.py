"""A run directory, read."""

import os
from typing import Any

from mfjax.runs.directory import Directory
from mfjax.runs.rescoring import contradiction
from mfjax.runs.results import Runs


def load(directory: str | os.PathLike, *code: Any) -> Runs:
    """Read the results in a run directory, finished or not. Nothing in the directory is executed.

    Args:
        directory: A directory that `sweep`, `save` or the command wrote.
        *code: The config, or just the game, network or function that you wrote yourself. A directory cannot
            hold your code, so the `configs` and networks that need it come back only if you pass it.

    Returns:
        The `Runs` that the directory holds.

    Examples:
        >>> import tempfile, mfjax
        >>> config = mfjax.OMD(mfjax.make("left_right"), iterations=20)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = mfjax.sweep(config, directory=folder, progress=False)
        ...     mfjax.load(folder).metrics["exploitability"].shape
        (1, 1, 21)
    """
    runs = Directory(directory).read(code)
    if code and (fault := contradiction(runs)):
        raise ValueError(f"{directory} was not made with the code that you passed: {fault}")
    return runs
