"""Rewards for training that stay moderate where −log μ would explode."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array


def floored(floor: Array | float, reward: Callable[..., Array], *situation: Any) -> Array:
    """`reward(*situation)`, continued along a straight line below the mass `floor` / S.

    With d what μ lacks of that mass, it pays 2 r(μ + d) − r(μ + 2d). That bounds −log μ, yet equals r(μ) for
    a reward that is linear in μ, and is right to first order for any smooth one.
    """
    *agent, field = situation
    lack = jnp.maximum(floor / field.mu.shape[-1] - field.mu, 0)
    near, far = (reward(*agent, field._replace(mu=field.mu + steps * lack)) for steps in (1, 2))
    return 2.0 * near - far
