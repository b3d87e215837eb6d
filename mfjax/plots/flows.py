"""The population of one run over time."""

from typing import Any

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from mfjax.plots.laws import law
from mfjax.plots.maps import MASS, SHARE, as_image, colour_scale, heat_maps
from mfjax.plots.style import MOST_LINES, Picture, panels, verbatim, whole_ticks
from mfjax.plots.view import View, evenly_spaced, view_of
from mfjax.runs import Runs
from mfjax.solvers.base import Result

_SNAPSHOTS = 5
_MOST_FRAMES = 60


def population(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> Figure:
    """Draw where the crowd is at each time in one run.

    A few states are drawn as lines, a line of states as a heat map, and a grid as snapshots with its walls in
    grey. A stationary distribution is bars, a line or one map. Named coordinates are drawn against their
    values. Each of a few populations has its own panels. Many share an axis, or else six stand for all.

    Args:
        source: The `Runs` of a sweep, or the `Result` of one run.
        game: The game that a `Result` belongs to. `Runs` do not need it.
        setting: The index of the setting to show, of `Runs`. By default it is the best one.
        seed: The seed to show, of `Runs`. By default it is the first that has started and not failed.

    Returns:
        A matplotlib figure.
    """
    view = view_of(source, game, setting, seed)
    if not view.has_states:
        figure = _statistics(view)
    elif view.is_stationary:
        figure = law(view)
    elif view.is_map:
        figure = _snapshots(view.thinned())
    elif view.coordinates or view.flow.shape[2] > MOST_LINES:
        figure = _profiles(view.thinned())
    else:
        figure = _by_population(view) if view.has_many_populations else _lines(view)
    figure.suptitle(view.title, fontsize="medium")
    return figure


def animation(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> FuncAnimation:
    """Animate the crowd of one run, in a game with listed states and a horizon.

    Args:
        source: The `Runs` of a sweep, or the `Result` of one run.
        game: The game that a `Result` belongs to. `Runs` do not need it.
        setting: The index of the setting to show, of `Runs`. By default it is the best one.
        seed: The seed to show, of `Runs`. By default it is the first that has started and not failed.

    Returns:
        A matplotlib animation. Its `save("population.gif", writer="pillow")` writes it to a file.
    """
    view = view_of(source, game, setting, seed)
    if not view.has_states:
        raise ValueError("an animation needs a game whose states can be listed")
    if view.is_stationary:
        raise ValueError("a stationary law does not move: draw it with `population`")
    view = view.thinned()
    # Of several named coordinates, the longest is shown.
    x, flows = max(view.marginals(), key=lambda marginal: len(marginal[0].values))
    figure, (row,) = panels(1, len(flows), 3.2, 3)
    figure.set_dpi(80)
    if view.is_map:
        artists = heat_maps(figure, row, view, view.flow[:, 0], colour_scale(view.flow))
    else:
        edges = _edges(x.values)
        artists = [axes.stairs(flow[0], edges, fill=True) for axes, flow in zip(row, flows, strict=True)]
        for axes in row:
            axes.set(xlabel=x.name, ylabel=SHARE, ylim=(0, 1.05 * np.nan_to_num(flows).max() or 1))
            whole_ticks(axes)
    for number, axes in enumerate(row):
        axes.set_title(view.population_name(number), fontsize="medium")
    clock = figure.suptitle("t = 0")
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # Otherwise it is worked out anew, and shifts, in each frame.

    def show(t: int) -> list:
        clock.set_text(f"t = {t}")
        for artist, flow in zip(artists, flows, strict=True):
            artist.set_data(as_image(view, flow[t], artist.norm) if view.is_map else flow[t])
        return artists

    return FuncAnimation(figure, show, evenly_spaced(view.flow.shape[1], _MOST_FRAMES), interval=150)


def fleet(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> Figure:
    """Draw the demand for vehicles, beside the fleet before and after the policy has moved it.

    Args:
        source: The `Runs` of a sweep, or the `Result` of one run.
        game: The game that a `Result` belongs to. `Runs` do not need it.
        setting: The index of the setting to show, of `Runs`. By default it is the best one.
        seed: The seed to show, of `Runs`. By default it is the first that has started and not failed.

    Returns:
        A matplotlib figure with three maps.
    """
    view = view_of(source, game, setting, seed)
    if view.demand is None:
        raise ValueError("a picture of the fleet needs an environment with a demand, such as vehicles")
    demand, (flow,) = np.atleast_2d(view.demand), view.flow
    masses = np.stack([demand[-1], flow[0], flow[-2]])  # The last row earns nothing, so nothing steers it.
    figure, (row,) = panels(1, 3, 3.2, 3.8)
    heat_maps(figure, row, view, masses, colour_scale(masses))
    titles = (
        "demand" + " in the last period" * (len(demand) > 1),
        "fleet at t = 0",
        f"fleet at t = {len(flow) - 2}",
    )
    for axes, title in zip(row, titles, strict=True):
        axes.set_title(title, fontsize="medium")
    if view.bounds is not None:
        row[0].set(xlabel="longitude", ylabel="latitude")
    figure.suptitle(view.title, fontsize="medium")
    return figure


def _snapshots(view: View) -> Figure:
    times = evenly_spaced(view.flow.shape[1], _SNAPSHOTS)
    height, width = as_image(view, view.flow[0, 0], Normalize(0)).shape
    figure, grid = panels(len(view.flow), len(times), 2.1, 0.2 + 2 * np.clip(height / width, 0.7, 2.5))
    masses = view.flow[:, times].reshape(grid.size, -1)
    heat_maps(figure, grid.ravel(), view._replace(bounds=None), masses, colour_scale(masses))
    for axes, t in zip(grid[0], times, strict=True):
        axes.set_title(f"t = {t}", fontsize="medium")
    for number, axes in enumerate(grid[:, 0]):
        axes.set_ylabel(view.population_name(number))
    return figure


def _lines(view: View) -> Figure:
    figure, grid = panels(len(view.flow), 1, 5.4, 3)
    for number, (axes, flow) in enumerate(zip(grid[:, 0], view.flow, strict=True)):
        for state, shares in enumerate(flow.T):
            axes.plot(shares, label=view.name("state", state))
        axes.set(xlabel="t", ylabel=SHARE, ylim=(-0.02, 1.02), title=view.population_name(number))
        whole_ticks(axes)
        axes.legend(axes.lines, [line.get_label() for line in axes.lines], fontsize="small")
    return figure


def _by_population(view: View) -> Figure:
    """A heat map for each of a few states."""
    states = view.flow.shape[2]
    figure, grid = panels(1 + (states > 4), states if states <= 4 else (states + 1) // 2, 3, 3)
    for state, axes in enumerate(grid.flat[:states]):
        figure.colorbar(axes.imshow(view.flow[..., state], MASS, origin="lower", aspect="auto"))
        axes.set(xlabel="t", ylabel="population", title=f"share in {view.name('state', state)}")
        whole_ticks(axes)
    for axes in grid.flat[states:]:
        axes.remove()
    return figure


def _profiles(view: View) -> Figure:
    """A row for each population and coordinate."""
    rows = [(number, x, flows) for number in range(len(view.flow)) for x, flows in view.marginals()]
    figure, grid = panels(len(rows), 2, 4.4, 3.2 if len(rows) <= 3 else 2)
    times = evenly_spaced(view.flow.shape[1], _SNAPSHOTS)
    for (heat, lines), (number, x, flows) in zip(grid, rows, strict=True):
        flow, scale = flows[number], colour_scale(flows)
        if view.coordinates:  # Their values need not be evenly spaced.
            image = heat.pcolormesh(
                range(len(flow)), x.values, flow.T.clip(scale.vmin), cmap=MASS, norm=scale
            )
        else:
            image = heat.imshow(flow.T.clip(scale.vmin), MASS, scale, origin="lower", aspect="auto")
        figure.colorbar(image)
        heat.set(xlabel="t", ylabel=x.name, title=view.population_name(number))
        whole_ticks(heat)
        for t, colour in zip(times, colormaps["plasma"](np.linspace(0, 0.85, len(times))), strict=True):
            lines.plot(x.values, flow[t], color=colour, label=f"t = {t}")
        lines.set(xlabel=x.name, ylabel=SHARE)
        lines.legend(fontsize="small")
    return figure


def _statistics(view: View) -> Figure:
    """A row for each statistic [T + 1, ...] of a simulator: maps of [y, x], arrows of [y, x, 2], or lines."""
    leaves = jax.tree.leaves_with_path(view.flow)
    figure = Picture(figsize=(11.5, 2.4 * len(leaves) + 0.4), dpi=150, layout="constrained")
    for part, (path, leaf) in zip(figure.subfigures(len(leaves), squeeze=False).flat, leaves, strict=True):
        name = verbatim(jax.tree_util.keystr(path, simple=True, separator=".") or "statistic")
        if leaf.ndim < 3 or min(leaf.shape[1:3]) < 3 or leaf.shape[3:] not in ((), (2,)):
            axes = part.subplots()
            axes.plot(leaf.reshape(len(leaf), -1))
            axes.set(xlabel="t", ylabel=name)
            continue
        times, scale = evenly_spaced(len(leaf), _SNAPSHOTS), Normalize(leaf.min(), leaf.max())
        row = part.subplots(1, len(times), squeeze=False)[0]
        for axes, t in zip(row, times, strict=True):
            if leaf.ndim == 3:
                drawn = axes.imshow(leaf[t], MASS, scale, origin="lower")
            else:
                speed = np.linalg.norm(leaf, axis=-1)
                top = speed.max() or 1
                drawn = axes.quiver(
                    *leaf[t].transpose(2, 0, 1), speed[t], clim=(0, top), scale=top, scale_units="x"
                )
            axes.set(title=f"t = {t}", xticks=[], yticks=[], aspect="equal")
        part.colorbar(drawn, ax=list(row), label=name)
    return figure


def _edges(centres: np.ndarray) -> np.ndarray:
    """[n + 1]: the bounds of the bars at `centres` [n]."""
    padded = (
        np.pad(centres, 1, "reflect", reflect_type="odd") if len(centres) > 1 else centres + np.arange(-1, 2)
    )
    return (padded[1:] + padded[:-1]) / 2
