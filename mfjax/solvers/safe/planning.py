"""What both safe solvers share: the policy, the barrier objective and the acceptance test."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from mfjax.config import count, real, rule, static
from mfjax.control.constraints import as_constraint
from mfjax.control.environment import EMPTY, Environment
from mfjax.control.rollout import Controller, Dynamics, Rollout, propagate
from mfjax.indexing import until_horizon
from mfjax.solvers.base import Metrics, Solver
from mfjax.solvers.safe.gradients import finite_gradient, with_secants
from mfjax.solvers.safe.policy import PolicyNetwork
from mfjax.solvers.safe.start import AgentPolicy, safe_actions, unsafe_start

_HEADROOM = 1.2
"""The planner keeps this many margins clear, so that its iterates pass a test made with other draws."""
_FINAL_REACH = 0.01
"""Secants in the action span its whole range at first, and this share of it in the end."""
_ADAM = optax.chain(optax.normalize_by_update_norm(), optax.zero_nans(), optax.scale_by_adam(b2=0.99))
"""Normalised, because the gradient of an infeasible iterate is huge and would stall Adam for long after."""


class Policy(struct.PyTreeNode):
    """Run it with `config.controller(policy)`."""

    weights: Any
    unit: Array
    """[C]: each constraint's mean slack under the safe policy. The network reads h(μ) in this unit."""


class Forecast(struct.PyTreeNode):
    """What a solver expects of a policy."""

    reward: Array
    slack: Array
    """[T, C]: h(μ̃_t) for t = 1..T."""
    squared_margin: Array
    """[T, C]. Squared, so that estimates from a few draws can be averaged."""

    @property
    def clearance(self) -> Array:
        """The acceptance test: min of h(μ̃_t) − margin_t over steps and constraints must be ≥ 0."""
        return jnp.min(self.slack - jnp.sqrt(self.squared_margin))

    @property
    def accepted(self) -> Array:
        return (self.clearance >= 0) & jnp.isfinite(self.reward)


class Search(struct.PyTreeNode):
    """The optimiser's state. Its iterate may be unsafe, and is never executed untested."""

    policy: Policy
    moments: optax.OptState
    squared_margin: Array
    """[T, C]: a running mean."""
    safe_reward: Array
    """What the safe policy earns."""
    pace: Array
    """A factor on the learning rate, at most 1."""


Forecaster = Callable[[Policy, Array, Array], Forecast]
"""(policy, key, the reach of `with_secants`) ↦ its forecast."""


def choose[Tree](condition: Array, one: Tree, other: Tree) -> Tree:
    """`jnp.where` on whole pytrees. It leaves out the leaves that they share."""
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), one, other)


def log_barrier(x: Array, knee: Array) -> Array:
    """log x, continued below `knee` by its Taylor parabola, so that an infeasible x has a gradient."""
    below = jnp.minimum(x / knee - 1, 0)
    return jnp.log(jnp.where(x > knee, x, knee)) + below - below**2 / 2


