"""The network π_t(s, μ), with the hallucinated control η as extra outputs."""

import functools
import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.control.grid import Grid
from mfjax.solvers.safe.features import position_basis

_POSITION_FEATURES = 45


class PolicyNetwork(nn.Module):
    """An MLP of (s, t, μ) with outputs in [−1, 1], which are exactly 0 when its weights are.

    Its first layer is a sum of parts, so that what is the same for every step, or for every cell, is
    multiplied once. It also reads h(μ): feedback on the constraint is what lets a plan's margin be small.
    """

    grid: Grid
    horizon: int
    widths: tuple[int, ...]
    outputs: int

    def setup(self) -> None:
        dense, init = functools.partial(nn.Dense, param_dtype=jnp.result_type(float)), nn.initializers
        first = self.widths[0]
        self.position = dense(first, use_bias=False)
        self.cell = self.param("cell", init.zeros, (self.grid.cells, first), float)
        self.time = self.param("time", init.zeros, (self.horizon, first), float)
        self.population = dense(first, kernel_init=init.normal(0.3))
        self.hidden = [
            (
                self.param(f"kernel_{number}", init.he_normal(), shape, float),
                self.param(f"bias_{number}", init.zeros, shape[1:], float),
            )
            for number, shape in enumerate(itertools.pairwise(self.widths))
        ]
        self.last = dense(self.outputs, kernel_init=init.normal(0.01))

    def embed(self) -> Array:
        """The part of the first layer that depends on s alone, smooth plus cell by cell: [S, ·]."""
        basis, degrees = position_basis(self.grid, _POSITION_FEATURES)
        return self.position(basis.T / np.sqrt(1 + degrees)) + self.cell

    def __call__(self, t: Array, mu: Array, h: Array, embedding: Array | None = None) -> Array:
        """[S, outputs], for `mu` [S] and the constraints' values `h` [C] at it."""
        x = self.embed() if embedding is None else embedding
        x = nn.leaky_relu(x + (self.time[t] + self.population(jnp.concatenate([mu, h]))))
        for kernel, bias in self.hidden:
            x = nn.leaky_relu(x @ kernel + bias)
        # Scaled so that one step of Adam moves an output about as far at any width.
        return jnp.tanh(self.last(x) / self.widths[-1] ** 0.5)
