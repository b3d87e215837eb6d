"""An equilibrium with nothing to tune."""

import itertools
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.dependence import guard_derivative
from mfjax.meanfield.check import check
from mfjax.meanfield.measures import in_float64, works_in_float64
from mfjax.meanfield.policies import uniform_policy
from mfjax.meanfield.tree import Tree
from mfjax.models import Game
from mfjax.runs.monitor import clock
from mfjax.runs.sharding import without_mesh
from mfjax.runs.train import objection, train
from mfjax.runs.turns import if_needed, in_any_run
from mfjax.solvers.base import Result, Solver
from mfjax.solvers.exact import ExploitabilityDescent, Extragradient, InteriorPoint, LogitPath, MarketClearing
from mfjax.solvers.exact.clearing import reads_one_number
from mfjax.solvers.exact.linear_system import View
from mfjax.solvers.exact.search import GoalSeeker

type Stages = list[GoalSeeker]


def solve(
    game: Game, *, tolerance: float | None = None, iterations: int = 3000, initial_policy: Any = None
) -> Result:
    """Check a game and find a Nash equilibrium of it, with nothing to tune.

    `Extragradient` runs first. If that does not converge, `ExploitabilityDescent` goes on from its best
    policy. In a stationary game, `MarketClearing`, `InteriorPoint` and `LogitPath` come first where they
    apply. Except under `jit` or `vmap`, the answer is scored in float64, and is sought in float64 if float32
    is too coarse.

    Args:
        game: A game whose states can be listed.
        tolerance: The exploitability that counts as converged, as a share of the uniform policy's. By default
            it is 10⁻⁴.
        iterations: The most iterations that each of those methods may take.
        initial_policy: A table [P, T, S, A] or any policy to start from. By default it is the uniform one.

    Returns:
        A `Result` with the best policy found and its flow. Its `converged` says whether the policy is good
        enough, and its `verdict` gives the cause if not.

    Examples:
        >>> import mfjax
        >>> result = mfjax.solve(mfjax.make("left_right"))
        >>> bool(result.converged)
        True
        >>> print(f"{result.policy[0, 0, 0, 0]:.2f} of the crowd goes left")
        0.67 of the crowd goes left
    """
    config = Extragradient(game, iterations, tolerance=tolerance, initial_policy=initial_policy)
    if is_traced(config, jnp.zeros(())):  # Under `jit` even a constant is, though the game may not be.
        found = _search_traced(_stages(jax.lax.stop_gradient(config)))
        return guard_derivative(found, config, objection)
    check(game)
    stages = _stages(config)
    result = _search(stages) if jnp.result_type(float) == jnp.float64 else _search_from_float32(game, stages)
    if result.too_coarse:
        warnings.warn(result.verdict, stacklevel=2)
    return jax.device_put(result)


def _stages(config: Extragradient) -> Stages:
    game = config.game
    stages: Stages = [config]

    def limited(stage: type[GoalSeeker], **settings: Any) -> GoalSeeker:
        solver = stage(game, tolerance=config.tolerance, **settings)
        return solver.replace(iterations=min(solver.iterations, config.iterations))

    if game.is_stationary:
        size, table = View(game).unknowns, game.num_populations * game.num_actions * game.num_states
        if size <= 4000 and size * table <= 2e9:  # An iteration then takes seconds at most.
            stages[:0] = [limited(LogitPath), limited(InteriorPoint)]
            if game.num_actions <= 12:  # Among many actions, its steps are short.
                stages[:0] = [limited(InteriorPoint, in_passing=1.0)]
        if is_traced(one_number := in_any_run(reads_one_number(game))) or one_number:
            stages[:0] = [limited(MarketClearing)]
    stages.append(ExploitabilityDescent(game, config.iterations, tolerance=config.tolerance))
    return [stage.replace(initial_policy=config.initial_policy) for stage in stages]


def _search(stages: Stages) -> Result:
    """Each stage goes on from the best policy of those before it.

    The result is in NumPy, since JAX would compile each small operation on it.
    """
    result, done = None, 0
    for solver in stages:
        best = (
            ""
            if result is None
            else f", from an exploitability of {result.metrics['exploitability'][-1]:.2g}"
        )
        if result is not None:
            solver = solver.replace(initial_policy=result.policy)
        elif isinstance(solver, InteriorPoint) and solver.initial_policy is None:
            # So that both of its stages are one program.
            solver = solver.replace(initial_policy=uniform_policy(solver.game))
        with clock(f"solve: {type(solver).__name__}{best}"):
            more = jax.device_get(_run(solver))
        result, done = _joined(result, more, done, np.append), done + solver.iterations
        if result.converged or result.too_coarse:
            break
    assert result is not None
    if not result.converged:
        return result
    found = result.metrics["exploitability"]
    kept = ((found == found[-1]) & result.metrics["converged"]).argmax() + 1  # Drop the rows after the end.
    return result.replace(metrics={name: column[:kept] for name, column in result.metrics.items()})