class SafeSolver[State](Solver[State], abc.ABC):
    """Maximise Σ_t r_t + λ log(h(μ̃_t) − margin_t) by gradient ascent through the rollout."""

    objective: ClassVar[str] = "reward"
    maximise: ClassVar[bool] = True
    differentiable: ClassVar[bool] = False

    game: Environment
    constraint: Any = None
    """A function h(μ) that must stay ≥ 0 at t = 1..T, such as `MinEntropy(0.9)`, or a list of them."""
    safe_policy: AgentPolicy | None = rule(default=None)
    """A policy known to keep the constraint. By default, standing still."""
    widths: tuple[int, ...] = static(default=(32,))
    """The policy network's hidden layers."""
    updates: int = count(default=10)
    """Gradient steps between two acceptance tests."""
    learning_rate: float = real(default=0.01, above=0)
    """Adam's first rate. It falls along a cosine."""
    barrier: float = real(default=0.1, above=0)
    """The first barrier weight λ, as a share of the reward gained per step over the safe policy."""
    final_barrier: float = real(default=0.003, above=0)
    """The last barrier weight. λ falls geometrically."""

    def validate(self) -> None:
        self.require(
            isinstance(self.game, Environment),
            f"game must be a control environment, such as swarm or vehicles, got {type(self.game).__name__}",
        )
        widths = np.atleast_1d(self.widths)
        valid = widths.ndim == 1 and widths.dtype.kind == "i" and widths.min() > 0
        self.require(valid, "widths must be one or more positive integers, got {!r}", self.widths)
        vars(self)["widths"] = tuple(widths.tolist())
        if self.constraint is not None:
            vars(self)["constraint"] = as_constraint(self.constraint)
            fault = unsafe_start(self.game, self.constraint, self.safe_policy)
            self.require(not fault, "{}", fault)

    def controller(
        self, policy: Policy, hallucinate: bool = False, guard: Callable = jnp.asarray
    ) -> Controller:
        """(t, μ [S]) ↦ actions [S, A], for `propagate`. `hallucinate` appends the D columns of η.

        μ passes through `guard` on its way to the user's functions.
        """
        network, limit = self._network, self.game.action_limit
        embedding = network.apply(policy.weights, method=network.embed)

        def act(t: Array, mu: Array) -> Array:
            h = jnp.arcsinh(self._h(guard(mu)) / policy.unit)
            outputs: Any = network.apply(policy.weights, t, mu, h, embedding)
            outputs = until_horizon(outputs, t, self.game.horizon)
            change, eta = outputs[:, : len(limit)], outputs[:, len(limit) :]
            # An output of 0 plays the safe policy, and ±1 the limits.
            actions = change * limit
            if self.safe_policy is not None:
                actions += (1 - jnp.abs(change)) * safe_actions(self.game, self.safe_policy, t, guard(mu))
            return jnp.concatenate([actions, eta], axis=1) if hallucinate else actions

        return act

    def roll_out(
        self, policy: Policy, dynamics: Dynamics, reach: Array, start: Array | None = None
    ) -> Rollout:
        """`propagate` with η, and with gradients that survive flat and singular rules."""
        game, controller = self.game, self.controller(policy, hallucinate=True, guard=finite_gradient)
        rollout = propagate(game, controller, with_secants(dynamics, game.action_limit, reach), start)
        rewards = game.rewards(finite_gradient(rollout.flow), finite_gradient(rollout.actions))
        return rollout.replace(flow=finite_gradient(rollout.flow), rewards=rewards)

    def slack(self, flow: Array) -> Array:
        """[T, C]: h(μ_t) for t = 1..T of `flow` [T + 1, S]."""
        return jax.vmap(self._h)(flow[1:])

    def outcome(self, rollout: Rollout) -> Forecast:
        """The reward and the slacks of one rollout, with no margin."""
        slack = self.slack(rollout.flow)
        return Forecast(rollout.rewards.sum(), slack, jnp.zeros_like(slack))

    def start(self, key: Array) -> tuple[Policy, Search]:
        """The safe policy, which is the network with a last layer of zeros, and the first iterate."""
        unit = jnp.ones_like(self._h(self.game.start()))
        # The search starts slightly off the safe policy, where a drift such as a·|a| has no gradient.
        weights = self._network.init(key, 0, self.game.start(), unit)
        still = {"params": weights["params"] | {"last": optax.tree.zeros_like(weights["params"]["last"])}}
        no_margin = jnp.zeros((self.game.horizon, len(unit)))
        return Policy(still, unit), Search(
            Policy(weights, unit), _ADAM.init(weights), no_margin, jnp.zeros(()), jnp.ones(())
        )

    def calibrate(self, search: Search, safe: Forecast) -> Search:
        """`search` in the units that the safe policy's outcome sets."""
        unit = jnp.maximum(jnp.abs(safe.slack).mean(axis=0), 1e-6)
        return search.replace(policy=search.policy.replace(unit=unit), safe_reward=safe.reward)

    def improve(
        self,
        search: Search,
        forecaster: Forecaster,
        key: Array,
        index: Array,
        updates: int,
        active: Any = True,
    ) -> Search:
        """The `updates` gradient steps of step `index`, or none unless `active`."""

        def update(count: Array, search: Search) -> Search:
            progress = jnp.minimum((index + count / updates) / self.num_steps, 1)
            return self.update(search, forecaster, jax.random.fold_in(key, count), progress)

        return jax.lax.fori_loop(0, active * updates, update, search)

    def update(self, search: Search, forecaster: Forecaster, key: Array, progress: Array) -> Search:
        """One policy-gradient step, `progress` of the way through training."""
        reach = _FINAL_REACH**progress
        share = self.barrier * (self.final_barrier / self.barrier) ** progress

        def objective(weights: Any) -> tuple[Array, Array]:
            forecast = forecaster(search.policy.replace(weights=weights), key, reach)
            # The margin takes its value from a running mean, and its gradient from this step's draws.
            running = jax.lax.stop_gradient(0.9 * search.squared_margin + 0.1 * forecast.squared_margin)
            squared = running + (forecast.squared_margin - jax.lax.stop_gradient(forecast.squared_margin))
            room = (forecast.slack - _HEADROOM * jnp.sqrt(squared + 1e-20)) / search.policy.unit
            # Weighted by the gain, and in each slack's own unit, the barrier is free of the problem's scales.
            gain = jax.lax.stop_gradient(jnp.maximum(forecast.reward - search.safe_reward, 0))
            weight = share * gain / self.game.horizon
            return forecast.reward + weight * log_barrier(room, knee=0.3 * share).sum(), running

        gradient, running = jax.grad(objective, has_aux=True)(search.policy.weights)
        direction, moments = _ADAM.update(gradient, search.moments)
        rate = search.pace * self.learning_rate * optax.cosine_decay_schedule(1.0, 1, alpha=0.03)(progress)
        weights = optax.tree.add_scale(search.policy.weights, rate, direction)
        return search.replace(
            policy=search.policy.replace(weights=weights),
            moments=moments,
            squared_margin=jnp.nan_to_num(running),
        )

    def report(self, truth: Forecast, forecast: Forecast) -> Metrics:
        """One row of metrics, from a policy's true outcome and the forecast made for it."""
        predicted = forecast.slack.min()
        return {
            "reward": truth.reward,
            "slack": truth.slack.min(),
            "predicted_slack": predicted,
            "margin": predicted - forecast.clearance,
            "accepted": forecast.accepted,
        }

    @property
    def _network(self) -> PolicyNetwork:
        outputs = len(self.game.action_limit) + self.game.grid.dimensions
        return PolicyNetwork(self.game.grid, self.game.horizon, self.widths, outputs)

    def _h(self, mu: Array) -> Array:
        """[C]. No constraint is the constraint h = 0, which always holds."""
        return jnp.zeros(1) if self.constraint is None else self.constraint(jnp.maximum(mu, EMPTY)).ravel()
