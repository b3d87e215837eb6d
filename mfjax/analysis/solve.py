"""An equilibrium with nothing to tune."""

import jax
import jax.numpy as jnp

from mfjax.config import is_traced
from mfjax.games import Game
from mfjax.meanfield.check import check
from mfjax.runs.train import train
from mfjax.solvers.base import Result
from mfjax.solvers.exact import ExploitabilityDescent, Extragradient


def solve(game: Game, *, tolerance: float | None = None, iterations: int = 3000) -> Result:
    """Check the game and return the best policy found. `Result.converged` says whether it is good enough.

    `Extragradient` runs first. If that does not converge, `ExploitabilityDescent` goes on from its best
    policy. Each has `iterations` at most, and `tolerance` is a share of the uniform policy's exploitability.
    """
    first = Extragradient(game, iterations, tolerance=tolerance)
    key = jax.random.key(0)
    if not is_traced(first):
        check(game)
    result = train(first, key)
    if is_traced(result) or not result.converged:
        more = train(
            ExploitabilityDescent(game, iterations, tolerance=tolerance, initial_policy=result.policy), key
        )
        later = more.metrics | {"iteration": more.metrics["iteration"] + iterations}
        result = more.replace(metrics=jax.tree.map(lambda a, b: jnp.append(a, b[1:]), result.metrics, later))
    if is_traced(result):
        return result
    metrics = jax.device_get(result.metrics)
    rows = metrics["exploitability"].argmin() + 1 if result.converged else None  # Drop those after the end.
    return result.replace(metrics=jax.device_put({name: column[:rows] for name, column in metrics.items()}))
