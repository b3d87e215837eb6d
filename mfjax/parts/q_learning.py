"""The one Q-learning loop behind all deep solvers. It sees the game only through sampled episodes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mfjax.meanfield import rules
from mfjax.meanfield.policies import over_situations
from mfjax.meanfield.sampling import Episodes, moves_repeat, roll_out
from mfjax.models import Game, MeanField, Simulator
from mfjax.numerics import log_boltzmann, mask, normalise, sum_backwards, total
from mfjax.parts.floor import floored
from mfjax.parts.networks import fit, trainable
from mfjax.parts.q_settings import DeepSettings, Learner
from mfjax.parts.retrace import Sites, Visit, endless_retrace, retrace
from mfjax.parts.sights import Sights, first_variables, scorer, side_by_side
from mfjax.parts.targets import BELLMAN, Munchausen

Rule = Callable[[Array, Array, Any], Array]
"""(t, population, state) → one number for each action."""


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

        def visit(t: Array, population: Array, state: Any) -> Visit:
            q, crowd = q_values(t, population, state), crowd_log_policy(t, population, state)
            legal = game.legal(state)
            greedy = log_boltzmann(mask(q, legal), 0.0, 0)
            like_crowd = 0 if settings.sample_greedily else settings.follow_crowd if optimal else 1
            usual = like_crowd * jnp.exp(crowd) + (1 - like_crowd) * jnp.exp(greedy)
            odds = (1 - settings.epsilon) * usual + settings.epsilon * normalise(legal.astype(float), 0)
            return Visit(q, greedy if optimal else crowd, odds)

        def play(behaviour: Callable) -> Episodes:
            pay = partial(floored, settings.density_floor) if isinstance(fields, MeanField) else operator.call
            agents = settings.episodes_for(
                settings.samples, 1 if self.sights is None else len(self.sights.seen.view)
            )
            return roll_out(
                game, behaviour, key, agents, fields, pay, settings.episode_steps + 1, self.starts(fields)
            )

        if not settings.pooled:
            return play(lambda *situation: ((seen := visit(*situation)).behaviour, seen))
        tables = over_situations(cast(Game, game), lambda *situation: jnp.stack(visit(*situation)))
        known = Visit(*jnp.unstack(tables.swapaxes(0, 1), axis=-2))
        return play(lambda *situation: (known.behaviour[situation], None))._replace(notes=known)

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
        if self.settings.pooled:
            return 0.95
        return jnp.where(moves_repeat(game, episodes, jax.random.fold_in(key, 2)), 0.97, 0.8)

    def regress(self, learner: Learner, episodes: Episodes, decay: Array | float) -> Learner:
        """Fit Q to its `equation`, in the network's units."""
        settings, game, rewards = self.settings, self.settings.game, episodes.rewards
        sites, visit = Sites(episodes, settings.pooled), episodes.notes
        importance = visit.importance if settings.weigh_by_policy else jnp.ones_like(visit.q)
        if settings.normalise:  # A shift that depends on time alone changes no policy.
            weights = sites.taken(importance)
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
        sites = sites._replace(episodes=episodes._replace(rewards=rewards))
        problem = self.equation(unit), sites, game.discount, decay
        if game.is_stationary:
            targets = endless_retrace(*problem, relative=settings.normalise | jnp.equal(game.discount, 1))
            sites = sites.until_last()
        else:
            targets = retrace(*problem)

        def loss(params: Any, batch: tuple) -> Array:
            situations, targets, weights = batch
            q = jax.vmap(self.q_values(params))(*situations)
            return total(weights * (q - targets) ** 2, -1)

        picked = self._batch_indices(sites.places.size)
        situations, site = jax.tree.map(lambda x: x[picked], flatten(game, sites.episodes, sites.places))
        at = *np.unravel_index(picked, sites.places.shape)[:2], site
        # A dropped action must be able to come back, so only an error of several units is weighed down.
        errors = jnp.abs(targets.values[at] - visit.q[at])
        weights = targets.shares[at] * jnp.maximum(importance[at], 0.3 / jnp.maximum(errors, 1))
        batches = situations, targets.values[at], weights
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
