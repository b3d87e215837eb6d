"""One run on several devices. Its particles or its paths are marked where they are made, and the compiler
lays out all that follows from them."""

import jax
from jax.sharding import PartitionSpec

AXES = ("paths", "particles")
"""The names that a mesh gives to the axes that split a run."""


def split[Tree](arrays: Tree, name: str, axis: int = 0) -> Tree:
    """`arrays`, with `axis` spread over the mesh's automatic axis `name` if there is one."""
    if name not in jax.sharding.get_abstract_mesh().auto_axes:
        return arrays

    def spread(array: jax.Array) -> jax.Array:
        spec = (name if each == axis else PartitionSpec.UNCONSTRAINED for each in range(array.ndim))
        return jax.lax.with_sharding_constraint(array, PartitionSpec(*spec))

    return jax.tree.map(spread, arrays)
