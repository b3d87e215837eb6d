"""Ways to keep XLA from a rewrite that is slow. Each gains a fifth or more somewhere in bench/."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, zero_from_primal


def opaque(arrays: Any) -> Any:
    """`arrays`, hidden from the simplifier, which is slow at folding large constants."""
    return jax.lax.optimization_barrier(arrays)


def materialised(array: Array) -> Array:
    """A finite `array`, computed once. XLA repeats a cheap step in each reader, but never a division."""
    return array / jax.lax.stop_gradient(1 + 0 * array)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_adjoint(linear: Callable, adjoint: Callable, weights: Any, array: Array) -> Array:
    """`linear(weights, array)`, whose gradient runs `adjoint` in place of JAX's padded copies."""
    return linear(weights, array)


@functools.partial(with_adjoint.defjvp, symbolic_zeros=True)
def _adjoint_transposed(linear: Callable, adjoint: Callable, primals: tuple, tangents: tuple) -> tuple:
    if not all(isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents[0])):
        filled = jax.tree.map(
            lambda x, dx: zero_from_primal(x) if isinstance(dx, SymbolicZero) else dx, primals, tangents
        )
        return jax.jvp(linear, primals, filled)
    image = with_adjoint(linear, adjoint, *primals)
    return image, jax.vjp(functools.partial(adjoint, primals[0]), image)[1](tangents[1])[0]


def only_if(needed: Array, compute: Callable[[Any], Array], inputs: Any, otherwise: Array) -> Array:
    """`compute(inputs)` if `needed`. Under `vmap`, unlike `cond`, it is skipped if no run needs it."""

    def turn(count: Array, _: Array) -> Array:
        # Tied to the count, or XLA would move all of the work out of a loop that may have no turn.
        return compute(jax.tree.map(lambda x: jnp.where(count == 0, x, jnp.zeros_like(x)), inputs))

    return jax.lax.fori_loop(0, needed.astype(int), turn, otherwise)
