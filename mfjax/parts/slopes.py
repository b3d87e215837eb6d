"""Exact gradients of a `TowerPolicy` along one path of noise, in the outputs of its two towers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import exact, rules
from mfjax.meanfield.paths import course
from mfjax.meanfield.policies import Policy
from mfjax.meanfield.unroll import Watched, unroll
from mfjax.models import Game
from mfjax.numerics import largest, mask, total
from mfjax.parts.towers import CUTOFF, Sight, TowerPolicy, chances

_BARRIER = 0.1
"""The weight of the mean log-probability of the legal actions, beside that of entropy. Entropy's pull on an
action fades with its probability. This one does not, so no action is lost for good."""
_DOOMED = -1e18
"""A value below this comes from the stand-in for a reward of −∞."""


class Slopes(NamedTuple):
    features: Array
    """[P, K, S]."""
    weights: Array
    """[T, A + J, K]."""
    views: Array
    """[T, features]: what the policy saw."""
    regret: Array
    """[P]: what the best action gains over the policy, in a typical decision."""


def of_return(game: Game, paid: Game, policy: TowerPolicy, unit: Array, entropy: Array) -> Slopes:
    """Slopes of an agent's return under `paid`, in `unit` [P], plus `entropy` times the policy's entropy.

    By the policy gradient theorem, the return's slope in log π_t(a|x) is γ^t μ_t(x) π_t(a|x) (Q_t − V_t).
    """
    legal, features, uniform = game.legal_table(), policy.features, rules.uniform_policy(game)
    q_values, worth = exact.bellman(paid), exact.time_weights(game)[:, 0]

    def decide(t: Array, sight: Sight, mu: Array) -> Array:
        return chances(sight.logits(features), legal, -2)[0]

    def back_up(later: tuple[Array, Array], now: tuple[Array, Array, Sight]) -> tuple[Any, Any]:
        (value, in_features), (t, mu, sight) = later, now
        pi, logits = chances(sight.logits(features), legal, -2)  # Quicker than to have stored them.
        q = mask(q_values(t, mu, pi, value), legal)
        best = largest(q, -2)
        # A doomed action counts as the best, or its −∞ would drown all earlier choices. It is pushed away.
        doomed = q - best[:, None] < _DOOMED
        pushed = doomed & (logits > -1.5 * CUTOFF)
        gaps = jnp.where(doomed, 0, q - best[:, None])
        regret = -total(pi * gaps, -2)
        gains = jnp.clip((gaps + regret[:, None]) / unit[:, None, None], -1e12, 1e12) - entropy * logits
        in_log_pi = worth[t] * mu[:, None] * (pi * gains + _BARRIER * entropy * uniform[0])
        in_log_pi -= pushed / game.num_states
        in_weights, more = sight.slopes(features, in_log_pi - pi * total(in_log_pi, -2)[:, None])
        value = exact.centred(best - regret, jnp.where(best < _DOOMED, 0, mu))
        return (value, in_features + more), (in_weights, jnp.sum(mu * regret, -1))

    crowd = Watched(game, exact.Law(game, rules.kernels(game)), policy)
    (last, _), ((flow, _), sights) = unroll(game, crowd, decide)
    final = exact.final_value(paid, last[None], uniform), jnp.zeros_like(features)
    history = jnp.arange(game.periods), flow, sights
    (_, in_features), (in_weights, regrets) = jax.lax.scan(back_up, final, history, reverse=True)
    return Slopes(in_features, in_weights, sights.view, jnp.average(regrets, 0, worth))


def of_likelihood(game: Game, teacher: Policy, policy: TowerPolicy) -> Slopes:
    """The slopes of the log-likelihood of `teacher`'s actions, in its crowd and a little in every state."""
    legal, features = game.legal_table(), policy.features

    def compare(earlier: tuple[Any, Array], now: tuple[Array, Array, Array]) -> tuple[Any, Any]:
        (memory, in_features), (t, mu, taught) = earlier, now
        sight = policy.remember(game.before(t), memory, t, mu)
        errors = taught - chances(sight.logits(features), legal, -2)[0]
        in_weights, more = sight.slopes(features, (mu[:, None] + 0.1 / game.num_states) * errors)
        return (memory and sight, in_features + more), (in_weights, sight.view)

    flow, table, _ = course(game, teacher)
    first = policy.first_memory(game), jnp.zeros_like(features)
    history = jnp.arange(game.periods), flow[:-1], table
    (_, in_features), (in_weights, views) = jax.lax.scan(compare, first, history)
    return Slopes(in_features, in_weights, views, jnp.zeros(game.num_populations))
