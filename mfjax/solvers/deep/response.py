"""Exploitability where states cannot be listed: what a freshly trained best response gains."""

from operator import itemgetter
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count
from mfjax.meanfield.bounds import Estimate
from mfjax.meanfield.policies import Policy
from mfjax.meanfield.sampling import crowd_fields, follow, roll_out
from mfjax.meanfield.stationary import lifetime
from mfjax.models import Game
from mfjax.parts.networks import NetworkPolicy
from mfjax.parts.q_learning import QLearning
from mfjax.parts.q_settings import DeepSettings


class BestResponse(DeepSettings):
    """DQN from scratch against a frozen cloud of particles, scored in a second one."""

    rounds: int = count(default=300)
    particles: int = count(default=100_000, low=2)
    """The size of the two clouds, and the number of scoring episodes."""

    def step_weights(self) -> Array:
        """What each step of a scoring episode counts for.

        In a stationary game, the mean of the second half stands for all steps from there on.
        """
        discount, steps = self.game.discount, self.settling_steps
        if not self.game.is_stationary:
            return discount ** jnp.arange(self.game.periods)
        half, t = steps // 2, jnp.arange(steps)
        shares = jnp.where(t < half, (1 - discount) * discount**t, discount**half / (steps - half))
        return lifetime(cast(Game, self.game)) * shares

    def gain_over(self, policy: Policy, key: Array) -> Estimate:
        game, (crowd_key, network_key, learn_key, score_key) = self.game, jax.random.split(key, 4)

        def cloud(key: Array) -> Any:
            return crowd_fields(game, follow(game, policy), key, self.particles, self.settling_steps)

        # Scored in the cloud that it learnt in, the response would profit from that cloud's noise.
        clouds = jax.lax.map(cloud, jax.random.split(crowd_key))
        fields, scoring_fields = (jax.tree.map(itemgetter(index), clouds) for index in range(2))
        optimizer = self.build_optimizer(self.learning_rate, self.anneal, self.rounds * self.updates)

        def log_policy(*situation: Any) -> Array:
            return jnp.log(policy.probabilities(game, *situation))

        def returns(policy: Policy) -> Array:
            """[N], summed over populations. One key for both policies cancels most of the noise."""
            law = scoring_fields.mu[0] if game.is_stationary else None
            agents = game, follow(game, policy), score_key, self.particles, scoring_fields
            rewards = roll_out(*agents, steps=self.settling_steps, law=law).rewards
            return jnp.sum(self.step_weights()[:, None] * game.weigh(rewards, 1).sum(1), 0)

        dqn = QLearning(self, optimizer, learns_optimal=True)
        learner = dqn.run_rounds(dqn.first_learner(network_key), log_policy, fields, learn_key)
        response = NetworkPolicy(self.q_network, learner.params, jnp.zeros(()), game.periods)
        return Estimate.of(returns(response) - returns(policy))
