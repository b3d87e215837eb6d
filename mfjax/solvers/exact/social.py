"""The social optimum, as the equilibrium among agents who bear what they cause to others."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.tree_util import Partial

from mfjax.config import real
from mfjax.dependence import only_jumps
from mfjax.meanfield import exact, rules
from mfjax.meanfield.tree import Tree
from mfjax.models import Game, MeanField
from mfjax.numerics import total
from mfjax.operators.kernels import Kernel
from mfjax.solvers.base import Metrics
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.extragradient import Extragradient, look
from mfjax.solvers.exact.mirror import Mirror
from mfjax.solvers.exact.search import Score, Search

_GOLDEN = np.uint32(2654435769)  # 2³² over the golden ratio: Knuth's multiplicative hash.


def _marginal(game: Game, payoff: Callable[[MeanField], Array], field: MeanField) -> Array:
    """[P, A, S]: ∂/∂(mL) of Σ m L · payoff(L), where L is the law of state and action and m the masses."""
    law = jnp.maximum(field.joint.swapaxes(-1, -2), 1e-30)  # A root or a logarithm has no slope at 0.
    own, effect = jax.vjp(lambda law: payoff(MeanField(total(law, -2), law.swapaxes(-1, -2))), law)
    masses = game.weigh(jnp.ones((1, 1, 1)))
    return own + effect(masses * law)[0] / jnp.where(masses > 0, masses, 1)


class _MarginalKernel(NamedTuple):
    """Transitions under which an agent also gains the value that it adds by changing those of others."""

    game: Game
    t: Array
    field: MeanField

    def push(self, joint: Array) -> Array:
        return self.game.kernel(self.t, self.field).push(joint)

    def pull(self, values: Array) -> Array:
        return _marginal(self.game, lambda field: self.game.kernel(self.t, field).pull(values), self.field)


class Internalised(struct.PyTreeNode):
    """`game` with Pigou's tolls: each agent is paid its marginal contribution to welfare.

    Q is then the gradient of welfare in the law, and exploitability is Frank and Wolfe's gap, which bounds
    the distance to the optimum where welfare is concave.
    """

    game: Game

    def __getattr__(self, name: str) -> Any:
        return getattr(self.game, name)

    def during(self, t: Array) -> "Internalised":
        return Internalised(self.game.during(t))

    def before(self, t: Array) -> "Internalised":
        return Internalised(self.game.before(t))

    def given(self, *noise: Any) -> "Internalised":
        return Internalised(self.game.given(*noise))

    def reward_table(self, t: Array, field: MeanField) -> Array:
        return _marginal(
            self.game, lambda field: jnp.where(self.legal_table(), self.game.reward_table(t, field), 0), field
        )

    def terminal_table(self, field: MeanField) -> Array:
        def payoff(crowd: MeanField) -> Array:
            return self.game.terminal_table(field._replace(mu=crowd.mu))[:, None]

        return _marginal(self.game, payoff, MeanField(field.mu, field.mu[..., None]))[:, 0]

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        fixed = rules.fixed_kernel(self.game)
        return _MarginalKernel(self.game, t, field) if fixed is None else fixed


class SocialOptimum(Extragradient):
    """Mean-field control: the policy that maximises welfare, which sums the populations' values by mass."""

    objective: ClassVar[str] = "welfare"
    maximise: ClassVar[bool] = True
    needs_horizon: ClassVar[bool] = True

    tolerance: float | None = real(default=None, low=0, kw_only=True)
    """As in `solve`, for the metric `gap`: the most that any change adds to welfare, to first order."""
    learning_rate: float = real(default=0.3, above=0)
    """The most by which the first step moves a logit. Later steps set themselves."""

    @property
    def problem(self) -> Game:
        tolled = cast(Game, Internalised(self.rules.without_jumps()))
        return self.game.replace(game=tolled) if isinstance(self.game, Tree) else tolled

    @property
    def rules(self) -> Game:
        return self.game.game if isinstance(self.game, Tree) else self.game

    def first_iterate(self, policy: Array, penalised: Array) -> Mirror:
        # Symmetric games start on a saddle, which a fixed, tiny tilt leaves.
        # A hash compiles far sooner than `jax.random`.
        index = jnp.arange(policy.size, dtype=jnp.uint32).reshape(policy.shape)
        return super().first_iterate(policy + 1e-3 * (index * index * _GOLDEN) / 2.0**32, penalised)

    def advance(self, iterate: Mirror, ordinary: Array) -> tuple[Mirror, ExactState]:
        legal = self.game.legal_table()
        iterate, ahead = iterate.step(Partial(look, self.problem), legal, ordinary, self.learning_rate)
        return iterate, self.adopt(ahead.policy) if self.has_jumps else ahead

    def score(self, state: ExactState) -> Score:
        gap, rounding = exact.exploitability_and_rounding(self.problem, state.flow, state.policy)
        welfare = self.game.weigh(exact.value(self.game, state.flow, state.policy)).sum()
        return Score(
            gap, rounding, {"welfare": welfare, "gap": gap, "exploitability": self.exploitability(state)}
        )

    def beats(self, new: Score, best: Score) -> Array:
        """By welfare, unless only rounding tells the two apart."""
        gain = new.metrics["welfare"] - best.metrics["welfare"]
        noise = 2 * jnp.finfo(gain.dtype).eps * jnp.abs(new.metrics["welfare"]) + new.rounding
        return jnp.where(jnp.abs(gain) <= noise, super().beats(new, best), gain > 0)

    @functools.cached_property
    def has_jumps(self) -> bool:
        """Whether the crowd acts through rounding or thresholds, of which a gradient sees nothing."""
        game = self.rules.with_some_noise()
        t, field = rules.first_situation(game)
        tables: list[Callable] = [game.reward_table, game.kernel, lambda _, field: game.terminal_table(field)]
        return any(only_jumps(Partial(rule, t), field) for rule in tables)

    def is_unfinished(self, search: Search) -> Array:
        """Between jumps the gap need never close, so there the search ends when it stops closing."""
        return super().is_unfinished(search) & ((not self.has_jumps) | (search.waited < 300))

    def evaluate(self, state: ExactState) -> Metrics:
        metrics = super().evaluate(state)
        return metrics | {"converged": metrics["converged"] & (not self.has_jumps)}
