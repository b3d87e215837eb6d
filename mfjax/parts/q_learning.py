"""The one Q-learning loop behind all deep solvers. It sees the game only through sampled episodes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mfjax.config import Config, count, flag, real, static
from mfjax.meanfield import rules
from mfjax.meanfield.sampling import Episodes, moves_repeat, roll_out
from mfjax.memory import require_memory
from mfjax.models import Game, MeanField, Simulator
from mfjax.numerics import log_boltzmann, mask, normalise, sum_backwards
from mfjax.parts.floor import floored
from mfjax.parts.networks import MLP, ActionScores, fit, muon, trainable
from mfjax.parts.retrace import Visit, endless_retrace, importance, pick, retrace
from mfjax.parts.sights import Sights, first_variables, scorer, side_by_side
from mfjax.parts.targets import BELLMAN, Munchausen

type Finished = optax.GradientTransformation | optax.MultiSteps
type Optimizer = Finished | Callable[[optax.ScalarOrSchedule], Finished]
Rule = Callable[[Array, Array, Any], Array]
"""(t, population, state) → one number for each action."""


class Learner(NamedTuple):
    params: Any
    opt_state: Any
    spread: Array
    """How much returns have lately differed between episodes."""


class DeepSettings(Config):
    """The fields of the Q-learning that all deep solvers share."""

    spreads_in_unit: ClassVar[float] = 2.0
    """The network's value 1 stands for this many times the spread of returns."""

    game: Simulator

    rounds: int = count(default=1)
    """Rounds in an iteration."""
    samples: int = count(default=8192)
    """Transitions sampled in a round, rounded up to whole episodes."""
    updates: int = count(default=8)
    """Gradient steps in a round."""
    batch_size: int = count(default=1024)
    """Transitions in a gradient step."""
    learning_rate: float = real(default=3e-3, above=0)
    """The optimiser's rate."""
    anneal: float = real(default=1.0, low=0, high=1)
    """The share of the rate that is lost over the run."""
    anneal_power: float = real(default=1.0, above=0)
    """The rate falls as (1 − anneal · progress) to this power."""
    epsilon: float = real(default=0.05, low=0, high=1)
    """The probability of a uniformly random action while sampling."""
    follow_crowd: float = real(default=0.7, low=0, high=1)
    """While learning a best response, the probability of acting like the crowd, which covers more ground."""
    trace_decay: float | None = real(default=0.9, low=0, high=1)
    """λ of the Retrace targets. 0 gives one-step targets. None gives 0.8, or 0.97 if moves are certain."""
    density_floor: float = real(default=1e-3, low=0, high=1)
    """Below this mass over S, training rewards go on linearly, to tame −log μ. Evaluation has no floor."""
    weigh_by_policy: bool = flag(default=False)
    """Weigh each transition by min(1, π/behaviour), or more if its error is small, which tames penalties."""
    normalise: bool = flag(default=True)
    """Centre the rewards of each time and divide them by the spread of returns."""
    dueling: bool = flag(default=True)
    """Split the network's head into a value and advantages."""
    sample_greedily: bool = flag(default=False)
    """Sample ε-greedily in Q, whatever the crowd does."""
    network: nn.Module = static(default=MLP())
    """Maps one feature vector to another; the solver adds a linear head."""
    optimizer: Optimizer = static(default=muon)
    """A function of the rate, such as `optax.adam`, or a finished optimiser, which keeps its own rate."""
    episode_steps: int = count(default=32, low=2, kw_only=True)
    """In a stationary game, the length of a sampled episode."""
    coverage: float = real(default=0.25, low=0, high=1, kw_only=True)
    """In a stationary game, the share of episodes that start at any reached state, however small its mass."""
    settling_steps: int = count(default=128, low=2, kw_only=True)
    """In a stationary game, the steps that particles take. Their law is the mean over the second half."""

    def validate(self) -> None:
        super().validate()
        if not isinstance(self.game, Game):
            self.game.require_horizon(f"Where states cannot be listed, {type(self).__name__}")
        self.require(isinstance(self.network, nn.Module), "network must be a flax.linen module")
        usable = callable(self.optimizer) or isinstance(self.optimizer, Finished.__value__)
        self.require(usable, "optimizer must be an optax optimiser, or a function from the rate to one")
        most = max(self.samples, self.updates * self.batch_size)
        require_memory(32 * most, f"a round of {most:,} transitions")

    @property
    def q_network(self) -> ActionScores:
        return ActionScores(self.network, self.dueling)

    @property
    def episode_length(self) -> int:
        return self.game.horizon or self.episode_steps

    def episodes_for(self, transitions: int, histories: int = 1) -> int:
        """Episodes of each population in each history. Centring rewards needs several."""
        return max(8, math.ceil(transitions / (self.episode_length * self.game.num_populations * histories)))

    def build_optimizer(
        self, learning_rate: float, anneal: float, steps: int
    ) -> optax.GradientTransformation:
        def rate(step: Any) -> Any:
            return learning_rate * (1 - anneal * step / max(steps, 1)) ** self.anneal_power

        built = self.optimizer(rate) if callable(self.optimizer) else self.optimizer
        return optax.GradientTransformation(built.init, built.update)  # type: ignore[arg-type]

    def unit(self, learner: Learner) -> Array:
        """The reward that the network's value 1 stands for."""
        return jnp.where(self.normalise & (learner.spread != 0), self.spreads_in_unit * learner.spread, 1)


