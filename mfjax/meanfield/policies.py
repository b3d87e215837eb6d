"""Policies as users hold them: a table [P, T, S, A], or a function of one agent's situation."""

import abc
from functools import partial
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
from mfjax.games.kernels import distribution_or_nan
from mfjax.indexing import strictly, until_horizon
from mfjax.meanfield import exact
from mfjax.snapshot import Snapshot, snapshot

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
        horizon = self.table.shape[-3]
        game.require(game.horizon == horizon, f"the horizon is {game.horizon}, but the policy's is {horizon}")
        return until_horizon(self.table[population, t, state], t, horizon)


class _UsersPolicy(Policy):
    policy: Policy
    code: Snapshot = struct.field(pytree_node=False)
    """So that a program compiles again when a value that the user's class reads has changed."""

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        def answer(*situation: Any) -> Array:
            return jnp.asarray(self.policy.probabilities(game, *situation), float)

        return strictly(answer, (game.horizon, game.num_populations))(t, population, state)


def as_policy(game: Any, policy: Policy | ArrayLike) -> Policy:
    """`policy` as a function, whichever form it has."""
    if not isinstance(policy, Policy):
        return TablePolicy(tabulate(game, policy))
    built_in = type(policy).__module__.startswith("mfjax.")
    return policy if built_in else _UsersPolicy(policy, snapshot(type(policy)))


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

    Where that is no distribution over the legal actions, this raises, or under `jit` gives NaN.
    """
    require_enumerable(game, "tabulate")
    table = (
        _tabulate(game, as_policy(game, policy)) if isinstance(policy, Policy) else jnp.asarray(policy, float)
    )
    shape = (game.num_populations, game.horizon, game.num_states, game.num_actions)
    if table.shape != shape:
        raise ValueError(f"a policy table for this game has shape [P, T, S, A] = {shape}, got {table.shape}")
    checked = _checked(game, table)
    if not is_traced(checked):
        # The network of a run that failed gives NaN, which is the score that it deserves.
        excused = isinstance(policy, Policy) & np.isnan(np.asarray(table)).all(-1)
        for population, t, state in np.argwhere(np.isnan(checked).any(-1) & ~excused)[:1]:
            raise ValueError(
                f"the policy of population {population} at time {t} in state {state} is not a distribution "
                f"over the legal actions: {table[population, t, state]}"
            )
    return checked


def over_legal_or_nan(probabilities: Array, legal: Array) -> Array:
    """`probabilities` [..., A] if they are a distribution over the `legal` actions [..., A], or else NaN."""
    return distribution_or_nan(jnp.where(legal | (probabilities == 0), probabilities, jnp.nan), -1)


@TunedJit
def _tabulate(game: Game, policy: Policy) -> Array:
    return over_situations(game, partial(policy.probabilities, game))


@jax.jit
def _checked(game: Game, table: Array) -> Array:
    return over_legal_or_nan(table, game.legal_table().T)
