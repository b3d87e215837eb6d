"""The way from one stationary state to another."""

import jax.numpy as jnp
from jax import Array

from mfjax.analysis.solve import solve
from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.meanfield import exact, rules, stationary
from mfjax.meanfield.frozen import Frozen
from mfjax.meanfield.policies import to_internal
from mfjax.models import Game
from mfjax.models.transition import Transition
from mfjax.solvers.base import Result


def transition(before: Game, after: Game, *, horizon: int) -> Transition:
    """Build the finite game in which the rules change at time 0, by surprise and for good.

    The crowd starts in the equilibrium distribution of `before`, and plays by the rules of `after`. At the
    end, each state is worth what it is worth in the equilibrium of `after`.

    Args:
        before: The stationary game that held until time 0.
        after: The stationary game that holds from then on. It has the same populations and states.
        horizon: The number of decisions. Choose one by which the crowd has come to rest.

    Returns:
        A game with this horizon. Pass it to `solve` to get the path between the two equilibria.
    """
    shapes = [(game.num_populations, game.num_states) for game in (before, after)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"both games must have the same populations and states, got [P, S] = {shapes}")
    old, new = (_equilibrium(game, name) for game, name in ((before, "before"), (after, "after")))
    values = _values(after, new.policy, new.flow, horizon)
    return Transition(horizon, after.discount, after, old.flow[:, 0], values, new.policy[:, 0])


def _equilibrium(game: Game, name: str) -> Result:
    if not game.is_stationary:
        raise ValueError(f"`{name}` must be a stationary game, with horizon=None")
    result = solve(game)
    if is_traced(result):
        return result.replace(flow=jnp.where(result.converged, result.flow, jnp.nan))
    if not result.converged:
        raise ValueError(f"solve found no equilibrium of `{name}`; it has {result.verdict}")
    return result


@TunedJit
def _values(game: Game, table: Array, flow: Array, horizon: int) -> Array:
    """[P, S]: V*. At γ = 1 it has mean 0, and a difference in average reward counts for one more horizon."""
    game, mu = game.on_device(), flow[:, 0]
    policy = to_internal(game, table)
    gain, bias, _ = stationary.optimal_values(Frozen.at(game, rules.mean_field(mu, policy[0])))
    relative = exact.centred(
        bias + gain * jnp.where(game.discount < 1, stationary.lifetime(game), horizon), mu
    )
    return relative + (game.discount < 1) * exact.value(game, jnp.stack([mu, mu]), policy)[:, None]
