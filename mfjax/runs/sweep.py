"""Many runs, in chunks, with progress and checkpoints between them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from mfjax.runs.batch import Batch
from mfjax.runs.directory import Directory, is_finished, runs_from
from mfjax.runs.experiment import Cohort, Experiment
from mfjax.runs.hosts import by_leader, is_leader
from mfjax.runs.monitor import Pace, progress_bar
from mfjax.runs.releases import as_begun
from mfjax.runs.rescoring import contradiction
from mfjax.runs.results import Runs
from mfjax.solvers.base import Solver

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    config: Solver,
    seeds: int | Iterable[int] = 1,
    grid: Mapping[str, Iterable] | None = None,
    directory: str | os.PathLike | None = None,
    *,
    callback: Callable[[pd.DataFrame], Any] | None = None,
    progress: bool = True,
    checkpoint_every: float | None = None,
    runs_per_device: int | None = None,
) -> Runs:
    """Train every seed in every setting, on all devices.

    Args:
        seeds: a count, or a list. Seed s trains with `jax.random.key(s)`.
        grid: lists of values by field name, such as "tau", "game.aversion" or "constraint.ratio". Each
            combination is a setting. Real numbers share one compilation; sizes and switches run in turn.
        directory: where results and checkpoints go. The same call on it resumes, and any other is refused.
        callback: called between chunks with the new rows of metrics, as in `Runs.to_dataframe`.
        progress: show a bar, if standard error is a terminal.
        checkpoint_every: seconds between checkpoints. By default 15, or more if saving is slow.
        runs_per_device: how many runs a device vmaps at most. By default what suits its memory and cache.
    """
    if runs_per_device is not None and not (
        isinstance(runs_per_device, numbers.Integral) and runs_per_device > 0
    ):
        raise ValueError(f"runs_per_device must be an integer >= 1, got {runs_per_device!r}")
    pace, store = Pace(checkpoint_every), None if directory is None else Directory(directory)
    if store:
        config = as_begun(config, *by_leader(store.beginning))
    experiment = Experiment(config, seeds, {} if grid is None else grid)
    with pace.signals_deferred(), contextlib.ExitStack() as held:
        if store:
            proven = by_leader(lambda: held.enter_context(store.claimed(experiment.identity())))
            if finished := _resume(experiment, store, proven):
                return finished
        with progress_bar(*experiment.work, progress) as bar:
            _Driver(experiment, store, pace, bar, callback, runs_per_device).run()
    runs = experiment.runs()
    if runs.failures and is_leader():
        warnings.warn(runs.failure_report(), RuntimeWarning, stacklevel=2)
    if runs.violations.any() and is_leader():
        warnings.warn(runs.violation_report(), RuntimeWarning, stacklevel=2)
    return runs


def _resume(experiment: Experiment, store: Directory, proven: bool) -> Runs | None:
    """Take up the saved progress. Finished results of another version's shape are returned as they are."""
    if not (saved := by_leader(store.restore)):
        return None
    foreign = None
    try:
        experiment.restore(saved)
    except ValueError as error:
        if not is_finished(saved):
            raise ValueError(
                f"{store.path} cannot be continued, as {error}. It is left as it was, and `load` reads it: "
                "finish it with the version in its config.json, or choose another directory"
            ) from error
        foreign = runs_from(saved, experiment.settings, experiment.seeds, experiment.configs.copy)
    if not proven and (fault := contradiction(foreign or experiment.runs())):
        raise ValueError(f"{store.path} holds a different experiment: {fault}. Choose another directory")
    return foreign


@dataclasses.dataclass
class _Driver:
    experiment: Experiment
    store: Directory | None
    pace: Pace
    bar: tqdm
    callback: Callable[[pd.DataFrame], Any] | None
    runs_per_device: int | None

    def run(self) -> None:
        """Work through the queue, until it is empty or a signal comes."""
        queue = self.experiment.queue
        while queue and not self.pace.stopping():
            self._run_group(queue[0].group)
        self._save()

    def _run_group(self, number: int) -> None:
        queue, batch = self.experiment.queue, self.experiment.groups[number].compile(self.runs_per_device)
        queue[:] = [piece for c in queue for piece in (c.split(batch.size) if c.group == number else [c])]
        while queue and queue[0].group == number and not self.pace.stopping():
            self.experiment.seat(queue[0], batch)
            self._run_cohort(queue[0], batch)

    def _run_cohort(self, cohort: Cohort, batch: Batch) -> None:
        while cohort.step < batch.program.num_steps and not self.pace.stopping():
            start, stop = cohort.step, min(cohort.step + self.pace.steps, batch.program.num_steps)
            with self.pace.chunk(stop - start):
                cohort.add(batch.advance(start, stop))
            try:
                by_leader(functools.partial(self._report, cohort, start))
            except Exception:  # A fault in the callback loses no work.
                self.experiment.record(cohort, batch)
                self._save()
                raise
            if self.store and self.pace.save_due and not self.pace.stopping():
                self.experiment.record(cohort, batch)
                self._save()
        self.experiment.record(cohort, batch)

    def _report(self, cohort: Cohort, start: int) -> None:
        objective = self.experiment.configs[0].objective
        latest = np.median(cohort.metrics[objective][:, cohort.step - 1])
        self.bar.set_postfix_str(f"{objective} {latest:.4g}", refresh=False)
        self.bar.update(len(cohort.runs) * (cohort.step - start))
        if self.callback:
            import pandas as pd

            self.callback(pd.DataFrame(self.experiment.table(cohort, start)))

    def _save(self) -> None:
        if self.store:
            with self.pace.saving():
                by_leader(functools.partial(self.store.save, self.experiment))
