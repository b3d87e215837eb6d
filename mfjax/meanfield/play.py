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
    states: Any
    """[P, T, N, ...]. In a control environment, the index of each agent's cell."""
    actions: Array
    """[P, T, N], or [P, T, N, D] where an action is a vector."""
    rewards: Array
    """[P, T, N]. The last includes the terminal reward, which a stationary game does not pay."""
    flow: Any
    """[P, T + 1, S]: the empirical distribution. Of a simulator, its statistics [T + 1, ...]."""


def play(
    game: Environment, policy: Any, key: Array, *, agents: int, steps: int | None = None, common: Any = None
) -> Play:
    """`agents` of each population follow `policy`, and the rules see them in place of the mean field.

    A stationary game needs `steps`, which is then T. Its agents too start from the initial distribution.
    `common` is a path of noise z_0..z_T. By default one is drawn.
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
