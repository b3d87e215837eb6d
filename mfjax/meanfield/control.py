"""The crowds of a control environment: its law, a finite fleet, and a few agents amid either."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.meanfield.unroll import unroll
from mfjax.models import ControlEnvironment

Controller = Callable[[Array, Array], Array]
"""(t, μ [S]) ↦ the action in every cell [S, A]."""
Dynamics = Callable[[Array, Array, Array], Array]
"""(t, μ [S], controls [S, ·]) ↦ the mean displacement from every centre [S, D]."""

_LARGEST_FLEET = 10**7


class Rollout(struct.PyTreeNode):
    """One episode of the whole population in a control environment. `propagate` returns it."""

    flow: Array
    """The share of the population in each cell at each time, [T + 1, S]."""
    seen: Array
    """The distribution that the policy acted on, [T, S], which is the flow after `carry`."""
    actions: Array
    """The action in each cell at each time, [T, S, A]."""
    rewards: Array
    """The population's reward at each time, [T]. The last one includes the terminal reward."""


class Transitions(struct.PyTreeNode):
    """The moves of N agents. `sample_agents` returns them."""

    cells: Array
    """[T, N]: the cell from whose centre an agent moved."""
    actions: Array
    """[T, N, A]: the action that it played."""
    landings: Array
    """[T, N, D]: where it landed. On a torus this is not wrapped; `grid.cell` wraps it."""


class CellLaw(NamedTuple):
    """μ_{t+1} = U(μ_t, π_t, f), where f is the true drift or a model's."""

    game: ControlEnvironment
    carry: Callable[[Array, Array], Array]
    dynamics: Dynamics
    initial: Array

    def start(self, key: None) -> tuple[Array, None]:
        return self.initial, None

    def advance(self, mu: Array, t: Array, decide: Callable, _: None) -> tuple[Array, tuple]:
        game, seen = self.game, self.carry(t, mu)
        controls = decide(seen)
        moved = game.grid.landing_law(
            seen, game.grid.centres + self.dynamics(t, seen, controls), game.step_noise
        )
        return moved, (mu, seen, controls[:, : len(game.action_limit)])


class CellLaws(NamedTuple):
    """J laws under one policy. `dynamics` takes and returns all of them, along a leading axis.

    A step's record is where all of them moved, and what the first saw and did.
    """

    game: ControlEnvironment
    carry: Callable[[Array, Array], Array]
    dynamics: Dynamics
    initial: Array
    """[J, S]."""

    def start(self, key: None) -> tuple[Array, None]:
        return self.initial, None

    def advance(self, mu: Array, t: Array, decide: Callable, _: None) -> tuple[Array, tuple]:
        game, seen = self.game, jax.vmap(self.carry, (None, 0))(t, mu)
        actions = jax.vmap(decide)(seen)
        targets = game.grid.centres + self.dynamics(t, seen, actions)
        moved = jax.vmap(game.grid.landing_law, (0, 0, None))(seen, targets, game.step_noise)
        return moved, (moved, seen[0], actions[0])


class Fleet(NamedTuple):
    """`size` agents drawn from μ_0. μ_t is the share of them in each cell."""

    game: ControlEnvironment
    size: int

    def shares(self, cells: Array) -> Array:
        return jnp.bincount(cells, length=self.game.grid.cells) / self.size

    def start(self, key: Array) -> tuple[Array, Array]:
        if self.size > _LARGEST_FLEET:
            raise ValueError(f"a simulated fleet has at most {_LARGEST_FLEET:,} agents, got {self.size:,}")
        game, (start_key, key) = self.game, jax.random.split(key)
        cells = jax.random.choice(start_key, game.grid.cells, (self.size,), p=game.start()).astype(int)
        return cells, jax.random.split(key, (game.horizon, 2))

    def advance(self, cells: Array, t: Array, decide: Callable, keys: Array) -> tuple[Array, tuple]:
        game, mu = self.game, self.shares(cells)
        carried = game.carry_agents(keys[0], t, mu, cells)
        actions = decide(seen := self.shares(carried))
        targets = game.grid.centres + game.displacements(t, seen, actions)
        moved = game.grid.cell(game.grid.land(keys[1], targets[carried], game.step_noise))
        # A cell's index cannot be NaN, so a drift that is would otherwise go unnoticed.
        return moved, (mu, seen, actions, 0 * targets.sum(), cells, carried)


