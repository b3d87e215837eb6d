"""Mirror descent with a look ahead, momentum and a step that sets itself."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mfjax.numerics import below_best, expectation, mask, shortfalls, total
from mfjax.solvers.exact.base import BARRED, ExactState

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
    least_rate: Array
    """0 until the search has stalled at a jump in Q, as when rising prices rule out a purchase. No step is
    short enough to pass a jump, so from then on steps of this rate are taken whatever they meet."""

    @classmethod
    def start(cls, logits: Array) -> Self:
        return cls(logits, jnp.zeros_like(logits), *jnp.zeros(4))

    def step(
        self,
        look: Callable[[Array, Array], tuple[ExactState, Array]],
        legal: Array,
        ordinary: Array,
        first_step: Array | float = 1.0,
    ) -> tuple[Self, ExactState]:
        """The next iterate and the look-ahead point.

        `look(logits, worst)` gives the state with those logits and its Q. An action counts as at most `worst`
        below the best, which moves no equilibrium. `ordinary` is the largest gap that is not a penalty.
        """
        worst = jnp.where(self.least_rate > 0, ordinary / 4, 4 * ordinary)

        def gaps(logits: Array) -> tuple[ExactState, Array]:
            state, q = look(logits, worst)
            return state, shortfalls(q, legal, worst, -2)

        base = self.logits + self.velocity
        here, q = gaps(base)
        rate = jnp.where(self.rate == 0, -first_step / q.min(where=base > BARRED, initial=-1e-20), self.rate)
        ahead, q_ahead = gaps(base + rate * q)
        policy, mu = (here.policy + ahead.policy) / 2, (here.flow + ahead.flow)[:-1]

        def inner(left: Array, right: Array) -> Array:
            """The Fisher metric, if `right` has mean 0: covariance over actions, where the crowd is."""
            return expectation(total(policy * left * right, -2), mu)

        trial, step = (rate * (x - total(policy * x, -2)[:, :, None]) for x in (q, q_ahead))
        change = jnp.sqrt(inner(step - trial, step - trial) / jnp.maximum(inner(trial, trial), 1e-30))
        smooth, size = change < 1, jnp.sqrt(inner(step, step)) / rate
        forced, penalised = ~smooth & (rate <= self.least_rate), q_ahead == -worst
        # Jumps knock good actions down, and these must soon be able to return.
        lowest = jnp.where(forced & ~penalised, -7, _LOWEST_LOGIT)
        moved = jnp.maximum(below_best(base + rate * q_ahead, -2), lowest)
        logits = mask(jnp.where(penalised & (moved == lowest), BARRED, moved), legal)

        # Momentum speeds up congestion games a hundredfold, and makes cyclic ones spiral out: then drop it.
        smallest = jnp.where(self.streak == 0, size, jnp.minimum(self.smallest, size))
        on_course = smooth & (inner(self.velocity, step) >= 0) & (size <= 1.2 * smallest)
        streak = jnp.where(on_course, self.streak + 1, 0)
        momentum = jnp.maximum(streak - 1, 0) / (streak + 3)
        velocity = momentum * (moved - jnp.maximum(self.logits, _LOWEST_LOGIT)) * legal

        rate = rate * jnp.clip(_TARGET_CHANGE / change, 0.5, 1.1)
        stalled = ~smooth & (self.least_rate == 0) & (rate * worst < 1e-3)
        least_rate = jnp.where(stalled, 8 / ordinary, self.least_rate * jnp.where(forced, 0.997, 1))
        logits, rate = jnp.where(smooth | forced, logits, self.logits), jnp.clip(rate, least_rate, 1e20)
        return type(self)(logits, velocity, rate, streak, smallest, least_rate), ahead
