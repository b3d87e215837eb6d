"""Generic descriptions of a position and of the crowd around it. They know only the grid."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.operators.cells import Grid

_SIGHT = 0.1
"""How far an agent sees which way the crowd thickens."""


def position_basis(grid: Grid, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The smoothest orthonormal functions of position [B, S], at most `count`, and their degrees [B].

    `waves` on a torus, Legendre polynomials between walls, and in 2D their products.
    """
    orders, degrees = lowest_orders(grid, count)
    if grid.periodic:
        return np.asarray(waves(grid, count)), degrees
    axes = np.polynomial.legendre.legvander(2 * grid.centres.T - 1, orders.max()).transpose(0, 2, 1)
    return (axes[np.arange(grid.dimensions), orders] * np.sqrt(2 * orders + 1)[..., None]).prod(
        axis=1
    ), degrees


def waves(grid: Grid, count: int, positions: Array | None = None) -> ArrayLike:
    """[B, N]: the longest waves, at most `count`, at `positions` [N, D] or else at the centres.

    They are orthonormal: cosines and sines on a torus, half-period cosines between walls.
    """
    orders = lowest_orders(grid, count)[0][..., None]
    cos, x = (np.cos, grid.centres.T) if positions is None else (jnp.cos, positions.T)
    angles = 2 * ((orders + 1) // 2) * x - orders % 2 / 2 if grid.periodic else orders * x
    return (cos(np.pi * angles) * np.where(orders, 2**0.5, 1)).prod(axis=1)


def lowest_orders(grid: Grid, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which function of each axis [B, D] makes up the smoothest products, and their degrees [B]."""
    order = np.arange(min(count + 2, grid.size))
    degree = (order + 1) // 2 if grid.periodic else order
    products = np.array(
        sorted(itertools.product(order, repeat=grid.dimensions), key=lambda i: degree[list(i)].sum())
    )
    degrees = degree[products].sum(axis=1)
    if len(products) > count:  # Keep whole degrees, so that no direction is favoured.
        products = products[degrees < degrees[count]]
    return products, degrees[: len(products)]


def crowd_features(grid: Grid, mu: Array) -> Array:
    """[C, S]: μ as seen from each cell. All are of order 1, and 0 for a uniform μ.

    The local density, which lies in [−2, 2), the slope of the smoothed density along each axis, and the
    lowest moments of μ.
    """
    excess = mu * grid.cells - 1
    density = 2 * excess / (excess + 2)

    offsets = (np.arange(grid.size)[:, None] - np.arange(grid.size)) / grid.size
    offsets = (offsets - grid.periodic * np.round(offsets)) / _SIGHT
    blur = np.exp(-(offsets**2) / 2)
    blur /= blur.sum(axis=1, keepdims=True)
    field = excess.reshape(grid.layout)
    slopes = [field @ (blur * offsets).T]
    if grid.dimensions == 2:
        slopes = [blur @ slopes[0], (blur * offsets) @ field @ blur.T]

    basis, _ = position_basis(grid, 3 if grid.dimensions == 1 else 6)
    moments = jnp.broadcast_to((basis[1:] @ mu)[:, None], (len(basis) - 1, grid.cells))
    return jnp.concatenate([jnp.stack([density, *(s.ravel() for s in slopes)]), moments])
