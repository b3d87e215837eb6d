"""Newton's method on the conditions of a stationary equilibrium."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield import rules
from mfjax.meanfield.frozen import Frozen
from mfjax.numerics import largest, mask, total
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.linear_system import View
from mfjax.solvers.exact.proposals import Proposer, Standing


class Point(NamedTuple):
    law: Array
    """[P, A, S]: L, which is positive."""
    slack: Array
    """[P, A, S]: positive, and equal to V − Q in the end."""
    value: Array
    """[P, S]: V, up to a constant. Rewards are measured in ordinary gaps."""
    stride: Array
    """The share of the last Newton step that was taken."""
    start: Array
    """[P, S]: where agents start afresh. It covers all states that they can return to."""


class InteriorPoint(Proposer):
    """For stationary games: a primal-dual interior-point method, whose speed does not depend on the discount.

    At an equilibrium the law L of state and action is stationary, V − Q ≥ 0, and L · (V − Q) = 0. Each
    iteration is a Newton step towards L · (V − Q) = τ, and τ falls to 0. The rare mistakes
    that remain can hold a crowd in place where all would rather stay. Run it in float64.
    """

    iterations: int = count(default=100, low=0)
    in_passing: float = real(default=0.0, low=0)
    """The weight in its score of losses in states that the crowd only passes through."""

    @property
    def whole_steps(self) -> int:
        """The last iteration ends the search, which that of a longer run would not."""
        return max(self.iterations - 1, 0) // self.interval + 1

    def weight_in_passing(self, iteration: Array) -> float:
        return self.in_passing

    def validate(self) -> None:
        super().validate()
        View(self.game).require_memory("InteriorPoint")

    def first_iterate(self, policy: Array) -> Point:
        game, uniform = self.game, rules.uniform_policy(self.game)[0]
        start = rules.start(game)
        problem = Frozen.at(game, rules.mean_field(jnp.full_like(start, 1 / game.num_states), uniform))
        # Mistakes drain every state that has no way back, so those are left out.
        start = problem.matrix(uniform).law(start)
        law = (policy + uniform) * (start[:, None] > 0)
        law /= law.sum((1, 2), keepdims=True)
        return Point(law, jnp.ones_like(law), jnp.zeros_like(start), jnp.zeros(()), start)

    def propose(self, state: ExactState[Standing], iteration: Array) -> tuple[Point, Array, Array]:
        _, stakes, response, point, _ = state.memory
        exhausted = ~(jnp.sum(point.law * point.slack) > 1e-13) | (iteration == self.iterations)
        last = self.is_sharp(state.memory) | exhausted
        # The conditions say little about states where nobody is. First and last, try a best response there.
        empty = state.flow[:1, :, None] < 1e-4 / self.game.num_states
        tidy = jnp.where(empty, jax.nn.one_hot(response, self.game.num_actions, axis=-2), state.policy)
        point, policy = jax.lax.cond(
            last | (iteration == 1), lambda: (point, tidy), lambda: self.newton(point, stakes.ordinary)
        )
        return point, policy, last

    def newton(self, point: Point, ordinary: Array) -> tuple[Point, Array]:
        """The next point, and its policy."""
        game, view, (law, slack, value, stride, start) = self.game, View(self.game), point
        eps, mu, reached = jnp.finfo(law.dtype).eps, total(law, -2), start > 0
        rewards = mask(view.problem(view.of(law)).rewards / ordinary, game.legal_table())
        allowed = reached[:, None] & (rewards > largest(rewards, -2)[:, None] - 1e3)
        reached_tau = jnp.mean(law * slack, where=allowed)
        law = jnp.where(allowed, jnp.where(law > 0, law, reached_tau / slack), 0)
        tau = reached_tau * jnp.clip((1 - stride) ** 2, 0.2, 1)
        # Far fewer agents than err start afresh, which ties the mass of separate classes to `initial`.
        restart, discount = jnp.maximum(1e-5 * tau, 2e-12), jnp.minimum(game.discount, 1 - eps**0.5)

        def conditions(value: Array, seen: Array, law: Array) -> tuple[Array, Array]:
            """V − Q, and outflow less inflow. A term in each pins down the constant that it leaves free."""
            problem, mass = view.problem(seen), total(law, -2)
            q = problem.rewards / ordinary + problem.kernel.pull(discount * value)
            gap = (value + jnp.sum(mu * value, -1, keepdims=True))[:, None] - q
            inflow = (1 - restart) * problem.kernel.push(law) + restart * start
            return jnp.where(allowed, gap, slack), mass - inflow + (mass.sum(-1, keepdims=True) - 1) * mu

        (gap, excess), linear = jax.linearize(conditions, value, view.of(law), law)

        def step(changes: tuple[Array, Array], errors: float) -> tuple[tuple, tuple]:
            """Changes of V and of the view settle those of the slack and L. First comes what they miss by."""
            d_value, d_seen = changes
            d_slack = errors * (gap - slack) + linear(d_value, d_seen, 0 * law)[0]
            d_law = jnp.where(allowed, (errors * (tau - law * slack) - law * d_slack) / slack, 0)
            balance = jnp.where(reached, errors * excess + linear(d_value, d_seen, d_law)[1], d_value)
            return (balance, view.of(d_law) - d_seen), (d_law, d_slack, d_value)

        zero = optax.tree.zeros_like((value, view.of(law)))
        inverse = view.inverse(lambda changes: step(changes, 0.0)[0], zero)

        def refine(_: Array, carry: tuple) -> tuple:
            return optax.tree.sub(carry, step(inverse(carry[0]), 0.0))

        d_law, d_slack, d_value = jax.lax.fori_loop(0, 3, refine, step(zero, 1.0))[1]
        stride = 0.95 / jnp.maximum(-d_law / law, -d_slack / slack).max(where=allowed, initial=0.95)
        point = Point(law + stride * d_law, slack + stride * d_slack, value + stride * d_value, stride, start)
        return point, self.policy_of(point.law[None])
