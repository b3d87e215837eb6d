"""A run directory, read."""

import os
from typing import Any

from mfjax.runs.directory import Directory
from mfjax.runs.rescoring import contradiction
from mfjax.runs.results import Runs


def load(directory: str | os.PathLike, *code: Any) -> Runs:
    """The results in a run directory, finished or not. Nothing in the directory is executed.

    A directory cannot hold your own code. To get `configs` and networks that need it, also pass the config,
    or just the game, network or function that you wrote.
    """
    runs = Directory(directory).read(code)
    if code and (fault := contradiction(runs)):
        raise ValueError(f"{directory} was not made with the code that you passed: {fault}")
    return runs