class Probes(NamedTuple):
    """Agents of no mass amid `rollout`, who add noise of `probing` times the limit to their actions."""

    game: ControlEnvironment
    rollout: Rollout
    size: int
    probing: ArrayLike

    def start(self, key: Array) -> tuple[Array, tuple]:
        keys, flow = jax.random.split(key, self.game.horizon + 1), self.rollout.flow
        cells = jax.random.choice(keys[0], flow.shape[1], (self.size,), p=flow[0]).astype(int)
        return cells, (keys[1:], flow[:-1], self.rollout.seen)

    def advance(self, cells: Array, t: Array, decide: Callable, given: tuple) -> tuple[Array, Transitions]:
        game, limit, (key, mu, seen) = self.game, self.game.action_limit, given
        carry_key, probe_key, noise_key = jax.random.split(key, 3)
        cells = game.carry_agents(carry_key, t, mu, cells).astype(cells.dtype)
        probes = self.probing * limit * jax.random.normal(probe_key, (self.size, len(limit)))
        actions = jnp.clip(decide(seen)[cells] + probes, -limit, limit)
        positions = jnp.asarray(game.grid.centres)[cells]
        targets = positions + game.displacements(t, seen, actions, positions)
        landings = game.grid.land(noise_key, targets, game.step_noise)
        return game.grid.cell(landings), Transitions(cells, actions, landings)


def propagate(
    game: ControlEnvironment,
    controller: Controller,
    dynamics: Dynamics | None = None,
    start: Array | None = None,
) -> Rollout:
    """Follow the whole population through one episode, exactly and differentiably.

    Args:
        game: A control environment.
        controller: A function of the time and the distribution [S], which gives every cell's action [S, A].
            Any further columns go to `dynamics` alone.
        dynamics: A function `(t, mu, controls)` that gives the mean displacement from every cell's centre,
            [S, D]. By default it is the environment's true drift.
        start: The first distribution [S]. By default it is the environment's.

    Returns:
        A `Rollout`, which holds the flow, the actions and the rewards.
    """
    law = CellLaw(
        game, game.carrier(), dynamics or game.displacements, game.start() if start is None else start
    )
    last, (flow, seen, actions) = unroll(game, law, controller)
    flow = jnp.concatenate([flow, last[None]])
    return Rollout(flow, seen, actions, game.rewards(flow, actions))


def run_fleet(
    game: ControlEnvironment, controller: Controller, key: Array, size: int
) -> tuple[Rollout, tuple]:
    """As `propagate`, for `size` agents. Also their cells [T + 1, N], and those after `carry` [T, N]."""
    fleet = Fleet(game, size)
    last, (flow, seen, actions, faults, cells, carried) = unroll(game, fleet, controller, key)
    flow = jnp.concatenate([flow, fleet.shares(last)[None]]).at[1:].add(faults[:, None])
    rollout = Rollout(flow, seen, actions, game.rewards(flow, actions))
    return rollout, (jnp.concatenate([cells, last[None]]), carried)


def sample_agents(
    game: ControlEnvironment, rollout: Rollout, key: Array, agents: int, probing: ArrayLike = 0.0
) -> Transitions:
    """Draw the moves of a few agents who act within a population and are too few to change it.

    Args:
        game: A control environment.
        rollout: The population's episode under the true drift, from `propagate`. The agents play its actions.
        key: A JAX random key.
        agents: N, the number of agents.
        probing: The standard deviation of the noise that each adds to its actions, as a share of their limit.

    Returns:
        `Transitions`, which hold the agents' `cells` [T, N], `actions` [T, N, A] and `landings` [T, N, D].
    """
    return unroll(game, Probes(game, rollout, agents, probing), rollout.actions, key)[1]
