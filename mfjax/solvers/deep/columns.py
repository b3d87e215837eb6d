"""A dense layer on a batch whose examples are columns.

With examples as rows, the kernel's gradient is xᵀ g. On a CPU, XLA has only a slow routine for a transposed
left factor, and cores that share it slow one another. With columns, every product takes the fast one.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mfjax.numerics import in_row_order


def dense(layer: nn.Dense, x: Array, columns: bool) -> Array:
    """A `layer` with no options, applied to `x` [inputs] or to the `columns` of `x` [inputs, B]."""
    if not columns:
        return layer(x)
    params = layer.variables["params"]
    return _product(params["kernel"], x) + params["bias"][:, None]


@jax.custom_vjp
def _product(kernel: Array, x: Array) -> Array:
    return _forward(kernel, x)[0]


def _forward(kernel: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    return in_row_order(kernel.T) @ x, (kernel, x)


def _backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    kernel, x = inputs
    return in_row_order(jnp.inner(gradient, x)).T, kernel @ gradient


_product.defvjp(_forward, _backward)
