"""What a learner's model expects of a policy: hopefully for the plan, and soberly for the test."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.control import CellLaws, Dynamics, Rollout
from mfjax.meanfield.unroll import unroll
from mfjax.parts.barrier import Forecast, Forecaster
from mfjax.parts.steering import SafePolicy
from mfjax.solvers.safe.state import LearnerState
from mfjax.solvers.safe.trust import reserve_of

if TYPE_CHECKING:
    from mfjax.solvers.safe.ucrl import SafeUCRL

_STIFFNESS = 300.0
"""The weight of the plan's penalty for crowds near the ceiling, in units of the reward gained so far."""


class Prediction(NamedTuple):
    rollout: Rollout
    """Under the model's mean drift."""
    slack: Array
    """[T, C]: of that rollout."""
    drawn_slacks: Array
    """[J, T, C]: under J drifts drawn from the model."""


class Outlook:
    """For one episode, whose test uses the drifts that `key` draws."""

    def __init__(self, solver: SafeUCRL, state: LearnerState, key: Array) -> None:
        game, anchor = solver.game, state.record.anchor
        self._solver, self._state = solver, state
        self._predictor = solver.model.predictor(game, state.belief)
        self._drifts = solver.model.draw(game, state.belief, key, solver.test_draws)
        # Σ [T, S, D] is taken along the anchor's episode, which the plan stays close to.
        steps = jnp.arange(game.horizon), anchor.rollout.seen, anchor.rollout.actions
        _, self._deviations = jax.vmap(self._predictor)(*steps)
        self.of_anchor = self.predict(anchor.policy)
        progress = jnp.minimum(state.episodes / solver.episodes, 1)
        self.reserve = reserve_of(state.record.safe.slack, state.trust, state.noise, solver.caution, progress)

    def predict(self, policy: SafePolicy) -> Prediction:
        """All rollouts advance together. As in `_amid`, the drawn drifts read the crowd of the mean's."""
        solver, game = self._solver, self._solver.game

        def dynamics(t: Array, mu: Array, actions: Array) -> Array:
            drawn = jax.vmap(solver.model.displacements, (None, 0, None, None, 0))
            others = drawn(game, self._drifts, t, mu[0], actions[1:])
            return jnp.concatenate([self._mean(t, mu[0], actions[0])[None], others])

        count = 1 + len(jax.tree.leaves(self._drifts)[0])
        laws = CellLaws(game, game.carrier(), dynamics, jnp.tile(self._state.start, (count, 1)))
        _, (flows, seen, actions) = unroll(game, laws, solver.controller(policy))
        flows = jnp.concatenate([laws.initial[None], flows])
        slacks = jax.vmap(solver.slack, 1)(flows)
        mean = Rollout(flows[:, 0], seen, actions, game.rewards(flows[:, 0], actions))
        return Prediction(mean, slacks[0], slacks[1:])

    def papers_margin(self) -> Array | None:
        """[T, 1]: L_h·C_t, if the solver has a `lipschitz`."""
        if self._solver.lipschitz is None:
            return None
        masses = self._state.record.anchor.rollout.seen
        return self._solver.lipschitz * accumulated_uncertainty(masses, self._deviations)[:, None]

    def forecaster(self) -> Forecaster:
        """What the plan is improved on: the hallucinated outcome, less the model's error on the anchor."""
        solver, state, record = self._solver, self._state, self._state.record
        offset = record.anchor.slack - self.of_anchor.slack - self.reserve
        bias = record.anchor.rollout.flow - self.of_anchor.rollout.flow
        penalty = _STIFFNESS * jnp.abs(record.gain(record.anchor)) / solver.game.horizon

        def forecast(policy: SafePolicy, key: Array, reach: Array) -> Forecast:
            run = functools.partial(solver.roll_out, policy, reach=reach, start=state.start)
            rollout = run(self._mean, optimism=solver.beta * self._deviations)  # f̃ = m + βΣη
            hoped = solver.outcome(rollout.flow, rollout.rewards)
            squared_margin = hoped.squared_margin
            if (margin := self.papers_margin()) is not None:
                squared_margin += margin**2
            elif solver.planning_draws:
                drifts = solver.model.draw(solver.game, state.belief, key, solver.planning_draws)
                drawn = jax.lax.map(lambda drift: solver.slack(run(self._amid(rollout, drift)).flow), drifts)
                squared_margin += solver.caution**2 * jnp.mean((drawn - hoped.slack) ** 2, axis=0)
            above = jnp.maximum((rollout.flow + bias) / state.trust.ceiling - 0.97, 0)
            crowding = jnp.sum((rollout.flow * above**2)[:-1])
            return Forecast(hoped.reward - penalty * crowding, hoped.slack + offset, squared_margin)

        return forecast

    def _mean(self, t: Array, mu: Array, actions: Array) -> Array:
        return self._predictor(t, mu, actions)[0]

    def _amid(self, rollout: Rollout, drift: Any) -> Dynamics:
        """A drawn drift that reads the crowd of `rollout`.

        If it read its own, a draw could feed on itself, and then not even the smallest step would pass.
        """
        displacements = functools.partial(self._solver.model.displacements, self._solver.game, drift)
        return lambda t, _, actions: displacements(t, rollout.seen[t], actions)


def accumulated_uncertainty(masses: Array, deviations: Array) -> Array:
    """[T]: C_t = Σ_{i ≤ t} Σ_k μ_ik ‖Σ(z_ik)‖, for `masses` [T, S] and `deviations` [T, S, D]."""
    return jnp.cumsum(jnp.sum(masses * jnp.linalg.norm(deviations, axis=-1), axis=-1))
