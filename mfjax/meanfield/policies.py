"""Policies as users hold them: a table [P, T, S, A], or a function of one agent's situation."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit, on_cpu
from mfjax.config import is_traced
from mfjax.games import Game, Simulator
from mfjax.games.kernels import TOLERANCE
from mfjax.meanfield import exact

_SITUATIONS_AT_ONCE = 2**14
"""On an accelerator. Each holds a network's activations, in each of perhaps a thousand runs."""


class Policy(struct.PyTreeNode, abc.ABC):
    """A policy that is computed rather than stored."""

    @abc.abstractmethod
    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        """[A]: π_t(· | state)."""


class TablePolicy(Policy):
    table: Array
    """[P, T, S, A]."""

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        return self.table[population, t, state]


def as_policy(game: Any, policy: Policy | ArrayLike) -> Policy:
    """`policy` as a function, whichever form it has."""
    return policy if isinstance(policy, Policy) else TablePolicy(tabulate(game, policy))


def to_public(policy: Array) -> Array:
    """[T, P, A, S] → [P, T, S, A], or back."""
    return policy.transpose(1, 0, 3, 2)


to_internal = to_public  # The swap is its own inverse.


def over_situations(game: Game, function: Any) -> Array:
    """`function(t, population, state)` everywhere, as [P, T, S, ...]."""
    at_one_time = jax.vmap(jax.vmap(function, (None, None, 0)), (None, 0, None))
    times, *agents = map(jnp.arange, (game.horizon, game.num_populations, game.num_states))
    if not on_cpu() and game.horizon * game.num_populations * game.num_states <= _SITUATIONS_AT_ONCE:
        return jax.vmap(at_one_time, (0, None, None), 1)(times, *agents)
    # A time at a time, so that a network's activations stay in the cache.
    return jax.lax.map(lambda t: at_one_time(t, *agents), times).swapaxes(0, 1)


def require_enumerable(game: Any, user: str) -> None:
    """Raise unless tables over the game's states exist and fit in memory."""
    if not isinstance(game, Game):
        raise ValueError(f"{user} needs a game whose states can be listed, got {type(game).__name__}")
    game.require_memory()


def uniform_policy(game: Game) -> Array:
    """[P, T, S, A]: uniform over the legal actions."""
    require_enumerable(game, "uniform_policy")
    return to_public(exact.uniform_policy(game))


def tabulate(game: Game, policy: Policy | ArrayLike) -> Array:
    """[P, T, S, A]: the probability of each action.

    A table passes through, checked. Where it is no policy, this raises, or under `jit` gives NaN.
    """
    require_enumerable(game, "tabulate")
    if isinstance(policy, Policy):
        return _tabulate(game, policy)
    table = jnp.asarray(policy, float)
    shape = (game.num_populations, game.horizon, game.num_states, game.num_actions)
    if table.shape != shape:
        raise ValueError(f"a policy table for this game has shape [P, T, S, A] = {shape}, got {table.shape}")
    sound = _is_sound(game, table)
    if not is_traced(sound) and not sound.all():
        population, t, state = np.argwhere(~sound)[0]
        raise ValueError(
            f"the policy of population {population} at time {t} in state {state} is not a distribution over "
            f"the legal actions: {table[population, t, state]}"
        )
    return jnp.where(sound[..., None], table, jnp.nan)


@TunedJit
def _tabulate(game: Game, policy: Policy) -> Array:
    return over_situations(game, lambda *situation: policy.probabilities(game, *situation))


@jax.jit
def _is_sound(game: Game, table: Array) -> Array:
    possible = jnp.where(game.legal_table().T, table >= 0, table == 0)
    return possible.all(-1) & (jnp.abs(table.sum(-1) - 1) <= TOLERANCE)
