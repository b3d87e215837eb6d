"""What a sweep gives back."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from mfjax.runs.description import Arrays, describe, label
from mfjax.solvers.base import Result, Solver

if TYPE_CHECKING:
    import pandas as pd


class Failure(NamedTuple):
    """A run that went non-finite."""

    setting: int
    seed: int
    iteration: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """The results of a sweep, as NumPy arrays that start with the axes [settings, seeds].

    `sweep` and `load` build it. Where settings differ in shape, as grids of two sizes do, `flow` and the like
    are lists over the settings.
    """

    settings: list[dict[str, Any]]
    """The grid's values in each setting. Its last name varies fastest."""
    seeds: list[int]
    """The seeds. The run of seed s is `train(config, jax.random.key(s))`."""
    objective: str
    """The metric that ranks runs."""
    maximise: bool
    """Whether more of the objective is better."""
    safety: str | None
    """The metric that is negative where a constraint is broken."""
    unit: str
    """What the solver counts: "iteration" or "episode"."""
    steps: np.ndarray
    """[settings, seeds]: the rows of metrics that each run has reached."""
    outcomes: list[tuple[Sequence[int], dict[str, Any]]]
    """Settings that share their shapes, with arrays [len(settings), seeds, ...]."""
    build_configs: Callable[[], list[Solver]]
    solver: str = ""
    """The solver's class, unless the settings name several."""

    @functools.cached_property
    def configs(self) -> list[Solver]:
        """The solver of each setting, with its game."""
        return self.build_configs()

    @functools.cached_property
    def metrics(self) -> Arrays:
        """Each metric by its name, [settings, seeds, rows]. Rows that a run lacks or has not reached are
        NaN."""
        if self._reached.all():
            return self._rows
        return {name: np.where(self._reached.T, rows.T, np.nan).T for name, rows in self._rows.items()}

    @functools.cached_property
    def flow(self) -> Any:
        """The flow of each run's final policy, [settings, seeds, P, T + 1, S]."""
        return self._gather("flow")

    @functools.cached_property
    def policy(self) -> Any:
        """Each final policy: [settings, seeds, P, T, S, A] if states can be listed, or else a pytree."""
        return _usable(self._gather("policy"))

    @functools.cached_property
    def network(self) -> Any:
        """A deep solver's own policy, where `policy` is its table."""
        return _usable(self._gather("network"))

    @functools.cached_property
    def actions(self) -> Any:
        """For a control solver, each final policy's actions along its flow, [settings, seeds, T, S, A]."""
        return self._gather("actions")

    def result(self, setting: int = 0, seed: int | None = None) -> Result:
        """Pick out one run.

        Args:
            setting: The index of its setting.
            seed: Its seed. By default it is the first one.

        Returns:
            The `Result` that `train` would have returned, in JAX arrays.
        """
        run = self.outcome(setting, seed)
        policy = run["policy"]
        with contextlib.suppress(ValueError):  # A loaded config may need the user's code.
            policy = policy if isinstance(policy, np.ndarray) else self.configs[setting].revived(policy)
        return jax.device_put(Result(run["metrics"], policy, run["flow"], run.get("actions")))

    def outcome(self, setting: int = 0, seed: int | None = None) -> dict[str, Any]:
        """All that is kept of one run: its result's fields, its `network`, and a `scene` for pictures."""
        seed = self.seeds[0] if seed is None else seed
        if setting not in range(len(self.settings)) or seed not in self.seeds:
            valid = f"settings are 0 to {len(self.settings) - 1} and seeds {', '.join(map(str, self.seeds))}"
            raise ValueError(f"no run has setting {setting} and seed {seed}: {valid}")
        column = self.seeds.index(seed)
        if not (steps := self.steps[setting, column]):
            raise ValueError(f"the run of setting {setting} and seed {seed} has not started")
        run = jax.tree.map(lambda leaf: leaf[column], self._by_setting[setting])
        return run | {"metrics": {name: rows[:steps] for name, rows in run["metrics"].items()}}

    @functools.cached_property
    def finished(self) -> np.ndarray:
        """[settings, seeds]: false where a sweep was stopped early."""
        return self.steps == np.array([[row["metrics"][self.objective].shape[1]] for row in self._by_setting])

    @functools.cached_property
    def iterations(self) -> np.ndarray:
        """[settings, rows]: the iteration, or episode, that each row of metrics belongs to."""
        if "iteration" in self._rows:
            return self._rows["iteration"].max(axis=1)
        return np.broadcast_to(np.arange(self._reached.shape[2]), self._reached.shape[::2])

    @functools.cached_property
    def failures(self) -> list[Failure]:
        """The runs whose objective was ever NaN, or whose last objective, policy or flow is not finite."""
        rows = self._rows[self.objective]
        # A policy that still takes an action of reward −∞ scores an infinity, which later ones leave behind.
        last = np.arange(rows.shape[2]) == self.steps[..., None] - 1
        broken = self._reached & (np.isnan(rows) | (np.isinf(rows) & last))
        for setting, outcome in enumerate(self._by_setting):
            for leaf in jax.tree.leaves([outcome.get("policy"), outcome.get("flow")]):
                ended_badly = self.finished[setting] & ~np.isfinite(leaf).all(axis=tuple(range(1, leaf.ndim)))
                broken[setting, ended_badly, self.steps[setting, ended_badly] - 1] = True
        return [
            Failure(setting, self.seeds[seed], int(self.iterations[setting, broken[setting, seed].argmax()]))
            for setting, seed in np.argwhere(broken.any(axis=2)).tolist()
        ]

    @functools.cached_property
    def failed(self) -> np.ndarray:
        """[settings, seeds]: true for the `failures`."""
        failed = np.zeros(self.steps.shape, bool)
        for failure in self.failures:
            failed[failure.setting, self.seeds.index(failure.seed)] = True
        return failed

    @functools.cached_property
    def final(self) -> np.ndarray:
        """[settings, seeds]: the last value of the objective. NaN for a run that failed or is unfinished."""
        last = np.take_along_axis(self._rows[self.objective], self.steps[..., None] - 1, axis=2)[..., 0]
        return np.where(self.finished & ~self.failed, last, np.nan)

    @functools.cached_property
    def violations(self) -> np.ndarray:
        """[settings, seeds]: how many rows broke the constraint, with a `safety` that is negative or NaN."""
        kept = self._rows.get(self.safety or "", np.zeros(self._reached.shape)) >= 0
        return (self._reached & ~kept).sum(axis=2)

    @property
    def has_best(self) -> bool:
        """Whether any setting has only finished, finite runs."""
        return bool(np.isfinite(self.final).all(axis=1).any())

    @property
    def best_index(self) -> int:
        """The setting with the best mean of `final`. Those that broke a constraint rank last."""
        scores = self.final.mean(axis=1) * (-1 if self.maximise else 1)
        if not self.has_best:
            raise ValueError("no setting is best: each has a run that went non-finite or is unfinished")
        sound = np.flatnonzero(np.isfinite(scores)).tolist()
        return min(sound, key=lambda setting: (self.violations[setting].any(), scores[setting]))

    @property
    def best(self) -> dict[str, Any]:
        """The grid's values in the best setting."""
        return self.settings[self.best_index]

    def label(self, setting: int) -> str:
        """Describe a setting in a few words.

        Args:
            setting: The index of the setting.

        Returns:
            A text such as "tau=5, game.size=13".
        """
        cells = {name: _cell(value) for name, value in self.settings[setting].items()}
        return ", ".join(
            f"{name}={x:.6g}" if isinstance(x, float) else f"{name}={x}".removeprefix("solver=")
            for name, x in cells.items()
        )

    def failure_report(self) -> str:
        """The first few `failures` in words."""
        runs = [(setting, f"seed {seed} at iteration {at}") for setting, seed, at in self.failures]
        return self._report("went non-finite", runs)

    def violation_report(self) -> str:
        """The first few runs with `violations`, in words."""
        runs = [
            (setting, f"seed {self.seeds[seed]} in {count} of {self.steps[setting, seed]} {self.unit}s")
            for (setting, seed), count in np.ndenumerate(self.violations)
            if count
        ]
        return self._report("broke the constraint", runs)

    def columns(self) -> Arrays:
        """The columns of `to_dataframe`."""
        setting, seed, row = np.nonzero(self._reached)
        metrics = {name: rows[self._reached] for name, rows in self._rows.items()}
        table = tidy(self.settings, setting, np.array(self.seeds)[seed], row, metrics)
        return table | {"failed": self.failed[setting, seed]}

    def to_dataframe(self) -> pd.DataFrame:
        """Return a table with a row for each setting, seed and iteration.

        Its columns hold the grid's values, the metrics, and whether the run `failed`.
        """
        import pandas as pd

        return pd.DataFrame(self.columns())

    def __repr__(self) -> str:
        counts = f"{self.finished.sum()} finished, {len(self.failures)} non-finite"
        if self.safety:
            counts += f", {np.count_nonzero(self.violations)} broke the constraint"
        return f"Runs({len(self.settings)} settings × {len(self.seeds)} seeds, {counts})"

    def _report(self, event: str, runs: list[tuple[int, str]]) -> str:
        """Each of `runs` is a setting and a few words on one of its seeds."""
        named = [", ".join(filter(None, [self.label(setting), words])) for setting, words in runs[:5]]
        more = ["..."] * (len(runs) > 5)
        return f"{len(runs)} of {self.steps.size} runs {event}: {'; '.join(named + more)}"

    @functools.cached_property
    def _by_setting(self) -> list[dict[str, Any]]:
        outcomes = {
            setting: jax.tree.map(lambda leaf, row=row: leaf[row], outcome)
            for settings, outcome in self.outcomes
            for row, setting in enumerate(settings)
        }
        return [outcomes[setting] for setting in range(len(self.settings))]

    @functools.cached_property
    def _rows(self) -> Arrays:
        """The metrics in their own types, padded with NaN where they can hold it."""
        tables = [(settings, outcome["metrics"]) for settings, outcome in self.outcomes]
        if len(tables) == 1:
            return tables[0][1]
        length = max(metrics[self.objective].shape[2] for _, metrics in tables)
        padded: Arrays = {}
        for settings, metrics in tables:
            for name, rows in metrics.items():
                blank = np.nan if rows.dtype.kind == "f" else 0
                empty = np.full((*self.steps.shape, length, *rows.shape[3:]), blank, rows.dtype)
                padded.setdefault(name, empty)[list(settings), :, : rows.shape[2]] = rows
        return padded

    @functools.cached_property
    def _reached(self) -> np.ndarray:
        return np.arange(self._rows[self.objective].shape[2]) < self.steps[..., None]

    def _gather(self, name: str) -> Any:
        if len(self.outcomes) == 1:
            return self.outcomes[0][1].get(name)
        trees = [outcome.get(name) for outcome in self._by_setting]
        forms = {(jax.tree.structure(tree), tuple(map(np.shape, jax.tree.leaves(tree)))) for tree in trees}
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if len(forms) == 1 else trees


