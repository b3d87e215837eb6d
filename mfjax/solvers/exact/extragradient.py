"""The first stage of `solve`."""

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import exact
from mfjax.models import Game
from mfjax.numerics import largest, mask, softmax, total
from mfjax.solvers.exact.base import BARRED, ExactState
from mfjax.solvers.exact.mirror import Mirror
from mfjax.solvers.exact.search import Searcher


class Extragradient(Searcher):
    """Mirror-prox (Nemirovski, 2004) with restarted Nesterov momentum. It needs no tuning.

    It is mirror descent that looks one step ahead. With y the scores whose softmax is the policy, and Q(y)
    the action values under that policy, it tries y' = y + η Q(y) and then steps to y + η Q(y'). The step size
    η adapts so that Q changes between y and y' by a fixed share of its own size, whatever the scale of
    rewards.
    """

    def first_iterate(self, policy: Array, penalised: Array) -> Mirror:
        return Mirror.start(jnp.where(penalised, BARRED, self.logits_of(policy)))

    def advance(self, iterate: Mirror, ordinary: Array) -> tuple[Mirror, ExactState]:
        return iterate.step(jax.tree_util.Partial(look, self.game), self.game.legal_table(), ordinary)


@jax.jit
def look(game: Game, logits: Array, worst: Array) -> tuple[ExactState, Array]:
    """The state with these logits, and its Q^π up to a constant for each time, with losses cut at `worst`."""
    policy, legal = softmax(logits, -2), game.legal_table()
    flow = exact.forward(game, policy)

    def value_of(q: Array, now: tuple[Array, Array]) -> Array:
        pi, mu = now
        return exact.centred(total(pi * jnp.maximum(q, largest(mask(q, legal), -2)[:, None] - worst), -2), mu)

    return ExactState(policy, flow, None), exact.backward(game, flow, policy, value_of, (policy, flow[:-1]))
