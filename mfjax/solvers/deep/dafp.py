"""Deep average-network fictitious play."""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import choice, count, real
from mfjax.meanfield.sampling import roll_out
from mfjax.models import Game, Simulator
from mfjax.parts.followers import Followers, blend, onlookers
from mfjax.parts.imitation import cross_entropy
from mfjax.parts.networks import NetworkPolicy, fit, trainable
from mfjax.parts.q_learning import flatten
from mfjax.parts.q_settings import MANY_SAMPLES, Learner
from mfjax.parts.reservoir import Reservoir, Tally
from mfjax.parts.sights import as_one_batch, first_variables, scorer
from mfjax.parts.whitening import decayed_whitened
from mfjax.solvers.deep.base import GreedySolver


class Average(NamedTuple):
    """What fits the average network. Its parameters are the crowd's policy."""

    reservoir: Reservoir | Tally
    opt_state: Any


class DAFPState(NamedTuple):
    key: Array
    learner: Learner
    crowd: Followers
    average: Average


class DAFP(GreedySolver):
    """Deep average-network fictitious play (Laurière et al., ICML 2022).

    Iteration k learns a best response to the average policy's flow by DQN, adds its state-action pairs to a
    reservoir, and fits the average policy π̄ to the reservoir by minimising −E log π̄(a|s).

    With `anticipation` η, the response is to (1 − η) μ̄ + η μ^{last response}, as in neural fictitious
    self-play (Heinrich and Silver, 2016).
    """

    learns_optimal: ClassVar[bool] = True
    as_published: ClassVar[dict[str, Any]] = GreedySolver.as_published | {
        "average_updates": 2000,
        "average_learning_rate": 1e-3,
        "average_anneal": 0.0,
        "anticipation": 0.0,
        "response_samples": 1024,
    }
    defaults: ClassVar[dict[str, Any]] = GreedySolver.defaults | {"response_samples": 1024, "dueling": False}
    if_pooled: ClassVar[dict[str, Any]] = MANY_SAMPLES | {
        "response_samples": 4096,
        "dueling": True,
        "optimizer": decayed_whitened,
    }

    iterations: int = count(default=2000, low=0)
    rounds: int = count(default=1)
    learning_rate: float = real(default=1e-3, above=0)
    dueling: bool = choice(False, True, default=None)
    """Whether the network's head is split into a value and advantages. By default it is if agents are
    pooled."""
    anneal: float = real(default=0.75, low=0, high=1)
    """The share of the learning rate that is lost over the run. Keep it below 1, since a response that stops
    learning piles ever more mass in one place."""
    anticipation: float = real(default=0.04, low=0, high=1)
    """The share of the crowd that a response expects to play the last response, which damps cycles."""
    response_samples: int = count(default=None)
    """Transitions of each best response for the reservoir: 4,096 if agents are pooled, or else 1,024."""
    capacity: int = count(default=2_000_000)
    """The size of the reservoir. Where agents are pooled it only counts them, and so has room for all."""
    average_updates: int = count(default=6)
    """Gradient steps on the average network in an iteration."""
    average_learning_rate: float = real(default=1e-3, above=0)
    """The rate of the average network's optimiser."""
    average_anneal: float = real(default=1.0, low=0, high=1)
    """The share of the average network's learning rate that is lost over the run."""

    def validate(self) -> None:
        super().validate()
        self.require(
            self.offered < 2**31, "the reservoir counts to 2^31: lower iterations or response_samples"
        )

    @property
    def offered(self) -> int:
        """How many transitions the reservoir sees in the whole run."""
        return self.iterations * self.num_paths * self.demonstrated

    @property
    def demonstrated(self) -> int:
        """The transitions of one response in one history."""
        episodes = self.episodes_for(self.response_samples, self.num_paths)
        return episodes * self.episode_length * self.game.num_populations

    def items(self, transitions: int) -> int:
        """The reservoir's items for so many transitions. If the policy watches, an item is a history."""
        return math.ceil(transitions / self.demonstrated) if self.watches else transitions

    @property
    def average_optimizer(self) -> optax.GradientTransformation:
        return self.build_optimizer(
            self.average_learning_rate, self.average_anneal, self.iterations * self.average_updates
        )

    def empty_reservoir(self, policy: NetworkPolicy, crowd: Followers, key: Array) -> Reservoir | Tally:
        if self.pooled:
            game = cast(Game, self.game)
            return Tally(
                jnp.zeros((game.periods, game.num_populations, game.num_states, game.num_actions), int)
            )
        batch = jax.eval_shape(lambda: self.demonstrate(policy, crowd, key))
        return Reservoir.empty(batch, max(1, self.items(min(self.capacity, self.offered))))

    def demonstrate(self, response: NetworkPolicy, crowd: Followers, key: Array) -> Any:
        """Situations and actions of agents who follow `response` in the crowd.

        In a stationary game they start in the response's own law. The share `coverage` start in the crowd's
        and show the way there, or else responses that each stay in one place would average to "never move".
        """
        game, agents, law = self.game, self.episodes_for(self.response_samples, self.num_paths), None
        if game.is_stationary:
            settled = self.gather(response, jax.random.fold_in(key, 2)).fields
            law = blend(settled, crowd.fields, self.coverage).mu[0]

        def examples(game: Simulator, fields: Any, key: Array, first: Array | int = 0) -> Any:
            def behaviour(t: Array, population: Array, state: Any) -> tuple[Array, None]:
                if crowd.sights is None:
                    return response.probabilities(game, t, population, state), None
                return jnp.exp(watching.log_policy(game, t, first + population, state)), None

            episodes = roll_out(game, behaviour, key, agents, fields, steps=self.episode_steps, law=law)
            return flatten(game, episodes, episodes.actions)

        if crowd.sights is None:
            return examples(game, crowd.fields, key)
        watching = onlookers(game, response, crowd)
        return *crowd.sights.in_each(game, examples, crowd.fields, key), crowd.sights.seen.view

    def absorb(
        self, policy: NetworkPolicy, average: Average, examples: Any, key: Array
    ) -> tuple[NetworkPolicy, Average]:
        """Add `examples` to the reservoir and refit the average `policy`."""

        def loss(params: Any, batch: tuple) -> Array:
            situations, actions, sights = as_one_batch(self.game, *batch)
            shares = actions if self.pooled else jax.nn.one_hot(actions, self.game.num_actions)
            return cross_entropy(
                self.game, scorer(policy.network, params, self.game, sights), situations, shares
            )

        add_key, sample_key = jax.random.split(key)
        reservoir = average.reservoir.add(add_key, examples)
        batches = reservoir.sample(sample_key, (self.average_updates, self.items(self.batch_size)))
        params, opt_state = fit(loss, self.average_optimizer, policy.params, average.opt_state, batches)
        return policy.replace(params=params), Average(reservoir, opt_state)

    def init(self, key: Array) -> DAFPState:
        key, q_key, average_key, crowd_key = jax.random.split(key, 4)
        network = self.q_network.clone(dueling=False)
        # Temperature 1, as in the fit: at any other, the policy played would not be the average.
        policy = self.policy_of(network, first_variables(network, average_key, self.game), jnp.ones(()))
        policy = self.first_policy(policy, average_key)
        crowd = self.gather(policy, crowd_key)
        average = Average(
            self.empty_reservoir(policy, crowd, key), self.average_optimizer.init(trainable(policy.params))
        )
        return DAFPState(key, self.q_learning.first_learner(q_key), crowd, average)

    def update(self, state: DAFPState, iteration: Array) -> DAFPState:
        key, response_key, learn_key, play_key, fit_key, crowd_key = jax.random.split(state.key, 6)
        last = self.q_policy(state.learner)
        responders = (
            onlookers(self.game, last, state.crowd) if self.watches else self.gather(last, response_key)
        )
        towards = partial(blend, state.crowd.fields, responders.fields)
        anticipated = towards(self.anticipation * self.damping(state.crowd.fields, towards(1e-3)))
        learner = self.learn(state, anticipated, responders, learn_key)
        examples = self.demonstrate(self.q_policy(learner), state.crowd, play_key)
        policy, average = self.absorb(state.crowd.policy, state.average, examples, fit_key)
        # Sampled actions cannot be NaN, so a failed response must be passed on by hand.
        failed = jnp.isnan(optax.tree.sum(trainable(learner.params)))
        policy = jax.tree.map(lambda leaf: jnp.where(failed, jnp.nan, leaf).astype(leaf.dtype), policy)
        return DAFPState(key, learner, self.gather(policy, crowd_key), average)
