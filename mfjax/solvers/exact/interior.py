"""Newton's method on the conditions of a stationary equilibrium."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import lu_factor, lu_solve

from mfjax.compiling import TunedJit
from mfjax.config import count, real
from mfjax.dependence import reads
from mfjax.meanfield import rules
from mfjax.meanfield.frozen import Frozen
from mfjax.memory import require_memory
from mfjax.models import Game, MeanField
from mfjax.numerics import largest, mask, total
from mfjax.operators.kernels import Kernel
from mfjax.solvers.exact.base import ExactState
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
    """[P, S]: where agents start afresh."""
    reached: Array
    """[P, S]: the states that they can come to."""


class InteriorPoint(Proposer):
    """For stationary games: a primal-dual interior-point method, whose speed does not depend on the discount.

    At an equilibrium the law L of state and action is stationary, V − Q ≥ 0, and L · (V − Q) = 0. Each
    iteration is a Newton step towards L · (V − Q) = τ, and τ falls to 0. Run it in float64.
    """

    iterations: int = count(default=100, low=0)
    in_passing: float = real(default=1.0, low=0, high=1)
    """Above 0, agents must also respond best in states that they only pass through. At 0 they need not, and
    may hold a crowd in place by rare mistakes, as is needed where all would rather stay where they are."""

    @property
    def weight_in_passing(self) -> float:
        return self.in_passing

    def validate(self) -> None:
        super().validate()
        size = unknowns(self.game)
        require_memory(24 * size**2, f"InteriorPoint with {size:,} unknowns")

    def first_iterate(self, policy: Array) -> Point:
        game, uniform = self.game, rules.uniform_policy(self.game)[0]
        start = rules.start(game)
        problem = Frozen.at(game, rules.mean_field(jnp.full_like(start, 1 / game.num_states), uniform))
        # Mistakes drain every state that has no way back, so a search that relies on them leaves those out.
        start = jnp.where(self.in_passing > 0, start, problem.matrix(uniform).law(start))
        reached = _reachable(problem.kernel, uniform, start > 1e-30)
        law = (policy + uniform) * reached[:, None]
        law /= law.sum((1, 2), keepdims=True)
        return Point(law, jnp.ones_like(law), jnp.zeros_like(start), jnp.zeros(()), start, reached)

    def propose(self, state: ExactState[Standing], iteration: Array) -> tuple[Point, Array, Array]:
        best, stakes, response, point, _ = state.memory
        rough = best.gap + best.rounding > self.goal(state.memory) / 100  # Two more digits take three steps.
        last = ~(rough & (jnp.sum(point.law * point.slack) > 1e-13)) | (iteration == self.iterations)
        # The conditions say little about states where nobody is. First and last, try a best response there.
        empty = state.flow[:1, :, None] < 1e-4 / self.game.num_states
        tidy = jnp.where(empty, jax.nn.one_hot(response, self.game.num_actions, axis=-2), state.policy)
        point, policy = jax.lax.cond(
            last | (iteration == 1), lambda: (point, tidy), lambda: self.newton(point, stakes.ordinary)
        )
        return point, policy, last

    def newton(self, point: Point, ordinary: Array) -> tuple[Point, Array]:
        """The next point, and its policy."""
        game, (law, slack, value, stride, start, reached) = self.game, point
        eps, mu = jnp.finfo(law.dtype).eps, total(law, -2)
        reads_actions = _reads_actions(game)

        def view(law: Array) -> Array:
            """What the rules read of L."""
            return law if reads_actions else total(law, -2)

        def frozen(seen: Array) -> Frozen:
            mu, joint = (total(seen, -2), seen) if reads_actions else (seen, law)
            return Frozen.at(game, MeanField(mu, joint.swapaxes(-1, -2)))

        rewards = mask(frozen(view(law)).rewards / ordinary, game.legal_table())
        allowed = reached[:, None] & (rewards > largest(rewards, -2)[:, None] - 1e3)
        reached_tau = jnp.mean(law * slack, where=allowed)
        law = jnp.where(allowed, jnp.where(law > 0, law, reached_tau / slack), 0)
        tau = reached_tau * jnp.clip((1 - stride) ** 2, 0.2, 1)
        # A few agents start afresh at each step, which ties the mass of separate classes to `initial`.
        # They outnumber those who err, or the reverse.
        many, few = jnp.clip(0.3 * tau**0.55, 3e-7, 0.3), jnp.maximum(1e-5 * tau, 2e-12)
        restart = jnp.where(self.in_passing > 0, many, few)
        discount = jnp.minimum(game.discount, 1 - jnp.maximum(restart, eps**0.5))

        def conditions(value: Array, seen: Array, law: Array) -> tuple[Array, Array]:
            """V − Q, and outflow less inflow. A term in each pins down the constant that it leaves free."""
            problem, mass = frozen(seen), total(law, -2)
            q = problem.rewards / ordinary + problem.kernel.pull(discount * value)
            gap = (value + jnp.sum(mu * value, -1, keepdims=True))[:, None] - q
            inflow = (1 - restart) * problem.kernel.push(law) + restart * start
            return jnp.where(allowed, gap, slack), mass - inflow + (mass.sum(-1, keepdims=True) - 1) * mu

        (gap, excess), linear = jax.linearize(conditions, value, view(law), law)
        flat, unravel = ravel_pytree((value, view(law)))

        def step(changes: Array, errors: float) -> tuple[Array, tuple[Array, Array, Array]]:
            """Changes of V and of the view settle those of the slack and L. First comes what they miss by."""
            d_value, d_seen = unravel(changes)
            d_slack = errors * (gap - slack) + linear(d_value, d_seen, 0 * law)[0]
            d_law = jnp.where(allowed, (errors * (tau - law * slack) - law * d_slack) / slack, 0)
            balance = jnp.where(reached, errors * excess + linear(d_value, d_seen, d_law)[1], d_value)
            return ravel_pytree((balance, view(d_law) - d_seen))[0], (d_law, d_slack, d_value)

        at_once = max(1, 2**20 // law.size)
        matrix = jax.lax.map(lambda unit: step(unit, 0.0)[0], jnp.eye(flat.size), batch_size=at_once).T
        scale = 1 / jnp.abs(matrix).max(1)
        factors, (missed, direction) = lu_factor(scale[:, None] * matrix), step(0 * flat, 1.0)

        def refine(_: Array, carry: tuple) -> tuple:
            return optax.tree.add(carry, step(lu_solve(factors, -scale * carry[0]), 0.0))

        d_law, d_slack, d_value = jax.lax.fori_loop(0, 3, refine, (missed, direction))[1]
        stride = 0.95 / jnp.maximum(-d_law / law, -d_slack / slack).max(where=allowed, initial=0.95)
        point = Point(
            law + stride * d_law, slack + stride * d_slack, value + stride * d_value, stride, start, reached
        )
        policy = self.policy_of(point.law[None])
        mistaken = (self.in_passing > 0) & (
            policy < jnp.minimum(point.slack, largest(policy, -2)[:, :, None])
        )
        return point, self.policy_of(jnp.where(mistaken, 0, policy))


def unknowns(game: Game) -> int:
    """The size of the linear system that each iteration solves."""
    return game.num_populations * game.num_states * (1 + (game.num_actions if _reads_actions(game) else 1))


def _reads_actions(game: Game) -> bool:
    return bool(_marker.eval_shape(game).size)


@TunedJit
def _marker(game: Game) -> Array:
    """Not empty if the rules read the law of actions. As a shape, it is found once for a kind of game."""
    game = game.on_device()
    field = rules.first_situation(game)[1]
    return jnp.zeros(int(reads(lambda joint: Frozen.at(game, field._replace(joint=joint))[2:], field.joint)))


def _reachable(kernel: Kernel, policy: Array, origins: Array) -> Array:
    """[P, S]: the states that `policy` can lead to from `origins` [P, S]."""

    def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        reached = carry[0] | (kernel.push(carry[0][:, None] * policy) > 0)
        return reached, jnp.any(reached != carry[0])

    return jax.lax.while_loop(lambda carry: carry[1], spread, (origins, jnp.array(True)))[0]