class QLearning(NamedTuple):
    """A round samples fresh episodes, computes their targets with θ⁻ = θ, and regresses θ on them."""

    settings: DeepSettings
    optimizer: optax.GradientTransformation
    learns_optimal: bool
    """Whether Q is that of a best response, rather than of the crowd's policy."""
    equation: Callable[[Array], Munchausen] = lambda unit: BELLMAN
    """What Q solves, given the unit of rewards."""
    sights: Sights | None = None
    """The histories that it learns in, if the network watches. Fields then start with an axis of those."""

    def first_learner(self, key: Array) -> Learner:
        params = first_variables(self.settings.q_network, key, self.settings.game)
        return Learner(params, self.optimizer.init(trainable(params)), jnp.zeros(()))

    def q_values(self, params: Any) -> Rule:
        return scorer(self.settings.q_network, params, self.settings.game, self.sights)

    def run_rounds(
        self, learner: Learner, crowd_log_policy: Rule, fields: Any, key: Array, cached_q: Rule | None = None
    ) -> Learner:
        """All `rounds`, in the crowd `fields` [T + 1, ...]. `cached_q` stands in for the network."""

        def one_round(learner: Learner, key: Array) -> tuple[Learner, None]:
            q_values = cached_q or self.q_values(learner.params)

            def sample(
                game: Simulator, fields: Any, key: Array, first: Array | int = 0
            ) -> tuple[Episodes, Any]:
                own_q, own_crowd = (_shifted(rule, first) for rule in (q_values, crowd_log_policy))
                episodes = self.collect(game, own_q, own_crowd, fields, key)
                return episodes._replace(fields=None), self.decay(game, episodes, key)

            if self.sights is None:
                return self.regress(learner, *sample(self.settings.game, fields, key)), None
            episodes, decays = self.sights.in_each(self.settings.game, sample, fields, key)
            episodes, decay = jax.tree.map(side_by_side, episodes), jnp.min(decays)
            return self.regress(learner, episodes, decay), None

        return jax.lax.scan(one_round, learner, jax.random.split(key, self.settings.rounds))[0]

    def collect(
        self, game: Simulator, q_values: Rule, crowd_log_policy: Rule, fields: Any, key: Array
    ) -> Episodes:
        """Episodes, with what their targets need."""
        settings, optimal = self.settings, self.learns_optimal

        def behaviour(t: Array, population: Array, state: Any) -> tuple[Array, Visit]:
            q, crowd = q_values(t, population, state), crowd_log_policy(t, population, state)
            legal = game.legal(state)
            greedy = log_boltzmann(mask(q, legal), 0.0, 0)
            like_crowd = 0 if settings.sample_greedily else settings.follow_crowd if optimal else 1
            usual = like_crowd * jnp.exp(crowd) + (1 - like_crowd) * jnp.exp(greedy)
            odds = (1 - settings.epsilon) * usual + settings.epsilon * normalise(legal.astype(float), 0)
            return odds, Visit(q, greedy if optimal else crowd, odds)

        pay = partial(floored, settings.density_floor) if isinstance(fields, MeanField) else operator.call
        histories = 1 if self.sights is None else len(self.sights.seen.view)
        agents, law = settings.episodes_for(settings.samples, histories), self.starts(fields)
        return roll_out(game, behaviour, key, agents, fields, pay, settings.episode_steps + 1, law)

    def starts(self, fields: Any) -> Array | None:
        """[P, S]: where a stationary game's episodes start. A best response may go where the crowd is thin.

        States that nobody reaches are left out: at γ = 1 the value of a walled-in one would grow for ever.
        """
        game, coverage = self.settings.game, self.settings.coverage
        if not (game.is_stationary and isinstance(game, Game)):
            return None
        reached = jnp.sign(fields.mu[0] + rules.start(game))
        return (1 - coverage) * fields.mu[0] + coverage * normalise(reached, -1)

    def decay(self, game: Simulator, episodes: Episodes, key: Array) -> Array | float:
        """λ. A long trace carries a reward far, but adds up the luck of every move on the way."""
        if self.settings.trace_decay is not None:
            return self.settings.trace_decay
        return jnp.where(moves_repeat(game, episodes, jax.random.fold_in(key, 2)), 0.97, 0.8)

    def regress(self, learner: Learner, episodes: Episodes, decay: Array | float) -> Learner:
        """Fit Q to its `equation`, in the network's units."""
        settings, game, rewards = self.settings, self.settings.game, episodes.rewards
        weights = importance(episodes) if settings.weigh_by_policy else jnp.ones_like(rewards)
        if settings.normalise:  # A shift that depends on time alone changes no policy.
            alike = (0, 2) if game.is_stationary else -1
            rewards -= jnp.average(rewards, alike, weights + 1e-20, keepdims=True)
            returns = sum_backwards(weights * rewards, jnp.full_like(rewards, game.discount))
            spread = jnp.sqrt(jnp.mean(returns**2))
            # A penalty that the policy has learnt to avoid is forgotten sooner than an ordinary peak.
            # A stationary law turns on ratios of rare moves, which a fast-shrinking unit would scramble.
            kept = jnp.where(learner.spread > 100 * spread, 0.8, 0.999 if game.is_stationary else 0.98)
            learner = learner._replace(spread=jnp.maximum(spread, kept * learner.spread))
        unit = settings.unit(learner)
        # Near a pure policy the unit tends to 0, and an exploring action's reward would overflow.
        rewards = jnp.clip(rewards / unit, -1e12, 1e12) if settings.normalise else rewards
        problem = self.equation(unit), episodes._replace(rewards=rewards), game.discount, decay
        if game.is_stationary:
            targets = endless_retrace(*problem, relative=settings.normalise | jnp.equal(game.discount, 1))
            episodes, weights = jax.tree.map(lambda steps: steps[:-1], (episodes, weights))
        else:
            targets = retrace(*problem)
        # A dropped action must be able to come back, so only an error of several units is weighed down.
        errors = jnp.abs(targets - pick(episodes.notes.q, episodes.actions))
        weights = jnp.maximum(weights, 0.3 / jnp.maximum(errors, 1))

        def loss(params: Any, batch: tuple) -> Array:
            situations, (actions, targets, weights) = batch
            q = pick(jax.vmap(self.q_values(params), 0, -1)(*situations), actions, 0)
            return weights * (q - targets) ** 2

        examples = flatten(game, episodes, (episodes.actions, targets, weights))
        batches = jax.tree.map(lambda column: column[self._batch_indices(targets.size)], examples)
        params, opt_state = fit(loss, self.optimizer, learner.params, learner.opt_state, batches)
        return learner._replace(params=params, opt_state=opt_state)

    def _batch_indices(self, size: int) -> np.ndarray:
        # Episodes are fresh and independent, so one fixed shuffle serves every round.
        shuffler, needed = np.random.default_rng(0), self.settings.updates * self.settings.batch_size
        epochs = [shuffler.permutation(size) for _ in range(math.ceil(needed / size))]
        return np.concatenate(epochs)[:needed].reshape(self.settings.updates, self.settings.batch_size)


def _shifted(rule: Rule, first: Array | int) -> Rule:
    return lambda t, population, state: rule(t, first + population, state)


def flatten(game: Simulator, episodes: Episodes, labels: Any) -> tuple[tuple[Array, Array, Any], Any]:
    """Each visit's (t, population, state) and its entry of `labels` [T, P, N, ...], along one axis."""
    step, population, _ = jnp.indices(episodes.actions.shape)
    t = 0 * step if game.is_stationary else step
    return jax.tree.map(
        lambda array: jax.lax.collapse(array, 0, 3), ((t, population, episodes.states), labels)
    )
