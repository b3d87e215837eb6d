"""Deep Munchausen online mirror descent."""

from functools import partial
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, flag, real
from mfjax.models import Game
from mfjax.parts.followers import Followers, forecast, watched_crowds
from mfjax.parts.networks import NetworkPolicy, muon, trainable
from mfjax.parts.q_settings import MANY_SAMPLES, Learner
from mfjax.parts.targets import Munchausen
from mfjax.parts.whitening import whitened
from mfjax.solvers.deep.base import DeepSolver

_WARM_UP = 150
"""How many iterations' worth of regression teach the network the values of an `initial_policy`."""


class Past(NamedTuple):
    """What damps cycles."""

    anchor: Any
    """A running mean of the network's weights."""
    earlier: Any
    before: Any
    """[T + 1, ...]: the crowds of two iterations ago and of one. Where histories are drawn afresh, the
    policies that made them."""


class DMOMDState(NamedTuple):
    key: Array
    learner: Learner
    crowd: Followers
    past: Past


class DMOMD(DeepSolver):
    """Deep Munchausen online mirror descent (Laurière et al., ICML 2022).

    Mirror descent plays the softmax of the sum of all past action values. Here one network Q̌ learns that sum
    from sampled steps, in which the action a in state s earns r and leads to s'.

    Iteration k regresses Q̌ on r + ατ log π(a|s) + Σ_b π(b|s') [Q̌(s', b) − τ log π(b|s')], with π = π^{k−1}
    and rewards from its flow. Then π^k = softmax(Q̌/τ).

    Plain mirror descent spirals outwards in a cyclic game. `optimism` and `anchor_pull` damp that, and move
    no equilibrium.

    Examples:
        >>> import jax, mfjax
        >>> game = mfjax.make("sis", horizon=5)
        >>> result = mfjax.train(mfjax.DMOMD(game, iterations=10), jax.random.key(0))
        >>> mfjax.tabulate(game, result.policy).shape
        (1, 5, 2, 2)
    """

    learns_optimal: ClassVar[bool] = False
    spreads_in_unit: ClassVar[float] = 3.0
    if_pooled: ClassVar[dict[str, Any]] = MANY_SAMPLES | {"optimizer": whitened}
    as_published: ClassVar[dict[str, Any]] = DeepSolver.as_published | {
        "tau": 10.0,
        "alpha": 0.99,
        "policy_floor": 0.0,
        "optimism": 0.0,
        "anchor_pull": 0.0,
    }

    iterations: int = count(default=2000, low=0)
    anneal_power: float = real(default=2.0, above=0)
    epsilon: float = real(default=0.02, low=0, high=1)
    trace_decay: float | None = real(default=None, low=0, high=1)
    density_floor: float = real(default=0.01, low=0, high=1)
    weigh_by_policy: bool = flag(default=True)
    tau: float | None = real(default=None, above=0)
    """τ, the inverse of the step size. By default it is three times the spread of sampled returns."""
    alpha: float = real(default=1.0, low=0, high=1)
    """α, the weight of the previous policy. Below 1 it adds entropy at temperature (1 − α) τ, which puts a
    floor under exploitability."""
    policy_floor: float = real(default=5e-5, low=0, high=1)
    """The least probability inside ατ log π, so that bad actions don't drift to −∞."""
    optimism: float = real(default=4.0, low=0)
    """The most iterations that a forecast of the crowd looks ahead. Learning in it damps cycles."""
    anchor_pull: float = real(default=0.02, low=0, high=1)
    """The share of the way to their running mean, the anchor, that the weights go after an iteration."""
    anchor_rate: float = real(default=0.025, low=0, high=1)
    """The share of the way to the weights that the anchor goes, which falls linearly to 0 over the run."""

    def policy_temperature(self, unit: Array) -> Array | float:
        return 1.0 if self.tau is None else self.tau / unit

    def equation(self, unit: Array) -> Munchausen:
        return Munchausen(self.policy_temperature(unit), self.alpha, self.policy_floor)

    def anchor_step(self, iteration: Array) -> Array:
        """A short run's anchor moves faster, or it would hold the policy near its start."""
        length = max(self.iterations, 1)
        return jnp.clip(50 / length, self.anchor_rate, 1) * (1 - iteration / length)

    def fields_of(self, earlier: NetworkPolicy, before: NetworkPolicy, crowd: Followers) -> tuple[Any, Any]:
        """The exact crowds of two past policies, in the histories of `crowd`. A cloud is not forecast."""
        if crowd.sights is None or self.particles or not isinstance(self.game, Game):
            return crowd.fields, crowd.fields
        histories, both = crowd.sights.circumstances, jax.tree.map(lambda *x: jnp.stack(x), earlier, before)
        fields = jax.lax.map(
            lambda policy: watched_crowds(self.game, policy, histories, None, None).fields, both
        )
        return jax.tree.map(itemgetter(0), fields), jax.tree.map(itemgetter(1), fields)

    def warmed_up(self, learner: Learner, policy: NetworkPolicy, key: Array) -> tuple[Learner, NetworkPolicy]:
        """An imitation knows no values, and learning them on the move would wreck it. So first solve one
        iteration's regression thoroughly, while the crowd stands still."""
        if policy is self.initial_policy:
            return super().warmed_up(learner, policy, key)
        optimizer = muon(optax.linear_schedule(3e-3, 0, _WARM_UP * self.rounds * self.updates))

        def rehearse(trainee: Learner, key: Array) -> tuple[Learner, None]:
            crowd, learning = self.gather(policy, key), self.q_learning._replace(optimizer=optimizer)
            log_policy = partial(crowd.log_policy, self.game)
            trainee = learning._replace(sights=crowd.sights).run_rounds(
                trainee, log_policy, crowd.fields, key
            )
            return trainee._replace(spread=learner.spread), None

        first = Learner(policy.params, optimizer.init(trainable(policy.params)), learner.spread)
        learner = learner._replace(
            params=jax.lax.scan(rehearse, first, jax.random.split(key, _WARM_UP))[0].params
        )
        return learner, self.q_policy(learner)

    def init(self, key: Array) -> DMOMDState:
        state = super().init(key)
        first = state.crowd.policy if self.watches else state.crowd.fields
        return DMOMDState(
            state.key, state.learner, state.crowd, Past(trainable(state.learner.params), first, first)
        )

    def update(self, state: DMOMDState, iteration: Array) -> DMOMDState:
        key, learn_key, crowd_key = jax.random.split(state.key, 3)
        crowd, past = state.crowd, state.past
        earlier, before, now = past.earlier, past.before, crowd.policy if self.watches else crowd.fields
        if self.watches:
            earlier, before = self.fields_of(earlier, before, crowd)
        damping = self.damping(before, crowd.fields)
        expected = forecast(earlier, before, crowd.fields, damping * self.optimism)
        learner = self.learn(state, expected, crowd, learn_key)
        weights = trainable(learner.params)
        anchor = optax.incremental_update(weights, past.anchor, self.anchor_step(iteration))
        pulled = optax.incremental_update(anchor, weights, damping * self.anchor_pull)
        learner = learner._replace(params=learner.params | pulled)
        return DMOMDState(
            key,
            learner,
            self.gather(self.q_policy(learner), crowd_key),
            Past(anchor, past.before, now),
        )
