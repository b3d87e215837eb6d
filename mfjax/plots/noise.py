"""The crowd along several paths of common noise."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from mfjax.meanfield.measures import flow
from mfjax.meanfield.play import play
from mfjax.models import Game, Simulator
from mfjax.plots.maps import colour_scale, heat_maps
from mfjax.plots.style import panels, verbatim, whole_ticks
from mfjax.plots.view import View

_PATHS = 5
_AGENTS = 4000
_COLUMNS = 3
_STYLES = ("-", "--", ":", "-.")


def noise_paths(game: Simulator, policy: Any, common: Any = None) -> Figure:
    """Draw the common noise and the crowd that follows a policy, with a colour for each path of the noise.

    Where states are listed, the crowd is shown by the mean and standard deviation of each coordinate, or on a
    grid by its last map. A simulator's crowd is shown by its statistics.

    Args:
        game: A game or simulator with common noise.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        common: The paths of the noise, [paths, T + 1, ...]. By default five are drawn.

    Returns:
        A matplotlib figure.
    """
    game.require(getattr(game, "common", None) is not None, "noise_paths needs a game with common noise")
    key = jax.random.key(0)
    common = game.common.paths(key, _PATHS, game.periods) if common is None else common
    common = np.asarray(common) if isinstance(common, list) else jax.device_get(common)
    paths = [jax.tree.map(lambda x, i=i: x[i], common) for i in range(len(jax.tree.leaves(common)[0]))]
    curves, maps = dict(_named(common, "z")), []
    if isinstance(game, Game):
        scene = jax.device_get(game.scene())
        views = [View(np.asarray(flow(game, policy, common=path)), "", **scene).thinned() for path in paths]
        maps = views if views[0].is_map else []
        moments = [dict(_moments(view)) for view in views if not maps]
        curves |= {name: np.stack([each[name] for each in moments]) for each in moments[:1] for name in each}
    else:
        statistics = [play(game, policy, key, agents=_AGENTS, common=path).flow for path in paths]
        curves |= _named(jax.tree.map(lambda *x: np.stack(x), *statistics), "statistic")
    count = len(curves) + len(maps)
    figure, grid = panels(-(-count // _COLUMNS), min(count, _COLUMNS), 3.4, 2.6)
    for axes, (name, values) in zip(grid.flat, curves.items(), strict=False):
        for number, line in enumerate(values):
            for column, style in zip(line.reshape(len(line), -1).T, itertools.cycle(_STYLES)):
                axes.plot(column, color=f"C{number}", linestyle=style)
        axes.set(xlabel="t", ylabel=name)
        whole_ticks(axes)
    if isinstance(game, Game) and not maps and (shown := len(views[0].flow)) > 1:
        names = [views[0].population_name(row) for row in range(shown)]
        figure.legend(grid.flat[count - 1].lines[:shown], names, loc="outside lower center", ncols=shown)
    if maps:
        row, last = grid.ravel()[len(curves) : count], np.stack([view.flow[:, -1].mean(0) for view in maps])
        heat_maps(figure, row, maps[0], last, colour_scale(last))
        for number, axes in enumerate(row):
            axes.set_title(f"the end of path {number}", color=f"C{number}", fontsize="medium")
    for axes in grid.flat[count:]:
        axes.remove()
    return figure


def _named(tree: Any, fallback: str) -> Iterator[tuple[str, np.ndarray]]:
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        yield verbatim(f"z.{name}" if name and fallback == "z" else name or fallback), leaf


def _moments(view: View) -> Iterator[tuple[str, np.ndarray]]:
    """Each [T + 1, P]."""
    for x, masses in view.marginals():
        mean = masses @ x.values
        yield f"mean {x.name}", mean.T
        yield f"deviation of {x.name}", np.sqrt(np.sum(masses * (x.values - mean[..., None]) ** 2, -1)).T
