"""Solvers that keep their best policy and stop by themselves."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield import exact
from mfjax.numerics import settle
from mfjax.solvers.base import Metrics
from mfjax.solvers.exact.base import ExactSolver, ExactState

_CONVERGED = 1e-4
_PATIENCE = 100


class Search(NamedTuple):
    """The memory of a solver whose state shows the best policy so far."""

    best: Array
    """The exploitability of that policy."""
    goal: Array
    milestone: Array
    """`best` when it last halved."""
    waited: Array
    """Iterations since then."""
    iterate: Any


class Searcher(ExactSolver):
    """The metrics are of the best policy so far. Once that is good enough, iterations do nothing."""

    iterations: int = count(default=3000, low=0)
    tolerance: float | None = real(default=None, low=0)
    """Stop at this share of the uniform policy's exploitability. By default 10⁻⁴ counts as converged, and
    the search goes on to a quarter of that, and for as long as exploitability halves every 100 iterations."""

    @abc.abstractmethod
    def first_iterate(self, policy: Array) -> Any:
        """What `advance` carries."""

    @abc.abstractmethod
    def advance(self, iterate: Any) -> tuple[Any, ExactState, Array]:
        """The next iterate, and a candidate with its exploitability."""

    def first_memory(self, start: ExactState) -> Search:
        values, best = exact.best_value_and_gain(self.game, start.flow, start.policy)
        baseline = best
        if self.initial_policy is not None:
            baseline = self.exploitability(self.adopt(settle(exact.uniform_policy(self.game))))
        goal = (_CONVERGED if self.tolerance is None else self.tolerance) * baseline
        # Where the uniform policy is itself an equilibrium, only rounding error is left to remove.
        size = self.game.num_actions * jnp.abs(values).sum()
        goal = jnp.maximum(goal, jnp.finfo(goal.dtype).eps * size / 4)
        return Search(best, goal, best, jnp.zeros((), int), self.first_iterate(start.policy))

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        def search(state: ExactState) -> ExactState:
            best, goal, milestone, waited, iterate = state.memory
            iterate, candidate, score = self.advance(iterate)
            policy, flow, best = optax.tree.where(
                score < best, (candidate.policy, candidate.flow, score), (state.policy, state.flow, best)
            )
            milestone, waited = optax.tree.where(best < milestone / 2, (best, 0), (milestone, waited + 1))
            return ExactState(policy, flow, Search(best, goal, milestone, waited, iterate))

        memory = state.memory
        polishing = (self.tolerance is None) & ((memory.waited < _PATIENCE) | (memory.best > memory.goal / 4))
        return jax.lax.cond((memory.best > memory.goal) | polishing, search, lambda state: state, state)

    def evaluate(self, state: ExactState) -> Metrics:
        return {"exploitability": state.memory.best, "converged": state.memory.best <= state.memory.goal}
