"""Policies as users hold them: a table [P, T, S, A], or a function of one agent's situation."""

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit, on_cpu
from mfjax.config import is_traced
from mfjax.indexing import strictly, until_horizon
from mfjax.meanfield import rules
from mfjax.meanfield.control import Controller
from mfjax.models import ControlEnvironment, Environment, Game, Simulator
from mfjax.operators.kernels import distribution_or_nan
from mfjax.snapshot import Snapshot, snapshot

_SITUATIONS_AT_ONCE = 2**14
"""On an accelerator. Each holds a network's activations, in each of perhaps a thousand runs."""


class Policy(struct.PyTreeNode, repr=False):
    """A policy that is computed rather than stored as a table.

    A subclass gives the one method that suits its actions: `probabilities`, `distribution` or `controller`.
    Any annotated attributes become the constructor's arguments, and leaves of the pytree.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(repr=False, **options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sum(np.size(leaf) for leaf in jax.tree.leaves(self)):,} numbers)"

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        """Say how one agent chooses, where actions are listed.

        Args:
            game: The game that is being played.
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.

        Returns:
            The probability of each action, [A].
        """
        raise ValueError(f"{type(self).__name__} has no `probabilities`, which {type(game).__name__} needs")

    def distribution(self, game: Simulator, t: Array, population: Array, state: Any) -> Any:
        """Say how one agent chooses, where a simulator has `action_bounds`.

        Args:
            game: The game that is being played.
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.

        Returns:
            A distrax distribution of the action.
        """
        raise ValueError(f"{type(self).__name__} has no `distribution`, which {type(game).__name__} needs")

    def controller(self, game: ControlEnvironment) -> Controller:
        """Say how everyone acts in a control environment.

        Args:
            game: The environment that is being steered.

        Returns:
            A function of the time and the crowd's distribution [S], which gives every cell's action [S, A].
        """
        raise ValueError(f"{type(self).__name__} has no `controller`, which {type(game).__name__} needs")

    @property
    def watches(self) -> bool:
        """Whether it reads the crowd, so that it comes to a table only along a flow."""
        return False

    def first_memory(self, game: Simulator) -> Any:
        return None

    def remember(self, game: Simulator, memory: Any, t: Array, crowd: Any) -> Any:
        """What everyone knows at time t, from what they knew and the `crowd`, as in `Simulator.view`."""
        return None

    def respond(self, game: Simulator, memory: Any, t: Array, population: Array, state: Any) -> Any:
        """Say how one agent chooses, given what everyone knows.

        Args:
            game: The game that is being played.
            memory: What `remember` returned at this time.
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.

        Returns:
            The probability of each action [A], or under `action_bounds` a distrax distribution.
        """
        method = self.probabilities if game.action_bounds is None else self.distribution
        return method(game, t, population, state)

    def storable(self) -> "Policy":
        """What of it a run directory keeps. `Solver.revived` puts the rest back."""
        return self


class CrowdPolicy(Policy):
    """A policy that reads the crowd, and any common noise.

    A subclass gives `respond`. By default its memory is the game's present `view`. To keep more of the past,
    also give `first_memory` and `remember`.
    """

    @property
    def watches(self) -> bool:
        return True

    def first_memory(self, game: Simulator) -> Any:
        """Give the memory before time 0.

        Args:
            game: The game that is being played.

        Returns:
            A pytree with the same shapes as every later memory. None suits a `remember` that ignores the
            past.
        """
        return None

    def remember(self, game: Simulator, memory: Any, t: Array, crowd: Any) -> Any:
        """Update what everyone knows, before anyone acts at this time.

        Args:
            game: The game that is being played.
            memory: What everyone knew one step earlier.
            t: The time, from 0 to T − 1.
            crowd: The distribution [P, S] where states are listed, or else the agents' states [P, N, ...].

        Returns:
            The new memory, which `respond` is given.
        """
        return game.view(crowd)

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        raise ValueError(f"{type(self).__name__} reads the crowd: use mfjax.tabulate or mfjax.play")


class Recalled(Policy):
    """What `policy` came to in one history."""

    policy: Policy
    memories: Any
    """[T, ...]."""

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Any:
        memory = jax.tree.map(lambda leaf: leaf[t], self.memories)
        return self.policy.respond(game.before(t), memory, t, population, state)

    distribution = probabilities


def within_horizon(game: Environment, horizon: int, t: Array, answer: Array) -> Array:
    """The `answer` at time `t` of a policy that was made for `horizon`."""
    game.require(game.periods == horizon, f"the horizon is {game.periods}, but the policy's is {horizon}")
    return until_horizon(answer, t, horizon)


class TablePolicy(Policy):
    table: Array
    """[P, T, S, A]: probabilities, or else the actions themselves."""

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        return within_horizon(game, self.table.shape[-3], t, self.table[population, t, state])

    def controller(self, game: ControlEnvironment) -> Controller:
        return lambda t, mu: within_horizon(game, self.table.shape[-3], t, self.table[0, t])


class _UsersPolicy(Policy):
    policy: Policy | None
    code: Snapshot = struct.field(pytree_node=False)
    """A snapshot of the policy's class, or of a controller. A change in its values compiles again."""

    @property
    def own(self) -> Policy:
        return self.policy or Policy()

    @property
    def watches(self) -> bool:
        return self.own.watches

    def first_memory(self, game: Simulator) -> Any:
        return self.own.first_memory(game)

    def remember(self, game: Simulator, memory: Any, t: Array, crowd: Any) -> Any:
        return self.own.remember(game, memory, t, crowd)

    def respond(self, game: Simulator, memory: Any, t: Array, population: Array, state: Any) -> Any:
        def answer(*situation: Any) -> Array:
            return jnp.asarray(self.own.respond(game, memory, *situation), float)

        if game.action_bounds is not None:
            return self.own.respond(game, memory, t, population, state)
        return strictly(answer, (game.periods, game.num_populations))(t, population, state)

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Any:
        return self.respond(game, None, t, population, state)

    distribution = probabilities

    def controller(self, game: ControlEnvironment) -> Controller:
        return strictly(self.code if self.policy is None else self.policy.controller(game), (game.periods,))