def _search_traced(stages: Stages) -> Result:
    """As `_search`, but a stage that is not needed repeats the last row, as shapes cannot depend on that."""
    result, done = _stage(stages[0], None), stages[0].iterations
    for solver in stages[1:]:
        if is_traced(needed := in_any_run(~result.converged)) or needed:
            more = _stage(solver.replace(initial_policy=result.policy), result)
        else:
            more = _repeated(result, solver.num_steps)
        result, done = _joined(result, more, done, jnp.append), done + solver.iterations
    return result


@TunedJit
def _stage(solver: GoalSeeker, before: Result | None) -> Result:
    """The run of `solver`, unless the result `before` it has converged."""
    game = solver.game if solver.game.common is None else Tree.of(solver.game, "solve")
    footprint = 64 * game.periods * game.num_populations * game.num_actions * game.num_states
    if isinstance(solver, InteriorPoint | LogitPath):
        footprint += View(game).footprint

    def stage(solver: GoalSeeker, before: Result | None) -> Result:
        if before is None:
            blank = optax.tree.zeros_like(jax.eval_shape(_run, solver))
            return if_needed(_run, footprint, jnp.array(True), solver, blank)
        return if_needed(_run, footprint, ~before.converged, solver, _repeated(before, solver.num_steps))

    return without_mesh(stage, solver, before)


def _run(solver: Solver) -> Result:
    return train(solver, jax.random.key(0))


@partial(jax.jit, static_argnums=1)
def _repeated(result: Result, rows: int) -> Result:
    metrics = {name: jnp.full(rows, column[-1]) for name, column in result.metrics.items()}
    return result.replace(metrics=metrics | {"iteration": jnp.arange(rows)})


def _joined(result: Result | None, more: Result, done: int, append: Callable) -> Result:
    """`more`, which began after so many iterations were `done`, with the earlier rows in front."""
    if result is None:
        return more
    later = more.metrics | {"iteration": more.metrics["iteration"] + done}
    return more.replace(metrics={name: append(result.metrics[name], later[name][1:]) for name in later})


def _search_from_float32(game: Game, stages: Stages) -> Result:
    """Search in float32 as far as that is worth trying, and in float64 if it did not do."""
    first = list(
        itertools.takewhile(lambda solver: not isinstance(solver, InteriorPoint | LogitPath), stages)
    )
    needs_digits = len(first) < len(stages) and works_in_float64(game)
    if needs_digits and not first:
        return _search_in_float64(game, stages)
    result = _search(first if needs_digits else stages)
    if (verified := _verified(game, result)) is None:
        return result
    if needs_digits and not (result.converged and verified.converged):
        return _search_in_float64(game, stages[len(first) :])
    misled = result.too_coarse or verified.too_coarse or (result.converged and not verified.converged)
    return _search_in_float64(game, stages, verified) if misled and not needs_digits else verified


def _verified(game: Game, result: Result) -> Result | None:
    """`result` with a last row from float64, or None if the rules are not the same there."""
    if (finer := in_float64(game, result.policy)) is None:
        return None
    metrics = {name: np.array(column) for name, column in result.metrics.items()}
    metrics["converged"][-1] = finer.settled and finer.gap + finer.rounding <= metrics["goal"][-1]
    metrics["rounding"][-1] = max(metrics["rounding"][-1], abs(finer.gap - metrics["exploitability"][-1]))
    metrics["exploitability"][-1] = finer.gap
    flow = finer.flow.astype(np.float32) if game.is_stationary else result.flow
    return result.replace(metrics=metrics, flow=flow)


def _in_float32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def _search_in_float64(game: Game, stages: Stages, coarse: Result | None = None) -> Result:
    """The better policy of this search and the `coarse` one, in float32, judged by the goal of this one."""
    with jax.enable_x64(True):
        fine = _search([solver.copied() for solver in stages])
    rivals = [fine.replace(policy=jax.tree.map(_in_float32, fine.policy))]
    rivals += [coarse.replace(metrics=fine.metrics)] if coarse else []
    verified = filter(None, (_verified(game, rival) for rival in rivals))
    return min(verified, key=lambda result: (not result.converged, result.metrics["exploitability"][-1]))
