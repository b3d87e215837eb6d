"""What the command prints."""

from collections.abc import Sequence

import numpy as np

from mfjax.runs import Runs
from mfjax.trips.counting import Trips, reasons

_ROWS = 21
_SEED_COLUMNS = 8


def trips(demand: Trips) -> str:
    bounds = " ".join(f"{edge:.6g}" for edge in demand.bounds)
    return f"{demand.kept:,} trips kept within {bounds}; dropped: {reasons(demand.dropped) or 'none'}\n"


def curve(runs: Runs) -> str:
    """The objective of the only setting against iteration: each seed, or the range of many."""
    values = runs.metrics[runs.objective][0]
    columns = {"median": np.median(values, axis=0)} if len(values) > 1 else {}
    if len(values) <= _SEED_COLUMNS:
        columns |= {f"seed {seed}": row for seed, row in zip(runs.seeds, values, strict=True)}
    else:
        columns |= {"lowest": values.min(axis=0), "highest": values.max(axis=0)}
    if runs.safety:
        columns[f"least {runs.safety}"] = runs.metrics[runs.safety][0].min(axis=0)
    shown = np.unique(np.linspace(0, values.shape[1] - 1, _ROWS).round().astype(int))
    rows = [[str(runs.iterations[0, row]), *(f"{x[row]:.4g}" for x in columns.values())] for row in shown]
    return f"{runs.objective}\n{_table([runs.unit, *columns], rows)}{_safety(runs)}"


def ranking(runs: Runs) -> str:
    """The final objective of each setting over the seeds, and the best."""
    header, rows = ["setting", "values", "mean", "lowest", "highest", "non-finite"], []
    for setting, final in enumerate(runs.final):
        scores = (f"{score:.4g}" for score in (final.mean(), final.min(), final.max()))
        rows.append([str(setting), runs.label(setting), *scores, str(np.isnan(final).sum())])
    if runs.safety:
        header.append("violations")
        rows = [[*row, str(count)] for row, count in zip(rows, runs.violations.sum(axis=1), strict=True)]
    best = f"setting {runs.best_index}, {runs.label(runs.best_index)}" if runs.has_best else "none"
    return f"final {runs.objective}\n{_table(header, rows)}\n\nBest: {best}{_safety(runs)}"


def _safety(runs: Runs) -> str:
    """A closing paragraph for the solvers that have a constraint."""
    if not runs.safety:
        return ""
    text = f"\n\n{runs.violations.sum()} of {runs.steps.sum()} {runs.unit}s broke the constraint."
    return f"{text}\nUNSAFE: {runs.violation_report()}" if runs.violations.any() else text


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in (header, *rows))
