"""An equilibrium with nothing to tune."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

from mfjax.config import is_traced
from mfjax.games import Game
from mfjax.meanfield.check import check
from mfjax.meanfield.measures import exploitability, in_float64
from mfjax.runs.train import train
from mfjax.solvers.base import Result
from mfjax.solvers.exact import ExploitabilityDescent, Extragradient


def solve(game: Game, *, tolerance: float | None = None, iterations: int = 3000) -> Result:
    """Check the game and return the best policy found. `Result.converged` says whether it is good enough.

    `Extragradient` runs first. If that does not converge, `ExploitabilityDescent` goes on from its best
    policy. Each has `iterations` at most, and `tolerance` is a share of the uniform policy's exploitability.
    Where float32 is too coarse to tell, the search runs again in float64, except under `jit` or `vmap`.
    """
    config = Extragradient(game, iterations, tolerance=tolerance)
    if not is_traced(config):
        check(game)
    result = _search(config)
    if is_traced(result):
        return result
    if _too_coarse(result) and result.flow.dtype != jnp.float64:
        result = _search_in_float64(config, result)
    if _too_coarse(result):
        warnings.warn(result.verdict, stacklevel=2)
    metrics = jax.device_get(result.metrics)
    best = metrics["exploitability"] == metrics["exploitability"][-1]
    rows = best.argmax() + 1 if result.converged else None  # Drop those after the end.
    return result.replace(metrics=jax.device_put({name: column[:rows] for name, column in metrics.items()}))


def _search(first: Extragradient) -> Result:
    key = jax.random.key(0)
    result = train(first, key)
    if not is_traced(result) and (result.converged or _too_coarse(result)):
        return result
    settings = {"tolerance": first.tolerance, "initial_policy": result.policy}
    more = train(ExploitabilityDescent(first.game, first.iterations, **settings), key)
    later = more.metrics | {"iteration": more.metrics["iteration"] + first.iterations}
    return more.replace(metrics=jax.tree.map(lambda a, b: jnp.append(a, b[1:]), result.metrics, later))


def _too_coarse(result: Result) -> bool:
    """Whether it is rounding that keeps the search from its goal."""
    gap, rounding, goal = (
        np.asarray(result.metrics[name])[-1] for name in ("exploitability", "rounding", "goal")
    )
    return not result.converged and 4 * rounding > goal and gap < 100 * rounding


def _search_in_float64(config: Extragradient, coarse: Result) -> Result:
    """The better of the two results, in float32, with a last row that is right for the policy as returned."""
    before = in_float64(config.game, coarse.policy)
    if before is None:
        return coarse
    with jax.enable_x64(True):
        fine = jax.device_get(_search(config))
        after = float(exploitability(config.game, fine.policy.astype(np.float32)))
    best = fine if after <= before else fine.replace(policy=coarse.policy, flow=coarse.flow)
    metrics, gap = {name: column.copy() for name, column in fine.metrics.items()}, min(before, after)
    # Casting the policy is rounding too.
    metrics["rounding"][-1] += max(gap - metrics["exploitability"][-1], 0)
    metrics["converged"][-1] = gap + fine.metrics["rounding"][-1] <= metrics["goal"][-1]
    metrics["exploitability"][-1] = gap
    return jax.device_put(best.replace(metrics=metrics))
