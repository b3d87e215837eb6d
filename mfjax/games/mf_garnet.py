import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import choice, count
from mfjax.games.rounding import RoundedGame
from mfjax.memory import require_memory
from mfjax.models.game import FreeStart, MeanField
from mfjax.operators.kernels import constant


class Tables(NamedTuple):
    weights: np.ndarray
    """c_p, ρ_p, c_r and ρ_r."""
    transitions: np.ndarray
    """P⁰ [S, A, S']."""
    coupling: np.ndarray
    """C [S, A, S', S]."""
    rewards: np.ndarray
    """R⁰ [S, A]."""
    interaction: np.ndarray
    """M [S, S]."""


class MFGarnet(RoundedGame, FreeStart):
    """A random game in which the crowd changes both moves and rewards. It is not monotone.

    Each (x, a) has `branching` random successors, with weights P⁰. With C, R⁰ and M standard normal, the
    additive forms are P ∝ max(0, c_p P⁰ + ρ_p Cμ) and r = c_r R⁰ + ρ_r (Mμ)(x). The multiplicative ones are
    P ∝ P⁰ max(0, c_p + ρ_p Cμ) and r = R⁰ (c_r + ρ_r (Mμ)(x)). Each c and ρ is uniform on [0, 1].

    Source: Bench-MFG's `mf_garnet`, with the same tables for a seed. It rounds probabilities to 64ths.
    """

    noise_values: ClassVar[int] = 64

    horizon = None
    discount = 0.9
    rounded: bool = False
    size: int = count(default=100)
    """The number of states."""
    actions: int = count(default=6)
    """The number of actions."""
    branching: int = count(default=6)
    """The number of successors in P⁰."""
    dynamics_structure: str = choice("additive", "multiplicative", default="additive")
    """The form of the transitions P."""
    reward_structure: str = choice("additive", "multiplicative", default="additive")
    """The form of the reward r."""
    game_type: str = choice("potential", "cyclic", default="potential")
    """Whether M is symmetric or antisymmetric."""
    seed: int = count(default=0, low=0)
    """The seed that draws the tables."""

    def validate(self) -> None:
        super().validate()
        require_memory(12 * self.actions * self.size**3, f"MFGarnet with {self.size:,} states")

    @property
    def num_states(self) -> int:
        return self.size

    @property
    def num_actions(self) -> int:
        return self.actions

    @property
    def tables(self) -> Tables:
        # JAX goes on reading a NumPy array in the precision that it first did, so each gets its own.
        return _draw(
            self.seed, self.size, self.actions, self.branching, self.game_type, jnp.result_type(float)
        )

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        own, shared = self.tables.weights[:2].tolist()
        base = jnp.asarray(self.tables.transitions)[state, action]
        # Multiplied before it is indexed, so that all agents share one product.
        crowd = jnp.matmul(constant(self.tables.coupling), field.mu[0], precision="highest")[state, action]
        if self.dynamics_structure == "additive":
            weights = jnp.maximum(own * base + shared * crowd, 0)
        else:
            weights = base * jnp.maximum(own + shared * crowd, 0)
        weights = weights.at[-1].add(weights.sum() == 0)  # With nowhere to go, the last state takes all.
        odds = weights / weights.sum()
        if self.rounded:
            odds = jnp.diff(self.chance(odds.cumsum()), prepend=0)
        return jnp.arange(self.size), odds

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        own, shared = self.tables.weights[2:].tolist()
        base = jnp.asarray(self.tables.rewards)[state, action]
        crowd = shared * jnp.sum(self.tables.interaction * field.mu[0], -1)[state]
        return own * base + crowd if self.reward_structure == "additive" else base * (own + crowd)


@functools.lru_cache(maxsize=2)
def _draw(seed: int, states: int, actions: int, branching: int, game_type: str, precision: object) -> Tables:
    """In Bench-MFG's order. A successor that is drawn twice keeps its last weight."""
    random = np.random.default_rng(seed)
    weights, transitions = random.uniform(size=4), np.zeros((states, actions, states))
    for row in transitions.reshape(-1, states):
        successors = random.integers(0, states, branching)
        row[successors] = random.dirichlet(np.ones(branching))
    coupling = random.normal(size=(states, actions, states, states)).astype(np.float32)
    rewards, matrix = random.normal(size=(states, actions)), random.normal(size=(states, states))
    mirrored = matrix.T if game_type == "potential" else -matrix.T
    return Tables(weights, transitions, coupling, rewards, (matrix + mirrored) / 2)
