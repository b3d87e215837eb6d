"""All the runs of a sweep, and how far each has come."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh

from mfjax.meanfield.check import check_alike, shared_and_varied
from mfjax.memory import require_host_memory
from mfjax.models import Environment
from mfjax.runs.batch import Batch
from mfjax.runs.description import Arrays, Stored, describe
from mfjax.runs.devices import fitted, require_room
from mfjax.runs.named import matching, prefixed, under
from mfjax.runs.program import Program, Shapes, size_of
from mfjax.runs.results import Runs, tidy
from mfjax.runs.settings import (
    Axis,
    Grid,
    axes_of,
    combinations,
    configs_of,
    lengths,
    num_settings,
    require_at_most,
    seed_list,
)
from mfjax.runs.store import Identity
from mfjax.solvers.base import Solver
from mfjax.solvers.iterative import GameSolver


class Group:
    """The settings that one compiled program serves."""

    def __init__(self, settings: list[int], configs: list[Solver], seeds: int) -> None:
        self.settings, self.program = settings, Program(configs[0])
        self._configs = configs
        copies = 1 if self.program.uses_seed else seeds
        # Each [runs, copies]: the places in [settings of this group, seeds] that each distinct run fills.
        self.members, self.seeds = np.divmod(np.arange(len(settings) * seeds).reshape(-1, copies), seeds)

    def compile(self, widest: int | None, mesh: Mesh | None = None) -> Batch:
        """Only the leaves that differ between settings are vmapped."""
        build = functools.partial(Batch, *shared_and_varied(self._configs))
        return fitted(build, self.program, len(self.members), widest, mesh)


@dataclasses.dataclass(eq=False)
class Cohort:
    """Runs of one group that have taken the same number of steps. Arrays are [runs, ...]."""

    group: int
    runs: np.ndarray
    step: int = 0
    metrics: Arrays = dataclasses.field(default_factory=dict)
    state: Arrays = dataclasses.field(default_factory=dict)

    def add(self, rows: Arrays) -> None:
        """Count the steps whose metrics are `rows` [runs, steps]."""
        for name, values in rows.items():
            self.metrics[name][:, self.step : self.step + values.shape[1]] = values
        self.step += values.shape[1]

    def split(self, size: int) -> list["Cohort"]:
        def piece(start: int) -> Cohort:
            runs, metrics, state = jax.tree.map(
                lambda x: x[start : start + size], (self.runs, self.metrics, self.state)
            )
            return Cohort(self.group, runs, self.step, metrics, state)

        return [piece(start) for start in range(0, len(self.runs), size)]


class Experiment:
    """Building one checks everything that can be checked without compiling the solver."""

    def __init__(
        self,
        config: Solver | Sequence[Solver],
        seeds: int | Iterable[int],
        grid: Grid,
        first_lengths: Mapping[str, int] | None = None,
    ) -> None:
        """`first_lengths` are the iterations that the settings of an extended experiment began with."""
        solvers = list(config) if isinstance(config, list | tuple) and config else [config]
        for each in solvers:
            if not isinstance(each, Solver):
                raise TypeError(
                    f"sweep needs a solver's config, such as OMD(game), got {type(each).__name__}"
                )
        self.config, self.seeds, self.axes = (
            cast(Solver, solvers[0]),
            seed_list(seeds),
            axes_of(solvers, grid),
        )
        require_at_most("runs", len(self.seeds) * num_settings(self.axes))
        self.settings, self.configs = combinations(self.axes), configs_of(self.config, self.axes)
        if first_lengths:
            firsts = (first_lengths.get(name) for name, _ in lengths(self.identity().description))
            self.configs = list(map(_evaluated_as_at_first, self.configs, firsts))
        if len(objectives := {each.objective for each in self.configs}) > 1:
            raise ValueError(
                f"one sweep ranks its runs by one metric, but these have {' and '.join(sorted(objectives))}"
            )
        held = (getattr(each, "game", None) for each in self.configs)
        games = list({id(game): game for game in held if isinstance(game, Environment)}.values())
        for some in _alike(games):
            check_alike([games[i] for i in some])
        self.groups = [
            Group(some, [self.configs[i] for i in some], len(self.seeds)) for some in _alike(self.configs)
        ]
        for group in self.groups:
            require_room(group.program)
        kept = sum(size_of(group.program.outcome) * group.members.size for group in self.groups)
        require_host_memory(kept, "keeping the results of all runs")

        self.results = {"steps": np.zeros((len(self.configs), len(self.seeds)), int)}
        for number, group in enumerate(self.groups):
            self.results |= prefixed(
                number, _blank(group.program.outcome, len(group.settings), len(self.seeds))
            )
        self.queue = [
            Cohort(number, np.arange(len(group.members))) for number, group in enumerate(self.groups)
        ]
        """The unfinished runs, in the order of their turns."""

    def identity(self) -> Identity:
        return identity_of(
            self.config, self.axes, self.seeds, lambda: [x.program.fingerprint() for x in self.groups]
        )

    @property
    def work(self) -> tuple[int, int]:
        """The steps done, and the steps in all, summed over distinct runs."""
        total = sum(len(group.members) * group.program.num_steps for group in self.groups)
        left = sum(len(c.runs) * (self.groups[c.group].program.num_steps - c.step) for c in self.queue)
        return total - left, total

    def places(self, cohort: Cohort) -> tuple[list[int], list[int]]:
        """The setting and the seed of each of its runs."""
        group = self.groups[cohort.group]
        settings = np.array(group.settings)[group.members[cohort.runs, 0]]
        return settings.tolist(), np.array(self.seeds)[group.seeds[cohort.runs, 0]].tolist()

    def seat(self, cohort: Cohort, batch: Batch) -> None:
        """Put `cohort` on the devices."""
        group = self.groups[cohort.group]
        batch.seat(group.members[cohort.runs, 0])
        if cohort.step:
            batch.resume(cohort.state)
        else:
            batch.begin(np.array(self.places(cohort)[1]))
            cohort.metrics = _blank(group.program.metrics, len(cohort.runs))

    def record(self, cohort: Cohort, batch: Batch) -> None:
        """Take the progress of the seated `cohort` from the devices."""
        group = self.groups[cohort.group]
        if cohort.step < group.program.num_steps:
            cohort.state = batch.state()
        elif cohort in self.queue:
            self.queue.remove(cohort)
        members, seeds = group.members[cohort.runs], group.seeds[cohort.runs]
        self.results["steps"][np.array(group.settings)[members], seeds] = cohort.step
        for name, array in prefixed(cohort.group, batch.outcome(cohort.metrics)).items():
            self.results[name][members, seeds] = array[:, None]

    def table(self, cohort: Cohort, start: int) -> Arrays:
        """The rows of `cohort` from step `start` on, as in `Runs.columns`."""
        group = self.groups[cohort.group]
        shape = len(cohort.runs), group.seeds.shape[1], cohort.step - start
        run, copy, row = np.indices(shape).reshape(3, -1)
        setting = np.array(group.settings)[group.members[cohort.runs[run], copy]]
        seed = np.array(self.seeds)[group.seeds[cohort.runs[run], copy]]
        metrics = {name: rows[run, start + row] for name, rows in cohort.metrics.items()}
        return tidy(self.settings, setting, seed, start + row, metrics)

    def runs(self) -> Runs:
        trees = self._outcomes(self.results.__getitem__)
        outcomes: list = [(group.settings, tree) for group, tree in zip(self.groups, trees, strict=True)]
        solver = type(self.config).__name__ * all(axis.field != "" for axis in self.axes)
        ranking, steps = ranking_of(self.configs[0]), self.results["steps"]
        return Runs(self.settings, self.seeds, *ranking, steps, outcomes, self.configs.copy, solver)

    def described_outcomes(self) -> list[Any]:
        return describe(self._outcomes(Stored), {})

    def states(self) -> Arrays:
        """What a resume needs beside `results`. It does not depend on the devices."""
        arrays: Arrays = {}
        for number, cohort in enumerate(cohort for cohort in self.queue if cohort.step):
            place = {"group": np.array([cohort.group]), "runs": cohort.runs, "step": np.array([cohort.step])}
            own = place | prefixed("metrics", cohort.metrics) | prefixed("state", cohort.state)
            arrays |= prefixed(f"cohort/{number}", own)
        return arrays

    def restore(self, arrays: Arrays) -> None:
        """Continue from saved `results` and `states`."""
        unnamed = {name: blank for name, blank in self.results.items() if name.endswith("/scene/names")}
        self.results = matching(unnamed | arrays, self.results)  # 0.1.0 kept no names.
        started: list[Cohort] = []
        while own := under(f"cohort/{len(started)}", arrays):
            program = self.groups[own["group"].item()].program
            metrics = matching(under("metrics", own), program.metrics, leading=1)
            state = matching(under("state", own), program.state, leading=1)
            started.append(Cohort(own["group"].item(), own["runs"], own["step"].item(), metrics, state))
        self.queue = []
        for number, group in enumerate(self.groups):
            steps = self.results["steps"][group.settings][group.members[:, 0], group.seeds[:, 0]]
            waiting = steps < group.program.num_steps
            for cohort in (cohort for cohort in started if cohort.group == number):
                waiting[cohort.runs] = False
                self.queue.append(cohort)
            if waiting.any():
                self.queue.append(Cohort(number, np.flatnonzero(waiting)))

    def _outcomes(self, leaf: Any) -> list[dict[str, Any]]:
        """For each group, its outcome with `leaf(name)` for each array of `results`."""
        programs = enumerate(group.program for group in self.groups)
        return [
            each.outcome_structure.unflatten(map(leaf, prefixed(i, each.outcome))) for i, each in programs
        ]


def identity_of(config: Solver, axes: list[Axis], seeds: list[int], fingerprints: Callable) -> Identity:
    inputs: Arrays = {}
    grid = {
        x.name: {"field": x.field, "values": describe(x.values, inputs)}
        | ({"paired": True} if x.paired else {})
        for x in axes
    }
    description = {"config": describe(config, inputs), "grid": grid, "seeds": seeds}
    return Identity(description, inputs, [config, *(axis.values for axis in axes)], fingerprints)


def ranking_of(config: Solver) -> tuple[str, bool, str | None, str]:
    """As `Runs` has them: the objective, whether more is better, the metric of safety, and the unit."""
    return (
        config.objective,
        config.maximise,
        config.safety,
        "episode" if hasattr(config, "episodes") else "iteration",
    )


def _alike(trees: Sequence) -> list[list[int]]:
    """The indices of `trees`, grouped by the compiled program that would serve them."""
    groups: dict[Any, list[int]] = {}
    for index, tree in enumerate(trees):
        leaves, structure = jax.tree.flatten(tree)
        groups.setdefault((structure, *map(jax.typeof, leaves)), []).append(index)
    return list(groups.values())


def _evaluated_as_at_first(config: Solver, first_length: int | None) -> Solver:
    """The default interval between evaluations may depend on the length, but a run's old rows stay."""
    if not isinstance(config, GameSolver) or config.eval_every or first_length in (None, config.iterations):
        return config
    interval = config.replace(iterations=first_length).interval
    return config if interval == config.interval else config.replace(eval_every=interval)


def _blank(shapes: Shapes, *leading: int) -> Arrays:
    return {
        name: np.full((*leading, *like.shape), np.nan if like.dtype.kind == "f" else 0, like.dtype)
        for name, like in shapes.items()
    }
