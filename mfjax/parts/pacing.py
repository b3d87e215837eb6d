"""Pieces of an optimiser for a gradient that keeps moving, as the crowd follows the policy."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array


def remaining(step: Any, steps: int, power: int = 2) -> Array:
    """A share that falls from 1 to 0 over the run."""
    return (1 - step / max(steps, 1)) ** power


def warm_then_falling(learning_rate: Any, steps: int, power: int = 2) -> Callable[[Any], Array]:
    return lambda step: learning_rate * jnp.minimum((step + 1) / 10, 1) * remaining(step, steps, power)


def unit_length() -> optax.GradientTransformation:
    """Keeps only a gradient's direction, since its length shrinks by orders of magnitude over a run."""
    return optax.stateless(lambda slope, _: optax.tree.scale(1 / (optax.tree.norm(slope) + 1e-12), slope))


def anchored(steps: int, pull: float = 0.01) -> optax.GradientTransformation:
    """Pulls the weights towards their running mean, which damps a cycle and moves no resting point."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        step, anchor = state
        moved = optax.apply_updates(params, updates)
        rate = min(max(20 / max(steps, 1), 2 * pull), 1)  # Or a short run would be held near its start.
        anchor = optax.incremental_update(moved, anchor, rate * (1 - step / max(steps, 1)))
        return optax.tree.add_scale(updates, pull, optax.tree.sub(anchor, moved)), (step + 1, anchor)

    return optax.GradientTransformation(lambda params: (jnp.zeros((), int), params), update)
