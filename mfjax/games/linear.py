"""A linear map whose transpose is given, so that a gradient runs the same fast kernels as the map itself.

JAX's own tools will not do: `custom_vjp` rules out forward mode, `linear_call` rules out `vmap`, and the
transpose that JAX derives for a slice is a padded copy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Map = Callable[[Any, Array], Array]


def apply_linear(forward: Map, transpose: Map, weights: Any, array: Array) -> Array:
    """`forward(weights, array)`, which is linear in `array` and has `transpose(weights, ·)` as transpose."""
    leaves, structure = jax.tree.flatten(weights)
    return _primitive.bind(array, *leaves, maps=_Maps(forward, transpose, structure))


class _Maps(NamedTuple):
    forward: Map
    transpose: Map
    structure: Any


def _evaluate(array: Array, *weights: Array, maps: _Maps) -> Array:
    return maps.forward(maps.structure.unflatten(weights), array)


def _type_of(*types: Any, maps: _Maps) -> Any:
    return jax.make_jaxpr(partial(_evaluate, maps=maps))(*types).out_avals[0]


def _differentiate(primals: tuple, tangents: tuple, *, maps: _Maps) -> tuple[Array, Array]:
    if all(isinstance(tangent, ad.Zero) for tangent in tangents[1:]):
        return _primitive.bind(*primals, maps=maps), _primitive.bind(tangents[0], *primals[1:], maps=maps)
    return jax.jvp(partial(_evaluate, maps=maps), tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _transpose(cotangent: Any, _: Any, *weights: Array, maps: _Maps) -> list[Array | None]:
    reverse = _Maps(maps.transpose, maps.forward, maps.structure)
    return [_primitive.bind(ad.instantiate_zeros(cotangent), *weights, maps=reverse), *[None] * len(weights)]


def _batch(arguments: tuple, axes: tuple, *, maps: _Maps) -> tuple[Array, int]:
    axis, weight_axes = axes[0], list(axes[1:])

    def on_leaves(function: Map) -> Map:
        return lambda weights, array: function(maps.structure.unflatten(weights), array)

    def transpose(weights: list[Array], array: Array) -> Array:
        each = jax.vmap(on_leaves(maps.transpose), (weight_axes, 0), axis or 0)(weights, array)
        return each.sum(0) if axis is None else each

    forward = jax.vmap(on_leaves(maps.forward), (weight_axes, axis))
    return apply_linear(forward, transpose, list(arguments[1:]), arguments[0]), 0


_primitive = Primitive("linear_map")
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_type_of)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_primitive] = _differentiate
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
