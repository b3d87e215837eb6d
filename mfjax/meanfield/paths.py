"""The exact flow along one path of common noise, of a policy that may watch it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import traced_once
from mfjax.meanfield import rules
from mfjax.meanfield.exact import Law
from mfjax.meanfield.policies import Policy, over_legal_or_nan
from mfjax.meanfield.unroll import Watched, unroll
from mfjax.models import Game


class Course(NamedTuple):
    flow: Array
    """[T + 1, P, S]."""
    policy: Array
    """[T, P, A, S]: what the policy came to in this history."""
    memories: Any
    """[T, ...]: what it remembered when it acted."""


def table_of(game: Game, policy: Policy, t: Array, memory: Any) -> Array:
    """[P, A, S]: π_t, for agents who remember `memory`. NaN where that is no distribution."""
    respond = jax.vmap(jax.vmap(lambda p, x: policy.respond(game, memory, t, p, x), (None, 0)), (0, None))
    table = respond(jnp.arange(game.num_populations), jnp.arange(game.num_states))
    return over_legal_or_nan(table, game.legal_table().T).swapaxes(-1, -2)


@traced_once
def course(game: Game, policy: Policy) -> Course:
    """What happens in `game`, which is `along` a path if it has common noise."""

    def decide(t: Array, memory: Any, mu: Array) -> Array:
        return table_of(game.before(t), policy, t, memory)

    crowd = Watched(game, Law(game, rules.kernels(game)), policy)
    (last, _), ((flow, table), memories) = unroll(game, crowd, decide)
    return Course(jnp.concatenate([flow, last[None]]), table, memories)
