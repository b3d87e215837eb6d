"""Find the faults in a game's rules before they become wrong numbers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.barriers import opaque
from mfjax.compiling import TunedJit
from mfjax.indexing import misreading
from mfjax.meanfield import rules
from mfjax.meanfield.control import propagate
from mfjax.meanfield.sampling import Episodes, roll_out
from mfjax.models import ControlEnvironment, Environment
from mfjax.models.game import Game, MeanField
from mfjax.models.simulator import Simulator
from mfjax.numerics import normalise, total
from mfjax.operators.kernels import TOLERANCE


def check(game: Environment) -> None:
    """Raise a `ValueError` that names the first fault, with its time, state and action.

    Every state and legal action is checked at every time, in the crowd of the uniform policy. Of a
    simulator, a sample of agents is. Of a control environment, every cell is, at rest and at both limits.
    """
    if not isinstance(game, Environment):
        raise ValueError(f"check needs a mean-field game or environment, got {type(game).__name__}")
    if isinstance(game, Game):
        game.require_memory()
    game.require_scalars()
    game.require_sound()
    masses = np.asarray(game.masses)
    valid = masses.shape == (game.num_populations,) and masses.min() >= 0 and 0 < masses.sum() < np.inf
    game.require(
        valid, "masses must be {} (num_populations) numbers >= 0, got {}", game.num_populations, masses
    )
    if isinstance(game, ControlEnvironment):
        return _check_cells(game)
    _check_shapes.trace(game)
    return _check_everywhere(game) if isinstance(game, Game) else _check_samples(game)


def _check_cells(game: ControlEnvironment) -> None:
    shares = np.array([0.0, -1.0, 1.0])
    for share, faults in zip(shares, jax.device_get(_cell_faults(game, shares)), strict=True):
        for t, kind, cell in np.argwhere(faults)[:1]:
            where = f"at time {t}, cell {cell}" + f", action {share * game.action_limit}" * int(
                t < game.periods
            )
            cause = "it divides by 0, leaves a function's domain or reads past the end of an array"
            game.require(False, f"the {('drift', 'reward')[kind]} is not finite {where}: {cause}")


@TunedJit
def _cell_faults(game: ControlEnvironment, shares: Any) -> Array:
    """[len(shares), T + 1, drift or reward, S], while all play these shares of the action limit."""
    game = game.on_device()

    def faults(share: Array) -> Array:
        actions = jnp.tile(share * game.action_limit, (game.periods, game.grid.cells, 1))
        drift = game.displacements if game.drift else lambda *_: jnp.zeros_like(game.grid.centres)
        rollout = propagate(game, lambda t, _: actions[t], drift)
        moves = jax.vmap(drift)(jnp.arange(game.periods), rollout.seen, actions).sum(-1)
        rewards = game.cell_rewards(rollout.flow, actions)
        return ~jnp.isfinite(jnp.stack([jnp.pad(moves, ((0, 1), (0, 0))), rewards], 1))

    return jax.lax.map(faults, shares)


@jax.jit
def _check_shapes(game: Simulator) -> None:
    """Only ever traced, and under `jit` so that games of one structure are traced once."""
    game, zero, key = game.on_device(), jnp.zeros((), int), jax.random.key(0)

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


def _check_everywhere(game: Game) -> None:
    start, has_action, t, mu = jax.device_get(_follow_until_a_fault(game))
    game.require_distribution("the initial distribution", start, start.shape)
    for state in np.flatnonzero(~has_action)[:1]:
        game.require(False, f"state {state} has no legal action{misreading(game.on_device().legal, state)}")
    if t > game.periods:
        return
    game = game.on_device()
    field = rules.mean_field(jnp.asarray(mu), rules.uniform_policy(game)[0])

    def applied(t: Array, population: Array, state: Array, action: Array) -> Any:
        if t == game.periods:
            return game.terminal_reward(population, state, field)
        return [
            rule(jnp.asarray(t), population, state, action, field) for rule in (game.reward, game.outcomes)
        ]

    for name, (bad, values) in sorted(jax.device_get(_inspect(game, t, mu)[0]).items()):
        for population, action, state in np.argwhere(bad)[:1]:
            where = f"at time {t}, state {state}" + (f", action {action}" if t < game.periods else "")
            where += f", population {population}" if game.num_populations > 1 else ""
            where += misreading(functools.partial(applied, t), population, state, action)
            game.require(False, f"{name.format(f'{values[population, action, state]:g}')} {where}")


@TunedJit
def _follow_until_a_fault(game: Game) -> tuple[Array, Array, Array, Array]:
    """μ_0, whether each state has an action, and the first faulty time (or T + 1) with its μ."""

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, t, mu = carry
        faults, later = _inspect(game, t, mu)
        faulty = functools.reduce(jnp.logical_or, [bad for bad, _ in faults.values()]).any()
        return ~faulty & (t < game.periods), t + ~faulty, jnp.where(faulty, mu, later)

    game = game.on_device()
    start = jnp.asarray(game.initial_distribution(), float)
    _, t, mu = jax.lax.while_loop(
        lambda carry: carry[0], advance, (jnp.array(True), jnp.zeros((), int), start)
    )
    return start, opaque(game.legal_table()).any(0), t, mu


@jax.jit
def _inspect(game: Game, t: Array, mu: Array) -> tuple[dict[str, tuple[Array, Array]], Array]:
    """For each kind of fault, where it occurs and with what value, both [P, A, S]. Also the next μ."""
    game = game.on_device()
    legal = opaque(game.legal_table())  # Or XLA folds the tables as constants, which is slow.
    joint = mu[:, None] * normalise(legal.astype(float), 0)
    field, acting = MeanField(mu, joint.swapaxes(1, 2)), legal & (t < game.periods)
    decision = jnp.minimum(t, game.periods - 1)
    successors, probabilities = opaque(game.outcome_table(decision, field))
    outside = ((successors < 0) | (successors >= game.num_states)) & (probabilities != 0)
    lowest, totals = probabilities.min(0), total(probabilities, 0)
    rewards = game.reward_table(decision, field)
    terminal = jnp.broadcast_to(game.terminal_table(field)[:, None], rewards.shape)
    forbidden = jnp.isneginf(rewards) & (legal & jnp.isfinite(rewards)).any(1, keepdims=True)
    ended = (t == game.periods) & (not game.is_stationary)
    faults = {
        "a probability is negative ({})": (acting & (lowest < 0), lowest),
        "probabilities sum to {}, not 1,": (acting & ~(jnp.abs(totals - 1) <= TOLERANCE), totals),
        "next state {} is out of range": (
            acting & outside.any(0),
            jnp.take_along_axis(successors, outside.argmax(0)[None], 0)[0],
        ),
        "the reward is not finite ({})": (acting & ~jnp.isfinite(rewards) & ~forbidden, rewards),
        "the terminal reward is not finite ({})": (ended & ~jnp.isfinite(terminal), terminal),
    }
    return faults, game.kernel(decision, field).push(joint)


def _check_samples(game: Any) -> None:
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
        game = game.on_device()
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
