"""One agent's exact policy gradient in a listed game, with the crowd held as it is.

By the policy gradient theorem, the return's slope in the logit of action a in state x at time t is
γ^t μ_t(x) π_t(a|x) (Q_t(x, a) − V_t(x)). So only the network is differentiated, and never the rules.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.meanfield import exact, rules
from mfjax.meanfield.unroll import Watched, unroll
from mfjax.models import Game
from mfjax.numerics import largest, mask, total
from mfjax.parts.every_path import every_path
from mfjax.parts.networks import MLP, trainable
from mfjax.parts.surroundings import RANGES
from mfjax.parts.towers import CUTOFF, ContextTower, Sight, StateTower, TowerPolicy, chances
from mfjax.parts.watcher import Watcher
from mfjax.solvers.exact.social import Internalised
from mfjax.solvers.gradient.base import GradientState

if TYPE_CHECKING:
    from mfjax.solvers.gradient.policy_gradient import PolicyGradient

DEFAULTS: dict[str, Any] = {
    "iterations": 1000,
    "learning_rate": 0.02,
    "entropy": 1.0,
    "network": MLP((64, 32)),
}

_BARRIER = 0.1
"""The weight of the mean log-probability of the legal actions, beside that of entropy."""
_DOOMED = -1e18
"""A value below this comes from the stand-in for a reward of −∞."""


class Learner(NamedTuple):
    torso: Any
    """The variables of the `StateTower`."""
    opt_state: Any
    regret: Array
    """[P]: a running mean of what the best action gains over the policy. It is the unit of rewards."""


class Slopes(NamedTuple):
    """The gradient along one path of noise, in the outputs of the two towers."""

    features: Array
    """[P, K, S]."""
    weights: Array
    """[T, A + J, K]."""
    views: Array
    """[T, features]: what the policy saw."""
    regret: Array
    """[P]."""


def init(solver: "PolicyGradient", key: Array) -> GradientState:
    game, zero = cast(Game, solver.game), jnp.zeros((), int)
    key, state_key, context_key = jax.random.split(key, 3)
    states = StateTower(solver.network)
    torso = states.init(state_key, game, zero, zero)
    features, sees = states.table(torso, game), solver.watches or game.hides
    watcher = solver.watcher if sees else Watcher(remembers=False, knows_time=True)
    looks_around = solver.initial_distributions is not None and not game.hides
    tower = ContextTower(
        watcher, game.num_actions + looks_around * len(RANGES), features.shape[1], game.periods
    )
    view = jnp.zeros(game.with_some_noise().view(features[:, 0]).shape if sees else 1)
    params = tower.init(context_key, watcher.first_hidden(), view, zero)
    learner = Learner(torso, _optimizer(solver).init((trainable(torso), params)), jnp.zeros(len(features)))
    return GradientState(key, TowerPolicy(tower, sees, looks_around, params, features, view, view), learner)


def update(solver: "PolicyGradient", state: GradientState, iteration: Array) -> GradientState:
    game, policy, learner = cast(Game, solver.game), cast(TowerPolicy, state.policy), state.learner
    key, paths_key = jax.random.split(state.key)
    unit = jnp.where(learner.regret > 0, learner.regret, 1)
    entropy = solver.entropy * _remaining(solver, iteration)
    found, odds = _over_paths(
        solver, lambda game: slopes(game, policy, unit, entropy, solver.social), paths_key
    )
    policy = policy.used_to(found.views, 1 / iteration)

    def holding(params: Any) -> TowerPolicy:
        features = StateTower(solver.network).table(learner.torso | params[0], game)
        return policy.replace(features=features, params=params[1])

    def loss(params: Any) -> Array:
        trial = holding(params)
        weights = jax.vmap(trial.weights, (None, 0))(game, found.views)
        rises = jnp.sum(found.features * trial.features, (1, 2, 3)) + jnp.sum(
            found.weights * weights, (1, 2, 3)
        )
        return -jnp.sum(odds * rises)

    params = trainable(learner.torso), policy.params
    updates, opt_state = _optimizer(solver).update(jax.grad(loss)(params), learner.opt_state, params)
    params = optax.apply_updates(params, updates)
    regret = optax.incremental_update(odds @ found.regret, learner.regret, jnp.maximum(1 / iteration, 0.1))
    return GradientState(key, holding(params), Learner(learner.torso | params[0], opt_state, regret))


def slopes(game: Game, policy: TowerPolicy, unit: Array, entropy: Array, social: bool) -> Slopes:
    """Of the return in `unit` [P], plus `entropy` times each choice's own, in a game `along` its noise."""
    legal, features = game.legal_table(), policy.features

    def decide(t: Array, sight: Sight, mu: Array) -> Array:
        return chances(sight.logits(features), legal, -2)[0]

    crowd = Watched(game, exact.Law(game, rules.kernels(game)), policy)
    (last, _), ((flow, _), sights) = unroll(game, crowd, decide)
    paid = cast(Game, Internalised(game.without_jumps())) if social else game
    q_values, worth = exact.bellman(paid), exact.time_weights(game)[:, 0]

    # Entropy's pull on an action fades with its probability. This one does not, so none is lost for good.
    barrier = _BARRIER * entropy * rules.uniform_policy(game)[0]

    def back_up(later: tuple[Array, Array], now: tuple[Array, Array, Sight]) -> tuple[Any, Any]:
        (value, in_features), (t, mu, sight) = later, now
        pi, logits = chances(sight.logits(features), legal, -2)
        q = mask(q_values(t, mu, pi, value), legal)
        best = largest(q, -2)
        # A doomed action counts as the best, or its −∞ would drown all earlier choices. It is pushed away.
        doomed = q - best[:, None] < _DOOMED
        gaps = jnp.where(doomed, 0, q - best[:, None])
        regret = -total(pi * gaps, -2)
        gains = (gaps + regret[:, None]) / unit[:, None, None] - entropy * logits
        pushed = doomed & (logits > -1.5 * CUTOFF)
        in_log_pi = worth[t] * mu[:, None] * (pi * gains + barrier) - pushed / game.num_states
        in_logits = in_log_pi - pi * total(in_log_pi, -2)[:, None]
        value = exact.centred(best - regret, jnp.where(best < _DOOMED, 0, mu))
        in_weights, more = sight.slopes(features, in_logits)
        return (value, in_features + more), (in_weights, jnp.sum(mu * regret, -1))

    final = exact.final_value(paid, last[None], rules.uniform_policy(game)), jnp.zeros_like(features)
    history = jnp.arange(game.periods), flow, sights
    (_, in_features), (in_weights, regrets) = jax.lax.scan(back_up, final, history, reverse=True)
    return Slopes(in_features, in_weights, sights.view, jnp.average(regrets, 0, worth))


