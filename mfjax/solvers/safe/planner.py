"""Safe control when the dynamics are known."""

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mfjax.config import count
from mfjax.control.rollout import propagate
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.safe.planning import Forecast, Policy, SafeSolver, Search, choose


class PlanState(struct.PyTreeNode):
    policy: Policy
    """The best feasible policy so far."""
    outcome: Forecast
    search: Search


class SafePlanner(SafeSolver[PlanState]):
    """The best policy that keeps a constraint on the distribution, when the dynamics are known.

        max over π of Σ_t r_t   subject to   h(μ_t) ≥ 0 for t = 1..T

    Each row of metrics describes the best feasible policy so far.

    Source: Jusup et al., "Safe Model-Based Multi-Agent Mean-Field Reinforcement Learning", AAMAS 2024.
    """

    iterations: int = count(default=300)
    """Rounds of `updates` gradient steps."""

    @property
    def num_steps(self) -> int:
        return self.iterations

    def init(self, key: Array) -> PlanState:
        policy, search = self.start(key)
        safe = self.outcome(propagate(self.game, self.controller(policy)))
        search = self.calibrate(search, safe)
        return PlanState(policy.replace(unit=search.policy.unit), safe, search)

    def step(self, state: PlanState, index: Array) -> tuple[PlanState, Metrics]:
        unused_key = jax.random.key(0)
        search = self.improve(state.search, self.forecast, unused_key, index, self.updates)

        def consider(best: tuple[Policy, Forecast], share: Array) -> tuple[tuple[Policy, Forecast], None]:
            policy = optax.incremental_update(search.policy, best[0], share)
            outcome = self.outcome(propagate(self.game, self.controller(policy)))
            better = outcome.accepted & (~best[1].accepted | (outcome.reward > best[1].reward))
            return choose(better, (policy, outcome), best), None

        # An iterate beyond a tipping point has no gradient back, but part of the way to it may be safe.
        shares = jnp.array([1, 0.5 ** (1 + index % 8)])
        (policy, outcome), _ = jax.lax.scan(consider, (state.policy, state.outcome), shares)
        return PlanState(policy, outcome, search), self.report(outcome, outcome)

    def result(self, state: PlanState, metrics: Metrics) -> Result:
        rollout = propagate(self.game, self.controller(state.policy))
        return Result(metrics, state.policy, rollout.flow[None], rollout.actions)

    def forecast(self, policy: Policy, key: Array, reach: Array) -> Forecast:
        """The true outcome, which needs no margin."""
        axes = len(self.game.action_limit)

        def dynamics(t: Array, mu: Array, controls: Array) -> Array:
            return self.game.displacements(t, mu, controls[:, :axes])

        return self.outcome(self.roll_out(policy, dynamics, reach))
