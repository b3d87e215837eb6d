"""Rewards for training that stay moderate where −log μ would explode."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from mfjax.games import Simulator


def floored(game: Simulator, floor: Array | float) -> Simulator:
    """`game`, with its rewards continued along a straight line below the mass `floor` / S.

    With d what μ lacks of that mass, it pays 2 r(μ + d) − r(μ + 2d). That bounds −log μ, yet equals r(μ) for
    a reward that is linear in μ, and is right to first order for any smooth one.
    """

    def continued(reward: Callable[..., Array], *arguments: Any) -> Array:
        *agent, field = arguments
        lack = jnp.maximum(floor / field.mu.shape[-1] - field.mu, 0)
        near, far = (reward(*agent, field._replace(mu=field.mu + steps * lack)) for steps in (1, 2))
        return 2.0 * near - far

    twin = copy.copy(game)  # It keeps the game's class, by which `roll_out` knows what to check.
    vars(twin).update(
        {rule: partial(continued, getattr(game, rule)) for rule in ("reward", "terminal_reward")}
    )
    return twin
