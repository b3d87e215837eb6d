"""Deep average-network fictitious play."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield.sampling import roll_out
from mfjax.numerics import mask
from mfjax.parts.followers import Followers, blend
from mfjax.parts.networks import ActionScores, NetworkPolicy, fit, trainable
from mfjax.parts.q_learning import Learner, flatten
from mfjax.parts.reservoir import Reservoir
from mfjax.solvers.deep.base import GreedySolver


class Average(NamedTuple):
    """What fits the average network. Its parameters are the crowd's policy."""

    reservoir: Reservoir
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
    }

    iterations: int = count(default=2000, low=0)
    rounds: int = count(default=1)
    learning_rate: float = real(default=1e-3, above=0)
    anneal: float = real(default=0.75, low=0, high=1)
    """Not to 0: a response that stops learning piles ever more mass in one place."""
    anticipation: float = real(default=0.04, low=0, high=1)
    """The share of the crowd that a response expects to play the last response, which damps cycles."""
    response_samples: int = count(default=1024)
    """Transitions of each best response that are offered to the reservoir."""
    capacity: int = count(default=2_000_000)
    """The size of the reservoir."""
    average_updates: int = count(default=6)
    """Gradient steps on the average network in an iteration."""
    average_learning_rate: float = real(default=1e-3, above=0)
    """The rate of the average network's optimiser."""
    average_anneal: float = real(default=1.0, low=0, high=1)
    """The share of that rate that is lost over the run."""

    def validate(self) -> None:
        super().validate()
        self.require(
            self.offered < 2**31, "the reservoir counts to 2^31: lower iterations or response_samples"
        )

    @property
    def offered(self) -> int:
        """How many transitions the reservoir sees in the whole run."""
        episodes = self.iterations * self.episodes_for(self.response_samples)
        return episodes * self.episode_length * self.game.num_populations

    @property
    def average_optimizer(self) -> optax.GradientTransformation:
        return self.build_optimizer(
            self.average_learning_rate, self.average_anneal, self.iterations * self.average_updates
        )

    def demonstrate(self, response: NetworkPolicy, crowd: Followers, key: Array) -> Any:
        """Situations and actions of agents who follow `response` in the crowd.

        In a stationary game they start in the response's own law. The share `coverage` start in the crowd's
        and show the way there, or else responses that each stay in one place would average to "never move".
        """
        game, agents, law = self.game, self.episodes_for(self.response_samples), None
        if game.is_stationary:
            settled = self.gather(response, jax.random.fold_in(key, 2)).fields
            law = blend(settled, crowd.fields, self.coverage).mu[0]

        def behaviour(*situation: Any) -> tuple[Array, None]:
            return response.probabilities(game, *situation), None

        episodes = roll_out(game, behaviour, key, agents, crowd.fields, steps=self.episode_steps, law=law)
        return flatten(game, episodes, episodes.actions)

    def absorb(
        self, policy: NetworkPolicy, average: Average, examples: Any, key: Array
    ) -> tuple[NetworkPolicy, Average]:
        """Add `examples` to the reservoir and refit the average `policy`."""
        import distrax  # Here, as it takes a second to load.

        def cross_entropy(params: Any, batch: tuple) -> Array:
            situations, actions = batch
            logits = policy.network.of_batch(params, self.game, situations).T
            legal = jax.vmap(self.game.legal)(situations[-1])
            return -distrax.Categorical(mask(logits, legal)).log_prob(actions)

        add_key, sample_key = jax.random.split(key)
        reservoir = average.reservoir.add(add_key, examples)
        batches = reservoir.sample(sample_key, (self.average_updates, self.batch_size))
        params, opt_state = fit(
            cross_entropy, self.average_optimizer, policy.params, average.opt_state, batches
        )
        return policy.replace(params=params), Average(reservoir, opt_state)

    def init(self, key: Array) -> DAFPState:
        key, q_key, average_key, crowd_key = jax.random.split(key, 4)
        network = ActionScores(self.network, dueling=False)
        # Temperature 1, as in the fit: at any other, the policy played would not be the average.
        variables = network.first_variables(average_key, self.game)
        policy = NetworkPolicy(network, variables, jnp.ones(()), self.game.periods)
        crowd = self.gather(policy, crowd_key)
        batch = jax.eval_shape(lambda: self.demonstrate(policy, crowd, key))
        reservoir = Reservoir.empty(batch, max(1, min(self.capacity, self.offered)))
        average = Average(reservoir, self.average_optimizer.init(trainable(policy.params)))
        return DAFPState(key, self.q_learning.first_learner(q_key), crowd, average)

    def update(self, state: DAFPState, iteration: Array) -> DAFPState:
        key, response_key, learn_key, play_key, fit_key, crowd_key = jax.random.split(state.key, 6)
        responders = self.gather(self.q_policy(state.learner), response_key)
        anticipated = blend(state.crowd.fields, responders.fields, self.anticipation)
        learner = self.learn(state, anticipated, responders, learn_key)
        examples = self.demonstrate(self.q_policy(learner), state.crowd, play_key)
        policy, average = self.absorb(state.crowd.policy, state.average, examples, fit_key)
        # Sampled actions cannot be NaN, so a failed response must be passed on by hand.
        failed = jnp.isnan(optax.tree.sum(trainable(learner.params)))
        policy = jax.tree.map(lambda leaf: jnp.where(failed, jnp.nan, leaf).astype(leaf.dtype), policy)
        return DAFPState(key, learner, self.gather(policy, crowd_key), average)
