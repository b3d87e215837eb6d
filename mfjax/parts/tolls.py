"""What an agent adds to welfare, from samples of the rules alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.dependence import reads
from mfjax.meanfield.sampling import appended, over_crowd
from mfjax.models import Game, MeanField, Simulator
from mfjax.parts.actor import at
from mfjax.parts.scenes import Scene

_PAID, _MOVED = 32, 2
"""How many witnesses of each population are paid again for one agent, and how many move again."""


def moves_read_crowd(game: Simulator, scene: Scene) -> bool:
    zero, key = jnp.zeros((), int), jax.random.key(0)
    state = game.before(0).reset(key, zero)
    action = zero if game.action_bounds is None else game.action_range()[0]
    return reads(
        lambda field: game.during(0).step(key, zero, zero, state, action, field), at(scene.fields, 0)
    )


def social_rewards(
    game: Simulator, scene: Scene, states: Any, actions: Array, rewards: Array, value: Callable, key: Array
) -> Array:
    """[T + 1, P, N]: the explorers' `rewards` times their mass, plus what each of them does to everyone else.

    An explorer joins the crowd of `scene` with a small share, and witnesses from that crowd take their step
    again with the same luck. The change in their rewards, and in the `value(t, population, state)` of where
    they land, is divided by the share. The equilibria of these rewards are the stationary points of welfare.
    """
    crowds = (states, actions) if scene.states is None else (scene.states, scene.actions)
    masses = jnp.asarray(game.masses, float)

    def tolls(t: Any, key: Array, effect: Callable, count: int, share: float) -> Array:
        field, crowd = at((scene.fields, crowds), t)
        size = crowd[1].shape[1]

        def toll(population: Array, first: Array, key: Array, *agent: Any) -> Array:
            witnesses = at(crowd, np.s_[:, (first + jnp.arange(count)) % size])
            keys = jax.random.split(key, (game.num_populations, count))

            def felt(field: Any) -> Array:
                return over_crowd(lambda *witness: effect(t, *witness, field), keys, *witnesses)

            changed, taken = _joined(game.before(t), field, crowd, population, agent, share)
            after, before = felt(changed), felt(field)
            return jnp.where(after == before, 0, after - before).mean(1).sum() / taken

        firsts = jnp.broadcast_to(count * jnp.arange(rewards.shape[2]) + 1, rewards.shape[1:])
        return over_crowd(toll, firsts, jax.random.split(key, firsts.shape), *at((states, actions), t))

    def paid(t: Array, population: Array, _: Array, *situation: Any) -> Array:
        return masses[population] * game.during(t).reward(t, population, *situation)

    def moved(t: Array, population: Array, key: Array, *situation: Any) -> Array:
        return game.discount * value(t + 1, population, game.during(t).step(key, t, population, *situation))

    def ended(t: int, population: Array, _: Array, state: Any, __: Array, field: Any) -> Array:
        return masses[population] * game.before(t).terminal_reward(population, state, field)

    # Rewards may bend within one state's mass. A sampled move changes too seldom under so small a share.
    small = 0.05 / game.num_states if isinstance(game, Game) else 0

    def of_step(now: tuple[Array, Array]) -> Array:
        direct = tolls(*now, paid, _PAID, small)
        return direct + tolls(*now, moved, _MOVED, 0.1) if moves_read_crowd(game, scene) else direct

    keys = jax.random.split(key, game.periods + 1)
    running = jax.lax.map(of_step, (jnp.arange(game.periods), keys[:-1]))
    last = tolls(game.periods, keys[-1], ended, _PAID, small)
    caused = appended(running, last)
    if isinstance(game, Game):
        pooled = partial(_pooled, game.num_states * game.num_actions)
        caused = jax.vmap(jax.vmap(pooled))(states * game.num_actions + actions, caused)
    return masses[:, None] * rewards + caused


def _pooled(size: int, cells: Array, tolls: Array) -> Array:
    """[N]. Explorers in one state who take one action have the same toll, so they share their witnesses."""
    return jnp.bincount(cells, tolls, length=size)[cells] / jnp.bincount(cells, length=size)[cells]


def _joined(game: Simulator, field: Any, crowd: Any, population: Array, agent: Any, share: float) -> tuple:
    """The field once `agent` has joined, and its share. In a sampled `crowd` it takes one member's place."""
    if not isinstance(game, Game):
        joined = jax.tree.map(lambda members, one: members.at[population, 0].set(one), crowd, agent)
        return game.summarise(*joined), 1 / crowd[1].shape[1]
    (state, action), shares = agent, share * jax.nn.one_hot(population, game.num_populations)[:, None]
    here = jax.nn.one_hot(state, game.num_states)
    joint = here[:, None] * jax.nn.one_hot(action, game.num_actions)
    mu = field.mu + shares * (here - field.mu)
    return MeanField(mu, field.joint + shares[..., None] * (joint - field.joint)), share
