"""The second stage of `solve`. Its optima are local, but it needs no monotonicity."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import real
from mfjax.numerics import mask, softmax
from mfjax.solvers.exact.base import BARRED, ExactState
from mfjax.solvers.exact.search import Searcher

Iterate = tuple[Array, Any]


class ExploitabilityDescent(Searcher):
    """Adam on the exploitability as a function of the logits, for games on which mirror descent stalls."""

    learning_rate: float = real(default=0.1, above=0)
    """Adam's learning rate at the start. It falls to 0 over the run."""

    @property
    def optimizer(self) -> optax.GradientTransformation:
        def schedule(step: Any) -> Any:
            return self.learning_rate * (1 - step / max(self.iterations, 1)) ** 2

        return optax.adam(schedule, b2=0.99, eps=1e-12)

    def first_iterate(self, policy: Array, penalised: Array) -> Iterate:
        logits = jnp.where(penalised, BARRED, jnp.log(policy + 1e-3))  # A pure policy has no gradient.
        return logits, self.optimizer.init(logits)

    def advance(self, iterate: Iterate, ordinary: Array) -> tuple[Iterate, ExactState]:
        def loss(logits: Array) -> tuple[Array, ExactState]:
            state = self.adopt(softmax(mask(logits, self.game.legal_table()), -2))
            return self.exploitability(state) / ordinary, state

        logits, opt_state = iterate
        gradient, state = jax.grad(loss, has_aux=True)(logits)
        updates, opt_state = self.optimizer.update(gradient, opt_state)
        return (optax.apply_updates(logits, updates), opt_state), state
