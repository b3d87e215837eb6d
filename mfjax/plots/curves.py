"""Metrics against iteration."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfjax.config import require_known
from mfjax.plots.style import panels, verbatim, whole_ticks
from mfjax.runs import Runs
from mfjax.solvers.base import Result

_COLOURS = 10
_OURS = "learning curve"
_OBJECTIVES = ("exploitability", "exploitability_upper_bound", "approximate_exploitability", "reward")


type Curves = Runs | Result


def learning_curves(
    runs: Curves | Sequence[Curves] | Mapping[str, Curves], metric: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw a metric against the iterations, as its median over the seeds of each setting.

    The darker band holds the middle half of the seeds, and the lighter one holds all. Of many settings, the
    ten best are named and the rest are grey.

    Args:
        runs: `Runs` or a `Result`, or a list of either kind, or a dict that names them.
        metric: The name of the metric. By default it is the solver's objective.
        ax: The matplotlib axes to draw on. If they have curves already, the colours and the legend go on.

    Returns:
        A matplotlib figure.
    """
    several = runs if isinstance(runs, Sequence | Mapping) else [runs]
    sources = [_as_runs(x) for x in (several.values() if isinstance(several, Mapping) else several)]
    if not sources:
        raise ValueError("learning_curves needs at least one run")
    metric = metric or sources[0].objective
    for each in sources:
        require_known("metric", metric, (name for name, rows in each.metrics.items() if rows.ndim == 3))
    axes: Any = ax or panels(1, 1, 5.4, 4)[1].item()
    names = list(map(str, several)) if isinstance(several, Mapping) else [each.solver for each in sources]
    is_alone = ax is None and len(sources) == 1 and not isinstance(several, Mapping)
    for each, name in zip(sources, names, strict=True):
        _draw(axes, each, metric, None if is_alone else name)
    _explain(axes, sources)
    return axes.figure


def _as_runs(source: Curves) -> Runs:
    """The runs of a `vmap` count as seeds."""
    if isinstance(source, Runs):
        return source
    if not isinstance(source, Result):
        raise TypeError(f"this plot needs Runs or a Result, got {type(source).__name__}")
    objective = next(name for name in _OBJECTIVES if name in source.metrics)
    *batch, length = np.shape(source.metrics[objective])
    rows = {
        name: np.reshape(x, (1, -1, *np.shape(x)[len(batch) :]))
        for name, x in jax.device_get(source.metrics).items()
    }
    steps, unit = np.full(rows[objective].shape[:2], length), "iteration" if "iteration" in rows else "step"
    seeds, guard = list(range(steps.size)), "slack" if "slack" in rows else None
    return Runs([{}], seeds, objective, False, guard, unit, steps, [([0], {"metrics": rows})], list)


def safety(runs: Curves) -> Figure:
    """Draw a safe solver's reward and its slack. The constraint holds wherever the slack is at least 0.

    Args:
        runs: The `Runs` or the `Result` of a safe solver or of a `SafeLearner`.

    Returns:
        A matplotlib figure with a panel for each.
    """
    runs = _as_runs(runs)
    require_known("metric", "slack", runs.metrics)
    figure, ((reward, slack),) = panels(1, 2, 4.6, 3.4)
    _draw(reward, runs, "reward")
    _explain(reward, [runs])
    _draw(slack, runs, "slack")
    slack.axhline(0, color="firebrick", linestyle="--", linewidth=1)
    slack.update_datalim([(0, 0)])
    slack.autoscale_view()
    slack.set_title(f"{runs.violations.sum()} of {runs.steps.sum()} {runs.unit}s below 0", fontsize="medium")
    return figure


def _draw(axes: Axes, runs: Runs, metric: str, name: str | None = None) -> None:
    values = runs.metrics[metric].astype(float)
    values[~np.isfinite(values)] = np.nan
    named, taken = _named_settings(runs), _labelled(axes)
    for setting, seeds in enumerate(values):
        rows = np.isfinite(seeds).any(axis=0)
        if not rows.any():
            continue
        x, seeds = runs.iterations[setting, rows], seeds[:, rows]
        quantile = np.nanquantile if np.isnan(seeds).any() else np.quantile  # The first is far slower.
        lowest, low, median, high, highest = quantile(seeds, [0, 0.25, 0.5, 0.75, 1], axis=0)
        if setting not in named:
            axes.plot(x, median, color="0.8", linewidth=0.6, zorder=0)
            continue
        number = len(taken) + named.index(setting)
        colour, label = f"C{number}", _name(runs, setting, name) or f"run {number + 1}"
        label += f" ({number + 1})" * any(line.get_label() == label for line in taken)
        axes.plot(x, median, color=colour, marker="o" if len(x) == 1 else None, label=label, gid=_OURS)
        for band in ((lowest, highest), (low, high)):
            axes.fill_between(x, *band, color=colour, alpha=0.15, linewidth=0)
    # Exploitability spans decades, and rounding can put it just below 0. A lower bound is often 0 itself.
    is_bound = metric in ("approximate_exploitability", "exploitability_lower_bound") and (values == 0).any()
    if (
        "exploitability" in metric
        and not is_bound
        and (values > 0).any()
        and np.nanmax(values) > 10 * np.nanmin(values)
    ):
        axes.set_yscale("log", nonpositive="mask")
    axes.set(xlabel=runs.unit, ylabel=verbatim(metric.replace("_", " ")))
    whole_ticks(axes)
    axes.grid(alpha=0.25)


def _named_settings(runs: Runs) -> list[int]:
    scores = runs.final.mean(axis=1) * (-1 if runs.maximise else 1)
    return sorted(np.argsort(scores, kind="stable")[:_COLOURS].tolist())


def _labelled(axes: Axes) -> list:
    return [
        line for line in axes.lines if line.get_gid() == _OURS or not str(line.get_label()).startswith("_")
    ]


def _name(runs: Runs, setting: int, name: str | None) -> str:
    failed = sum(failure.setting == setting for failure in runs.failures)
    text = textwrap.shorten(", ".join(filter(None, [name, runs.label(setting)])), 70, placeholder="...")
    return verbatim(text + (f" ({failed} non-finite)" if failed else ""))


def _explain(axes: Axes, sources: list[Runs]) -> None:
    if counts := sorted({len(runs.seeds) for runs in sources} - {1}):
        axes.set_title(
            f"median, quartiles and range of {' or '.join(map(str, counts))} seeds", fontsize="medium"
        )
    lines = _labelled(axes)
    if len(lines) > 1 or (lines and (sources[0].failures or len(sources[0].settings) > 1)):
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17), "frameon": False}
        labels = [line.get_label() for line in lines]
        columns = max(1, min(4, 80 // (max(map(len, labels)) + 8)))
        axes.legend(lines, labels, fontsize="small", ncols=columns, **below)  # type: ignore[call-overload]
