"""How a solver scores any policy in a listed game, whatever its noise."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import exact
from mfjax.meanfield.bounds import interval
from mfjax.meanfield.paths import course
from mfjax.meanfield.policies import Policy
from mfjax.meanfield.tables import walk
from mfjax.meanfield.tree import Tree, entries
from mfjax.models import Game, Simulator

_STARTS = 16


def is_exact(game: Simulator) -> bool:
    """Whether exact exploitability is cheap enough to be worked out unasked."""
    return isinstance(game, Game) and (game.common is None or entries(game) <= 2**24)


def objective(game: Simulator) -> str:
    if not isinstance(game, Game):
        return "approximate_exploitability"
    return "exploitability" if is_exact(game) else "exploitability_upper_bound"


def score(game: Game, policy: Policy, key: Array, starts: Array | None = None) -> dict[str, Array]:
    """The `objective` and welfare; with `starts` [M, P, S], their means over the first sixteen."""
    if starts is not None:
        laws = jnp.reshape(starts[:_STARTS], (-1, game.num_populations, game.num_states))
        return jax.tree.map(jnp.mean, jax.lax.map(lambda law: score(game.starting(law), policy, key), laws))
    if is_exact(game):
        game, flow, table = _exactly(game, policy)
        welfare = game.weigh(exact.value(game, flow, table)).sum()
        return {"exploitability": exact.exploitability(game, flow, table), "welfare": welfare}
    lower, _, upper = interval(game, policy, key, _paths(game))
    welfare = game.weigh(_sampled(game, policy, key)[1]).sum()
    return {"exploitability_lower_bound": lower, "exploitability_upper_bound": upper, "welfare": welfare}


def mean_flow(game: Game, policy: Policy, key: Array) -> Array:
    """[P, T + 1, S], over all the noise's histories, or over a sample if they are many."""
    if is_exact(game):
        return exact.public_flow(*_exactly(game, policy)[:2])
    return exact.public_flow(game, _sampled(game, policy, key)[0])


def _paths(game: Game) -> int:
    """Fewer in a large game, where scoring would take longer than training."""
    return 64 if game.periods * game.num_populations * game.num_states * game.num_actions <= 2**20 else 16


def _exactly(game: Game, policy: Policy) -> tuple[Game, Array, Array]:
    if game.common is None:
        return game, *course(game, policy)[:2]
    tree = Tree.of(game, "exploitability")
    flow, table = walk(tree, policy)
    return tree, flow, table


def _sampled(game: Game, policy: Policy, key: Array) -> tuple[Array, Array]:
    """The mean flow, and the mean value [P]."""

    def along(path: Any) -> tuple[Array, Array]:
        flow, table, _ = course(game.along(path), policy)
        return flow, exact.value(game.along(path), flow, table)

    flows, values = jax.lax.map(along, game.common.paths(key, _paths(game), game.periods))
    return flows.mean(0), values.mean(0)
