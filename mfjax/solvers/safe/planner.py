"""Safe control when the dynamics are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mfjax.config import count
from mfjax.meanfield import exact
from mfjax.meanfield.control import propagate
from mfjax.meanfield.policies import to_public
from mfjax.models import ControlEnvironment, Game
from mfjax.numerics import normalise
from mfjax.parts.barrier import Ascent, Forecast
from mfjax.parts.safe_start import safe_table
from mfjax.parts.secants import finite_gradient
from mfjax.parts.steering import SafePolicy
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.exact.stakes import survey
from mfjax.solvers.safe.planning import SafeSolver, choose


class PlanState(struct.PyTreeNode):
    policy: SafePolicy
    """The best feasible policy so far."""
    outcome: Forecast
    search: Ascent


class SafePlanner(SafeSolver[PlanState]):
    """The best policy that keeps a constraint on the distribution, when the dynamics are known.

        max over π of Σ_t r_t   subject to   h(μ_t) ≥ 0 for t = 1..T

    On a game with listed states, π is a table and the reward is welfare. Each row of metrics describes
    the best feasible policy so far.

    Source: Jusup et al., "Safe Model-Based Multi-Agent Mean-Field Reinforcement Learning", AAMAS 2024.
    """

    iterations: int = count(default=300)
    """The number of rounds, each of `updates` gradient steps."""

    @property
    def num_steps(self) -> int:
        return self.iterations

    @property
    def plans(self) -> "Networks | Tables":
        return Tables(self) if isinstance(self.game, Game) else Networks(self)

    def validate(self) -> None:
        needed = "game must be a control environment, or a game whose states can be listed, got {}"
        self.require(isinstance(self.game, ControlEnvironment | Game), needed, type(self.game).__name__)
        self.game.require_horizon("SafePlanner")
        self.require(getattr(self.game, "common", None) is None, "this solver does not take common noise")
        super().validate()

    def barrier_at(self, progress: Array) -> Array:
        return self.plans.barrier * super().barrier_at(progress)

    def init(self, key: Array) -> PlanState:
        return self.plans.start(key)

    def step(self, state: PlanState, index: Array) -> tuple[PlanState, Metrics]:
        plans, key = self.plans, jax.random.key(index)
        within = index * plans.starts % self.num_steps  # Each start has the whole schedule.
        search = choose(
            (index > 0) & (within < plans.starts), plans.restarted(state.search, key), state.search
        )
        search = self.improve(search, plans.forecast, key, within, plans.starts * self.updates)

        def consider(best: PlanState, share: Array) -> tuple[PlanState, None]:
            policy = optax.incremental_update(search.policy, best.policy, share)
            outcome = plans.truth(policy)
            better = outcome.accepted & (~best.outcome.accepted | (outcome.reward > best.outcome.reward))
            return choose(better, best.replace(policy=policy, outcome=outcome), best), None

        # An iterate beyond a tipping point has no gradient back, but part of the way to it may be safe.
        state, _ = jax.lax.scan(
            consider, state.replace(search=search), jnp.array([1, 0.5 ** (1 + index % 8)])
        )
        return state, self.report(state.outcome, state.outcome)

    def result(self, state: PlanState, metrics: Metrics) -> Result:
        """If no policy kept the constraint, the policy and its flow are NaN."""
        kept = choose(state.outcome.accepted, state.policy, optax.tree.scale(jnp.nan, state.policy))
        return self.plans.result(kept, metrics)


class Networks(NamedTuple):
    """The plans of a control environment. `forecast` is `truth` in a form that has useful gradients."""

    solver: SafePlanner
    barrier: float = 1.0
    starts: int = 1

    def restarted(self, search: Ascent, key: Array) -> Ascent:
        return search

    def start(self, key: Array) -> PlanState:
        policy, search = self.solver.start(key)
        search = search.calibrated(safe := self.truth(policy))
        return PlanState(policy.replace(unit=search.policy.unit), safe, search)

    def truth(self, policy: SafePolicy) -> Forecast:
        rollout = propagate(self.solver.game, self.solver.controller(policy))
        return self.solver.outcome(rollout.flow, rollout.rewards)

    def forecast(self, policy: SafePolicy, key: Array, reach: Array) -> Forecast:
        rollout = self.solver.roll_out(policy, self.solver.game.displacements, reach)
        return self.solver.outcome(rollout.flow, rollout.rewards)

    def result(self, policy: SafePolicy, metrics: Metrics) -> Result:
        rollout = propagate(self.solver.game, self.solver.controller(policy))
        return Result(metrics, self.solver.revived(policy), rollout.flow[None], rollout.actions)


class Tables(NamedTuple):
    """The plans of a game: π ∝ weights², as under a softmax an action once dropped would never return."""

    solver: SafePlanner
    barrier: float = 0.1
    """A table is free to dodge a stronger barrier by fits and starts, and then sticks."""
    starts: int = 3
    """Welfare under a constraint has local optima."""

    def restarted(self, search: Ascent, key: Array) -> Ascent:
        allowed = search.policy.weights != 0
        weights = _weights_of(allowed * jax.random.uniform(key, allowed.shape))
        return search.replace(policy=search.policy.replace(weights=weights))

    def start(self, key: Array) -> PlanState:
        """The search begins evenly on the actions without a penalty, as the safe policy may be in a rut."""
        game, stakes = self.solver.game, survey(self.solver.game)
        allowed = game.legal_table() & ~stakes.is_penalty(stakes.gaps)
        tables = safe_table(game, self.solver.safe_policy), allowed.astype(float)
        safe, first = (SafePolicy(_weights_of(table), jnp.ones(())) for table in tables)
        # A state that must stay empty leaves the safe policy no slack to be the unit.
        outcome, least = self.truth(safe), jnp.abs(self.truth(first).slack).mean(0) / 10
        search = Ascent.at(first.replace(unit=least), game.horizon).calibrated(outcome, least)
        return PlanState(safe.replace(unit=search.policy.unit), outcome, search)

    def truth(self, policy: SafePolicy) -> Forecast:
        return self._outcome(_without_traces(policy))

    def forecast(self, policy: SafePolicy, key: Array, reach: Array) -> Forecast:
        return self._outcome(normalise(policy.weights**2, -2))

    def result(self, policy: SafePolicy, metrics: Metrics) -> Result:
        game, table = self.solver.game, _without_traces(policy)
        return Result(metrics, to_public(game, table), exact.forward(game, table).swapaxes(0, 1))

    def _outcome(self, table: Array) -> Forecast:
        flow = finite_gradient(exact.forward(self.solver.game, table))
        return self.solver.outcome(flow, self.solver.game.weigh(exact.value(self.solver.game, flow, table)))


def _weights_of(odds: Array) -> Array:
    """Small, so that the learning rate that suits a network takes long enough steps."""
    return jnp.sqrt(odds) / 3


def _without_traces(policy: SafePolicy) -> Array:
    table = normalise(policy.weights**2, -2)
    return normalise(jnp.where(table < 1e-6, 0, table), -2)
