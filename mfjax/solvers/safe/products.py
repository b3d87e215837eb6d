"""x @ kernel, in forms whose gradient is fast.

The kernel's gradient is xᵀ @ g, and on a CPU XLA has only a slow routine for a transposed left factor.
"""

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.numerics import in_row_order


def narrow_product(x: Array, kernel: Array, *_: object, **__: object) -> Array:
    """For a kernel of a few columns, as the `dot_general` of a dense layer."""
    return in_row_order(jnp.inner(in_row_order(kernel.T), x)).T


@jax.custom_jvp
def wide_product(x: Array, x_transposed: Array, kernel: Array) -> Array:
    """For a caller who has xᵀ at little cost."""
    return x @ kernel


@wide_product.defjvp
def _product_rule(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, x_transposed, kernel), (dx, _, d_kernel) = primals, tangents
    return x @ kernel, dx @ kernel + jnp.tensordot(x_transposed, d_kernel, (0, 0))
