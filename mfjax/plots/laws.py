"""The law of a stationary game, which has no axis of time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfjax.plots.maps import MASS, SHARE, colour_scale, heat_maps
from mfjax.plots.style import MOST_LINES, panels, whole_ticks
from mfjax.plots.view import Coordinate, View

_MOST_BARS = 30


def law(view: View) -> Figure:
    """A panel for each population, or one for all if they are many."""
    if view.is_map:
        return _maps(view.thinned())
    if view.has_many_populations:
        return _by_population(view)
    coordinates, masses = view.by_coordinate()
    # Two coordinates fit in one panel. Of more, each has its own.
    parts = [(coordinates, masses)] if len(coordinates) == 2 else [([x], m) for x, m in view.marginals()]
    figure, grid = panels(len(masses), len(parts), 5.4 if len(parts) == 1 else 3.6, 3)
    for (number, column), axes in np.ndenumerate(grid):
        shown, shares = parts[column]
        (_joint if len(shown) == 2 else _single)(axes, shares[number, 0], *shown)
        if (names := view.named("state")) and len(names) <= _MOST_BARS and not view.coordinates:
            axes.set_xticks(range(len(names)), names, rotation=90 * (len(names) > MOST_LINES))
        axes.set_title(view.population_name(number), fontsize="medium")
    return figure


def _maps(view: View) -> Figure:
    figure, (row,) = panels(1, len(view.flow), 3.6 if len(view.flow) == 1 else 2.4, 3)
    heat_maps(figure, row, view, view.flow[:, 0], colour_scale(view.flow))
    for number, axes in enumerate(row):
        axes.set_title(view.population_name(number), fontsize="medium")
    return figure


def _single(axes: Axes, shares: np.ndarray, x: Coordinate) -> None:
    if len(shares) > _MOST_BARS:
        axes.plot(x.values, shares)
    else:
        gaps = np.diff(np.unique(x.values))
        axes.bar(x.values, shares, 0.8 * gaps.min() if gaps.size else 0.8)
        if len(shares) <= MOST_LINES:
            axes.set_xticks(x.values, [f"{value:.3g}" for value in x.values])
        elif x.values.dtype.kind == "i":
            whole_ticks(axes)
    axes.set(xlabel=x.name, ylabel=SHARE, ylim=(0, 1.05 * np.nan_to_num(shares).max() or 1))


def _joint(axes: Axes, shares: np.ndarray, x: Coordinate, y: Coordinate) -> None:
    """`shares` [x, y] along the longer coordinate: a line for each value of a short one, or else a map."""
    if len(x.values) < len(y.values):
        shares, x, y = shares.T, y, x
    if len(y.values) > MOST_LINES:
        _mesh(axes, shares, x, y)
    else:
        _lines(axes, shares, x, y)


def _by_population(view: View) -> Figure:
    populations, marginals = Coordinate("population", np.arange(len(view.flow))), view.marginals()
    figure, (row,) = panels(1, len(marginals), 5, 3.4)
    for axes, (x, shares) in zip(row, marginals, strict=True):
        (_mesh if len(x.values) > MOST_LINES else _lines)(axes, shares[:, 0], populations, x)
    return figure


def _lines(axes: Axes, shares: np.ndarray, x: Coordinate, y: Coordinate) -> None:
    for value, line in zip(y.values, shares.T, strict=True):
        axes.plot(x.values, line, marker="." * (len(line) <= _MOST_BARS), label=f"{y.name} {value:.3g}")
    axes.set(xlabel=x.name, ylabel=SHARE, ylim=(0, 1.05 * np.nan_to_num(shares).max() or 1))
    axes.legend(fontsize="small")


def _mesh(axes: Axes, shares: np.ndarray, x: Coordinate, y: Coordinate) -> None:
    scale = colour_scale(shares, uniform=np.nan_to_num(shares).mean())
    mesh = axes.pcolormesh(x.values, y.values, shares.T.clip(scale.vmin), cmap=MASS, norm=scale)
    axes.figure.colorbar(mesh, label=SHARE)
    axes.set(xlabel=x.name, ylabel=y.name)
