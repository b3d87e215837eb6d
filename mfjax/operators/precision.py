"""Products that keep every digit of their dtype. By default a GPU keeps three."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import on_cpu


def full_precision() -> str | None:
    """A CPU has it anyway, and if it is asked for, multiplies a matrix by a vector 5 to 15 times slower."""
    return None if on_cpu() else "highest"


def matmul(x: ArrayLike, y: ArrayLike) -> Array:
    return jnp.matmul(x, y, precision=full_precision())
