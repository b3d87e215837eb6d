"""An optimiser that whitens the gradient of each weight matrix, by matrix products alone.

The step is U = L G R, and L and R are nudged until U Uᵀ and Uᵀ U are multiples of the identity on average.
This is the Kronecker form of Li's preconditioned stochastic gradient descent (arXiv:1512.04202). A code such
as `ramps` has features that are nearly alike, and without whitening their differences are learnt last.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.operators.precision import matmul

_NUDGE = 0.05
_FLOOR = 1e-4
"""Bounds the factors' condition, which would grow for ever along a direction that has no gradient."""
_WIDEST = 128
"""A matrix's longer side gets a diagonal factor beyond this, as a full one would cost more than the layer."""


class Factors(NamedTuple):
    left: Array
    right: Array
    """Each [n, n], or its diagonal [n]."""
    power: Array
    """The running mean square of L G R."""


def whitened(
    learning_rate: optax.ScalarOrSchedule, weight_decay: float = 0.0, momentum: float = 0.5
) -> optax.GradientTransformation:
    """Whitened gradients with momentum. Where they are only noise, a weight moves by about the rate.

    Momentum makes a policy lag, and more of it keeps D-MOMD from settling in a cyclic game.
    """
    return optax.chain(
        optax.GradientTransformation(_first_factors, _whiten),
        optax.trace(momentum),
        optax.scale((1 - momentum**2) ** 0.5),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


def decayed_whitened(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """With weight decay, which keeps a network supple when its targets keep moving."""
    return whitened(learning_rate, weight_decay=0.3, momentum=0.7)


def _as_matrix(weights: Array) -> Array:
    return weights.reshape(-1, weights.shape[-1] if weights.ndim else 1)


def _first_factors(params: Any) -> Any:
    def identities(weights: Array) -> Factors:
        shape, dtype = _as_matrix(weights).shape, weights.dtype
        widest = max(_WIDEST, min(shape)) if weights.ndim > 1 else 0
        left, right = (jnp.eye(n, dtype=dtype) if n <= widest else jnp.ones(n, dtype) for n in shape)
        return Factors(left, right, jnp.zeros((), dtype))

    return jax.tree.map(identities, params)


def _whiten(gradients: Any, factors: Any, params: Any = None) -> tuple[Any, Any]:
    def whiten(gradient: Array, factors: Factors) -> tuple[Array, Factors]:
        white = _times(factors.right, _times(factors.left, _as_matrix(gradient)).T).T
        now = jnp.mean(white**2)
        power = jnp.where(factors.power == 0, now, 0.9 * factors.power + 0.1 * now)
        white *= jax.lax.rsqrt(jnp.where(power == 0, 1, power))
        if gradient.ndim < 2:
            return white.reshape(gradient.shape), factors._replace(power=power)
        nudged = _nudged(factors.left, white), _nudged(factors.right, white.T)
        return white.reshape(gradient.shape), Factors(*nudged, power)

    both = jax.tree.map(whiten, gradients, factors)
    steps, factors = (jax.tree.map(lambda _, pair, i=i: pair[i], gradients, both) for i in range(2))
    return steps, factors


def _times(factor: Array, matrix: Array) -> Array:
    return matmul(factor, matrix) if factor.ndim == 2 else factor[:, None] * matrix


def _nudged(factor: Array, white: Array) -> Array:
    """B P B, where B shrinks the directions in which `white` [n, m] is large. So P stays positive."""
    size, full = len(factor), factor.ndim == 2
    identity = jnp.eye(size, dtype=factor.dtype) if full else 1
    moments = matmul(white, white.T) if full else jnp.sum(white**2, 1)
    excess = moments - jnp.sum(white**2) / size * identity
    nudge = identity - _NUDGE * excess / (jnp.linalg.norm(moments) + 1e-20)
    factor = matmul(matmul(nudge, factor), nudge) if full else nudge * factor * nudge
    return factor * size / jnp.sum(identity * factor) + _FLOOR * identity
