"""Policy gradients in a listed game. Q is exact, so only the network is differentiated, and no rule."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.meanfield.policies import Policy, as_policy
from mfjax.models import Game
from mfjax.parts import slopes
from mfjax.parts.every_path import every_path
from mfjax.parts.networks import MLP
from mfjax.parts.pacing import anchored, remaining, unit_length, warm_then_falling
from mfjax.parts.slopes import Slopes
from mfjax.parts.towers import TowerPolicy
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

_LESSONS = 2000
"""The steps in which the network imitates an `initial_policy`."""


class Learner(NamedTuple):
    opt_state: Any
    regret: Array
    """[P]: a running mean of what the best action gains over the policy. It is the unit of rewards."""


def init(solver: "PolicyGradient", key: Array) -> GradientState:
    game, given = cast(Game, solver.game), solver.initial_policy
    key, network_key = jax.random.split(key)
    sees = solver.watches or game.hides
    watcher = solver.watcher if sees else Watcher(remembers=False, knows_time=True)
    looks_around = solver.initial_distributions is not None and not game.hides
    policy = TowerPolicy.uniform(game, solver.network, watcher, sees, looks_around, network_key)
    if given is not None:
        policy = given if policy.is_like(given) else _imitation(solver, policy, as_policy(game, given), key)
    opt_state = _optimizer(solver).init(policy.params)
    return GradientState(key, policy, Learner(opt_state, jnp.zeros(game.num_populations)))


def update(solver: "PolicyGradient", state: GradientState, iteration: Array) -> GradientState:
    policy, (opt_state, regret) = cast(TowerPolicy, state.policy), state.learner
    key, paths_key = jax.random.split(state.key)
    unit = jnp.where(regret > 0, regret, 1)
    entropy = solver.entropy * remaining(iteration, solver.iterations) * (iteration > 1)

    def of_return(game: Game) -> Slopes:
        paid = cast(Game, Internalised(game.without_jumps())) if solver.social else game
        return slopes.of_return(game, paid, policy, unit, entropy)

    found, odds = _over_paths(solver, of_return, paths_key)
    better, opt_state = _climb(cast(Game, solver.game), policy, found, odds, _optimizer(solver), opt_state)
    regret = optax.incremental_update(odds @ found.regret, regret, jnp.maximum(1 / iteration, 0.1))
    return GradientState(key, better, Learner(opt_state, regret))


def _over_paths(solver: "PolicyGradient", function: Callable, key: Array) -> tuple[Slopes, Array]:
    """`function(game)` in each history of an iteration, and the weight of each."""
    game = cast(Game, solver.game)
    # A small game can afford more paths. Its context tower costs about as much as 256 entries of a table.
    work = game.periods * (game.num_populations * game.num_actions * game.num_states + 256)
    count = (solver.paths or min(max(2 ** (19 - work.bit_length()), 2), 256)) if solver.watches else 1
    if solver.paths is None and solver.initial_distributions is None and (listed := every_path(game, count)):
        return jax.vmap(lambda path: function(game.along(path)))(listed[0]), listed[1]
    return solver.over_scenarios(lambda game, _: function(game), key, count), jnp.full(count, 1 / count)


def _climb(
    game: Game, policy: TowerPolicy, found: Slopes, odds: Array, optimizer: Any, opt_state: Any
) -> tuple[TowerPolicy, Any]:
    """One step up the mean of the slopes `found` along some paths, which the chain rule takes to `params`."""
    policy = policy.used_to(found.views)

    def loss(params: Any) -> Array:
        trial = policy.holding(game, params)
        weights = jax.vmap(trial.weights, (None, 0))(game, found.views)
        rises = found.features * trial.features, found.weights * weights
        return -jnp.sum(odds * sum(rise.sum((1, 2, 3)) for rise in rises))

    updates, opt_state = optimizer.update(jax.grad(loss)(policy.params), opt_state, policy.params)
    return policy.holding(game, optax.apply_updates(policy.params, updates)), opt_state


def _optimizer(solver: "PolicyGradient") -> Any:
    rate, given = warm_then_falling(solver.learning_rate, solver.iterations), solver.optimizer
    if given is not None:
        return optax.chain(unit_length(), given(rate) if callable(given) else given)
    # More momentum makes the crowd cycle. An anchor damps that, but would slow the averaging out of noise.
    damping = [] if solver.watches else [anchored(solver.iterations)]
    return optax.flatten(optax.chain(unit_length(), optax.adam(rate, b1=0.5, b2=0.99), *damping))


def _imitation(solver: "PolicyGradient", blank: TowerPolicy, teacher: Policy, key: Array) -> TowerPolicy:
    adam = optax.adam(warm_then_falling(0.01, _LESSONS), b2=0.99)
    optimizer = optax.flatten(optax.chain(unit_length(), adam))

    def learn(state: tuple[TowerPolicy, Any], key: Array) -> tuple[Any, None]:
        policy, opt_state = state
        found = _over_paths(solver, lambda game: slopes.of_likelihood(game, teacher, policy), key)
        return _climb(cast(Game, solver.game), policy, *found, optimizer, opt_state), None

    return jax.lax.scan(learn, (blank, optimizer.init(blank.params)), jax.random.split(key, _LESSONS))[0][0]
