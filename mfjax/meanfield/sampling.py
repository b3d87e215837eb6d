"""Sampled agents."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.games import Game, MeanField, Simulator
from mfjax.games.base import draw
from mfjax.games.kernels import distribution_or_nan
from mfjax.games.tabular import TabularGame
from mfjax.indexing import probe, strictly
from mfjax.meanfield import exact
from mfjax.meanfield.policies import Policy, over_legal_or_nan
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

    def behaviour(t: Array, population: Array, state: Any) -> tuple[Array, None]:
        probabilities = policy.probabilities(game, t, population, state)
        return over_legal_or_nan(probabilities, jnp.asarray(game.legal(state)) != 0), None

    return behaviour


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
) -> Episodes:
    """Play in the crowd `fields` [T + 1, ...]. Without one, the agents are themselves the crowd."""
    crowd = (game.num_populations, agents)
    sound_start = ~jnp.isnan(exact.start(game)).any() if isinstance(game, Game) else True
    reset_key, step_key = jax.random.split(key)
    # The numbers are the same either way. One large draw is faster than many small ones, but takes memory.
    drawn_ahead = game.horizon * game.num_populations * agents <= 2**16

    reward = _paying(game, game.reward, _limits(game))
    terminal_reward = _paying(game, game.terminal_reward, _limits(game)[1:3])

    def field_at(t: Array | int, states: Any, actions: Array) -> Any:
        return game.summarise(states, actions) if fields is None else jax.tree.map(lambda f: f[t], fields)

    def randomness(key: Array) -> tuple[Array, Array]:
        action_keys, move_keys = jax.random.split(key, (2, *crowd))
        return over_crowd(lambda _, key: jax.random.uniform(key), action_keys), move_keys

    def advance(states: Any, now: tuple[Array, Any]) -> tuple[Any, Episodes]:
        t, (uniform, move_keys) = now[0], now[1] if drawn_ahead else randomness(now[1])
        probabilities, notes = over_crowd(lambda p, x: behaviour(t, p, x), states)
        actions = over_crowd(lambda _, uniform, odds: draw(uniform, odds), uniform, probabilities)
        field = field_at(t, states, actions)
        rewards = over_crowd(lambda p, x, a: reward(t, p, x, a, field), states, actions)
        moved, sound = over_crowd(
            lambda p, key, x, a: _step(game, key, t, p, x, a, field), move_keys, states, actions
        )
        # A state cannot be NaN, so the reward shows that the policy or the move was no distribution.
        rewards = jnp.where((total(probabilities, -1) > 0) & sound & sound_start, rewards, jnp.nan)
        return moved, Episodes(states, actions, rewards, notes, field)

    first = over_crowd(lambda p, key: game.reset(key, p), jax.random.split(reset_key, crowd))
    keys = jax.random.split(step_key, game.horizon)
    times = jnp.arange(game.horizon), jax.vmap(randomness)(keys) if drawn_ahead else keys
    last, episodes = jax.lax.scan(advance, first, times)
    final = field_at(game.horizon, last, episodes.actions[-1])
    terminal = over_crowd(lambda p, x: terminal_reward(p, x, final), last)
    return episodes._replace(
        rewards=episodes.rewards.at[-1].add(game.discount * terminal),
        fields=jax.tree.map(lambda before, end: jnp.concatenate([before, end[None]]), episodes.fields, final),
    )


def moves_repeat(game: Simulator, episodes: Episodes, key: Array, agents: int = 32) -> Array:
    """Whether the first `agents` of each population land where they did if they make each move again."""
    states, actions = jax.tree.map(lambda array: array[:, :, :agents], (episodes.states, episodes.actions))

    def move(t: Array, *moves: Any) -> Any:
        field = jax.tree.map(lambda f: f[t], episodes.fields)
        return over_crowd(lambda p, key, x, a: game.step(key, t, p, x, a, field), *moves)

    again = jax.vmap(move)(jnp.arange(game.horizon), jax.random.split(key, actions.shape), states, actions)
    same = jax.tree.map(lambda new, old: jnp.isclose(new[:-1], old[1:]).all(), again, states)
    return jnp.array(jax.tree.leaves(same)).all()


def _limits(game: Simulator) -> tuple[int, ...]:
    """Of a rule's time and population and, if they are numbers, its state and action."""
    agent = (game.num_states, game.num_actions) if isinstance(game, Game) else ()
    return game.horizon, game.num_populations, *agent


def _paying(game: Simulator, rule: Callable, limits: tuple[int, ...]) -> Callable[..., Array]:
    def pay(*arguments: Any) -> Array:
        return jnp.asarray(rule(*arguments), float)

    return pay if game.is_built_in else strictly(pay, limits)


def _step(game: Simulator, key: Array, *situation: Any) -> tuple[Any, Array | bool]:
    """The next state from (t, population, state, action, field), and whether the rule was sound there."""
    if game.is_built_in and not isinstance(game, TabularGame):
        return game.step(key, *situation), True
    if not isinstance(game, Game):
        moved, wrong = probe(partial(game.step, key), _limits(game), *situation)
        return moved, ~jnp.any(jnp.array([leaf.any() for leaf in jax.tree.leaves(wrong)]))
    outcomes = strictly(lambda *given: tuple(map(jnp.asarray, game.outcomes(*given))), _limits(game))
    successors, probabilities = outcomes(*situation)
    possible = ((successors >= 0) & (successors < game.num_states)) | (probabilities == 0)
    sound = ~jnp.isnan(distribution_or_nan(jnp.where(possible, probabilities, jnp.nan), 0)[0])
    return game.step(key, *situation), sound
