"""The game among N agents."""

from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.meanfield.control import run_fleet
from mfjax.meanfield.policies import Policy, along, as_policy, bounded
from mfjax.meanfield.sampling import live, public_flow
from mfjax.models import ControlEnvironment, Environment


class Play(NamedTuple):
    """What happened to each of N agents. `play` returns it."""

    states: Any
    """The agents' states, [P, T, N, ...]. In a control environment, each is the index of a cell."""
    actions: Array
    """The agents' actions, [P, T, N], or [P, T, N, D] where an action is a vector of D numbers."""
    rewards: Array
    """Their rewards, [P, T, N]. The last includes the terminal reward, which a stationary game does not
    pay."""
    flow: Any
    """The share of the agents in each state, [P, T + 1, S]. For a simulator, its statistics [T + 1, ...]."""


def play(
    game: Environment, policy: Any, key: Array, *, agents: int, steps: int | None = None, common: Any = None
) -> Play:
    """Simulate a finite number of agents, whom the rules see in place of the infinite crowd.

    Args:
        game: Any game, simulator or control environment.
        policy: A table of action probabilities [P, T, S, A], or a `Policy`. In a control environment it may
            also be a table of actions [T, S, A], or a function `(t, mu)` that gives every cell's action
            [S, A].
        key: A JAX random key.
        agents: N, the number of agents in each population.
        steps: How long a stationary game runs, which is then T. Its agents too start from the initial
            distribution. A game with a horizon takes none.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. By default one is drawn.

    Returns:
        A `Play`, which holds the agents' `states`, `actions` and `rewards`, and their `flow`.
    """
    if agents < 1:
        raise ValueError(f"agents must be an integer >= 1, got {agents}")
    if game.is_stationary:
        counted = isinstance(steps, Integral) and int(steps) >= 1
        game.require(counted, "with horizon=None, play needs steps, an integer >= 1; got {!r}", steps)
    else:
        game.require(steps is None, f"steps is for horizon=None; this game ends after {game.horizon}")
    return _play(along(game, common), as_policy(game, policy), key, agents, steps)


@partial(TunedJit, static_argnums=(3, 4))
def _play(game: Any, policy: Policy, key: Array, agents: int, steps: int | None) -> Play:
    if isinstance(game, ControlEnvironment):
        game, times = game.on_device(), jnp.arange(game.horizon + 1)[:, None]
        rollout, (cells, carried) = run_fleet(game, bounded(game, policy), key, agents)
        paid = game.cell_rewards(rollout.flow, rollout.actions)[times, cells]
        fleet = cells[:-1], rollout.actions[times[:-1], carried], paid[:-1].at[-1].add(paid[-1]), rollout.flow
        return Play(*(array[None] for array in fleet))
    if game.common is not None and game.circumstances.path is None:
        drawn = game.common.paths(jax.random.fold_in(key, 1), 1, game.periods)
        game = game.along(jax.tree.map(lambda leaf: leaf[0], drawn))
    episodes = live(game, policy, key, agents, steps)
    states, actions, rewards = jax.tree.map(lambda array: array.swapaxes(0, 1), episodes[:3])
    faulty = jnp.isnan(rewards).any()

    def spoil(array: Array) -> Array:
        """One agent's fault is in the crowd that all others see."""
        return jnp.where(faulty, jnp.nan, array) if array.dtype.kind == "f" else array

    return Play(states, actions, *jax.tree.map(spoil, (rewards, public_flow(episodes.fields))))