def tidy(
    settings: Sequence[Mapping[str, Any]],
    setting: np.ndarray,
    seed: np.ndarray,
    row: np.ndarray,
    metrics: Arrays,
) -> Arrays:
    """The columns of a table whose every row has its `setting`, `seed`, `row` number and `metrics`."""
    measured = {"seed": seed, "iteration": row}
    for name, values in metrics.items():
        for index in np.ndindex(values.shape[1:]):
            measured[name + "".join(f"[{i}]" for i in index)] = values[:, *index]
    table = {"setting": setting}
    for name in settings[0]:
        cells = [_cell(values[name]) for values in settings]
        numeric = all(isinstance(cell, numbers.Number) for cell in cells)
        column = np.array(cells) if numeric else np.array([str(cell) for cell in cells], object)
        table[f"grid.{name}" if name in (*measured, "setting", "failed") else name] = column[setting]
    return table | measured


def _usable(policies: Any) -> Any:
    """A network may index its weights with a traced value, which NumPy's arrays do not allow."""
    if isinstance(policies, list):
        return [_usable(policy) for policy in policies]
    return policies if isinstance(policies, np.ndarray) else jax.device_put(policies)


def _cell(value: Any) -> Any:
    return value if isinstance(value, numbers.Number) else label(describe(value, {}))
