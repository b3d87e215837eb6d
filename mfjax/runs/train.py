"""One training run as one compiled program."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.dependence import guard_derivative
from mfjax.meanfield.derivatives import why_no_derivative
from mfjax.models import Game
from mfjax.runs.sharding import over_devices, without_mesh
from mfjax.solvers.base import Result, Solver
from mfjax.solvers.exact.base import ExactSolver
from mfjax.solvers.exact.search import GoalSeeker


@TunedJit
def train(config: Solver, key: Array) -> Result:
    """Run a solver from start to end, as one compiled program.

    It works under `jit`, and under `vmap` over keys and over the real fields of the solver or its game.

    Args:
        config: A solver's config, such as `OMD(game)`.
        key: A JAX random key. The exact solvers ignore it.

    Returns:
        A `Result`, which holds the metrics of each step, the final policy and its flow.

    Examples:
        >>> import jax, mfjax
        >>> config = mfjax.OMD(mfjax.make("left_right"), iterations=20)
        >>> gaps = mfjax.train(config, jax.random.key(0)).metrics["exploitability"]
        >>> gaps.shape, bool(gaps[-1] < gaps[0])
        ((21,), True)
    """
    if not isinstance(config, Solver):
        raise TypeError(f"train needs a solver's config, such as OMD(game), got {type(config).__name__}")
    config = config.on_device()
    run = config if config.differentiable else jax.lax.stop_gradient(config)
    ignores_key = isinstance(config, ExactSolver) and config.is_built_in
    result = without_mesh(over_devices(_run), run, None if ignores_key else key)
    return guard_derivative(result, config, objection)


def _run(config: Solver, key: Any) -> Result:
    state, metrics = jax.lax.scan(config.step, config.init(key), jnp.arange(config.num_steps))
    return config.result(state, metrics)


def objection(config: Solver, index: int) -> str | None:
    """Why a run has no derivative in leaf `index` of `config`."""
    if not config.differentiable:
        return (
            f"there is no useful derivative through {type(config).__name__}"
            f"{' or solve' * isinstance(config, GoalSeeker)}. To differentiate an equilibrium, use "
            "mfjax.logit_equilibrium(game, temperature); to differentiate a run, use OMD or MunchausenOMD"
        )
    game = getattr(config, "game", None)  # Its leaves come first.
    if isinstance(game, Game) and index < len(jax.tree.leaves(game)):
        return why_no_derivative(game, index)
    return None
