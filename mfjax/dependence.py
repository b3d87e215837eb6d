"""What a function's answer depends on, read off its program, and derivatives that must not be taken."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr


def reads(function: Callable, *arguments: Any) -> bool:
    """Whether the answer is computed from any of the arguments."""
    return any(dce_jaxpr(jax.make_jaxpr(function)(*arguments).jaxpr, True)[1])


def only_jumps(function: Callable, argument: Any) -> bool:
    """Whether the answer depends on `argument`, but only through rounding or comparisons."""

    def slope(tangent: Any) -> Any:
        return jax.jvp(function, (argument,), (tangent,))[1]

    return reads(function, argument) and not reads(slope, argument)


def draws_at_random(program: Jaxpr) -> bool:
    """Whether it calls `jax.random`, whose numbers depend on the precision."""
    here = any(equation.primitive.name == "random_bits" for equation in program.eqns)
    return here or any(map(draws_at_random, subjaxprs(program)))


def _refused(leaf: Array, change: Array, message: str) -> Array:
    """A tangent that raises only if a gradient needs it, so that `stop_gradient` on the answer works."""

    def refuse(_: None, slope: Any) -> tuple[None]:
        if not isinstance(slope, SymbolicZero):
            raise ValueError(message)
        return (None,)

    total = jax.custom_vjp(lambda x: jnp.sum(x))
    total.defvjp(lambda x: (jnp.sum(x.value), None), refuse, symbolic_zeros=True)
    return jax.jvp(total, (leaf,), (change,))[1]


def guard_derivative[Answer](
    answer: Answer, inputs: Any, objection: Callable[[Any, int], str | None]
) -> Answer:
    """`answer`, whose derivative in leaf i of `inputs` raises any message `objection(inputs, i)`."""
    leaves, structure = jax.tree.flatten(inputs)

    @jax.custom_jvp
    def tie(answer: Answer, leaves: list[Array]) -> Answer:
        return answer

    @functools.partial(tie.defjvp, symbolic_zeros=True)
    def derivative(
        primals: tuple[Answer, list[Array]], tangents: tuple[Any, list[Any]]
    ) -> tuple[Answer, Any]:
        (answer, leaves), (slopes, changes) = primals, tangents
        for index, change in enumerate(changes):
            if not isinstance(change, SymbolicZero) and (
                message := objection(jax.tree.unflatten(structure, leaves), index)
            ):
                refused = _refused(leaves[index], change, message)
                return answer, jax.tree.map(functools.partial(_in_place_of, refused), slopes)
        return answer, slopes

    return tie(answer, leaves)


def _in_place_of(refused: Array, slope: Any) -> Any:
    if not jnp.issubdtype(slope.dtype, jnp.floating):
        return slope
    return jnp.broadcast_to(refused.astype(slope.dtype), slope.shape)
