"""Gradients that still point somewhere when a user's rule is flat, or singular at one point."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.meanfield.control import Dynamics


@jax.custom_vjp
def finite_gradient(x: Array) -> Array:
    """`x`, for a rule whose slope may be infinite or NaN in places, such as ‖a‖ at 0.

    Those entries count as 0 here, before a sum can spread them over the whole gradient.
    """
    return x


finite_gradient.defvjp(lambda x: (x, None), lambda _, slope: (jnp.where(jnp.isfinite(slope), slope, 0),))


def with_secants(dynamics: Dynamics, limit: Array, reach: Array) -> Dynamics:
    """The same `dynamics`, whose slope in the action is the secant over ± `reach` · `limit` [A].

    A tangent is 0 in a dead zone, on a plateau or between two gears. A secant sees what lies beyond.
    """
    axes = len(limit)

    def secant(t: Array, mu: Array, actions: Array) -> Array:
        fixed = jax.lax.stop_gradient(actions)
        offsets = np.concatenate([np.eye(axes), -np.eye(axes)])[:, None] * reach * limit
        nearby = jnp.clip(fixed + offsets, -limit, limit)  # [2A, S, A]
        moved = jax.lax.stop_gradient(jax.vmap(dynamics, (None, None, 0))(t, mu, nearby))
        slopes = (moved[:axes] - moved[axes:]) / jnp.sum(nearby[:axes] - nearby[axes:], axis=2, keepdims=True)
        return _tilted(dynamics(t, finite_gradient(mu), fixed), actions, slopes)

    return secant


@jax.custom_jvp
def _tilted(moved: Array, actions: Array, slopes: Array) -> Array:
    """`moved` [S, D], with the finite `slopes` [A, S, D] as its derivative in `actions` [S, A]."""
    return moved


@_tilted.defjvp
def _tilt(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (moved, _, slopes), (d_moved, d_actions, _) = primals, tangents
    finite = jnp.where(jnp.isfinite(slopes), slopes, 0)
    return moved, d_moved + jnp.sum(finite * d_actions.T[..., None], axis=0)
