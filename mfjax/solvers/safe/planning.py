"""What both safe solvers share: their settings, and how they improve a policy."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real, rule, sizes
from mfjax.meanfield.control import Controller, Dynamics, Rollout, propagate
from mfjax.models.constraints import Constraint, constraints
from mfjax.parts.barrier import Ascent, Forecast, Forecaster
from mfjax.parts.safe_start import AgentPolicy, slack_of, unsafe_start
from mfjax.parts.secants import finite_gradient, with_secants
from mfjax.parts.steering import SafePolicy, first_policies
from mfjax.solvers.base import Metrics, Solver


def choose[Tree](condition: Array, one: Tree, other: Tree) -> Tree:
    """`one` if `condition`, else `other`. It leaves out the leaves that they share."""
    leaves = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    pairs = [(x, y) for x, y in leaves if x is not y]
    chosen = iter(jax.lax.cond(condition, lambda: [x for x, _ in pairs], lambda: [y for _, y in pairs]))
    return jax.tree.map(lambda x, y: x if x is y else next(chosen), one, other)


class SafeSolver[State](Solver[State], abc.ABC):
    """Maximise Σ_t r_t + λ log(h(μ̃_t) − margin_t) by gradient ascent through the rollout."""

    objective: ClassVar[str] = "reward"
    maximise: ClassVar[bool] = True
    differentiable: ClassVar[bool] = False
    safety: ClassVar[str] = "slack"

    game: Any
    """The control environment to steer. `SafePlanner` also takes a game whose states can be listed."""
    constraint: Constraint | None = constraints()
    """A function h(μ) that must stay ≥ 0 at t = 1..T, such as `MinEntropy(0.9)`, or a list of them."""
    safe_policy: AgentPolicy | None = rule(default=None)
    """A function `(t, s, mu)` that gives an agent's action and is known to keep the constraint. By default
    agents stand still, or choose evenly among listed actions."""
    widths: tuple[int, ...] = sizes(default=(32,))
    """The number of units in each hidden layer of the policy's network."""
    updates: int = count(default=10)
    """The number of gradient steps in a round, which ends in a test of whether to accept the plan."""
    learning_rate: float = real(default=0.01, above=0)
    """Adam's learning rate at the start. It falls along a cosine."""
    barrier: float = real(default=0.1, above=0)
    """The first weight λ of the barrier, a term λ log h(μ) that keeps a plan away from the limit. It is a
    share of the reward gained per step over the safe policy."""
    final_barrier: float = real(default=0.003, above=0)
    """The last barrier weight. λ falls geometrically."""

    def validate(self) -> None:
        if self.constraint or self.safe_policy:
            fault = unsafe_start(self.game, self.constraint, self.safe_policy)
            self.require(not fault, "{}", fault)

    def revived(self, policy: Any) -> Any:
        return policy.under(self.constraint, self.safe_policy) if isinstance(policy, SafePolicy) else policy

    def controller(self, policy: SafePolicy) -> Controller:
        """(t, μ [S]) ↦ actions [S, A], for `propagate`."""
        return self.revived(policy).controller(self.game)

    def roll_out(
        self,
        policy: SafePolicy,
        dynamics: Dynamics,
        reach: Array,
        start: Array | None = None,
        optimism: Array | None = None,
    ) -> Rollout:
        """`propagate` with gradients that survive flat and singular rules. η scales `optimism` [T, S, D]."""
        game, axes = self.game, len(self.game.action_limit)
        drift = with_secants(dynamics, game.action_limit, reach)

        def hallucinated(t: Array, mu: Array, controls: Array) -> Array:
            moved = drift(t, mu, controls[:, :axes])
            return moved if optimism is None else moved + optimism[t] * controls[:, axes:]

        controller = self.revived(policy).controller(game, hallucinate=True, guard=finite_gradient)
        rollout = propagate(game, controller, hallucinated, start)
        rewards = game.rewards(finite_gradient(rollout.flow), finite_gradient(rollout.actions))
        return rollout.replace(flow=finite_gradient(rollout.flow), rewards=rewards)

    def h(self, mu: Array) -> Array:
        return slack_of(self.constraint, mu)

    def slack(self, flow: Array) -> Array:
        """[T, C]: h(μ_t) for t = 1..T of `flow` [T + 1, ...]."""
        return jax.vmap(self.h)(flow[1:])

    def outcome(self, flow: Array, rewards: Array) -> Forecast:
        """The reward and the slacks of one rollout, with no margin."""
        slack = self.slack(flow)
        return Forecast(rewards.sum(), slack, jnp.zeros_like(slack))

    def start(self, key: Array) -> tuple[SafePolicy, Ascent]:
        """The safe policy and the first iterate."""
        safe, first = first_policies(self.game, self.widths, jnp.ones_like(self.h(self.game.start())), key)
        return safe, Ascent.at(first, self.game.horizon)

    def improve(
        self,
        search: Ascent,
        forecaster: Forecaster,
        key: Array,
        index: Array,
        updates: int,
        active: Any = True,
    ) -> Ascent:
        """The `updates` gradient steps of step `index`, or none unless `active`."""

        def update(count: Array, search: Ascent) -> Ascent:
            progress = jnp.minimum((index + count / updates) / self.num_steps, 1)
            return self.update(search, forecaster, jax.random.fold_in(key, count), progress)

        return jax.lax.fori_loop(0, active * updates, update, search)

    def update(self, search: Ascent, forecaster: Forecaster, key: Array, progress: Array) -> Ascent:
        """One policy-gradient step, `progress` of the way through training."""
        return search.step(forecaster, key, progress, self.learning_rate, self.barrier_at(progress))

    def barrier_at(self, progress: Array) -> Array:
        return self.barrier * (self.final_barrier / self.barrier) ** progress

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
