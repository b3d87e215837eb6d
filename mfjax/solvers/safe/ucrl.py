"""Safe-M³-UCRL: safe control while the dynamics are learnt."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.control.rollout import Rollout, propagate, sample_agents
from mfjax.solvers.base import Metrics
from mfjax.solvers.safe.model import Experience, Model
from mfjax.solvers.safe.planning import Forecast, PlanState, Policy, SafeSolver
from mfjax.solvers.safe.regression import BayesianRegression


class LearnerState(PlanState):
    belief: Any
    """The model's."""
    data: Experience
    """With a leading axis of episodes."""
    key: Array


class SafeUCRL(SafeSolver[LearnerState]):
    """Learn to steer a population under unknown dynamics, and keep a constraint in every episode.

    With a model of mean m and epistemic deviation Σ, each episode solves

        max over π and η ∈ [−1, 1] of Σ_t r_t   under   f̃ = m + βΣη
        subject to   h(μ̃_t) ≥ margin_t for t = 1..T

    and executes the plan only if it passes that test. Otherwise the last accepted policy runs again.
    Episode 0 runs the safe policy. With `constraint=None` this is M³-UCRL.

    Source: Jusup et al., "Safe Model-Based Multi-Agent Mean-Field Reinforcement Learning", AAMAS 2024.
    """

    episodes: int = count(default=60)
    agents: int = count(default=1)
    """Representative agents whose moves are observed."""
    model: Model = BayesianRegression()
    beta: float = real(default=1.0, low=0)
    """Optimism."""
    caution: float = real(default=3.0, low=0)
    """The margin, in root-mean-square gaps between h(μ̃_t) and h under drifts drawn from the model."""
    lipschitz: float | None = real(default=None, low=0)
    """L_h. If given, the margin is the paper's L_h·C_{n,t} instead."""
    probing: float = real(default=0.5, low=0)
    """The noise that a representative agent adds to its own actions, as a share of their limit."""
    rounds: int = count(default=2)
    """Rounds of `updates` gradient steps, and so candidates tested, in an episode."""
    planning_draws: int = count(default=2)
    """Drifts drawn afresh for each gradient step."""
    test_draws: int = count(default=32)
    """Drifts drawn afresh for an episode's acceptance test."""

    @property
    def num_steps(self) -> int:
        return self.episodes

    def validate(self) -> None:
        message = "model must be BayesianRegression(), Ensemble() or another Model, got {!r}"
        self.require(isinstance(self.model, Model), message, self.model)
        super().validate()

    def init(self, key: Array) -> LearnerState:
        policy_key, model_key, key = jax.random.split(key, 3)
        start = self.start(policy_key)
        _, episode = jax.eval_shape(self._execute, start.policy, key)
        data = jax.tree.map(lambda leaf: jnp.zeros((self.episodes, *leaf.shape), leaf.dtype), episode)
        return LearnerState(start.policy, start.search, self.model.init(self.game, model_key), data, key)

    def step(self, state: LearnerState, index: Array) -> tuple[LearnerState, Metrics]:
        plan_key, execute_key, fit_key = jax.random.split(jax.random.fold_in(state.key, index), 3)
        forecaster = functools.partial(self.forecast, belief=state.belief, draws=self.planning_draws)
        examiner = functools.partial(self.forecast, belief=state.belief, draws=self.test_draws)
        planned, forecast = self.plan(
            state, forecaster, examiner, plan_key, index, self.rounds, ready=index > 0
        )

        rollout, episode = self._execute(planned.policy, execute_key)
        data = jax.tree.map(lambda old, new: old.at[index].set(new), state.data, episode)
        belief = self.model.fit(self.game, state.belief, data, index + 1, fit_key)

        truth = self.outcome(rollout)
        covered = jnp.abs(forecast.slack - truth.slack) <= jnp.sqrt(forecast.squared_margin)
        metrics = self.report(truth, forecast) | {"coverage": covered.mean(dtype=float)}
        return planned.replace(belief=belief, data=data), metrics

    def forecast(self, policy: Policy, key: Array, belief: Any, draws: int) -> Forecast:
        """The hallucinated outcome of `policy` and its margin. It never reads the true drift."""
        game, model = self.game, self.model
        controller, predict = self.controller(policy, hallucinate=True), model.predictor(game, belief)
        actions = len(game.action_limit)

        def hallucinated(mu: Array, controls: Array) -> Array:
            mean, deviation = predict(mu, controls[:, :actions])
            return mean + self.beta * deviation * controls[:, actions:]

        if self.constraint is None:
            return self.outcome(propagate(game, controller, hallucinated))
        if self.lipschitz is not None:
            rollout = propagate(game, controller, hallucinated)
            _, deviations = jax.vmap(predict)(rollout.seen, rollout.actions)
            margin = self.lipschitz * accumulated_uncertainty(rollout.seen, deviations)
            hoped = self.outcome(rollout)
            return hoped.replace(squared_margin=hoped.squared_margin + margin[:, None] ** 2)

        drawn = model.draw(game, belief, key, draws)

        def outcome_in(world: Array) -> Forecast:
            """World 0 is the hallucinated one. One loop over all worlds compiles the rollout only once."""
            drift = jax.tree.map(lambda leaf: leaf[world - 1], drawn)

            def plausible(mu: Array, controls: Array) -> Array:
                return model.displacements(game, drift, mu, controls[:, :actions])

            dynamics = functools.partial(jax.lax.cond, world == 0, hallucinated, plausible)
            return self.outcome(propagate(game, controller, dynamics))

        worlds = jax.lax.map(outcome_in, jnp.arange(1 + len(jax.tree.leaves(drawn)[0])))
        # Gaps are measured from the hallucinated path, so whatever η gains in h it pays for in margin.
        gaps = worlds.slack[1:] - worlds.slack[0]
        return Forecast(worlds.reward[0], worlds.slack[0], self.caution**2 * jnp.mean(gaps**2, axis=0))

    def _execute(self, policy: Policy, key: Array) -> tuple[Rollout, Experience]:
        rollout = propagate(self.game, self.controller(policy))
        moves = sample_agents(self.game, rollout, key, self.agents, self.probing)
        return rollout, Experience.of(self.game, rollout, moves)


def accumulated_uncertainty(masses: Array, deviations: Array) -> Array:
    """[T]: C_t = Σ_{i ≤ t} Σ_k μ_ik ‖Σ(z_ik)‖, for `masses` [T, S] and `deviations` [T, S, D]."""
    return jnp.cumsum(jnp.sum(masses * jnp.linalg.norm(deviations, axis=-1), axis=-1))
