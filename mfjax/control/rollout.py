"""Run a policy: on the whole distribution, and on sampled agents that follow the same law."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.control.environment import Environment

Controller = Callable[[Array, Array], Array]
"""(t, μ [S]) ↦ the action in every cell [S, A]."""
Dynamics = Callable[[Array, Array], Array]
"""(μ [S], controls [S, ·]) ↦ the mean displacement from every centre [S, D]."""


class Rollout(struct.PyTreeNode):
    flow: Array
    """[T + 1, S]: μ_t."""
    seen: Array
    """[T, S]: the distribution that the policy acted on, which is μ_t after `carry`."""
    actions: Array
    """[T, S, A]."""
    rewards: Array
    """[T]."""


class Transitions(struct.PyTreeNode):
    """The moves of N agents."""

    cells: Array
    """[T, N]: the cell from whose centre an agent moved."""
    actions: Array
    """[T, N, A]."""
    landings: Array
    """[T, N, D]: where it landed. On a torus this is not wrapped; `grid.cell` wraps it."""


def propagate(game: Environment, controller: Controller, dynamics: Dynamics | None = None) -> Rollout:
    """μ_{t+1} = U(μ_t, π_t, f), differentiably. f is the true drift unless `dynamics` is given.

    Columns that the controller returns beyond the action, such as a hallucinated η, go to `dynamics` alone.
    """
    dynamics = dynamics or game.displacements

    def step(mu: Array, t: Array) -> tuple[Array, tuple[Array, ...]]:
        seen = game.carry(t, mu)
        controls = controller(t, seen)
        actions = controls[:, : len(game.action_limit)]
        moved = game.grid.spread(seen, game.grid.centres + dynamics(seen, controls), game.step_noise)
        return moved, (moved, seen, actions, game.population_reward(t, mu, actions))

    start = game.start()
    step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    _, (flow, *rest) = jax.lax.scan(step, start, jnp.arange(game.horizon))
    return Rollout(jnp.concatenate([start[None], flow]), *rest)


def sample_agents(
    game: Environment, rollout: Rollout, key: Array, agents: int, probing: ArrayLike = 0.0
) -> Transitions:
    """Representative agents that play the actions of a true `rollout` amid its population.

    Each adds Gaussian noise of `probing` times the action limit to its own actions. It has no mass, so
    this leaves the population as it is.
    """
    grid, limit = game.grid, game.action_limit

    def step(cells: Array, inputs: tuple[Array, ...]) -> tuple[Array, Transitions]:
        t, key, mu, seen, table = inputs
        carry_key, probe_key, noise_key = jax.random.split(key, 3)
        cells = game.carry_agents(carry_key, t, mu, cells).astype(cells.dtype)
        probes = probing * limit * jax.random.normal(probe_key, (agents, len(limit)))
        actions = jnp.clip(table[cells] + probes, -limit, limit)
        positions = jnp.asarray(grid.centres)[cells]
        targets = positions + jax.vmap(game.drift, (0, None, 0))(positions, seen, actions)
        landings = grid.land(noise_key, targets, game.step_noise)
        return grid.cell(landings), Transitions(cells, actions, landings)

    keys = jax.random.split(key, game.horizon + 1)
    cells = jax.random.choice(keys[0], grid.cells, (agents,), p=rollout.flow[0]).astype(int)
    steps = (jnp.arange(game.horizon), keys[1:], rollout.flow[:-1], rollout.seen, rollout.actions)
    return jax.lax.scan(step, cells, steps)[1]
