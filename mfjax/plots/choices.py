"""What agents do in each state, and what each state is worth."""

from typing import Any

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from mfjax.meanfield.policies import require_enumerable
from mfjax.meanfield.tables import tabulate
from mfjax.meanfield.values import state_values
from mfjax.models import Game
from mfjax.models.grid_game import GridGame
from mfjax.plots.maps import MASS, heat_maps
from mfjax.plots.style import MOST_LINES, panels, whole_ticks
from mfjax.plots.view import Coordinate, View, evenly_spaced

_TIMES = 4


def values(game: Game, policy: Any, *, best: bool = False, common: Any = None) -> Figure:
    """Draw what each state is worth, as `state_values` computes it.

    A few states are drawn over time, a grid as maps, and anything else along its longest coordinate.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        best: Whether the agent makes the best choices. By default it follows `policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A game with such noise needs it.

    Returns:
        A matplotlib figure.
    """
    return _by_state(_view(game, state_values(game, policy, best=best, common=common)), "value")


def policy(game: Game, policy: Any, *, common: Any = None) -> Figure:
    """Draw what agents do in each state.

    It shows the chance of each action if there are few, the mean move on a grid, or else the mean action.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A game with such noise needs it.

    Returns:
        A matplotlib figure.
    """
    require_enumerable(game, "a picture of a policy")
    table = np.asarray(tabulate(game, policy, common=common))
    view = _view(game, table)
    if view.is_map and isinstance(game, GridGame):
        return _arrows(view._replace(flow=view.flow @ np.array(game.moves)))
    if game.num_actions <= MOST_LINES and game.num_states <= MOST_LINES:
        return _chances(view)
    if game.num_actions == 2:
        return _by_state(view._replace(flow=view.flow[..., 1]), f"chance of {view.name('action', 1)}")
    chosen = getattr(game, "chosen", None)
    amounts = np.asarray(game.grid(chosen)) if chosen else np.arange(game.num_actions)  # type: ignore[attr-defined]
    return _by_state(view._replace(flow=view.flow @ amounts), f"next {chosen}" if chosen else "mean action")


def _view(game: Game, table: Any) -> View:
    """With `table` [P, T, S, ...] in the place of a flow."""
    return View(np.asarray(table), "", **jax.device_get(game.scene())).thinned()


def _by_state(view: View, quantity: str) -> Figure:
    table, times = (
        np.where(np.isfinite(view.flow), view.flow, np.nan),
        evenly_spaced(view.flow.shape[1], _TIMES),
    )
    if np.isnan(table).all():
        raise ValueError(f"no {quantity} is finite: the policy is NaN, or takes actions whose reward is −∞")
    if view.is_map:
        shown = np.where(np.ravel(view.walls), np.nan, table[:, times])  # type: ignore[arg-type]
        figure, grid = panels(len(table), len(times), 3, 2.3)
        for place, axes in np.ndenumerate(grid):  # A scale each, as values differ most from time to time.
            scale = Normalize(np.nanmin(shown[place]), np.nanmax(shown[place]))
            heat_maps(
                figure, [axes], view, shown[place][None], scale, quantity * (place[1] == len(times) - 1)
            )
        return _titled(figure, grid, view, times)
    if table.shape[2] <= MOST_LINES and not view.coordinates:
        return _few_states(view, table, quantity)
    coordinates, table = view._replace(flow=table).by_coordinate()
    order = np.argsort([-len(x.values) for x in coordinates], stable=True)
    (x, *others), table = [coordinates[axis] for axis in order], table.transpose(0, 1, *(order + 2))
    figure, grid = panels(
        len(table), len(times) if others else 1, 5.4 if len(times) == 1 or not others else 3, 3
    )
    for (row, column), axes in np.ndenumerate(grid):
        if others:  # Any further coordinates are at their middle values.
            middle = [len(other.values) // 2 for other in others[1:]]
            _family(axes, x, others[0], table[row, times[column], :, :, *middle].T, legend=column == 0)
        else:
            _family(axes, x, Coordinate("t =", np.array(times)), table[row, times], legend=len(times) > 1)
        axes.set(xlabel=x.name, ylabel=quantity if column == 0 else "")
    return _titled(figure, grid, view, times if others else [0])


def _family(axes: Axes, x: Coordinate, by: Coordinate, lines: np.ndarray, legend: bool) -> None:
    shown = evenly_spaced(len(lines), 5)
    for index, colour in zip(shown, colormaps["plasma"](np.linspace(0, 0.85, len(shown))), strict=True):
        axes.plot(x.values, lines[index], color=colour, label=f"{by.name} {by.values[index]:.3g}")
    if legend:
        axes.legend(fontsize="small")


def _few_states(view: View, table: np.ndarray, quantity: str) -> Figure:
    figure, grid = panels(len(table), 1, 5.4, 3)
    names = [view.name("state", state) for state in range(table.shape[2])]
    for row, axes in enumerate(grid[:, 0]):
        if table.shape[1] == 1:
            axes.bar(range(len(names)), table[row, 0], tick_label=names)
        else:
            axes.legend(axes.plot(table[row]), names, fontsize="small")
            axes.set_xlabel("t")
            whole_ticks(axes)
        axes.set(ylabel=quantity, title=view.population_name(row))
    return figure


def _chances(view: View) -> Figure:
    """Stacked bars, with a panel for each population and state."""
    populations, periods, states, actions = view.flow.shape
    figure, grid = panels(populations, states, min(3, 11 / states), 2.6)
    for (row, state), axes in np.ndenumerate(grid):
        chances = view.flow[row, :, state].T
        bars = [
            axes.bar(range(periods), chances[a], 1, chances[:a].sum(0), color=f"C{a}") for a in range(actions)
        ]
        heading = ", ".join(filter(None, [view.population_name(row), view.name("state", state)]))
        axes.set(xlim=(-0.5, periods - 0.5), ylim=(0, 1), ylabel="chance of each action" * (state == 0))
        axes.set_title(heading, fontsize="medium")
        whole_ticks(axes)
        axes.set_xlabel("t")
        axes.xaxis.set_visible(periods > 1)
    names = [view.name("action", action) for action in range(actions)]
    figure.legend(bars, names, loc="outside lower center", ncols=actions, frameon=False)
    return figure


def _arrows(view: View) -> Figure:
    """From the mean moves [P, T, S, (dx, dy)]."""
    walls, times = np.asarray(view.walls, bool), evenly_spaced(view.flow.shape[1], _TIMES)
    figure, grid = panels(len(view.flow), len(times), 2.6, 2.8)
    for (row, column), axes in np.ndenumerate(grid):
        moves = np.where(walls[..., None], np.nan, view.flow[row, times[column]].reshape(*walls.shape, 2))
        axes.imshow(walls, "Greys", vmin=0, vmax=2.5, origin="upper" if walls.any() else "lower")
        arrows = *moves.transpose(2, 0, 1), np.linalg.norm(moves, axis=-1)
        axes.quiver(
            *arrows,
            angles="xy",
            scale_units="xy",
            scale=1.1,
            pivot="mid",
            cmap=MASS.reversed(),
            clim=(-0.5, 1),
        )
        axes.set(xticks=[], yticks=[])
    return _titled(figure, grid, view, times)


def _titled(figure: Figure, grid: Any, view: View, times: list[int]) -> Figure:
    for (row, column), axes in np.ndenumerate(grid):
        time = f"t = {times[column]}" * (len(times) > 1)
        axes.set_title(", ".join(filter(None, [view.population_name(row), time])), fontsize="medium")
    return figure
