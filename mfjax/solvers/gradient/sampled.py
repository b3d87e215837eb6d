"""What the solvers that sample agents share: their first policy, and the crowd that a policy leads to."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.policies import Policy, as_policy
from mfjax.meanfield.sampling import Agents, Episodes, follow, live
from mfjax.models import Simulator
from mfjax.parts.actor import Actor, Ruler, at, new_actor
from mfjax.parts.descent import Descent, summed_loss
from mfjax.parts.scenes import Scene, over_scenes, scene_of
from mfjax.parts.units import Wanderer, idle_action, prior_of, units_of, useful_shifts
from mfjax.parts.watcher import Watching

_LESSONS = 300
_CLOUD = 2**20
"""The agents behind a result's flow, whose variance is then right to about 0.14%."""


def scenes_of(settings: Watching, policy: Policy, key: Array, agents: int, count: int = 0) -> Scene:
    """[M, ...]: everyone follows `policy` in `count` histories, or in as many as an iteration has."""
    return settings.over_scenarios(lambda game, key: scene_of(game, policy, key, agents), key, count)


def wandering(settings: Watching, key: Array) -> tuple[Ruler | None, Scene]:
    """Where bounded actions start and their size [P, ...], and scenes [M, ...] of a crowd that plays so."""
    game, (crowd_key, trial_key) = settings.game, jax.random.split(key)
    if game.action_bounds is None:
        return None, scenes_of(settings, Wanderer(None), crowd_key, 256)
    idle = idle_action(game)

    def measure(action: Ruler, _: None) -> tuple[Ruler, tuple[Ruler, Scene]]:
        scenes = scenes_of(settings, Wanderer(action), crowd_key, 256)
        shift, unit = useful_shifts(game, scenes, lambda *_: idle, trial_key)
        return Ruler(idle + shift, unit), (action, scenes)

    # The first crowd is idle, and the second plays what was measured in the first.
    everyone = jnp.broadcast_to(idle, (game.num_populations, *idle.shape))
    return at(jax.lax.scan(measure, Ruler(everyone, 0 * everyone), length=2)[1], 1)


def first_actor(settings: Watching, torso: nn.Module, given: Any, key: Array) -> tuple[Actor, Scene]:
    """In units that suit the game, and the scenes [M, ...] in which they were measured.

    It is the policy `given`, if that is such an actor, and imitates any other.
    """
    game, (wander_key, actor_key, key) = settings.game, jax.random.split(key, 3)
    action, scenes = wandering(settings, wander_key)
    units = units_of(game, action, scenes.states, scenes.sights)
    first, watcher = at(scenes, 0), settings.watcher if settings.watches else None
    actor = new_actor(first.of(game), torso, watcher, units, at(first.sights, 0), actor_key)
    if given is None:
        return actor, scenes
    forms = [(jax.tree.structure(x), list(map(jnp.shape, jax.tree.leaves(x)))) for x in (actor, given)]
    return given if forms[0] == forms[1] else _imitating(settings, actor, as_policy(game, given), key), scenes


def _imitating(settings: Watching, actor: Actor, policy: Policy, key: Array) -> Actor:
    """`actor`, fitted to `policy` where the agents who follow that go."""
    game, prior, descent = settings.game, prior_of(policy), Descent(None, 0.02, _LESSONS, power=1)

    def shown(game: Simulator, scene: Scene, key: Array) -> Episodes:
        def behaviour(t: Array, population: Array, state: Any) -> tuple[Any, Array]:
            answer, _ = follow(game, policy)(t, population, state, at(scene.memories, t))
            return answer, prior(game, scene, t, population, state)

        return Agents(game, 256 // settings.num_paths + 1, scene.fields).walk(behaviour, key)[0]

    def loss(actor: Actor, memory: Any, t: Array, population: Array, step: Episodes) -> Array:
        choice = actor.choose(game, memory, t, population, step.states)
        if actor.units.action is None:
            return -jnp.sum(jnp.exp(step.notes) * choice, where=jnp.asarray(game.legal(step.states)) != 0)
        return jnp.sum(((choice - step.notes) / actor.units.action.unit[population]) ** 2)

    def lesson(pupil: tuple[Actor, Any], key: Array) -> tuple[tuple[Actor, Any], None]:
        crowd_key, key = jax.random.split(key)
        scenes = scenes_of(settings, policy, crowd_key, 128)
        steps = over_scenes(shown, game, scenes, key)._replace(fields=None)
        return descent.step(summed_loss(game, scenes.sights, steps, loss), *pupil), None

    return jax.lax.scan(lesson, (actor, descent.first_state(actor)), jax.random.split(key, _LESSONS))[0][0]


def mean_fields(game: Simulator, policy: Policy, key: Array) -> Any:
    """[T + 1, ...]: a simulator's statistics, averaged over many clouds, each with its own path of noise."""
    agents, (noise_key, key) = 8192 if game.common is None else 1024, jax.random.split(key)
    count = math.ceil(_CLOUD / agents / max(game.periods * game.num_populations / 100, 1))
    paths, weights = _weighted_paths(game, noise_key, count)

    def fields(drawn: tuple[Any, Array]) -> Any:
        return live(game.along(drawn[0]), policy, drawn[1], agents).fields

    def mean(field: Array) -> Array:
        field = field.astype(float)
        return field[0] + jnp.tensordot(weights, field - field[0], 1, precision="highest")

    return jax.tree.map(mean, jax.lax.map(fields, (paths, jax.random.split(key, count))))


def _weighted_paths(game: Simulator, key: Array, count: int) -> tuple[Any, Array]:
    """Paths, and weights [count] under which their noise has the same mean as that of many more.

    Paths cost far less than clouds, and what is linear in the noise is then as exact as with all of them.
    """
    even = jnp.full(count, 1 / count)
    if game.common is None:
        return None, even
    z = jax.eval_shape(game.common.reset, key)
    size = sum(leaf.size for leaf in jax.tree.leaves((z, jax.eval_shape(game.common.observe, z))))
    if size * game.periods > count / 2:
        return game.common.paths(key, count, game.periods), even
    paths = game.common.paths(key, 128 * count, game.periods)
    seen = jax.vmap(jax.vmap(game.common.observe))(paths).reshape(128 * count, -1).astype(float)
    seen = (seen - seen.mean(0)) / (seen.std(0) + 1e-4 * jnp.abs(seen.mean(0)) + 1e-30)
    error = seen[:count].mean(0)
    centred = seen[:count] - error
    correction = jnp.linalg.solve(centred.T @ centred / count + 1e-3 * jnp.eye(len(error)), error)
    return at(paths, slice(count)), even * (1 - centred @ correction)
