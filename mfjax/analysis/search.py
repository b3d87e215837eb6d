"""An adaptive search over settings, by Optuna."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mfjax.runs import sweep
from mfjax.runs.monitor import progress_bar
from mfjax.solvers.base import Solver

if TYPE_CHECKING:
    import optuna

type Space = Mapping[str, Any] | Callable[[optuna.Trial], Mapping[str, Any]]


def search(
    config: Solver,
    space: Space,
    trials: int = 64,
    *,
    batch: int = 8,
    seeds: int | Iterable[int] = 1,
    study: optuna.Study | None = None,
    progress: bool = True,
) -> optuna.Study:
    """Look for a solver's best settings with Optuna, which proposes each trial from the earlier ones.

    Args:
        config: The solver's config, which supplies every field that is not searched.
        space: For each field's name, as in the grid of `sweep`, a range `(low, high)` or a list of choices. A
            positive range that spans a factor of ten or more is searched in its logarithm. It may also be a
            function that turns an Optuna trial into a setting.
        trials: How many settings to try.
        batch: How many trials run at once. Those that differ only in real numbers are one compiled program.
        seeds: A count or a list of seeds. A trial scores the mean of their last objectives. It fails if a run
            went non-finite or broke a constraint.
        study: A study to go on with, or one with your own sampler or storage.
        progress: Whether to show a progress bar.

    Returns:
        The Optuna study, whose `best_params` is a setting that `sweep` accepts.
    """
    try:
        import optuna
    except ImportError as error:
        raise ImportError('search needs Optuna: pip install "mfjax[search]"') from error
    if not all(isinstance(number, numbers.Integral) and number > 0 for number in (trials, batch)):
        raise ValueError(f"trials and batch must be integers >= 1, got {trials!r} and {batch!r}")
    direction = optuna.study.StudyDirection["MAXIMIZE" if config.maximise else "MINIMIZE"]
    sampler = optuna.samplers.TPESampler(seed=0)
    study = study or optuna.create_study(direction=direction, sampler=sampler)
    config.require(
        study.direction == direction, f"the study must {direction.name.lower()} {config.objective}"
    )
    with progress_bar(0, trials, progress) as bar:
        for done in range(0, trials, batch):
            asked = [study.ask() for _ in range(min(batch, trials - done))]
            settings = [space(trial) if callable(space) else _suggested(trial, space) for trial in asked]
            runs = sweep(config, seeds, settings, progress=False)
            scores = np.where(runs.violations.any(1), np.nan, runs.final.mean(1))
            for trial, score in zip(asked, scores.tolist(), strict=True):
                if np.isfinite(score):
                    study.tell(trial, score)
                else:
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
            bar.update(len(asked))
    return study


def _suggested(trial: optuna.Trial, space: Mapping[str, Any]) -> dict[str, Any]:
    def suggest(name: str, options: Any) -> Any:
        if isinstance(options, list):
            return trial.suggest_categorical(name, options)
        if not (isinstance(options, tuple) and len(options) == 2):
            raise ValueError(
                f"space[{name!r}] must be a range (low, high) or a list of choices, got {options!r}"
            )
        return trial.suggest_float(name, *options, log=0 < 10 * options[0] <= options[1])

    return {name: suggest(name, options) for name, options in space.items()}