def as_policy(game: Any, policy: Any) -> Policy:
    """`policy` as a `Policy`, be it one already, a table, or a control environment's controller."""
    if isinstance(policy, Policy):
        built_in = type(policy).__module__.startswith("mfjax.")
        return policy if built_in else _UsersPolicy(policy, snapshot(type(policy)))
    if not isinstance(game, ControlEnvironment):
        return TablePolicy(plain_table(game, policy))
    if callable(policy):
        return _UsersPolicy(None, snapshot(policy))
    table, shape = jnp.asarray(policy, float), (game.periods, game.grid.cells, len(game.action_limit))
    game.require(
        table.shape in (shape, (1, *shape)), f"actions must be [T, S, A] = {shape}, got {table.shape}"
    )
    return TablePolicy(table.reshape(1, *shape))


def along(game: Any, common: Any) -> Any:
    """`game` along a user's path of noise, if there is one."""
    if common is None:
        return game
    game.require(getattr(game, "common", None) is not None, "common= is for a game with common noise")
    return game.along(game.common.checked_path(common, game.periods))


def bounded(game: ControlEnvironment, policy: Policy) -> Controller:
    """The policy's controller, whose actions are NaN where they pass the limit."""
    controller, shape = policy.controller(game), (game.grid.cells, len(game.action_limit))

    def act(t: Array, mu: Array) -> Array:
        actions = jnp.asarray(controller(t, mu), float)
        game.require(actions.shape == shape, f"a controller must give [S, A] = {shape}, got {actions.shape}")
        return jnp.where(jnp.abs(actions) <= (1 + 1e-5) * game.action_limit, actions, jnp.nan)

    return act


def to_public(game: Game, policy: Array) -> Array:
    chex.assert_shape(policy, (game.periods, game.num_populations, game.num_actions, game.num_states))
    return policy.transpose(1, 0, 3, 2)


def to_internal(game: Game, policy: Array) -> Array:
    chex.assert_shape(policy, (game.num_populations, game.periods, game.num_states, game.num_actions))
    return policy.transpose(1, 0, 3, 2)


def over_situations(game: Game, function: Any) -> Array:
    """`function(t, population, state)` everywhere, as [P, T, S, ...]."""
    at_one_time = jax.vmap(jax.vmap(function, (None, None, 0)), (None, 0, None))
    times, *agents = map(jnp.arange, (game.periods, game.num_populations, game.num_states))
    if not on_cpu() and game.periods * game.num_populations * game.num_states <= _SITUATIONS_AT_ONCE:
        return jax.vmap(at_one_time, (0, None, None), 1)(times, *agents)
    # A time at a time, so that a network's activations stay in the cache.
    return jax.lax.map(lambda t: at_one_time(t, *agents), times).swapaxes(0, 1)


def require_enumerable(game: Any, user: str) -> None:
    """Raise unless tables over the game's states exist and fit in memory."""
    if not isinstance(game, Game):
        raise ValueError(f"{user} needs a game whose states can be listed, got {type(game).__name__}")
    game.require_memory()


def uniform_policy(game: Game) -> Array:
    """Build the policy that picks evenly among the legal actions.

    Args:
        game: A game whose states can be listed.

    Returns:
        A table of action probabilities [P, T, S, A].
    """
    require_enumerable(game, "uniform_policy")
    return to_public(game, rules.uniform_policy(game))


def plain_table(game: Game, policy: Policy | ArrayLike) -> Array:
    """[P, T, S, A], of a policy that reads neither the crowd nor any noise."""
    require_enumerable(game, "tabulate")
    if isinstance(policy, Policy):
        return checked_table(game, _tabulate(game, as_policy(game, policy)), is_computed=True)
    return checked_table(game, jnp.asarray(policy, float), is_computed=False)


def checked_table(game: Game, table: Array, is_computed: bool) -> Array:
    """Raises where `table` is no distribution over the legal actions, or under `jit` gives NaN there."""
    shape = (game.num_populations, game.periods, game.num_states, game.num_actions)
    if table.shape != shape:
        raise ValueError(f"a policy table for this game has shape [P, T, S, A] = {shape}, got {table.shape}")
    checked = _checked(game, table)
    if not is_traced(checked):
        # The network of a run that failed gives NaN, which is the score that it deserves.
        excused = is_computed & np.isnan(np.asarray(table)).all(-1)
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
