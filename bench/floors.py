"""The least time that the hardware allows, from rates measured in the same process."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from bench.timing import cold_and_warm
from mfjax.compiling import on_cpu


def matrix_rate() -> float:
    """FLOP a second of a float32 product, at the default precision, that fills a core or an accelerator."""
    size = 1024 if on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), "float32")
    return 2 * size**3 / cold_and_warm(jax.jit(jnp.matmul), matrix, matrix, repeats=20)[1]


def rewrite_seconds(size: int) -> float:
    """The time to read and write `size` bytes in place, in whichever cache they fit."""
    passes = max(8, 2**29 // size)
    scale = jax.jit(lambda table: jax.lax.fori_loop(0, passes, lambda _, table: 0.5 * table + 1, table))
    return cold_and_warm(scale, jnp.ones(size // 4, "float32"), repeats=2)[1] / passes


def product_operations(function: Callable[..., Any], *arguments: Any) -> int:
    """The FLOP in the matrix products of one call. A loop of unknown length counts once."""
    return _operations(jax.make_jaxpr(function)(*arguments))


def _operations(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        settings = equation.params
        if equation.primitive is jax.lax.dot_general_p:
            (contracted, _), _ = settings["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * depth * equation.outvars[0].aval.size
        inner = [value for value in settings.values() if isinstance(value, core.Jaxpr | core.ClosedJaxpr)]
        total += settings.get("length", 1) * sum(map(_operations, inner))
        total += min(map(_operations, settings.get("branches", ())), default=0)
    return total
