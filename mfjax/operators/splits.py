"""A move to a value between two points of a grid."""

import jax.numpy as jnp
from flax import struct
from jax import Array


class Split(struct.PyTreeNode):
    """Each agent goes to one of two states that lie `stride` apart. Both arrays are [1, A, S]."""

    below: Array
    """The first of the two."""
    share: Array
    """The probability of the second."""
    stride: int = struct.field(pytree_node=False)

    def push(self, joint: Array) -> Array:
        empty = jnp.zeros_like(joint[0, 0]).at[self.below]
        lower = empty.add(joint * (1 - self.share), mode="promise_in_bounds")
        upper = empty.add(joint * self.share, mode="promise_in_bounds")
        return (lower + jnp.roll(upper, self.stride))[None]

    def pull(self, values: Array) -> Array:
        tables = values[0], jnp.roll(values[0], -self.stride)
        lower, upper = (table.at[self.below].get(mode="promise_in_bounds") for table in tables)
        return (1 - self.share) * lower + self.share * upper
