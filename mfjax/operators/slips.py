"""A sure move, and then a random slip."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mfjax.numerics import total


class Slipped(NamedTuple):
    """For one population. The slip ignores the action, so its cost does not grow with the actions."""

    aims: Array
    """[1, A, S]: the state that each move ends in."""
    landings: Array
    """[K, S]: where each slip leads from there."""
    chances: Array
    """[K, S]."""

    def push(self, joint: Array) -> Array:
        empty = jnp.zeros_like(joint[0, 0])
        moved = empty.at[self.aims].add(joint, mode="promise_in_bounds")
        return empty.at[self.landings].add(self.chances * moved, mode="promise_in_bounds")[None]

    def pull(self, values: Array) -> Array:
        aimed = total(self.chances * values[0].at[self.landings].get(mode="promise_in_bounds"), 0)
        return aimed.at[self.aims].get(mode="promise_in_bounds")
