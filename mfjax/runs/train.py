"""One training run as one compiled program."""

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.solvers.base import Result, Solver


@TunedJit
def train(config: Solver, key: Array) -> Result:
    """Run a solver from start to end. Works under `jit`, and under `vmap` over keys and real fields."""
    if not isinstance(config, Solver):
        raise TypeError(f"train needs a solver's config, such as OMD(game), got {type(config).__name__}")
    config = config.on_device()
    state, metrics = jax.lax.scan(config.step, config.init(key), jnp.arange(config.num_steps))
    return config.result(state, metrics)
