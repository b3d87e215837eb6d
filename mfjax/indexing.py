"""Reads past the end of an array. NumPy raises there, and JAX returns the last entry.

Only a read that changes a rule's result is a fault, so `where(t + 1 < T, table[t + 1], 0)` is fine. To tell,
the rule also runs with a higher and with a lower value in place of each such read.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import checkify
from jax.extend import core

Limits = tuple[int, ...]
"""The first arguments of a rule are integers from 0 to below these."""


def until_horizon(answer: Array, t: Any, horizon: int) -> Array:
    """A policy's `answer` for time `t`. At a time when nobody acts this raises, or under `jit` gives NaN."""
    acting = (t >= 0) & (t < horizon)
    if not isinstance(acting, jax.core.Tracer) and not np.all(acting):
        raise ValueError(f"this policy acts at times 0 to {horizon - 1}, got {t}")
    return jnp.where(acting, answer, jnp.nan)


def strictly(rule: Callable, limits: Limits = ()) -> Callable:
    """`rule`, but a result that a read out of range changes is NaN, or −1 or false if it cannot be that."""

    def spoil(result: Array, wrong: Array | None) -> Array:
        if wrong is None:
            return result
        dtype = jnp.result_type(result)
        return jnp.where(
            wrong, jnp.asarray({"b": False, "i": -1, "u": -1}.get(dtype.kind, jnp.nan)).astype(dtype), result
        )

    return lambda *arguments: jax.tree.map(spoil, *probe(rule, limits, *arguments))


def probe(rule: Callable, limits: Limits, *arguments: Any) -> tuple[Any, Any]:
    """The results of `rule`, and for each where a read out of range changes it. None if there can be none."""
    with jax.default_matmul_precision("highest"):  # On a GPU, a user's `@` would keep only three digits.
        program, shapes = jax.make_jaxpr(rule, return_shape=True)(*arguments)
    leaves, structure = jax.tree.leaves(arguments), jax.tree.structure(shapes)
    results = list(map(jnp.asarray, core.jaxpr_as_fun(program)(*leaves)))  # A constant may be NumPy's.
    wrong: list = [None] * len(results)
    variants = [_with_stand_ins(program.jaxpr, sign, index_ranges(program.jaxpr, limits)) for sign in (1, -1)]
    if variants[0] is not program.jaxpr:
        high, low = (
            lax.stop_gradient(core.jaxpr_as_fun(program.replace(jaxpr=x))(*leaves)) for x in variants
        )
        wrong = list(map(_differs, high, low, results))
    return jax.tree.unflatten(structure, results), jax.tree.unflatten(structure, wrong)


def misreading(rule: Callable, *arguments: Any) -> str:
    """Words to add to an error message if `rule` reads out of range for these arguments."""
    error = checkify.checkify(rule, checkify.index_checks)(*arguments)[0].get()
    return f"; a rule reads past the end of an array there: {error.strip(' .')}" if error else ""


def index_ranges(program: Any, limits: Limits) -> dict[int, int]:
    """By `id`, the variables of a jaxpr that are one of its first arguments, and that argument's limit."""
    ranges, never = dict(zip(map(id, program.invars), limits, strict=False)), set()
    for equation in program.eqns:
        inputs, output = [id(value) for value in equation.invars], id(next(iter(equation.outvars), None))
        # NumPy's indexing is traced as `where(index < 0, index + size, index)`.
        if equation.primitive is lax.lt_p and inputs[0] in ranges and _literal(equation.invars[1]) == 0:
            never.add(output)
        elif equation.primitive is lax.select_n_p and inputs[0] in never and inputs[1] in ranges:
            ranges[output] = ranges[inputs[1]]
    return ranges


def _literal(value: Any) -> Any:
    return value.val if isinstance(value, core.Literal) else None


def _differs(high: Array, low: Array, result: Array) -> Array:
    """The two variants are compiled alike. `result` is not, and where terms cancel, its rounding shows."""
    if not jnp.issubdtype(jnp.result_type(result), jnp.floating):
        return jnp.not_equal(high, low)
    apart = (jnp.abs(high - low) > 1e-6 * jnp.abs(result)) | (jnp.isnan(high) != jnp.isnan(low))
    return apart | (jnp.abs(high - result) > 1e-3 * (1 + jnp.abs(result)))


def _with_stand_ins(value: Any, sign: int, ranges: dict[int, int]) -> Any:
    """A jaxpr, or a parameter that holds some, with `_read` for each doubtful read; `value` if none."""
    if isinstance(value, core.Jaxpr):
        equations = [_replaced(equation, sign, ranges) for equation in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, core.ClosedJaxpr):
        inner = _with_stand_ins(value.jaxpr, sign, ranges)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if type(value) is tuple:
        parts = tuple(_with_stand_ins(part, sign, ranges) for part in value)
        return value if _same(parts, value) else parts
    return value


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _replaced(equation: Any, sign: int, ranges: dict[int, int]) -> Any:
    if _may_overrun(equation, ranges):
        read = jax.jit(functools.partial(_read, equation, sign))
        (call,) = jax.make_jaxpr(read)(*(value.aval for value in equation.invars)).eqns
        return equation.replace(primitive=call.primitive, params=call.params)
    parameters = {name: _with_stand_ins(value, sign, {}) for name, value in equation.params.items()}
    return (
        equation
        if _same(parameters.values(), equation.params.values())
        else equation.replace(params=parameters)
    )


def _may_overrun(equation: Any, ranges: dict[int, int]) -> bool:
    if equation.primitive is lax.gather_p:
        # Another mode is the user's choice of what lies past the end, but `vmap` turns a slice into a clip.
        mode, modes = equation.params["mode"], lax.GatherScatterMode
        is_slice = not equation.params["dimension_numbers"].collapsed_slice_dims
        return mode is modes.PROMISE_IN_BOUNDS or (mode is modes.CLIP and is_slice)
    if equation.primitive is not lax.dynamic_slice_p:
        return False
    table, *starts = equation.invars
    highest = [ranges[id(start)] - 1 if id(start) in ranges else _literal(start) for start in starts]
    spans = zip(highest, equation.params["slice_sizes"], table.aval.shape, strict=True)
    return not all(start is not None and 0 <= start <= size - width for start, width, size in spans)


def _read(equation: Any, sign: int, table: Array, *indices: Array) -> Array:
    """What `equation` reads, but out of range a value well above or below that."""
    read, parameters = equation.primitive.bind(table, *indices, **equation.params), equation.params
    if equation.primitive is lax.gather_p:
        parameters = parameters | {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": False}
        inside = lax.gather_p.bind(jnp.ones(table.shape, bool), *indices, **parameters)
    else:
        spans = zip(indices, parameters["slice_sizes"], table.shape, strict=True)
        inside = jnp.all(jnp.array([(start >= 0) & (start <= size - width) for start, width, size in spans]))
    if read.dtype == bool:
        return jnp.where(inside, read, sign > 0)
    if not jnp.issubdtype(read.dtype, jnp.number):
        return read
    return jnp.where(inside, read, (jnp.add if sign > 0 else jnp.subtract)(read, 1 + 2 * jnp.abs(read)))
