"""Every picture that suits some runs, as files."""

import contextlib
import os
from pathlib import Path
from typing import Any

from mfjax.plots.curves import learning_curves, safety
from mfjax.plots.flows import animation, fleet, population
from mfjax.plots.noise import noise_paths
from mfjax.plots.view import chosen, view_of
from mfjax.runs import Runs


def save_all(
    runs: Runs, directory: str | os.PathLike, setting: int | None = None, seed: int | None = None
) -> list[Path]:
    """Write the learning curves, the crowd, and the other pictures that suit some runs, as files.

    Args:
        runs: The `Runs` of a sweep.
        directory: The folder to write into. It is made if it is missing.
        setting: The index of the setting whose crowd is shown. By default it is the best one.
        seed: The seed whose crowd is shown. By default it is the first that has started and not failed.

    Returns:
        The paths of the files.
    """
    view, folder = view_of(runs, None, setting, seed), Path(directory).expanduser()
    figures = {"learning_curves": learning_curves(runs), "population": population(runs, None, setting, seed)}
    if "slack" in runs.metrics:
        figures["safety"] = safety(runs)
    if view.demand is not None:
        figures["fleet"] = fleet(runs, None, setting, seed)
    game = None
    with contextlib.suppress(ValueError):  # A loaded config may need the user's code.
        game = getattr(runs.configs[0], "game", None)
    if getattr(game, "common", None) is not None:
        setting, seed = chosen(runs, setting, seed)
        config: Any = runs.configs[setting]
        figures["noise_paths"] = noise_paths(config.game, runs.result(setting, seed).policy)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.png" for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        figure.savefig(path)
    if view.has_states and not view.is_stationary:
        paths.append(folder / "population.gif")
        animation(runs, None, setting, seed).save(paths[-1], writer="pillow", dpi=80)
    return paths
