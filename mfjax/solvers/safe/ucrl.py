"""Safe-M³-UCRL: safe control while the dynamics are learnt."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield.control import Rollout, propagate, run_fleet, sample_agents
from mfjax.models import ControlEnvironment
from mfjax.parts.barrier import Forecast
from mfjax.parts.dynamics.model import Episode, Model, Observation
from mfjax.parts.dynamics.regression import BayesianRegression
from mfjax.parts.steering import SafePolicy
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.safe.anchor import Anchor, Record, Trial
from mfjax.solvers.safe.noise import Noise, fluctuation
from mfjax.solvers.safe.outlook import Outlook
from mfjax.solvers.safe.planning import SafeSolver, choose
from mfjax.solvers.safe.state import LearnerState
from mfjax.solvers.safe.stepping import Examiner, reined_in
from mfjax.solvers.safe.trust import Trust, floor_of


class SafeUCRL(SafeSolver[LearnerState]):
    """Learn to steer a population under unknown dynamics, and keep a constraint in every episode.

    With a model of mean m and epistemic deviation Σ, each episode improves a plan for

        max over π and η ∈ [−1, 1] of Σ_t r_t   under   f̃ = m + βΣη
        subject to   h(μ̃_t) ≥ margin_t for t = 1..T

    It then steps from the last policy seen to be safe towards that plan, only as far as the errors of its
    earlier forecasts allow. It starts from the safe policy. With `constraint=None` this is M³-UCRL.

    Source: Jusup et al., "Safe Model-Based Multi-Agent Mean-Field Reinforcement Learning", AAMAS 2024.

    Examples:
        >>> import jax, mfjax
        >>> swarm = mfjax.make("swarm", cells=10, horizon=5)
        >>> config = mfjax.SafeUCRL(swarm, mfjax.MinEntropy(0.9), episodes=3)
        >>> slack = mfjax.train(config, jax.random.key(0)).metrics["slack"]
        >>> slack.shape, bool(slack.min() >= 0)  # No episode broke the constraint.
        ((3,), True)
    """

    episodes: int = count(default=60)
    """The number of episodes to run and learn from."""
    agents: int = count(default=1)
    """The number of representative agents, whose single moves the learner observes."""
    model: Model = BayesianRegression()
    """The statistical model that learns the drift: `BayesianRegression` or `Ensemble`."""
    beta: float = real(default=1.0, low=0)
    """β, the optimism: how many of the model's deviations a plan may assume to fall in its favour."""
    caution: float = real(default=3.0, low=0)
    """A factor on the margin by which a plan must keep the constraint. More is safer and slower."""
    lipschitz: float | None = real(default=None, low=0)
    """L_h, the most that h changes for a unit change in the distribution. If it is given, the model's part of
    the margin is the paper's: L_h times the model's accumulated uncertainty C_{n,t}."""
    probing: float = real(default=0.5, low=0)
    """The noise that a representative agent adds to its own actions, as a share of their limit."""
    rounds: int = count(default=2)
    """The number of rounds in an episode, each of `updates` gradient steps."""
    planning_draws: int = count(default=0, low=0)
    """The number of drifts drawn from the model for each gradient step, so that the plan also avoids what the
    model is unsure of."""
    test_draws: int = count(default=8)
    """The number of drifts drawn from the model to test a policy before it runs."""
    fleet: int | None = count(default=None)
    """The population's size, if it is finite. The margin then covers its fluctuation."""

    @property
    def num_steps(self) -> int:
        return self.episodes

    def validate(self) -> None:
        kind = type(self.game).__name__
        needed = f"game must be a control environment, such as swarm or vehicles, got {kind}"
        self.require(isinstance(self.game, ControlEnvironment), needed)
        message = "model must be BayesianRegression(), Ensemble() or another Model, got {!r}"
        self.require(isinstance(self.model, Model), message, self.model)
        super().validate()

    def init(self, key: Array) -> LearnerState:
        policy_key, model_key, key = jax.random.split(key, 3)
        game, (policy, search) = self.game, self.start(policy_key)
        # Nothing has been observed yet, so these only fix the shapes.
        flow, blank = jnp.tile(game.start(), (game.horizon + 1, 1)), jnp.zeros_like(search.squared_margin)
        actions = jnp.zeros((*flow[1:].shape, len(game.action_limit)))
        anchor = Anchor(policy, Rollout(flow, flow[1:], actions, blank[:, 0]), blank)
        return LearnerState(
            record=Record.of(anchor),
            trial=Trial.again(anchor, blank),
            trust=Trust.initial(policy.unit),
            noise=Noise(jnp.asarray(1 / self.fleet if self.fleet else 0, float), blank, blank),
            search=search,
            belief=self.model.init(game, model_key),
            start=game.start(),
            episodes=jnp.zeros((), int),
            violations=jnp.zeros((), int),
            stranded=jnp.zeros((), bool),
            key=key,
        )

    def step(self, state: LearnerState, index: Array) -> tuple[LearnerState, Metrics]:
        asked = self.ask(state)
        told, metrics = self.tell(asked, self.simulate(asked.trial.policy, state.key_for(1)))
        # With nothing safe to run, there is no episode.
        return told, metrics | {
            name: jnp.where(state.stranded, jnp.nan, metrics[name]) for name in ("reward", "slack")
        }

    def result(self, state: LearnerState, metrics: Metrics) -> Result:
        """The anchor as it was observed. If no policy was safe, the policy and its actions are NaN."""
        anchor = state.record.anchor
        kept = choose(state.stranded, optax.tree.scale(jnp.nan, anchor), anchor)
        return Result(metrics, self.revived(kept.policy), anchor.rollout.flow[None], kept.rollout.actions)

    def simulate(self, policy: SafePolicy, key: Array) -> Observation:
        """One episode of the true system. Nothing else here reads its drift."""
        game, controller, (fleet_key, key) = self.game, self.controller(policy), jax.random.split(key)
        rollout = (
            run_fleet(game, controller, fleet_key, self.fleet)[0]
            if self.fleet
            else propagate(game, controller)
        )
        moves = sample_agents(game, rollout, key, self.agents, self.probing)
        return Observation(
            rollout.flow, jnp.asarray(game.grid.centres)[moves.cells], moves.actions, moves.landings
        )

    def ask(self, state: LearnerState) -> LearnerState:
        """Plan, and put the next episode's policy in `trial`."""
        plan_key, test_key = state.key_for(4), state.key_for(0)
        # Episode 1 repeats episode 0, to measure the system's own noise. What caused a violation was
        # beyond forecasting, and may be anywhere, so none is risked again.
        exploring = (state.episodes > 1) & (state.violations == 0)
        outlook, updates = Outlook(self, state, test_key), self.rounds * self.updates
        search = self.improve(
            state.search, outlook.forecaster(), plan_key, state.episodes, updates, exploring
        )

        anchor, trust = state.record.anchor, state.trust
        floor = floor_of(anchor.slack, trust, state.noise, self.caution)
        examiner = Examiner(
            outlook, anchor, trust, floor, self.caution, self.game.action_limit, self.constraint is not None
        )
        last_share = jnp.where(state.trial.is_repeat, 1, state.trial.share)
        trial = examiner.longest_step(search.policy, jnp.minimum(4 * last_share, 1), exploring)
        search = reined_in(search, anchor, trial, outlook.reserve)
        # Where episodes repeat exactly, staying has no risk at all.
        trial = choose(
            trust.is_worth(trial, state.record) | (state.noise.grain > 0), trial, Trial.again(anchor, floor)
        )

        _, slack, drawn_slacks = outlook.of_anchor
        prior = Forecast(trial.forecast.reward, slack, self.caution**2 * drawn_slacks.var(axis=0))
        trial = trial.replace(forecast=choose(state.episodes == 0, prior, trial.forecast))
        return state.replace(search=search, trial=trial)

    def tell(self, state: LearnerState, observed: Observation) -> tuple[LearnerState, Metrics]:
        """Learn from an episode of the `trial` policy. Also its row of metrics."""
        trial, flow, seen = state.trial, observed.flow, self._seen(observed)
        actions = jax.vmap(self.controller(trial.policy))(jnp.arange(self.game.horizon), seen)
        rollout = Rollout(flow, seen, actions, self.game.rewards(flow, actions))
        truth = self.outcome(rollout.flow, rollout.rewards)
        covered = jnp.abs(truth.slack - trial.forecast.slack) <= jnp.sqrt(trial.forecast.squared_margin)
        metrics = self.report(truth, trial.forecast)
        metrics |= {"coverage": covered.mean(dtype=float), "step_size": trial.size[-1]}

        state = choose(state.episodes == 0, self._calibrated(state, rollout, truth), state)
        state = state.after(rollout, truth.slack, self.h, self.constraint is not None)
        episode = Episode(observed, seen, actions, state.noise.grain)
        return state.replace(
            belief=self.model.fit(self.game, state.belief, episode, state.key_for(2))
        ), metrics

    def study(self, state: LearnerState, observed: Observation) -> LearnerState:
        """Learn from a logged episode, whose policy is unknown."""
        episode = Episode(observed, self._seen(observed), None, state.noise.grain)
        belief = self.model.fit(self.game, state.belief, episode, state.key_for(2))
        return state.replace(belief=belief, key=state.key_for(3))

    def _calibrated(self, state: LearnerState, rollout: Rollout, truth: Forecast) -> LearnerState:
        """The state in the units that the safe policy's first episode sets, and with that as its anchor."""
        search = state.search.calibrated(truth)
        safe = Anchor(state.policy.replace(unit=search.policy.unit), rollout, truth.slack)
        scale = jnp.maximum(jnp.abs(truth.slack).mean(axis=0), fluctuation(self.h, rollout.flow[-1:], 0.1)[0])
        trial = Trial.again(safe, 0 * truth.slack)
        return state.replace(record=Record.of(safe), trial=trial, trust=Trust.initial(scale), search=search)

    def _seen(self, observed: Observation) -> Array:
        return jax.vmap(self.game.carrier())(jnp.arange(self.game.horizon), observed.flow[:-1])
