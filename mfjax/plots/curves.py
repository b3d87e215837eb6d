"""Metrics against iteration."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfjax.config import require_known
from mfjax.plots.style import panels, verbatim, whole_ticks
from mfjax.runs import Runs

_COLOURS = 10


def learning_curves(runs: Runs, metric: str | None = None, ax: Axes | None = None) -> Figure:
    """The median of `metric`, by default the objective, over the seeds of each setting.

    The darker band holds the middle half of the seeds, and the lighter one all. Of many settings, the ten
    best are named and the rest are grey.
    """
    metric = metric or runs.objective
    require_known("metric", metric, (name for name, rows in runs.metrics.items() if rows.ndim == 3))
    axes: Any = ax or panels(1, 1, 5.4, 4)[1].item()
    _draw(axes, runs, metric)
    _explain(axes, runs)
    return axes.figure


def safety(runs: Runs) -> Figure:
    """Reward and slack of a safe solver. The constraint holds wherever slack is at least 0."""
    require_known("metric", "slack", runs.metrics)
    figure, ((reward, slack),) = panels(1, 2, 4.6, 3.4)
    _draw(reward, runs, "reward")
    _explain(reward, runs)
    _draw(slack, runs, "slack")
    slack.axhline(0, color="firebrick", linestyle="--", linewidth=1)
    slack.update_datalim([(0, 0)])
    slack.autoscale_view()
    slack.set_title(f"{runs.violations.sum()} of {runs.steps.sum()} {runs.unit}s below 0", fontsize="medium")
    return figure


def _draw(axes: Axes, runs: Runs, metric: str) -> None:
    values = runs.metrics[metric].astype(float)
    values[~np.isfinite(values)] = np.nan
    named = _named_settings(runs)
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
        colour = f"C{named.index(setting)}"
        axes.plot(x, median, color=colour, marker="o" if len(x) == 1 else None, label=_name(runs, setting))
        for band in ((lowest, highest), (low, high)):
            axes.fill_between(x, *band, color=colour, alpha=0.15, linewidth=0)
    # Exploitability spans decades, and rounding can put it just below 0.
    if "exploitability" in metric and (values > 0).any() and np.nanmax(values) > 10 * np.nanmin(values):
        axes.set_yscale("log", nonpositive="mask")
    axes.set(xlabel=runs.unit, ylabel=verbatim(metric.replace("_", " ")))
    whole_ticks(axes)
    axes.grid(alpha=0.25)


def _named_settings(runs: Runs) -> list[int]:
    scores = runs.final.mean(axis=1) * (-1 if runs.maximise else 1)
    return sorted(np.argsort(scores, kind="stable")[:_COLOURS].tolist())


def _name(runs: Runs, setting: int) -> str:
    failed = sum(failure.setting == setting for failure in runs.failures)
    text = textwrap.shorten(runs.label(setting), 70, placeholder="...")
    return verbatim(text + (f" ({failed} non-finite)" if failed else ""))


def _explain(axes: Axes, runs: Runs) -> None:
    if len(runs.seeds) > 1:
        axes.set_title(f"median, quartiles and range of {len(runs.seeds)} seeds", fontsize="medium")
    if (len(runs.settings) > 1 or runs.failures) and axes.get_legend_handles_labels()[0]:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17), "frameon": False}
        longest = max(map(len, axes.get_legend_handles_labels()[1]))
        axes.legend(fontsize="small", ncols=max(1, min(4, 80 // (longest + 8))), **below)  # type: ignore[call-overload]
