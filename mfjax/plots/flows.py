"""The population of one run over time."""

from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from mfjax.plots.style import panels, verbatim, whole_ticks
from mfjax.runs import Runs
from mfjax.runs.program import scene_of
from mfjax.solvers.base import Result

_SNAPSHOTS = 5
_MOST_LINES = 8
_MOST_FRAMES = 60
_MASS = colormaps["viridis"].with_extremes(bad="0.75")
_SHARE = "share of the population"


class View(NamedTuple):
    """One run's flow, and what it is drawn on."""

    flow: Any
    """[P, T + 1, S], or a simulator's statistics."""
    title: str
    walls: np.ndarray | None = None
    """In the shape of the game's layout."""
    demand: np.ndarray | None = None
    bounds: np.ndarray | None = None

    @property
    def has_states(self) -> bool:
        is_table = isinstance(self.flow, np.ndarray) and self.flow.ndim == 3
        return is_table and self.walls is not None and self.walls.size == self.flow.shape[2]

    @property
    def is_map(self) -> bool:
        return self.walls is not None and self.walls.squeeze().ndim > 1


def view_of(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> View:
    """By default the best setting, and the first of its seeds that has started and is finite."""
    if isinstance(source, Result):
        if game is None:
            raise ValueError("a picture of a Result needs its game, as in population(result, game)")
        return View(jax.device_get(source.flow), "", **jax.device_get(scene_of(game)))
    sound = (source.steps > 0) & ~source.failed
    if setting is None:
        setting = source.best_index if source.has_best else int(sound.any(axis=1).argmax())
    if seed is None:
        seed = source.seeds[sound[setting].argmax() if setting in range(len(sound)) else 0]
    outcome = source.outcome(setting, seed)
    title = ", ".join(filter(None, [source.label(setting), f"seed {seed}"]))
    return View(outcome.get("flow"), verbatim(title), **outcome.get("scene", {}))


def population(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> Figure:
    """Lines for a few states, a heat map for a line of them, and snapshots of a grid with its walls in grey.

    Each population has a row. Of `Runs`, it shows the first seed of the best setting unless told otherwise. A
    `Result` needs its `game`.
    """
    view = view_of(source, game, setting, seed)
    if not view.has_states:
        figure = _statistics(view)
    elif view.is_map:
        figure = _snapshots(view)
    else:
        figure = _lines(view) if view.flow.shape[2] <= _MOST_LINES else _profiles(view)
    figure.suptitle(view.title, fontsize="medium")
    return figure


def animation(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> FuncAnimation:
    """The same run as `population`, moving. `.save("population.gif", writer="pillow")` writes it."""
    view = view_of(source, game, setting, seed)
    if not view.has_states:
        raise ValueError("an animation needs a game whose states can be listed")
    populations, _, states = view.flow.shape
    figure, (row,) = panels(1, populations, 3.2, 3)
    figure.set_dpi(80)
    if view.is_map:
        artists = _maps(figure, row, view, view.flow[:, 0], _scale(view.flow))
    else:
        artists = [
            axes.stairs(flow[0], np.arange(states + 1) - 0.5, fill=True)
            for axes, flow in zip(row, view.flow, strict=True)
        ]
        for axes in row:
            axes.set(xlabel="state", ylabel=_SHARE, ylim=(0, 1.05 * np.nan_to_num(view.flow).max() or 1))
            whole_ticks(axes)
    for number, axes in enumerate(row):
        axes.set_title(_population_name(view, number), fontsize="medium")
    clock = figure.suptitle("t = 0")
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # Or it is worked out anew, and shifts, in each frame.

    def show(t: int) -> list:
        clock.set_text(f"t = {t}")
        for artist, flow in zip(artists, view.flow, strict=True):
            artist.set_data(_image(view, flow[t], artist.norm) if view.is_map else flow[t])
        return artists

    return FuncAnimation(figure, show, _times(view.flow.shape[1], _MOST_FRAMES), interval=150)


def fleet(
    source: Runs | Result, game: Any = None, setting: int | None = None, seed: int | None = None
) -> Figure:
    """The demand for vehicles, beside the fleet before and after the policy has moved it."""
    view = view_of(source, game, setting, seed)
    if view.demand is None:
        raise ValueError("a picture of the fleet needs an environment with a demand, such as vehicles")
    demand, (flow,) = np.atleast_2d(view.demand), view.flow
    masses = np.stack([demand[-1], flow[0], flow[-2]])  # The last row earns nothing, so nothing steers it.
    figure, (row,) = panels(1, 3, 3.2, 3.8)
    _maps(figure, row, view, masses, _scale(masses))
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
    times = _times(view.flow.shape[1], _SNAPSHOTS)
    height, width = _image(view, view.flow[0, 0], Normalize(0)).shape
    figure, grid = panels(len(view.flow), len(times), 2.1, 0.2 + 2 * np.clip(height / width, 0.7, 2.5))
    masses = view.flow[:, times].reshape(grid.size, -1)
    _maps(figure, grid.ravel(), view._replace(bounds=None), masses, _scale(masses))
    for axes, t in zip(grid[0], times, strict=True):
        axes.set_title(f"t = {t}", fontsize="medium")
    for number, axes in enumerate(grid[:, 0]):
        axes.set_ylabel(_population_name(view, number))
    return figure


def _lines(view: View) -> Figure:
    figure, grid = panels(len(view.flow), 1, 5.4, 3)
    for number, (axes, flow) in enumerate(zip(grid[:, 0], view.flow, strict=True)):
        for state, shares in enumerate(flow.T):
            axes.plot(shares, label=f"state {state}")
        axes.set(xlabel="t", ylabel=_SHARE, ylim=(-0.02, 1.02), title=_population_name(view, number))
        whole_ticks(axes)
        axes.legend(fontsize="small")
    return figure


def _profiles(view: View) -> Figure:
    figure, grid = panels(len(view.flow), 2, 4.4, 3.2)
    times, scale = _times(view.flow.shape[1], _SNAPSHOTS), _scale(view.flow)
    for number, ((heat, lines), flow) in enumerate(zip(grid, view.flow, strict=True)):
        image = heat.imshow(flow.T.clip(scale.vmin), _MASS, scale, origin="lower", aspect="auto")
        figure.colorbar(image)
        heat.set(xlabel="t", ylabel="state", title=_population_name(view, number))
        whole_ticks(heat)
        for t, colour in zip(times, colormaps["plasma"](np.linspace(0, 0.85, len(times))), strict=True):
            lines.plot(flow[t], color=colour, label=f"t = {t}")
        lines.set(xlabel="state", ylabel=_SHARE)
        lines.legend(fontsize="small")
    return figure


def _statistics(view: View) -> Figure:
    """A row for each statistic [T + 1, ...] of a simulator: maps of [y, x], arrows of [y, x, 2], or lines."""
    leaves = jax.tree.leaves_with_path(view.flow)
    figure = Figure(figsize=(11.5, 2.4 * len(leaves) + 0.4), dpi=150, layout="constrained")
    for part, (path, leaf) in zip(figure.subfigures(len(leaves), squeeze=False).flat, leaves, strict=True):
        name = verbatim(jax.tree_util.keystr(path, simple=True, separator=".") or "statistic")
        if leaf.ndim < 3 or min(leaf.shape[1:3]) < 3 or leaf.shape[3:] not in ((), (2,)):
            axes = part.subplots()
            axes.plot(leaf.reshape(len(leaf), -1))
            axes.set(xlabel="t", ylabel=name)
            continue
        times, scale = _times(len(leaf), _SNAPSHOTS), Normalize(leaf.min(), leaf.max())
        row = part.subplots(1, len(times), squeeze=False)[0]
        for axes, t in zip(row, times, strict=True):
            if leaf.ndim == 3:
                drawn = axes.imshow(leaf[t], _MASS, scale, origin="lower")
            else:
                speed = np.linalg.norm(leaf, axis=-1)
                top = speed.max() or 1
                drawn = axes.quiver(
                    *leaf[t].transpose(2, 0, 1), speed[t], clim=(0, top), scale=top, scale_units="x"
                )
            axes.set(title=f"t = {t}", xticks=[], yticks=[], aspect="equal")
        part.colorbar(drawn, ax=list(row), label=name)
    return figure


def _maps(figure: Figure, row: Any, view: View, masses: np.ndarray, scale: Normalize) -> list:
    """A heat map of each of `masses` [len(row), S], with one colour bar."""
    images = [_map(axes, view, mass, scale) for axes, mass in zip(row, masses, strict=True)]
    figure.colorbar(images[0], ax=list(row), label=_SHARE, shrink=0.85)
    return images


def _map(axes: Axes, view: View, mass: np.ndarray, scale: Normalize) -> Any:
    # North is up, but a maze is shown as it is typed, from the top.
    origin: Any = "upper" if np.any(view.walls) else "lower"  # type: ignore[arg-type]
    box: Any = None if view.bounds is None else view.bounds[[0, 2, 1, 3]].tolist()
    image = axes.imshow(
        _image(view, mass, scale), _MASS, scale, origin=origin, extent=box, interpolation="nearest"
    )
    if box is None:
        axes.set(xticks=[], yticks=[])
    else:
        south, north = box[2:]
        axes.set_aspect(1 / np.cos(np.radians(south + north) / 2) if max(-south, north) < 90 else "equal")
        axes.locator_params(nbins=3)
        axes.ticklabel_format(useOffset=False)
        axes.tick_params(labelsize="small")
    return image


def _image(view: View, mass: np.ndarray, scale: Normalize) -> np.ndarray:
    """[rows, columns], NaN on walls. Further axes, such as floors, are stacked with a gap between."""
    assert view.walls is not None
    cells = np.where(view.walls, np.nan, mass.clip(scale.vmin or 0).reshape(view.walls.shape))
    floors = np.pad(cells.reshape(-1, *cells.shape[-2:]), [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    return floors.reshape(-1, cells.shape[-1])[:-1]


def _scale(masses: np.ndarray) -> Normalize:
    """Logarithmic if a linear scale would show only the peak."""
    peak, uniform = np.nan_to_num(masses).max(), 1 / masses.shape[-1]
    return LogNorm(uniform / 10, peak) if peak > 10 * uniform else Normalize(0, peak or 1)


def _times(count: int, most: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def _population_name(view: View, number: int) -> str:
    return f"population {number}" if len(view.flow) > 1 else ""
