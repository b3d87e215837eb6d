"""A run inside a user's mesh.

JAX makes the mesh part of each array's type, and then refuses ordinary code such as a scan from a constant.
Runs never talk to one another, so each is traced as if there were no mesh.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from mfjax.runs.description import is_key
from mfjax.splitting import AXES


def over_devices[Answer](run: Callable[..., Answer]) -> Callable[..., Answer]:
    """`run`, for which the axes of the mesh that split one run are automatic, even if they were explicit."""

    def automatic(*arguments: Any) -> Answer:
        axes = tuple(name for name in jax.sharding.get_abstract_mesh().explicit_axes if name in AXES)
        if not axes:
            return run(*arguments)
        return jax.sharding.auto_axes(run, axes=axes, out_sharding=PartitionSpec())(*arguments)

    return automatic


@contextlib.contextmanager
def mesh_set_aside() -> Iterator[Mesh | None]:
    """Leave the user's mesh. If it splits runs, yield it with automatic axes."""
    mesh = jax.sharding.get_mesh()
    with jax.set_mesh(None):
        yield Mesh(mesh.devices, mesh.axis_names) if set(AXES) & set(mesh.axis_names) else None


def without_mesh[Answer](run: Callable[..., Answer], *arguments: Any) -> Answer:
    """`run(*arguments)`, also inside `shard_map` or under a `vmap` over an explicitly sharded axis."""
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arguments)]
    meshes = [each.sharding.mesh for each in types if each.mat.varying or each.sharding.mesh.explicit_axes]
    if not meshes:
        return run(*arguments)
    shielded = jax.custom_jvp(_shielded(run))  # Otherwise there would be no reverse derivative.
    shielded.defjvp(functools.partial(jax.jvp, run))
    with jax.sharding.use_abstract_mesh(meshes[0]):
        return shielded(*arguments)


def _shielded(run: Callable) -> Callable:
    """`run`, for which a `vmap` over a sharded axis becomes a `shard_map`."""
    mapped = jax.custom_batching.custom_vmap(functools.partial(_unchecked, run))

    @mapped.def_vmap
    def rule(_: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
        several = jax.vmap(run, tuple(jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)))
        shardings = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves(arguments)]
        if split := next((each for each in shardings if any(each.spec[:1])), None):
            specs = jax.tree.unflatten(jax.tree.structure(arguments), [each.spec for each in shardings])
            out = PartitionSpec(split.spec[0])
            manual = {name for name in split.mesh.axis_names if name not in AXES or name in out}
            several = jax.shard_map(
                several, mesh=split.mesh, in_specs=specs, out_specs=out, axis_names=manual, check_vma=False
            )
        answer = (several if split else _shielded(several))(*arguments)  # An outer `vmap` may be sharded.
        return answer, jax.tree.map(lambda _: True, answer)

    return lambda *arguments: mapped(*arguments)


def _unchecked(run: Callable, *arguments: Any) -> Any:
    """`run(*arguments)` as under `shard_map(check_vma=False)`."""
    varying = tuple({axis for leaf in jax.tree.leaves(arguments) for axis in jax.typeof(leaf).mat.varying})
    if not varying:
        return run(*arguments)
    from jax._src.config import _check_vma  # In public, only the user's own `shard_map` can set it.

    with _check_vma(False):
        answer = run(*jax.tree.map(_untyped, arguments))
    return jax.lax.pcast(answer, varying, to="varying")


def _untyped(leaf: Array) -> Array:
    """While the check is off, the result of any operation varies over no axis."""
    if is_key(leaf):
        return jax.random.wrap_key_data(_untyped(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
    return jnp.where(True, leaf, leaf)
