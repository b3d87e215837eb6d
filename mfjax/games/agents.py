"""A rule for one agent, applied to all agents at once.

Rules look things up, as in `field.mu[population, state]`. Over all agents that is the table itself, but
`vmap` alone makes it a gather, and its gradient a scatter. Both are slow to compile and to run.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import batching

from mfjax.indexing import index_ranges


def over_agents(rule: Callable[[Array, Array, Array], Any], sizes: tuple[int, int, int]) -> Any:
    """`rule(population, state, action)` for `sizes` = (P, S, A) of them, as [..., P, A, S]."""
    program, shapes = jax.make_jaxpr(rule, return_shape=True)(*np.zeros(3, int))
    one = core.jaxpr_as_fun(program.replace(jaxpr=_with_lookups(program.jaxpr, sizes)))
    over_actions = jax.vmap(jax.vmap(one, (None, 0, None), -1), (None, None, 0), -2)
    tables = jax.vmap(over_actions, (0, None, None), -3)(*map(jnp.arange, sizes))
    return jax.tree.unflatten(jax.tree.structure(shapes), tables)


def _with_lookups(program: Any, sizes: tuple[int, ...]) -> Any:
    """`program`, in which each slice knows the axes that an argument runs along from end to end."""
    ranges, equations = index_ranges(program, sizes), []
    for equation in program.eqns:
        if equation.primitive is lax.dynamic_slice_p:
            inputs = [id(value) for value in equation.invars]
            widths, shape = equation.params["slice_sizes"], equation.invars[0].aval.shape
            whole = tuple(
                i for i, size in enumerate(shape) if (ranges.get(inputs[1 + i]), widths[i]) == (size, 1)
            )
            if whole:
                equation = equation.replace(primitive=_lookup, params={"widths": widths, "whole": whole})
        equations.append(equation)
    return program.replace(eqns=equations)


def _batch(
    arguments: tuple, axes: tuple, *, widths: tuple[int, ...], whole: tuple[int, ...]
) -> tuple[Array, int]:
    """Each `vmap` above takes one axis out of `whole`, so no lookup outlives them."""
    table, *starts = arguments
    batched = [i - 1 for i, axis in enumerate(axes) if axis is not None]  # The table counts as −1.
    if len(batched) > 1 or batched[0] not in whole:
        return jax.vmap(lambda table, *starts: lax.dynamic_slice(table, starts, widths), axes)(*arguments), 0
    (axis,) = batched
    starts[axis] = jnp.zeros((), starts[axis].dtype)
    widths = (*widths[:axis], table.shape[axis], *widths[axis + 1 :])
    if rest := tuple(other for other in whole if other != axis):
        table = _lookup.bind(table, *starts, widths=widths, whole=rest)
    elif widths != table.shape:
        table = lax.dynamic_slice(table, starts, widths)
    return jnp.expand_dims(table, axis + 1), axis


_lookup = core.Primitive("lookup")
batching.primitive_batchers[_lookup] = _batch
