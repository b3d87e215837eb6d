"""Generic descriptions of a position and of the crowd around it. They know only the grid."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.control.grid import Grid

_SIGHT = 0.1
"""How far an agent sees which way the crowd thickens."""


def position_basis(grid: Grid, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The smoothest orthonormal functions of position [B, S], at most `count`, and their degrees [B].

    Fourier waves on a torus, Legendre polynomials between walls, and in 2D their products.
    """
    order = np.arange(min(count + 2, grid.size))
    x = grid.centres.T[:, None]
    if grid.periodic:
        degree = (order + 1) // 2
        phase = np.pi / 2 * (order % 2)[:, None]
        axes = np.cos(2 * np.pi * degree[:, None] * x - phase) * np.where(order, 2**0.5, 1)[:, None]
    else:
        degree = order
        axes = np.polynomial.legendre.legvander(2 * x[:, 0] - 1, order[-1]) * np.sqrt(2 * order + 1)
        axes = axes.transpose(0, 2, 1)
    products = np.array(
        sorted(itertools.product(order, repeat=grid.dimensions), key=lambda i: degree[list(i)].sum())
    )
    degrees = degree[products].sum(axis=1)
    if len(products) > count:  # Keep whole degrees, so that no direction is favoured.
        products = products[degrees < degrees[count]]
    return axes[np.arange(grid.dimensions), products].prod(axis=1), degrees[: len(products)]


def crowd_features(grid: Grid, mu: Array) -> Array:
    """[C, S]: μ as seen from each cell. All are of order 1, and 0 for a uniform μ.

    The local density and its square, the slope of the smoothed density along each axis, and the lowest
    moments of μ.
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
    return jnp.concatenate([jnp.stack([density, density**2 / 2, *(s.ravel() for s in slopes)]), moments])
