"""The transitions of one time step, as a linear map and its transpose."""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.barriers import materialised, opaque
from mfjax.compiling import on_cpu
from mfjax.numerics import total

TOLERANCE = 1e-4
"""How far from 1 a sum of probabilities may be."""


class Kernel(Protocol):
    def push(self, joint: Array) -> Array:
        """[P, A, S] → [P, S]: Σ_{x,a} joint(x, a) P(x' | x, a)."""

    def pull(self, values: Array) -> Array:
        """[P, S] → [P, A, S]: Σ_{x'} P(x' | x, a) values(x')."""


class Sparse(NamedTuple):
    """A few outcomes for each state and action, each array [K, P, A, S]."""

    successors: Array
    """Indices into the flattened [P, S], perhaps with the spare column of `_stored`."""
    probabilities: Array

    @classmethod
    def of(cls, successors: Array, probabilities: Array, legal: Array) -> Self:
        _, populations, _, states = successors.shape
        in_range = (successors >= 0) & (successors < states)
        probabilities = _sound_or_nan(
            jnp.where(in_range | (probabilities == 0), probabilities, jnp.nan), legal
        )
        offsets = states * jnp.arange(populations)[:, None, None]
        return cls(_stored(jnp.clip(successors, 0, states - 1) + offsets), probabilities)

    def push(self, joint: Array) -> Array:
        empty = jnp.zeros_like(joint[:, 0])
        masses = _stored(self.probabilities * joint)
        return empty.ravel().at[self.successors].add(masses, mode="promise_in_bounds").reshape(empty.shape)

    def pull(self, values: Array) -> Array:
        ahead = values.ravel().at[self.successors].get(mode="promise_in_bounds")
        return total(self.probabilities * ahead[..., : values.shape[-1]], 0)

    def under(self, policy: Array) -> Array:
        """[P, S, S']: the transitions of agents who follow `policy` [P, A, S]."""
        populations, _, states = policy.shape
        origins = jnp.arange(populations * states).reshape(populations, 1, states)
        cells = origins * states + self.successors[..., :states] % states
        matrix = jnp.zeros(populations * states**2).at[cells].add(self.probabilities * policy)
        return matrix.reshape(populations, states, states)


def _stored(table: Array) -> Array:
    """`table`, with a last column of zeros where that makes XLA store it: on a CPU, from 128 columns on.

    Otherwise it is computed inside a scatter's flat loop, which divides to find each entry's indices.
    """
    if not on_cpu() or table.shape[-1] < 128:
        return table
    return opaque(jnp.concatenate(opaque([table, jnp.zeros_like(table[..., :1])]), -1))


class Dense(NamedTuple):
    """A full matrix, for one population."""

    matrix: Array
    """[S', A, S]."""

    @classmethod
    def of(cls, matrix: Array, legal: Array) -> Self:
        """From `matrix` [S, A, S']."""
        return cls(_sound_or_nan(matrix.T, legal))

    # Accelerators multiply float32 in TF32 or bfloat16 by default, which loses mass. An `einsum` would
    # transpose the matrix at every step.
    def push(self, joint: Array) -> Array:
        return jnp.matmul(jax.lax.collapse(self.matrix, 1), joint.ravel(), precision="highest")[None]

    def pull(self, values: Array) -> Array:
        pulled = jnp.matmul(values, jax.lax.collapse(self.matrix, 1), precision="highest")
        return pulled.reshape(1, *self.matrix.shape[1:])

    def under(self, policy: Array) -> Array:
        return total(self.matrix * policy, 1).T[None]


def constant(table: np.ndarray) -> Array:
    """A table as large as the states, for use in a compiled program."""
    return opaque(jnp.asarray(table))


def kernel_of(successors: Array, probabilities: Array, legal: Array) -> Kernel:
    """From outcomes [K, P, A, S]. Over a few states, a matrix is about as small and several times as fast."""
    sparse, (outcomes, populations, _, states) = Sparse.of(successors, probabilities, legal), successors.shape
    if populations > 1 or states > np.clip(outcomes, 4, 32):
        return sparse
    arrives = sparse.successors == jnp.arange(states)[:, None, None]
    return Dense(total(jnp.where(arrives, sparse.probabilities, 0), 0))


def distribution_or_nan(probabilities: Array, axis: int) -> Array:
    """What is nearly a distribution is scaled to be one, so that no mass leaks over a long horizon.

    Anything else turns into NaN, since compiled code cannot raise.
    """
    mass = jnp.expand_dims(total(jnp.where(probabilities >= 0, probabilities, jnp.nan), axis), axis)
    sound = jnp.abs(mass - 1) <= TOLERANCE
    return jnp.where(sound, probabilities * materialised(1 / jnp.where(sound, mass, 1)), jnp.nan)


def _sound_or_nan(probabilities: Array, legal: Array) -> Array:
    return jnp.where(legal, distribution_or_nan(probabilities, 0), 0.0)
