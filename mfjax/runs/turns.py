"""Work under `vmap` that only some runs need, or that is too much for all of them at once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from mfjax.compiling import on_cpu
from mfjax.memory import device_bytes

_CACHE = 2**22
"""Bytes. Beyond this, a CPU gains nothing from a wider `vmap`."""


@custom_vmap
def in_any_run(flag: Array) -> Array:
    """Under `vmap`, one answer for all runs. Python can then branch on it, except under `jit`."""
    return flag


@in_any_run.def_vmap
def _in_any_run(count: int, batched: list, flags: Array) -> tuple[Array, bool]:
    return in_any_run(flags.any()), False


def if_needed[Answer](
    compute: Callable[[Any], Answer], footprint: int, needed: Array, inputs: Any, otherwise: Answer
) -> Answer:
    """`compute(inputs)` if `needed`, which works in about `footprint` bytes.

    Under `vmap`, only the runs that need it are computed, in turns of as many as suit the device.
    """

    @custom_vmap
    def choose(needed: Array, inputs: Any, otherwise: Answer) -> Answer:
        return jax.lax.cond(needed, compute, lambda _: otherwise, inputs)

    @choose.def_vmap
    def in_turns(count: int, batched: list, needed: Array, inputs: Any, otherwise: Answer) -> tuple[Any, Any]:
        def for_each(leaf: Array, is_batched: bool) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (count, *leaf.shape))

        needed, inputs, otherwise = jax.tree.map(jnp.asarray, (needed, inputs, otherwise))
        needed, otherwise = jax.tree.map(for_each, (needed, otherwise), (batched[0], batched[2]))
        widest = max(1, (_CACHE if on_cpu() else device_bytes() // 4) // footprint)
        width, waiting = math.ceil(count / math.ceil(count / widest)), needed.sum()
        queue = jnp.flatnonzero(needed, size=count)

        def one_run(run: Array) -> Answer:
            return compute(jax.tree.map(lambda x, own: x[run] if own else x, inputs, batched[1]))

        def turn(index: Array, answers: Answer) -> Answer:
            runs = queue[jnp.minimum(index * width + jnp.arange(width), waiting - 1)]
            return jax.tree.map(lambda x, new: x.at[runs].set(new), answers, jax.vmap(one_run)(runs))

        answers = jax.lax.fori_loop(0, -(-waiting // width), turn, otherwise)
        return answers, jax.tree.map(lambda _: True, answers)

    return choose(needed, inputs, otherwise)
