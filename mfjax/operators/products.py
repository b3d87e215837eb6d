"""Transitions on states that have several coordinates."""

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.operators.kernels import Kernel


def lottery(grid: ArrayLike, value: ArrayLike) -> tuple[Array, Array]:
    """Split a value between the two nearest points of a grid, with odds that keep its mean.

    Args:
        grid: The points [n]. Unless they increase, the odds are NaN.
        value: One number. If it lies beyond the grid, it goes to the nearer end.

    Returns:
        The indices [2] of the points on either side, and their probabilities [2].

    Examples:
        >>> import mfjax
        >>> indices, odds = mfjax.lottery([0.0, 1.0, 2.0], 1.25)
        >>> indices.tolist(), odds.tolist()
        ([1, 2], [0.75, 0.25])
    """
    points = jnp.asarray(grid, float)
    below = jnp.clip(jnp.searchsorted(points, value, side="right") - 1, 0, max(len(points) - 2, 0))
    above = jnp.minimum(below + 1, len(points) - 1)
    width = jnp.where(above > below, points[above] - points[below], 1)
    share = (value - points[below]) / width
    share = jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))  # `clip` halves the slope at a point.
    odds = jnp.where(jnp.all(jnp.diff(points) > 0), jnp.stack([1 - share, share]), jnp.nan)
    return jnp.stack([below, above]), odds


class Choice(struct.PyTreeNode):
    """Action a sets one coordinate to its a-th value. It needs no table."""

    layout: tuple[int, ...] = struct.field(pytree_node=False)
    axis: int = struct.field(pytree_node=False)

    def push(self, joint: Array) -> Array:
        chosen = joint.reshape(*joint.shape[:2], *self.layout).sum(2 + self.axis)
        return jnp.moveaxis(chosen, 1, 1 + self.axis).reshape(len(joint), -1)

    def pull(self, values: Array) -> Array:
        by_action = jnp.moveaxis(values.reshape(-1, *self.layout), 1 + self.axis, 1)
        shape = by_action.shape[:2]
        return jnp.broadcast_to(jnp.expand_dims(by_action, 2 + self.axis), shape + self.layout).reshape(
            *shape, -1
        )


class Shocked(struct.PyTreeNode):
    """A move, then an independent shock to some coordinates, whose cost does not grow with the actions."""

    move: Kernel
    shocks: dict[int, Array]
    """By axis, a transition matrix [P, n, n]."""
    layout: tuple[int, ...] = struct.field(pytree_node=False)

    def _apply(self, product: str, table: Array) -> Array:
        table = table.reshape(-1, *self.layout)
        for axis, matrix in self.shocks.items():
            lines = jnp.moveaxis(table, 1 + axis, -1)
            table = jnp.moveaxis(jnp.einsum(product, matrix, lines, precision="highest"), -1, 1 + axis)
        return table.reshape(len(table), -1)

    def push(self, joint: Array) -> Array:
        return self._apply("pij,p...i->p...j", self.move.push(joint))

    def pull(self, values: Array) -> Array:
        return self.move.pull(self._apply("pij,p...j->p...i", values))