def _over_paths(
    solver: "PolicyGradient", function: Callable[[Game], Slopes], key: Array
) -> tuple[Slopes, Array]:
    """`function` in each history of an iteration, and the weight of each. A small game gets more of them."""
    game = cast(Game, solver.game)
    entries = game.periods * game.num_populations * game.num_actions * game.num_states
    count = solver.paths or min(max(2 ** (19 - entries.bit_length()), 2), 64)
    free = solver.paths is None and solver.initial_distributions is None
    if free and (listed := every_path(game, 2 * count)):
        return jax.vmap(lambda path: function(game.along(path)))(listed[0]), listed[1]
    count = count if solver.watches else 1
    return solver.over_scenarios(lambda game, _: function(game), key, count), jnp.full(count, 1 / count)


def _remaining(solver: "PolicyGradient", step: Array) -> Array:
    """The share of the first rate, and of the first weight of entropy, that is left."""
    return (1 - step / max(solver.iterations, 1)) ** 2


def _optimizer(solver: "PolicyGradient") -> Any:
    def rate(step: Any) -> Any:
        return solver.learning_rate * jnp.minimum((step + 1) / 10, 1) * _remaining(solver, step)

    # Of length 1, as the gradient shrinks by orders of magnitude.
    direction = optax.stateless(lambda g, _: optax.tree.scale(1 / (optax.tree.norm(g) + 1e-12), g))
    if solver.optimizer is None:  # More momentum would make the crowd overshoot, and cycle.
        return optax.flatten(optax.chain(direction, optax.adam(rate, b1=0.5, b2=0.99)))
    return optax.chain(direction, solver.optimizer(rate) if callable(solver.optimizer) else solver.optimizer)
