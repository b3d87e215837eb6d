"""Safe control when the dynamics are known."""

import jax
from jax import Array

from mfjax.config import count
from mfjax.control.rollout import propagate
from mfjax.solvers.base import Metrics
from mfjax.solvers.safe.planning import Forecast, PlanState, Policy, SafeSolver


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
        return self.start(key)

    def step(self, state: PlanState, index: Array) -> tuple[PlanState, Metrics]:
        unused_key = jax.random.key(0)
        state, forecast = self.plan(state, self.forecast, self.forecast, unused_key, index, rounds=1)
        return state, self.report(forecast, forecast)

    def forecast(self, policy: Policy, key: Array | None = None) -> Forecast:
        """The true outcome, which needs no margin."""
        return self.outcome(propagate(self.game, self.controller(policy)))
