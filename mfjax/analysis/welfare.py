"""What selfishness costs."""

import warnings

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.analysis.solve import solve
from mfjax.meanfield.check import check
from mfjax.meanfield.measures import welfare, works_in_float64
from mfjax.models import Game
from mfjax.runs.train import train
from mfjax.solvers.exact import SocialOptimum


def price_of_anarchy(game: Game) -> Array:
    """Measure how much worse a selfish crowd does than one that follows the best common plan.

    The equilibrium is the one that `solve` finds. The optimum is that of `SocialOptimum`, which is global
    where welfare is concave.

    Args:
        game: A game whose states can be listed, with a finite horizon.

    Returns:
        A scalar of at least 1. Where welfare is negative, it is the equilibrium's cost over the optimal cost.
        Where welfare is positive, it is the optimal welfare over the equilibrium's.

    Raises:
        ValueError: If no equilibrium is found, or if the two welfares do not have the same sign.
    """
    check(game)
    game.require_horizon("price_of_anarchy")
    # A cost errs by the root of the exploitability, so float32 leaves a small excess a tenth off.
    if isinstance(game, Game) and jnp.result_type(float) != jnp.float64 and works_in_float64(game):
        with jax.enable_x64(True):
            ratio = float(price_of_anarchy(game.copied()))
        return jnp.asarray(ratio)
    equilibrium = solve(game)
    if not equilibrium.converged:
        raise ValueError(f"solve found no equilibrium; it has {equilibrium.verdict}")
    optimum = train(SocialOptimum(game), jax.random.key(0))
    if not optimum.converged:
        warnings.warn(f"this is a lower bound, as SocialOptimum has {optimum.verdict}", stacklevel=2)
    selfish = welfare(game, equilibrium.policy)
    best = max(selfish, optimum.metrics["welfare"][-1])
    if selfish * best <= 0:
        raise ValueError(
            f"the ratio needs welfare of one sign, but it is {selfish:g} at equilibrium and {best:g} at best"
        )
    return best / selfish if selfish > 0 else selfish / best
