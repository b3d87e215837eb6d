"""Safe control when the dynamics are known."""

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
    """Rounds of `updates` gradient steps."""

    @property
    def num_steps(self) -> int:
        return self.iterations

    def validate(self) -> None:
        needed = "game must be a control environment, or a game whose states can be listed, got {}"
        self.require(isinstance(self.game, ControlEnvironment | Game), needed, type(self.game).__name__)
        super().validate()

    def init(self, key: Array) -> PlanState:
        policy, search = self._first_tables() if isinstance(self.game, Game) else self.start(key)
        safe = self.truth(policy)
        search = search.calibrated(safe)
        if isinstance(self.game, Game):  # A state that must stay empty has no slack to be the unit.
            unit = jnp.maximum(search.policy.unit, jnp.abs(self.truth(search.policy).slack).mean(0) / 10)
            search = search.replace(policy=search.policy.replace(unit=unit))
        return PlanState(policy.replace(unit=search.policy.unit), safe, search)

    def step(self, state: PlanState, index: Array) -> tuple[PlanState, Metrics]:
        unused_key = jax.random.key(0)
        search = self.improve(state.search, self.forecast, unused_key, index, self.updates)

        def consider(
            best: tuple[SafePolicy, Forecast], share: Array
        ) -> tuple[tuple[SafePolicy, Forecast], None]:
            policy = optax.incremental_update(search.policy, best[0], share)
            outcome = self.truth(policy)
            better = outcome.accepted & (~best[1].accepted | (outcome.reward > best[1].reward))
            return choose(better, (policy, outcome), best), None

        # An iterate beyond a tipping point has no gradient back, but part of the way to it may be safe.
        shares = jnp.array([1, 0.5 ** (1 + index % 8)])
        (policy, outcome), _ = jax.lax.scan(consider, (state.policy, state.outcome), shares)
        return PlanState(policy, outcome, search), self.report(outcome, outcome)

    def barrier_at(self, progress: Array) -> Array:
        """A table is free to dodge a strong barrier by fits and starts, and then sticks: it gets a tenth."""
        return super().barrier_at(progress) * (0.1 if isinstance(self.game, Game) else 1)

    def result(self, state: PlanState, metrics: Metrics) -> Result:
        if isinstance(self.game, Game):
            table = self._table(state.policy)
            return Result(
                metrics, to_public(self.game, table), exact.forward(self.game, table).swapaxes(0, 1)
            )
        rollout = propagate(self.game, self.controller(state.policy))
        return Result(metrics, self.revived(state.policy), rollout.flow[None], rollout.actions)

    def truth(self, policy: SafePolicy) -> Forecast:
        """The true outcome, which needs no margin."""
        if isinstance(self.game, Game):
            return self._outcome_of(self._table(policy))
        rollout = propagate(self.game, self.controller(policy))
        return self.outcome(rollout.flow, rollout.rewards)

    def forecast(self, policy: SafePolicy, key: Array, reach: Array) -> Forecast:
        """`truth`, in a form that has useful gradients."""
        if isinstance(self.game, Game):
            return self._outcome_of(normalise(policy.weights**2, -2))

        def dynamics(t: Array, mu: Array, controls: Array) -> Array:
            return self.game.displacements(t, mu, controls[:, : len(self.game.action_limit)])

        rollout = self.roll_out(policy, dynamics, reach)
        return self.outcome(rollout.flow, rollout.rewards)

    def _table(self, policy: SafePolicy) -> Array:
        """π ∝ weights², as under a softmax a dropped action would never return. A mere trace counts as 0."""
        table = normalise(policy.weights**2, -2)
        return normalise(jnp.where(table < 1e-6, 0, table), -2)

    def _outcome_of(self, table: Array) -> Forecast:
        flow = finite_gradient(exact.forward(self.game, table))
        return self.outcome(flow, exact.value(self.game, flow, table))

    def _first_tables(self) -> tuple[SafePolicy, Ascent]:
        """The safe policy, and one that also tries every action without a penalty."""
        table, stakes = safe_table(self.game, self.safe_policy), survey(self.game)
        tried = jnp.where(stakes.gaps > 100 * stakes.ordinary, 0, table + 0.1 * self.game.legal_table())
        unit = jnp.ones_like(self.h(exact.start(self.game)))
        safe, first = (
            SafePolicy(odds**0.5 / 3, unit) for odds in (table, tried)
        )  # Small, so steps are long.
        return safe, Ascent.at(first, self.game.horizon)
