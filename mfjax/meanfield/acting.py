"""One agent's action under any policy, here or in a program that has no mfjax."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import is_traced
from mfjax.meanfield.measures import flow
from mfjax.meanfield.policies import Policy, Recalled, along, as_policy, bounded
from mfjax.meanfield.sampling import live
from mfjax.meanfield.tables import is_unknown, tabulate
from mfjax.models import ControlEnvironment, Environment, Game

_AGENTS = 20_000


def act(
    game: Environment, policy: Any, t: Any, state: Any, population: Any = 0, *, common: Any = None
) -> Array:
    """Ask a policy what one agent does.

    A policy that reads the crowd sees the crowd that it makes itself.

    Args:
        game: Any game, simulator or control environment.
        policy: A table of action probabilities [P, T, S, A], or a `Policy`. In a control environment it may
            also be a table of actions [T, S, A], or a function `(t, mu)` that gives every cell's action
            [S, A].
        t: The time, from 0 to T − 1.
        state: The index of a state in a `Game`, the index of a cell in a control environment, or a
            simulator's own state.
        population: The index of the agent's population.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A game with such noise needs it.

    Returns:
        The probabilities [A] of the actions if they are listed, or else the median action.
    """
    limits = {"t": (t, game.periods), "population": (population, game.num_populations)}
    if isinstance(game, Game | ControlEnvironment):
        limits["state"] = state, game.num_states if isinstance(game, Game) else game.grid.cells
    for name, (index, limit) in limits.items():
        valid = is_traced(index) or (np.ndim(index) == 0 and index in range(limit))
        game.require(valid, "{} must be a whole number from 0 to {}, got {}", name, limit - 1, index)
    return _actor(game, policy, common)(jnp.asarray(t, int), state, jnp.asarray(population, int))


def export(path: str | os.PathLike, game: Environment, policy: Any, *, common: Any = None) -> None:
    """Write a policy to a file that a program can run with JAX alone, on any kind of device.

    The file holds `act` as a function of the time, the state and the population.
    `jax.export.deserialize(data).call(t, state, population)` runs it, where `data` is the file's bytes. A
    state that is a pytree is passed as its leaves.

    Args:
        path: The file to write.
        game: Any game, simulator or control environment.
        policy: A table of action probabilities [P, T, S, A], or a `Policy`. In a control environment it may
            also be a table of actions [T, S, A], or a function `(t, mu)` that gives every cell's action
            [S, A].
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A game with such noise needs it.
    """
    index = jax.ShapeDtypeStruct((), jnp.result_type(int))
    example: Any = index
    if not isinstance(game, Game | ControlEnvironment):
        example = jax.eval_shape(lambda x: x.with_some_noise().reset(jax.random.key(0), 0), game)
    (leaves, structure), actor = jax.tree.flatten(example), _actor(game, policy, common)

    @jax.jit
    def function(t: Array, *rest: Array) -> Array:
        return actor(t, jax.tree.unflatten(structure, rest[:-1]), rest[-1])

    exported = jax.export.export(function, platforms=("cpu", "cuda", "tpu"))(index, *leaves, index)
    Path(path).expanduser().write_bytes(exported.serialize())


def _actor(game: Any, policy: Any, common: Any) -> Callable[[Array, Any, Array], Array]:
    if isinstance(game, Game):
        table = tabulate(game, policy, common=common)
        return lambda t, x, p: table.at[p, t, jnp.asarray(x, int)].get(mode="fill")
    policy, game = as_policy(game, policy), along(game.on_device(), common)
    if isinstance(game, ControlEnvironment):
        actions = jax.vmap(bounded(game, policy))(jnp.arange(game.periods), flow(game, policy)[0, :-1])
        return lambda t, x, _: actions.at[t, jnp.asarray(x, int)].get(mode="fill")
    game.require(not is_unknown(game), "with common noise, an action needs its path: give common=z_0..z_T")
    memories = _memories(game, policy) if policy.watches else None

    def actor(t: Array, state: Any, population: Array) -> Array:
        state = jax.tree.map(jnp.asarray, state)
        answer = Recalled(policy, memories).probabilities(game, t, population, state)
        if game.action_bounds is None:
            return answer
        return jnp.median(answer.sample(seed=jax.random.key(0), sample_shape=1001), 0)

    return actor


@jax.jit
def _memories(game: Any, policy: Policy) -> Any:
    return live(game, policy, jax.random.key(0), _AGENTS).memories
