"""The checks of `check` that need only a sampler."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.indexing import misreading
from mfjax.meanfield.sampling import Episodes, roll_out
from mfjax.models import Game, Simulator


def require_bounds(game: Simulator) -> None:
    """Raise unless the game has no `action_bounds`, or has ones that make sense."""
    if (bounds := game.action_bounds) is None:
        return
    game.require(not isinstance(game, Game), "a Game lists its actions; action_bounds is for a Simulator")
    message = (
        "action_bounds must be (low, high), two finite numbers or vectors with low <= high, got {!r:.80}"
    )
    try:
        low, high = game.action_range()
    except (TypeError, ValueError):
        raise ValueError(f"{type(game).__name__}: {message.format(bounds)}") from None
    if not is_traced(low, high):
        game.require(low.size and jnp.all(jnp.isfinite(high - low) & (low <= high)), message, bounds)


@jax.jit
def check_shapes(game: Simulator) -> None:
    """Only ever traced, and under `jit` so that games of one structure are traced once."""
    game, zero, key = game.on_device().during(0), jnp.zeros((), int), jax.random.key(0)

    def expect(name: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
        game.require(found == shape, f"{name} must give shape {shape}, got {found}")

    if isinstance(game, Game):
        start = jnp.shape(game.initial_distribution())
        expect("initial_distribution", start, (game.num_populations, game.num_states))
    state, crowd = game.reset(key, zero), (game.num_populations, 2)
    states = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*crowd, *jnp.shape(leaf))), state)
    action = zero if game.action_bounds is None else game.action_range()[0]
    field = game.summarise(states, jnp.broadcast_to(action, (*crowd, *action.shape)))
    if game.action_bounds is None:
        expect("legal", jnp.shape(game.legal(state)), (game.num_actions,))
    expect("reward", jnp.shape(game.reward(zero, zero, state, action, field)), ())
    expect("terminal_reward", jnp.shape(game.terminal_reward(zero, state, field)), ())
    game.require(jnp.ndim(game.observe(state)) == 1, "observe must give a vector")
    if isinstance(game, Game):
        successors, probabilities = map(jnp.asarray, game.outcomes(zero, zero, state, zero, field))
        game.require(
            successors.ndim == 1 and successors.dtype.kind in "iu", "next states must be integers [K]"
        )
        expect("the probabilities of outcomes", probabilities.shape, successors.shape)
    before, after = (
        jax.tree.map(jnp.shape, x) for x in (state, game.step(key, zero, zero, state, action, field))
    )
    expect("step", after, before)


def check_samples(game: Any) -> None:
    episodes = jax.device_get(_sample(game))
    states = np.column_stack(
        [leaf.reshape(episodes.rewards.size, -1) for leaf in jax.tree.leaves(episodes.states)]
    )
    faults = {
        "no action is legal": ~episodes.notes,
        "the state is not finite": ~np.isfinite(states).all(1).reshape(episodes.rewards.shape),
        "the reward is not finite": ~np.isfinite(episodes.rewards),
    }
    found = [(int(place), name) for name, bad in faults.items() for place in np.flatnonzero(bad)[:1]]
    if found:
        place, name = min(found, key=lambda fault: fault[0])
        t, population, agent = np.unravel_index(place, episodes.rewards.shape)
        action = episodes.actions[t, population, agent]
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf[t, population, agent]), episodes.states)
        field = jax.tree.map(lambda leaf: jnp.asarray(leaf[t]), episodes.fields)
        game = game.on_device().during(t)
        cause = misreading(
            lambda *situation: (game.reward(*situation), game.step(jax.random.key(0), *situation)),
            *(t, population, state, action, field),
        )
        game.require(False, f"{name} at time {t}, state {states[place]}, action {action}{cause}")


@TunedJit
def _sample(game: Simulator) -> Episodes:
    game = game.on_device()

    def uniform(t: Array, population: Array, state: Any) -> tuple[Any, Array]:
        if game.action_bounds is None:
            return game.legal(state).astype(float), game.legal(state).any()
        import distrax

        return distrax.Uniform(*game.action_range()), jnp.array(True)

    return roll_out(game, uniform, jax.random.key(0), agents=256)
