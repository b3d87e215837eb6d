"""Online mirror descent, plain and in Munchausen form."""

import jax.numpy as jnp
from jax import Array

from mfjax.config import real
from mfjax.meanfield import exact
from mfjax.numerics import below_best, log_softmax, mask, softmax
from mfjax.parts.targets import Munchausen
from mfjax.solvers.exact.base import ExactSolver, ExactState


class OMD(ExactSolver):
    """Online mirror descent (Pérolat et al., AAMAS 2022).

    It keeps a score y for each action, adds the action's present value to it in each iteration, and plays the
    softmax of the scores: y^k = y^{k−1} + learning_rate · Q^{π^{k−1}} and π^k = softmax(y^k).
    """

    learning_rate: float = real(default=0.1, above=0)
    """The step size, in inverse units of reward."""

    def first_memory(self, start: ExactState) -> Array:
        return self.logits_of(start.policy)

    def update(self, state: ExactState[Array], iteration: Array) -> ExactState:
        # Only differences between actions matter, and keeping the best at 0 saves float32's digits for them.
        scores = below_best(state.memory + self.learning_rate * self.policy_q(state), -2)
        return self.adopt(softmax(scores, -2), scores)


class MunchausenOMD(ExactSolver):
    """D-MOMD with its regression solved exactly (Laurière et al., ICML 2022).

    Q̌(s, a) = r + ατ log π(a|s) + γ E Σ_b π(b|s') [Q̌(s', b) − τ log π(b|s')] with π = π^{k−1}, and
    π^k = softmax(Q̌/τ). At α = 1 this is OMD with rate 1/τ; α < 1 adds entropy at temperature (1 − α) τ.
    """

    tau: float = real(default=10.0, above=0)
    """τ, the inverse of the step size."""
    alpha: float = real(default=1.0, low=0, high=1)
    """α, the weight of the previous policy."""

    def first_memory(self, start: ExactState) -> Array:
        return self.logits_of(start.policy)

    def update(self, state: ExactState[Array], iteration: Array) -> ExactState:
        rule = Munchausen(self.tau, self.alpha)

        def value_of(q: Array, log_policy: Array) -> Array:
            return rule.value(q + rule.bonus(log_policy), log_policy, -2)

        q = exact.backward(self.game, state.flow, state.policy, value_of, state.memory)
        log_policy = log_softmax(mask((q + rule.bonus(state.memory)) / self.tau, self.game.legal_table()), -2)
        return self.adopt(jnp.exp(log_policy), log_policy)
