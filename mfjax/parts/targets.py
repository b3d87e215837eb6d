"""The Bellman equations that solvers solve, exactly or by regression.

Each reads Q(s, a) = r + bonus(s, a) + γ E value(s'), where `log_policy` is log π^{k−1} and `axis` holds the
actions.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mfjax.numerics import total


class Munchausen(NamedTuple):
    """Q̌(s, a) = r + ατ log π(a|s) + γ E Σ_b π(b|s') [Q̌(s', b) − τ log π(b|s')].

    The previous policy weights the next state, not the new one as in Munchausen DQN. At τ = 0 this is plain
    policy evaluation.
    """

    tau: Array | float
    alpha: Array | float
    floor: Array | float = 0.0
    """The bonus counts no probability as less than this."""

    def bonus(self, log_policy: Array) -> Array:
        return self.alpha * self.tau * jnp.maximum(log_policy, jnp.log(self.floor))

    def value(self, q: Array, log_policy: Array, axis: int) -> Array:
        policy = jnp.exp(log_policy)
        return total(jnp.where(policy == 0, 0, policy * (q - self.tau * log_policy)), axis)


BELLMAN = Munchausen(tau=0.0, alpha=0.0)
"""With no entropy terms."""
