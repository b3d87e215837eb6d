"""What can be known of an exploitability in any game."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit
from mfjax.config import Config, count
from mfjax.meanfield.bounds import Estimate, interval
from mfjax.meanfield.measures import exploitability
from mfjax.meanfield.policies import Policy, as_policy
from mfjax.models import Game, Simulator
from mfjax.solvers.deep.response import BestResponse
from mfjax.solvers.gradient.response import gain_over


class Bounds(Config):
    game: Game
    paths: int = count(default=256, low=16)
    """How many paths of noise are drawn to fit the values. As many again then measure both bounds."""


def approximate_exploitability(
    game: Simulator, policy: Policy | ArrayLike, key: Array, **settings: Any
) -> Estimate:
    """Bound the exploitability of a policy in a game where it may not be known exactly.

    Where states can be listed and there is no common noise, both bounds are the exact value. With common
    noise they are estimated from sampled paths. In a simulator a response is trained from samples, which
    gives only a lower bound. Each estimated bound allows for three standard errors.

    Args:
        game: Any game or simulator.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        key: A JAX random key.
        **settings: A `Game` with common noise takes `paths`, the number of paths to draw, which is 256 by
            default. A simulator with listed actions and no common noise takes `particles` and the Q-learning
            fields of the deep solvers, such as `rounds`. Other simulators take none.

    Returns:
        An `Estimate`, which holds the scalars `lower_bound`, `standard_error` and `upper_bound`.
    """
    if isinstance(game, Game) and game.common is not None:
        game.require_memory()
        return _interval(Bounds(game, **settings), as_policy(game, policy), key)
    if game.common is not None or game.action_bounds is not None:
        game.require(not settings, f"the response here takes no settings, got {', '.join(settings)}")
        return _by_gradient(game, as_policy(game, policy), key)
    learner = BestResponse(game, **settings)
    if isinstance(game, Game):
        exact = exploitability(game, policy)
        return Estimate(exact, jnp.zeros_like(exact), exact)
    return _by_q_learning(learner, as_policy(game, policy), key)


@TunedJit
def _interval(settings: Bounds, policy: Policy, key: Array) -> Estimate:
    return interval(settings.game.on_device(), policy, key, settings.paths)


@TunedJit
def _by_gradient(game: Simulator, policy: Policy, key: Array) -> Estimate:
    return gain_over(game.on_device(), policy, key)


@TunedJit
def _by_q_learning(learner: BestResponse, policy: Policy, key: Array) -> Estimate:
    return learner.on_device().gain_over(policy, key)
