"""Run a policy: on the whole distribution, on a finite fleet, and on sampled agents. All follow one law."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.control.environment import Environment

Controller = Callable[[Array, Array], Array]
"""(t, μ [S]) ↦ the action in every cell [S, A]."""
Dynamics = Callable[[Array, Array, Array], Array]
"""(t, μ [S], controls [S, ·]) ↦ the mean displacement from every centre [S, D]."""

_LARGEST_FLEET = 10**7


class Rollout(struct.PyTreeNode):
    flow: Array
    """[T + 1, S]: μ_t."""
    seen: Array
    """[T, S]: the distribution that the policy acted on, which is μ_t after `carry`."""
    actions: Array
    """[T, S, A]."""
    rewards: Array
    """[T]. The last one includes the terminal reward."""


class Transitions(struct.PyTreeNode):
    """The moves of N agents."""

    cells: Array
    """[T, N]: the cell from whose centre an agent moved."""
    actions: Array
    """[T, N, A]."""
    landings: Array
    """[T, N, D]: where it landed. On a torus this is not wrapped; `grid.cell` wraps it."""


def propagate(
    game: Environment, controller: Controller, dynamics: Dynamics | None = None, start: Array | None = None
) -> Rollout:
    """μ_{t+1} = U(μ_t, π_t, f), differentiably. f is the true drift unless `dynamics` is given.

    Columns that the controller returns beyond the action, such as a hallucinated η, go to `dynamics` alone.
    `start` [S] replaces the environment's μ_0.
    """
    dynamics = dynamics or game.displacements

    def step(mu: Array, t: Array) -> tuple[Array, tuple[Array, ...]]:
        seen = game.carry(t, mu)
        controls = controller(t, seen)
        moved = game.grid.spread(seen, game.grid.centres + dynamics(t, seen, controls), game.step_noise)
        return moved, (moved, seen, controls[:, : len(game.action_limit)])

    start = game.start() if start is None else start
    step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    _, steps = jax.lax.scan(step, start, jnp.arange(game.horizon))
    return _rollout(game, start, *steps)


def run_fleet(game: Environment, controller: Controller, key: Array, size: int) -> Rollout:
    """As `propagate`, for `size` agents drawn from μ_0. μ_t is the share of them in each cell."""
    if size > _LARGEST_FLEET:
        raise ValueError(f"a simulated fleet has at most {_LARGEST_FLEET:,} agents, got {size:,}")
    grid = game.grid

    def shares(cells: Array) -> Array:
        return jnp.bincount(cells, length=grid.cells) / size

    def step(cells: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        t, (carry_key, noise_key) = inputs
        cells = game.carry_agents(carry_key, t, shares(cells), cells)
        seen = shares(cells)
        actions = controller(t, seen)
        targets = grid.centres + game.displacements(t, seen, actions)
        cells = grid.cell(grid.land(noise_key, targets[cells], game.step_noise))
        # A cell's index cannot be NaN, so a drift that is would otherwise go unnoticed.
        return cells, (shares(cells) + 0 * targets.sum(), seen, actions)

    start_key, key = jax.random.split(key)
    cells = jax.random.choice(start_key, grid.cells, (size,), p=game.start()).astype(int)
    _, steps = jax.lax.scan(step, cells, (jnp.arange(game.horizon), jax.random.split(key, (game.horizon, 2))))
    return _rollout(game, shares(cells), *steps)


def _rollout(game: Environment, start: Array, moved: Array, seen: Array, actions: Array) -> Rollout:
    flow = jnp.concatenate([start[None], moved])
    return Rollout(flow, seen, actions, game.rewards(flow, actions))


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
        targets = positions + game.displacements(t, seen, actions, positions)
        landings = grid.land(noise_key, targets, game.step_noise)
        return grid.cell(landings), Transitions(cells, actions, landings)

    keys = jax.random.split(key, game.horizon + 1)
    cells = jax.random.choice(keys[0], grid.cells, (agents,), p=rollout.flow[0]).astype(int)
    steps = (jnp.arange(game.horizon), keys[1:], rollout.flow[:-1], rollout.seen, rollout.actions)
    return jax.lax.scan(step, cells, steps)[1]
