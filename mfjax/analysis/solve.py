"""An equilibrium with nothing to tune."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

from mfjax.config import is_traced
from mfjax.meanfield.check import check
from mfjax.meanfield.measures import in_float64
from mfjax.models import Game
from mfjax.runs.train import train
from mfjax.solvers.base import Result, Solver
from mfjax.solvers.exact import ExploitabilityDescent, Extragradient


def solve(game: Game, *, tolerance: float | None = None, iterations: int = 3000) -> Result:
    """Check the game and return the best policy found. `Result.converged` says whether it is good enough.

    `Extragradient` runs first. If that does not converge, `ExploitabilityDescent` goes on from its best
    policy. Each has `iterations` at most, and `tolerance` is a share of the uniform policy's exploitability.
    Except under `jit` or `vmap`, the answer is scored in float64, and sought in it if float32 is too coarse.
    """
    config = Extragradient(game, iterations, tolerance=tolerance)
    if not is_traced(config):
        check(game)
    result = _search(config)
    if is_traced(result):
        return result
    if result.flow.dtype != jnp.float64 and (verified := _verified(game, result)) is not None:
        misled = result.too_coarse or verified.too_coarse or (result.converged and not verified.converged)
        result = _search_in_float64(config, verified) if misled else verified
    if result.too_coarse:
        warnings.warn(result.verdict, stacklevel=2)
    return jax.device_put(result)


def _search(first: Extragradient) -> Result:
    result = _run(first)
    if is_traced(result) or not (result.converged or result.too_coarse):
        settings = {"tolerance": first.tolerance, "initial_policy": result.policy}
        more = _run(ExploitabilityDescent(first.game, first.iterations, **settings))
        later = more.metrics | {"iteration": more.metrics["iteration"] + first.iterations}
        append = jnp.append if is_traced(more) else np.append
        result = more.replace(metrics=jax.tree.map(lambda a, b: append(a, b[1:]), result.metrics, later))
    if is_traced(result):
        return result
    found = result.metrics["exploitability"]
    rows = (found == found[-1]).argmax() + 1 if result.converged else None  # Drop those after the end.
    return result.replace(metrics={name: column[:rows] for name, column in result.metrics.items()})


def _run(config: Solver) -> Result:
    """In NumPy unless traced, since JAX would compile each small operation on the result."""
    result = train(config, jax.random.key(0))
    return result if is_traced(result) else jax.device_get(result)


def _verified(game: Game, result: Result) -> Result | None:
    """`result` with a last row from float64, or None if the rules are not the same there."""
    if (finer := in_float64(game, result.policy)) is None:
        return None
    (gap, rounding), metrics = finer, {name: np.array(column) for name, column in result.metrics.items()}
    metrics["converged"][-1] = gap + rounding <= metrics["goal"][-1]
    metrics["rounding"][-1] = max(metrics["rounding"][-1], abs(gap - metrics["exploitability"][-1]))
    metrics["exploitability"][-1] = gap
    return result.replace(metrics=metrics)


def _search_in_float64(config: Extragradient, coarse: Result) -> Result:
    """The better policy of the two searches, in float32, judged by the goal of this one."""
    with jax.enable_x64(True):
        fine = _search(config.copied())
    rivals = fine.replace(policy=fine.policy.astype(np.float32)), coarse.replace(metrics=fine.metrics)
    verified = filter(None, (_verified(config.game, rival) for rival in rivals))
    return min(verified, key=lambda result: result.metrics["exploitability"][-1])
