"""Mirror descent with a look ahead, momentum and a step that sets itself."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mfjax.numerics import below_best, mask, once, softmax, total
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.search import Searcher

_LOWEST_LOGIT = -30.0  # As good as no mass, yet near enough to come back.
_TARGET_CHANGE = 0.45


class Mirror(NamedTuple):
    """The iterate. Arrays are [T, P, A, S]."""

    logits: Array
    velocity: Array
    rate: Array
    """η, or 0 before the first step."""
    streak: Array
    """Steps since momentum was last dropped."""
    smallest: Array
    """The smallest size of Q in that time."""

    @classmethod
    def start(cls, logits: Array) -> Self:
        return cls(logits, jnp.zeros_like(logits), *jnp.zeros(3))

    def step(
        self, look: Callable[[Array], tuple[ExactState, Array]], legal: Array
    ) -> tuple[Self, ExactState]:
        """The next iterate and the look-ahead point. `look(logits)` gives their state and its Q."""

        def gaps(logits: Array) -> tuple[ExactState, Array]:
            state, q = look(logits)
            return state, once(below_best(mask(q, legal), -2) * legal)

        base = once(self.logits + self.velocity)
        here, q = gaps(base)
        rate = jnp.where(self.rate == 0, 1 / jnp.maximum(-q.min(), 1e-20), self.rate)
        ahead, q_ahead = gaps(base + rate * q)
        policy, mu = (here.policy + ahead.policy) / 2, (here.flow + ahead.flow)[:-1]

        def inner(left: Array, right: Array) -> Array:
            """The Fisher metric, if `right` has mean 0: covariance over actions, where the crowd is."""
            # Without `where`, XLA draws `total` into this sum and copies each action's row for it.
            return jnp.sum(mu * total(policy * left * right, -2), where=mu != 0)

        trial, step = (once(rate * (x - total(policy * x, -2)[:, :, None])) for x in (q, q_ahead))
        change = jnp.sqrt(inner(step - trial, step - trial) / jnp.maximum(inner(trial, trial), 1e-30))
        accepted, size = change < 1, jnp.sqrt(inner(step, step)) / rate
        moved = mask(jnp.maximum(below_best(base + rate * q_ahead, -2), _LOWEST_LOGIT), legal)

        # Momentum speeds up congestion games a hundredfold, and makes cyclic ones spiral out: then drop it.
        smallest = jnp.where(self.streak == 0, size, jnp.minimum(self.smallest, size))
        on_course = accepted & (inner(self.velocity, step) >= 0) & (size <= 1.2 * smallest)
        streak = jnp.where(on_course, self.streak + 1, 0)
        momentum = jnp.maximum(streak - 1, 0) / (streak + 3)
        velocity = momentum * (moved - jnp.maximum(self.logits, _LOWEST_LOGIT)) * legal
        rate = jnp.minimum(rate * jnp.clip(_TARGET_CHANGE / change, 0.5, 1.1), 1e20)
        return type(self)(jnp.where(accepted, moved, self.logits), velocity, rate, streak, smallest), ahead


class Extragradient(Searcher):
    """Mirror-prox (Nemirovski, 2004) with restarted Nesterov momentum. It needs no tuning.

    y' = y + η Q(y), then y ← y + η Q(y'). η adapts so that Q changes between y and y' by a fixed share of
    its own size, whatever the scale of rewards.
    """

    def first_iterate(self, policy: Array) -> Mirror:
        return Mirror.start(self.logits_of(policy))

    def advance(self, iterate: Mirror) -> tuple[Mirror, ExactState, Array]:
        def look(logits: Array) -> tuple[ExactState, Array]:
            state = self.adopt(softmax(logits, -2))
            return state, self.policy_q(state)

        iterate, ahead = iterate.step(look, self.game.legal_table())
        return iterate, ahead, self.exploitability(ahead)
