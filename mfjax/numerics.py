"""Small array operations shared by all layers."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.barriers import materialised, opaque
from mfjax.compiling import on_cpu

_SHORT = 12
_FEW_BINS = 4096


def _reduce(pairwise: Callable, reduction: Callable, array: Array, axis: int) -> Array:
    # Spelt out, a short reduction fuses with its neighbours; XLA's own is a separate, slower kernel on CPU.
    if array.shape[axis] > _SHORT:
        return reduction(array, axis)
    return functools.reduce(pairwise, jnp.unstack(array, axis=axis))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def total(array: Array, axis: int) -> Array:
    """The sum along a short axis, such as the actions."""
    return _reduce(jnp.add, jnp.sum, array, axis)


# A gradient runs the transpose of this derivative, which is a broadcast.
@total.defjvp
def _total_derivative(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return total(*primals, axis), jnp.sum(*tangents, axis)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def largest(array: Array, axis: int) -> Array:
    """The maximum along a short axis."""
    return materialised(_reduce(jnp.maximum, jnp.max, array, axis))


@largest.defjvp
def _ties_share_the_derivative(
    axis: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    best = largest(*primals, axis)
    ties = (primals[0] == jnp.expand_dims(best, axis)).astype(best.dtype)
    return best, jnp.sum(normalise(ties, axis) * tangents[0], axis)


def stored(scores: Array) -> Array:
    """Finite `scores`, worked out once. Two copies may round differently, and then neither is the maximum."""
    return opaque(materialised(scores))


def expectation(values: Array, mass: Array) -> Array:
    """Σ mass · values."""
    return jnp.sum(mass * values, where=mass != 0)  # Without `where`, XLA would recompute `values` by rows.


def mask(scores: Array, legal: Array) -> Array:
    """`scores`, with a finite stand-in for −∞ where an action is not legal."""
    return jnp.where(legal, scores, -1e30)


def below_best(scores: Array, axis: int) -> Array:
    """`scores`, shifted so that the best is 0."""
    return scores - jax.lax.stop_gradient(jnp.expand_dims(largest(scores, axis), axis))


def shortfalls(q: Array, legal: Array, most: Array, axis: int) -> Array:
    """How far each legal action's `q` lies below the best, as a number from −`most` to 0."""
    return materialised(jnp.maximum(below_best(mask(q, legal), axis), -most) * legal)


def normalise(weights: Array, axis: int) -> Array:
    """`weights` scaled to sum to 1."""
    return weights / jnp.expand_dims(total(weights, axis), axis)


def softmax(scores: Array, axis: int) -> Array:
    """`jax.nn.softmax` for a short axis."""
    return normalise(jnp.exp(below_best(scores, axis)), axis)


def log_softmax(scores: Array, axis: int) -> Array:
    """`jax.nn.log_softmax` for a short axis."""
    scores = below_best(scores, axis)
    return scores - jnp.expand_dims(jnp.log(total(jnp.exp(scores), axis)), axis)


def log_boltzmann(scores: Array, temperature: Array | float, axis: int) -> Array:
    """log softmax(scores / temperature). At temperature 0, the best actions share the mass."""
    gaps = below_best(scores, axis)
    soft = gaps / jnp.where(temperature > 0, temperature, 1)
    return log_softmax(mask(soft, ~((gaps < 0) & ((temperature == 0) | (soft < -1e29)))), axis)


def draw(uniform: Array, probabilities: Array) -> Array:
    """An index drawn from `probabilities` [K], by one number that is `uniform` on [0, 1)."""
    cumulative, few = jnp.cumsum(probabilities), len(probabilities) <= 32
    level = cumulative[-1] * (1 - uniform)  # Above 0, so that no mass means no draw.
    return jnp.searchsorted(cumulative, level, method="compare_all" if few else "scan").astype(int)


def sums_by_bin(bins: Array, values: Array, size: int, distinct: bool = False) -> Array:
    """[size]: the sum of the `values` [N] in each bin. `distinct` promises that no two share one."""
    if on_cpu() or distinct or size > _FEW_BINS or values.dtype.kind != "f":
        return jnp.zeros(size, values.dtype).at[bins].add(values, unique_indices=distinct)
    # To add floats in a repeatable order an accelerator sorts them, in many kernels. This is one.
    return jnp.sum(jnp.where(bins == jnp.arange(size)[:, None], values, 0), 1)


def sum_backwards(terms: Array, weights: Array) -> Array:
    """G_t = terms_t + weights_t G_{t+1}."""

    def add(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return (now[0] + now[1] * later,) * 2

    unroll = 1 if on_cpu() else 20
    return jax.lax.scan(add, jnp.zeros_like(terms[0]), (terms, weights), reverse=True, unroll=unroll)[1]
