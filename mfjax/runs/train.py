"""One training run as one compiled program."""

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.dependence import guard_derivative
from mfjax.games import Game
from mfjax.meanfield.derivatives import why_no_derivative
from mfjax.solvers.base import Result, Solver
from mfjax.solvers.exact.search import Searcher


@TunedJit
def train(config: Solver, key: Array) -> Result:
    """Run a solver from start to end. Works under `jit`, and under `vmap` over keys and real fields."""
    if not isinstance(config, Solver):
        raise TypeError(f"train needs a solver's config, such as OMD(game), got {type(config).__name__}")
    config = config.on_device()
    run = config if config.differentiable else jax.lax.stop_gradient(config)
    state, metrics = jax.lax.scan(run.step, run.init(key), jnp.arange(run.num_steps))
    return guard_derivative(run.result(state, metrics), config, _objection)


def _objection(config: Solver, index: int) -> str | None:
    """Why a run has no derivative in leaf `index` of `config`."""
    if not config.differentiable:
        return (
            f"there is no useful derivative through {type(config).__name__}"
            f"{' or solve' * isinstance(config, Searcher)}. To differentiate an equilibrium, use "
            "mfjax.logit_equilibrium(game, temperature); to differentiate a run, use OMD or MunchausenOMD"
        )
    game = getattr(config, "game", None)  # Its leaves come first.
    if isinstance(game, Game) and index < len(jax.tree.leaves(game)):
        return why_no_derivative(game, index)
    return None
