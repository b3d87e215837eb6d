"""Exploitability under bounded actions or common noise: what a trained correction to the policy gains."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.meanfield.bounds import Estimate
from mfjax.meanfield.policies import Policy, Recalled
from mfjax.meanfield.sampling import Agents, follow, returns
from mfjax.models import Simulator
from mfjax.parts.actor import Actor, at, new_actor, surely
from mfjax.parts.descent import Descent
from mfjax.parts.networks import MLP
from mfjax.parts.proximal import Proximal, Trainee
from mfjax.parts.scenes import Scene, over_scenes, scene_of
from mfjax.parts.units import Prior, prior_of, units_of, useful_shifts
from mfjax.parts.watcher import Watcher

_SCENES, _AT_ONCE, _CROWD = 64, 8, 512


def gain_over(game: Simulator, policy: Policy, key: Array, iterations: int = 100) -> Estimate:
    """A lower bound on the exploitability of any `policy` in a simulator."""
    return assess(game, policy, key, iterations)[0]


def assess(game: Simulator, policy: Policy, key: Array, iterations: int = 100) -> tuple[Estimate, Array]:
    """`gain_over`, and the policy's welfare.

    The response starts as the policy itself, so a short training finds most of a small gain. It learns by PPO
    in some frozen histories and is scored in others, where it sees all of the present and none of the future.
    """
    noise_key, crowd_key, train_key, score_key = jax.random.split(key, 4)

    def history(drawn: tuple[Any, Array]) -> Scene:
        scene = scene_of(game.along(drawn[0]), policy, drawn[1], _CROWD, fully=True)
        return scene._replace(states=at(scene.states, np.s_[:, :, :16]), actions=None)

    def draw_path(key: Array) -> Any:
        """One at a time, as the standard error needs them independent."""
        return at(game.common.paths(key, 1, game.periods), 0)

    paths = None if game.common is None else jax.vmap(draw_path)(jax.random.split(noise_key, 2 * _SCENES))
    scenes = jax.lax.map(history, (paths, jax.random.split(crowd_key, 2 * _SCENES)))
    prior = prior_of(policy)
    actor = _trained(game, at(scenes, slice(_SCENES)), prior, train_key, iterations)

    def gain(game: Simulator, scene: Scene, key: Array) -> Array:
        memories = actor.memories(scene.sights)

        def response(t: Array, population: Array, state: Any) -> tuple[Any, None]:
            usual = prior(game, scene, t, population, state)
            choice = actor.choose(game, at(memories, t), t, population, state, usual)
            return (jnp.exp(choice) if game.action_bounds is None else surely(choice)), None

        # One key for both cancels most of the noise.
        agents, usual = Agents(game, 128, scene.fields), follow(game, Recalled(policy, scene.memories))
        better, same = (returns(game, *agents.walk(behaviour, key)) for behaviour in (response, usual))
        return game.weigh((better - same).mean(1)).sum()

    gains = over_scenes(gain, game, at(scenes, slice(_SCENES, None)), score_key)
    return Estimate.of(gains), game.weigh(scenes.values.mean(0)).sum()


def _trained(game: Simulator, scenes: Scene, prior: Prior, key: Array, iterations: int) -> Actor:
    shift_key, actor_key, critic_key, key = jax.random.split(key, 4)
    few = at(scenes, slice(_AT_ONCE))
    action = None if game.action_bounds is None else useful_shifts(game, few, prior, shift_key)

    units = units_of(game, action, scenes.states, scenes.sights)
    watcher = None if game.common is None else Watcher(remembers=False, knows_time=True, width=16)
    first = at(scenes, 0)
    actor = new_actor(first.of(game), MLP((32,)), watcher, units, at(first.sights, 0), actor_key)
    proximal = Proximal(game, Descent(None, 0.015, 2 * iterations, power=2), explorers=16, prior=prior)

    def improve(index: Array, trainee: Trainee) -> Trainee:
        chosen = at(scenes, (index * _AT_ONCE + jnp.arange(_AT_ONCE)) % _SCENES)
        return proximal.improve(trainee, chosen, jax.random.fold_in(key, index), index / iterations)

    return jax.lax.fori_loop(0, iterations, improve, proximal.start(actor, few, critic_key)).actor
