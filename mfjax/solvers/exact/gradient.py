"""Solvers that differentiate through the flow. Their optima are local, but they need no monotonicity."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield import exact
from mfjax.numerics import mask, once, softmax
from mfjax.solvers.base import Metrics
from mfjax.solvers.exact.base import ExactSolver, ExactState
from mfjax.solvers.exact.search import Searcher

Iterate = tuple[Array, Any]
_GOLDEN = np.uint32(2654435769)  # 2³² over the golden ratio: Knuth's multiplicative hash.


class LogitDescent(ExactSolver):
    """Adam on the policy's logits, which is blind to the scale of rewards."""

    learning_rate: float = real(default=0.1, above=0)
    """Adam's first rate. It falls to 0."""

    @property
    def optimizer(self) -> optax.GradientTransformation:
        def schedule(step: Any) -> Any:
            return self.learning_rate * (1 - step / max(self.iterations, 1)) ** 2

        return optax.adam(schedule, b2=0.99, eps=1e-12)

    def first_iterate(self, policy: Array) -> Iterate:
        logits = jnp.log(policy + 1e-3)  # A pure policy has no gradient.
        return logits, self.optimizer.init(logits)

    def descend(
        self, loss: Callable[[ExactState], Array], iterate: Iterate
    ) -> tuple[Iterate, ExactState, Array]:
        """The next iterate, and this one's state and loss."""

        def loss_of(logits: Array) -> tuple[Array, ExactState]:
            state = self.adopt(softmax(mask(logits, self.game.legal_table()), -2))
            return loss(state), state

        logits, opt_state = iterate
        (value, state), gradient = jax.value_and_grad(loss_of, has_aux=True)(logits)
        updates, opt_state = self.optimizer.update(once(gradient), opt_state)
        return (optax.apply_updates(logits, updates), opt_state), state, value


class ExploitabilityDescent(LogitDescent, Searcher):
    """Gradient descent on the exploitability itself, for games on which mirror descent stalls."""

    iterations: int = count(default=3000, low=0)

    def advance(self, iterate: Iterate) -> tuple[Iterate, ExactState, Array]:
        return self.descend(self.exploitability, iterate)


class SocialOptimum(LogitDescent):
    """Mean-field control: the policy that maximises welfare, the sum of the populations' values."""

    objective: ClassVar[str] = "welfare"
    maximise: ClassVar[bool] = True

    iterations: int = count(default=1000, low=0)
    learning_rate: float = real(default=0.3, above=0)

    def welfare(self, state: ExactState) -> Array:
        return exact.value(self.game, state.flow, state.policy).sum()

    def first_memory(self, start: ExactState) -> Iterate:
        # Symmetric games start on a saddle, which a fixed, tiny tilt leaves.
        # A hash compiles far sooner than `jax.random`.
        index = jnp.arange(start.policy.size, dtype=jnp.uint32).reshape(start.policy.shape)
        tilt = 1e-3 * (index * index * _GOLDEN) / 2.0**32
        return self.first_iterate(start.policy + tilt)

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        iterate, state, _ = self.descend(lambda state: -self.welfare(state), state.memory)
        return state._replace(memory=iterate)

    def evaluate(self, state: ExactState) -> Metrics:
        return {"welfare": self.welfare(state), **super().evaluate(state)}
