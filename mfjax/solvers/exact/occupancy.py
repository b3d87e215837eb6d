"""Solvers whose unknown is the law L_t(x, a) of state and action, [T, P, A, S], rather than a policy."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import choice, count, real
from mfjax.meanfield import rules
from mfjax.models import Game, MeanField
from mfjax.numerics import largest, mask, total
from mfjax.solvers.base import Metrics
from mfjax.solvers.exact.base import ExactSolver, ExactState
from mfjax.solvers.exact.stakes import survey


class Frozen(NamedTuple):
    """The Markov decision problem that one agent faces while the crowd keeps to a law L."""

    start: Array
    discount: Any
    kernels: Any
    """[T, ...]."""
    rewards: Array
    """[T, P, A, S]. The last include the expected terminal reward."""

    @classmethod
    def at(cls, game: Game, law: Array) -> "Frozen":
        times, fields = jnp.arange(game.periods), MeanField(total(law, -2), law.swapaxes(-1, -2))
        kernels = jax.vmap(game.kernel)(times, fields)
        last = jax.tree.map(lambda stacked: stacked[-1], kernels)
        terminal = game.terminal_table(MeanField(last.push(law[-1]), fields.joint[-1]))
        rewards = jax.vmap(game.reward_table)(times, fields).at[-1].add(game.discount * last.pull(terminal))
        return cls(rules.start(game), game.discount, kernels, jnp.where(game.legal_table(), rewards, 0))

    def flow_error(self, law: Array) -> Array:
        """[T, P, S]: the mass that `law` has at each time, less the mass that arrives."""
        arrivals = jax.vmap(lambda kernel, joint: kernel.push(joint))(self.kernels, law)
        return total(law, -2) - jnp.concatenate([self.start[None], arrivals[:-1]])

    def expected_next(self, values: Array) -> Array:
        """[T, P, A, S]: E V_{t+1}(x') from V [T, P, S], with nothing after the end."""
        later = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
        return jax.vmap(lambda kernel, value: kernel.pull(value))(self.kernels, later)


def onto_simplex(points: Array, legal: Array) -> Array:
    """The nearest law on the `legal` entries [A, S] to each of `points` [..., A, S].

    Michelot's method (1986) takes a few sums, where Optax's projection sorts, which is slow.
    """
    points = mask(points, legal)

    def rise(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """The level at which the points now above it would have mass 1."""
        level, support = carry[0], (points >= carry[0]).astype(float)
        mass, size = (x.sum((-2, -1), keepdims=True) for x in (support * points, support))
        higher = jnp.maximum((mass - 1) / size, level)
        return higher, (higher > level).any()

    start = jnp.full_like(points[..., :1, :1], -1e29), jnp.array(True)
    level, _ = jax.lax.while_loop(lambda carry: carry[1], rise, start)
    return jnp.maximum(points - level, 0)


class Unknowns(NamedTuple):
    law: Array
    values: Array
    """V, [T, P, S]."""
    slacks: Array
    """z = V − Q, [T, P, A, S]."""


class Descent(NamedTuple):
    unknowns: Unknowns
    opt_state: Any
    stake: Array
    """What the uniform policy loses at each decision."""
    best: Array
    """The exploitability of the best policy so far, which is the one that the state shows."""


class MFOMO(ExactSolver):
    """Mean-field occupation-measure optimisation (Guo, Hu and Zhang, 2022). It keeps its best policy.

    Its unknowns are the distribution L over states and actions, the state values V, and a slack z ≥ 0 for
    each action. It runs projected Adam on the flow error F, the Bellman error B = r + P V − V + z, where P
    holds the transitions, and the complementarity K = Σ z L. All three vanish exactly at an equilibrium.
    """

    differentiable: ClassVar[bool] = False
    needs_horizon: ClassVar[bool] = True
    takes_noise: ClassVar[bool] = False

    learning_rate: float | None = real(default=None, above=0)
    """Adam's rate, with the errors as in the paper. By default steps and errors are measured in the game's
    own units: masses by that of an even crowd, and values by what is at stake."""
    loss: str = choice("l1_l2", "l1", "l2", default="l1_l2")
    """How the errors add up: "l1_l2" is ‖F‖² + ‖B‖² + K, "l1" is ‖F‖₁ + ‖B‖₁ + K, and "l2" is ‖F‖² + ‖B‖² +
    K²."""
    flow_weight: float = real(default=1.0, low=0)
    """The weight of the flow error F in the loss."""
    bellman_weight: float = real(default=1.0, low=0)
    """The weight of the Bellman error B in the loss."""
    complementarity_weight: float = real(default=1.0, low=0)
    """The weight of the complementarity K in the loss."""

    def error(self, unknowns: Unknowns, stake: Array | float = 1.0) -> Array:
        (law, values, slacks), legal = unknowns, self.game.legal_table()
        problem, norm = Frozen.at(self.game, law), jnp.abs if self.loss == "l1" else jnp.square
        bellman = (
            problem.rewards + problem.discount * problem.expected_next(values) - values[:, :, None] + slacks
        )
        flow, bellman, slack = problem.flow_error(law), jnp.where(legal, bellman, 0), jnp.sum(slacks * law)
        if self.learning_rate is None:
            root = jnp.sqrt(legal.sum())
            flow, bellman, slack = 8 * root * flow, bellman / (root * stake), 10 * slack / stake
        return (
            self.flow_weight * norm(flow).sum()
            + self.bellman_weight * norm(bellman).sum()
            + self.complementarity_weight * slack ** (2 if self.loss == "l2" else 1)
        )

    def first_memory(self, start: ExactState) -> Descent:
        q, legal = self.optimal_q(start), self.game.legal_table()
        values = largest(mask(q, legal), -2)
        unknowns = Unknowns(
            start.flow[:-1, :, None] * start.policy, values, jnp.where(legal, values[:, :, None] - q, 0)
        )
        stakes = survey(self.game)
        stake = jnp.maximum(
            stakes.uniform / (self.game.periods * self.game.num_populations), stakes.ordinary / 1e3
        )
        return Descent(unknowns, optax.scale_by_adam().init(unknowns), stake, self.exploitability(start))

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        (unknowns, opt_state, stake, best), legal = state.memory, self.game.legal_table()
        steps, opt_state = optax.scale_by_adam().update(jax.grad(self.error)(unknowns, stake), opt_state)
        own_rates = 0.2 / legal.sum(), stake / 20, stake / 20
        rates = own_rates if self.learning_rate is None else (self.learning_rate,) * 3
        law, values, slacks = (x - rate * step for x, rate, step in zip(unknowns, rates, steps, strict=True))
        unknowns = Unknowns(onto_simplex(law, legal), values, jnp.maximum(slacks, 0))
        candidate = self.adopt(self.policy_of(unknowns.law))
        score = self.exploitability(candidate)
        policy, flow, best = optax.tree.where(score >= best, (*state[:2], best), (*candidate[:2], score))
        return ExactState(policy, flow, Descent(unknowns, opt_state, stake, best))

    def evaluate(self, state: ExactState) -> Metrics:
        return {"exploitability": state.memory.best}


class OccupationMeasureInclusion(ExactSolver):
    """Occupation-measure inclusion (Hu and Zhang, 2024), for monotone games.

    With L the distribution over states and actions, and r(L) the rewards in that crowd, each iteration
    projects L + learning_rate · (r(L) − perturbation · L) onto the distributions that obey the dynamics. The
    projection is Euclidean.
    """

    needs_horizon: ClassVar[bool] = True
    takes_noise: ClassVar[bool] = False

    learning_rate: float = real(default=1e-3, above=0)
    """The step size."""
    perturbation: float = real(default=0.0, low=0)
    """The weight of a cost in proportion to L, which makes a monotone game strongly monotone."""
    projection_steps: int = count(default=200)
    """Steps of accelerated dual ascent in a projection, which starts from the last one's multipliers."""

    def first_memory(self, start: ExactState) -> tuple[Array, Array]:
        return start.flow[:-1, :, None] * start.policy, jnp.zeros_like(start.flow[:-1])

    def project(self, problem: Frozen, point: Array, multipliers: Array) -> tuple[Array, Array]:
        """The nearest law to `point` with no flow error, and its multipliers."""
        legal = self.game.legal_table()

        def nearest(multipliers: Array) -> Array:
            pulled = multipliers[:, :, None] - problem.expected_next(multipliers)
            return jnp.where(legal, jnp.maximum(point - pulled, 0), 0)

        # Each variable enters constraints with total weight 2, so this bounds the dual's curvature by row.
        ones = jnp.broadcast_to(legal, point.shape).astype(float)
        curvature = 2 * (2 * ones.sum(-2) - problem._replace(start=0 * problem.start).flow_error(ones))

        def ascend(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            now, before = carry
            ahead = now + step / (step + 3) * (now - before)
            return ahead + problem.flow_error(nearest(ahead)) / curvature, now

        multipliers, _ = jax.lax.fori_loop(0, self.projection_steps, ascend, (multipliers, multipliers))
        return nearest(multipliers), multipliers

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        law, multipliers = state.memory
        problem = Frozen.at(self.game, law)
        rewards = problem.discount ** jnp.arange(self.game.periods)[:, None, None, None] * problem.rewards
        law, multipliers = self.project(
            problem, law + self.learning_rate * (rewards - self.perturbation * law), multipliers
        )
        return self.adopt(self.policy_of(law), (law, multipliers))
