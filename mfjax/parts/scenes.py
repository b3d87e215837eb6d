"""Histories of the crowd, frozen so that agents who do not count can try things in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import rules
from mfjax.meanfield.paths import course
from mfjax.meanfield.policies import Policy
from mfjax.meanfield.sampling import Agents, appended, follow, over_crowd, returns
from mfjax.models import Game, Simulator
from mfjax.models.simulator import Circumstances
from mfjax.parts.actor import Sight, look


class Scene(NamedTuple):
    """One history. Most functions take several, with one more axis in front."""

    circumstances: Circumstances
    fields: Any
    """[T + 1, ...]."""
    sights: Sight | None
    """[T + 1, ...], for a learner who watches."""
    memories: Any
    """[T, ...]: those of the crowd's policy."""
    states: Any = None
    """[T + 1, P, N, ...]: the crowd itself, if it was sampled."""
    actions: Array | None = None
    """[T + 1, P, N, ...]. The last repeats the one before."""
    values: Any = None
    """[P]: its mean returns."""

    def of(self, game: Simulator) -> Simulator:
        """`game` with this history's noise and start."""
        return game.within(self.circumstances)


def scene_of(game: Simulator, policy: Policy, key: Array, agents: int, fully: bool = False) -> Scene:
    """What happens in `game` along its path: exactly if states are listed, and else to so many `agents`."""
    states = actions = values = None
    if isinstance(game, Game):
        crowds, table, memories = course(game, policy)
        fields = rules.fields_of(crowds, table)
    else:
        episodes, ending = Agents(game, agents).walk(follow(game, policy), key, policy)
        crowds = states = appended(episodes.states, ending.states)
        fields, memories, values = episodes.fields, episodes.memories, returns(game, episodes, ending).mean(1)
        actions = appended(episodes.actions, episodes.actions[-1])
    sights = None
    if any(held is not None for held in game.circumstances):
        times = jnp.arange(game.periods + 1)
        sights = jax.vmap(lambda t, crowd: look(game.before(t), crowd, fully))(times, crowds)
    return Scene(game.circumstances, fields, sights, memories, states, actions, values)


def over_steps(function: Callable, steps: Any) -> Any:
    """`function(t, population, step)` for each of `steps` [times, P, N, ...], a time at a time."""
    times = jnp.arange(len(jax.tree.leaves(steps)[0]))
    return jax.lax.map(lambda now: over_crowd(lambda *step: function(now[0], *step), now[1]), (times, steps))


def over_scenes(function: Callable, game: Simulator, scenes: Scene, key: Array, *more: Any) -> Any:
    """`function(game, scene, key, *entries)` for each of `scenes` [M, ...] and of `more` [M, ...]."""
    keys = jax.random.split(key, len(jax.tree.leaves(scenes)[0]))
    return jax.vmap(lambda scene, *rest: function(scene.of(game), scene, *rest))(scenes, keys, *more)
