"""Sampled agents."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.games import MeanField, Simulator
from mfjax.games.base import draw
from mfjax.meanfield.policies import Policy
from mfjax.numerics import total

Behaviour = Callable[[Array, Array, Any], tuple[Array, Any]]
"""(t, population, state) → the probabilities of the actions [A], and anything else worth recording."""


class Episodes(NamedTuple):
    """N agents of each population, from start to end."""

    states: Any
    """[T, P, N, ...]."""
    actions: Array
    """[T, P, N]."""
    rewards: Array
    """[T, P, N]. The last includes the discounted terminal reward."""
    notes: Any
    """[T, P, N, ...]: what the behaviour recorded."""
    fields: Any
    """[T + 1, ...]: the crowd that the agents saw."""


def follow(game: Simulator, policy: Policy) -> Behaviour:
    """Act by `policy` and record nothing more."""
    return lambda *situation: (policy.probabilities(game, *situation), None)


def public_flow(fields: Any) -> Any:
    """The distribution [P, T + 1, S] where there is one, or else a simulator's statistics as they are."""
    return fields.mu.swapaxes(0, 1) if isinstance(fields, MeanField) else fields


def over_crowd(rule: Callable, *arrays: Any) -> Any:
    """`rule(population, *entries)` for each agent of `arrays` [P, N, ...]."""
    populations = jnp.arange(len(jax.tree.leaves(arrays)[0]))
    return jax.vmap(lambda p, *rows: jax.vmap(lambda *entries: rule(p, *entries))(*rows))(
        populations, *arrays
    )


def roll_out(
    game: Simulator,
    behaviour: Behaviour,
    key: Array,
    agents: int,
    fields: Any = None,
    paid_by: Callable[[Any], Any] = lambda field: field,
) -> Episodes:
    """Play in the crowd `fields` [T + 1, ...]. Without one, the agents are themselves the crowd.

    Rewards see the crowd through `paid_by`.
    """
    crowd = (game.num_populations, agents)
    reset_key, step_key = jax.random.split(key)
    # The numbers are the same either way. One large draw is faster than many small ones, but takes memory.
    drawn_ahead = game.horizon * game.num_populations * agents <= 2**16

    def field_at(t: Array | int, states: Any, actions: Array) -> Any:
        return game.summarise(states, actions) if fields is None else jax.tree.map(lambda f: f[t], fields)

    def randomness(key: Array) -> tuple[Array, Array]:
        action_keys, move_keys = jax.random.split(key, (2, *crowd))
        return over_crowd(lambda _, key: jax.random.uniform(key), action_keys), move_keys

    def advance(states: Any, now: tuple[Array, Any]) -> tuple[Any, Episodes]:
        t, (luck, move_keys) = now[0], now[1] if drawn_ahead else randomness(now[1])
        probabilities, notes = over_crowd(lambda p, x: behaviour(t, p, x), states)
        actions = over_crowd(lambda _, luck, odds: draw(luck, odds), luck, probabilities)
        field = field_at(t, states, actions)
        rewards = over_crowd(lambda p, x, a: game.reward(t, p, x, a, paid_by(field)), states, actions)
        rewards = jnp.where(total(probabilities, -1) > 0, rewards, jnp.nan)  # A NaN policy earns no number.
        moved = over_crowd(lambda p, key, x, a: game.step(key, t, p, x, a, field), move_keys, states, actions)
        return moved, Episodes(states, actions, rewards.astype(float), notes, field)

    first = over_crowd(lambda p, key: game.reset(key, p), jax.random.split(reset_key, crowd))
    keys = jax.random.split(step_key, game.horizon)
    times = jnp.arange(game.horizon), jax.vmap(randomness)(keys) if drawn_ahead else keys
    last, episodes = jax.lax.scan(advance, first, times)
    final = field_at(game.horizon, last, episodes.actions[-1])
    terminal = over_crowd(lambda p, x: game.terminal_reward(p, x, paid_by(final)), last)
    return episodes._replace(
        rewards=episodes.rewards.at[-1].add(game.discount * terminal),
        fields=jax.tree.map(lambda before, end: jnp.concatenate([before, end[None]]), episodes.fields, final),
    )
