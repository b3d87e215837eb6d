"""The checks of `check` that need only a sampler."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.indexing import misreading
from mfjax.meanfield.sampling import Episodes, roll_out
from mfjax.models import Game, Simulator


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
    field = game.summarise(states, jnp.zeros(crowd, int))
    expect("legal", jnp.shape(game.legal(state)), (game.num_actions,))
    expect("reward", jnp.shape(game.reward(zero, zero, state, zero, field)), ())
    expect("terminal_reward", jnp.shape(game.terminal_reward(zero, state, field)), ())
    game.require(jnp.ndim(game.observe(state)) == 1, "observe must give a vector")
    if isinstance(game, Game):
        successors, probabilities = map(jnp.asarray, game.outcomes(zero, zero, state, zero, field))
        game.require(
            successors.ndim == 1 and successors.dtype.kind in "iu", "next states must be integers [K]"
        )
        expect("the probabilities of outcomes", probabilities.shape, successors.shape)
    before, after = (
        jax.tree.map(jnp.shape, x) for x in (state, game.step(key, zero, zero, state, zero, field))
    )
    expect("step", after, before)


def check_samples(game: Any) -> None:
    episodes = jax.device_get(_sample(game))
    states = np.column_stack(
        [leaf.reshape(episodes.actions.size, -1) for leaf in jax.tree.leaves(episodes.states)]
    )
    faults = {
        "no action is legal": ~episodes.notes,
        "the state is not finite": ~np.isfinite(states).all(1).reshape(episodes.actions.shape),
        "the reward is not finite": ~np.isfinite(episodes.rewards),
    }
    found = [(int(place), name) for name, bad in faults.items() for place in np.flatnonzero(bad)[:1]]
    if found:
        place, name = min(found, key=lambda fault: fault[0])
        t, population, agent = np.unravel_index(place, episodes.actions.shape)
        action = episodes.actions.flat[place]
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

    def uniform(t: Array, population: Array, state: Any) -> tuple[Array, Array]:
        return game.legal(state).astype(float), game.legal(state).any()

    return roll_out(game, uniform, jax.random.key(0), agents=256)
