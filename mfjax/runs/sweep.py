"""Many runs, in chunks, with progress and checkpoints between them."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from mfjax.runs.directory import Directory, is_finished, runs_from
from mfjax.runs.experiment import Cohort, Experiment
from mfjax.runs.extension import run_name
from mfjax.runs.hosts import by_leader, is_leader
from mfjax.runs.monitor import Pace, progress_bar
from mfjax.runs.releases import as_begun
from mfjax.runs.rescoring import contradiction
from mfjax.runs.results import Runs
from mfjax.runs.settings import LENGTHS, Grid, lengths
from mfjax.runs.sharding import mesh_set_aside
from mfjax.solvers.base import Solver

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    config: Solver | Sequence[Solver],
    seeds: int | Iterable[int] = 1,
    grid: Grid | None = None,
    directory: str | os.PathLike | None = None,
    *,
    callback: Callable[[pd.DataFrame], Any] | None = None,
    progress: bool = True,
    checkpoint_every: float | None = None,
    runs_per_device: int | None = None,
) -> Runs:
    """Train every seed in every setting, on all devices.

    A run that is too large for one device is split over all of them. Under `jax.set_mesh` with an axis
    "particles" or "paths", every run is split over that mesh.

    Args:
        config: A solver's config, or a list of them.
        seeds: A count, or a list of seeds. Seed s trains with `jax.random.key(s)`.
        grid: Lists of values by field name, such as "tau", "game.aversion" or "constraint.ratio". Each
            combination is a setting. Real numbers share one compilation, while sizes and switches run in
            turn. It may also be a list of settings, each with one value for each name.
        directory: Where results and checkpoints go. The same call on it resumes. Once it is finished, a call
            with more iterations, seeds or settings does only the new work. Any other call is refused.
        callback: A function that is called during the runs with each new chunk of metrics, as a data frame
            like that of `Runs.to_dataframe`.
        progress: Whether to show a progress bar, in a terminal or a notebook.
        checkpoint_every: The seconds between checkpoints. By default it is 15, or more if saving is slow.
        runs_per_device: The most runs that one device vmaps. By default it suits the device's memory and
            cache.

    Returns:
        `Runs`, whose arrays start with the axes [settings, seeds].

    Examples:
        >>> import mfjax
        >>> config = mfjax.OMD(mfjax.make("left_right"), iterations=5)
        >>> runs = mfjax.sweep(config, grid={"learning_rate": [0.1, 1.0]}, progress=False)
        >>> runs.final.shape
        (2, 1)
        >>> runs.best
        {'learning_rate': 1.0}
    """
    if runs_per_device is not None and not (
        isinstance(runs_per_device, numbers.Integral) and runs_per_device > 0
    ):
        raise ValueError(f"runs_per_device must be an integer >= 1, got {runs_per_device!r}")
    pace, store = Pace(checkpoint_every), None if directory is None else Directory(directory)
    if store:
        config = as_begun(config, *by_leader(store.beginning))
    first_lengths = by_leader(functools.partial(store.first_lengths, config)) if store else None
    with contextlib.ExitStack() as held:
        mesh = held.enter_context(mesh_set_aside())
        experiment = Experiment(config, seeds, {} if grid is None else grid, first_lengths)
        held.enter_context(pace.signals_deferred())
        if store:
            proven = by_leader(lambda: held.enter_context(store.claimed(experiment.identity())))
            if finished := _resume(experiment, store, proven):
                return finished
        with progress_bar(*experiment.work, progress) as bar:
            report = functools.partial(_report, experiment, bar, callback)
            _work_through(experiment, store, pace, report, runs_per_device, mesh)
    runs = experiment.runs()
    if runs.failures and is_leader():
        warnings.warn(runs.failure_report(), RuntimeWarning, stacklevel=2)
    if runs.violations.any() and is_leader():
        warnings.warn(runs.violation_report(), RuntimeWarning, stacklevel=2)
    return runs


def _resume(experiment: Experiment, store: Directory, proven: bool) -> Runs | None:
    """Take up the saved progress. Finished results of another version's shape are returned as they are."""
    if not (saved := by_leader(functools.partial(store.restore, experiment))):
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


def _work_through(
    experiment: Experiment,
    store: Directory | None,
    pace: Pace,
    report: Callable,
    widest: int | None,
    mesh: Mesh | None,
) -> None:
    """Until the queue is empty or a signal comes."""

    def save() -> None:
        if store:
            with pace.saving():
                by_leader(functools.partial(store.save, experiment))

    def keep_state(cohort: Cohort) -> None:
        group = experiment.groups[cohort.group]
        if store and can_grow and cohort.step == group.program.whole_steps:
            settings, seeds = experiment.places(cohort)
            names = [
                run_name(named[x], seed * group.program.uses_seed)
                for x, seed in zip(settings, seeds, strict=True)
            ]
            by_leader(functools.partial(store.keep_state, names, cohort.step, batch.state()))

    queue, compiled, can_grow = experiment.queue, None, any(hasattr(experiment.config, x) for x in LENGTHS)
    named = lengths(experiment.identity().description) if store else []
    if experiment.results["steps"].any() and store and by_leader(store.is_empty):
        save()  # So that `load` shows what an extension has inherited.
    while queue and not pace.stopping():
        if queue[0].group != compiled:
            batch = experiment.groups[compiled := queue[0].group].compile(widest, mesh)
            queue[:] = [part for c in queue for part in (c.split(batch.size) if c.group == compiled else [c])]
            continue  # A signal may have come meanwhile.
        experiment.seat(cohort := queue[0], batch)
        keep_state(cohort)
        while cohort.step < batch.program.num_steps and not pace.stopping():
            end = batch.program.whole_steps if cohort.step < batch.program.whole_steps else cohort.step + 1
            start, stop = cohort.step, min(cohort.step + pace.steps, end)
            with pace.chunk(stop - start):
                cohort.add(batch.advance(start, stop))
            keep_state(cohort)
            try:
                by_leader(functools.partial(report, cohort, start))
            except Exception:  # A fault in the callback loses no work.
                experiment.record(cohort, batch)
                save()
                raise
            if store and pace.save_due and not pace.stopping():
                experiment.record(cohort, batch)
                save()
        experiment.record(cohort, batch)
    save()


def _report(experiment: Experiment, bar: tqdm, callback: Callable | None, cohort: Cohort, start: int) -> None:
    objective = experiment.configs[0].objective
    bar.set_postfix_str(
        f"{objective} {np.median(cohort.metrics[objective][:, cohort.step - 1]):.4g}", refresh=False
    )
    bar.update(len(cohort.runs) * (cohort.step - start))
    if callback:
        import pandas as pd

        callback(pd.DataFrame(experiment.table(cohort, start)))
