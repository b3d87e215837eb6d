"""Solvers that keep their best policy and stop by themselves."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield import exact
from mfjax.models import Game
from mfjax.solvers.base import Metrics
from mfjax.solvers.exact.base import ExactSolver, ExactState
from mfjax.solvers.exact.stakes import Stakes, gaps, survey

_CONVERGED = 1e-4
_PATIENCE = 100


class Score(NamedTuple):
    gap: Array
    """What is 0 at a solution."""
    rounding: Array
    """How far off that may be."""
    metrics: Metrics


class Search(NamedTuple):
    """The memory of a solver whose state shows the best policy so far."""

    best: Score
    stakes: Stakes
    milestone: Array
    """The best policy's gap when it last halved."""
    waited: Array
    """Iterations since then."""
    iterate: Any


class GoalSeeker(ExactSolver):
    """The metrics are of the best policy so far. Once that is good enough, iterations do nothing."""

    differentiable: ClassVar[bool] = False

    iterations: int = count(default=3000, low=0)
    tolerance: float | None = real(default=None, low=0)
    """Converge at this share of the uniform policy's exploitability, penalties left out. By default 10⁻⁴.
    Unless it is larger, the search goes on to a quarter of the default, and for as long as exploitability
    halves every 100 iterations, or as few as 10 if a policy has millions of entries."""

    @property
    def share(self) -> Array | float:
        return _CONVERGED if self.tolerance is None else self.tolerance

    def beats(self, new: Score, best: Score) -> Array:
        return new.gap + new.rounding < best.gap + best.rounding

    def goal(self, search: Any) -> Array:
        """From the `best` score and the `stakes` in the memory."""
        # Where the uniform policy is all but an equilibrium, only rounding error is left to remove. That will
        # do if it is small beside what other policies lose, or is no more than float64 would leave.
        stakes, eps = search.stakes, jnp.finfo(search.best.rounding.dtype).eps
        size = search.best.rounding / eps
        if self.game.is_stationary:  # There the uniform policy may also lose nothing by ending in a trap.
            slight = self.game.weigh(stakes.ordinary).mean() / 30
            return self.share * jnp.where(stakes.uniform > 1e-5 * slight, stakes.uniform, slight)
        harmless = self.share * (stakes.elsewhere / 30 + 1e-10 * size)
        return jnp.maximum(
            self.share * stakes.uniform,
            jnp.minimum(eps * (4 * size + self.game.weigh(stakes.ordinary).mean()), harmless),
        )

    def evaluate(self, state: ExactState) -> Metrics:
        (gap, rounding, metrics), goal = state.memory.best, self.goal(state.memory)
        converged = (goal - rounding - gap >= 0) & exact.is_settled(self.game, state.flow, state.policy)
        return metrics | {"rounding": rounding, "goal": goal, "converged": converged}


class Searcher(GoalSeeker):
    """A search by small steps, which goes on for as long as they pay."""

    @abc.abstractmethod
    def first_iterate(self, policy: Array, penalised: Array) -> Any:
        """What `advance` carries, from a policy and the actions to keep out of it, both [T, P, A, S]."""

    @abc.abstractmethod
    def advance(self, iterate: Any, ordinary: Array) -> tuple[Any, ExactState]:
        """The next iterate and a candidate. `ordinary` is as in `Stakes`."""

    @property
    def problem(self) -> Game:
        """The game whose equilibrium is sought."""
        return self.game

    def score(self, state: ExactState) -> Score:
        gap, rounding = exact.exploitability_and_rounding(self.game, state.flow, state.policy)
        return Score(gap, rounding, {"exploitability": gap})

    def first_memory(self, start: ExactState) -> Search:
        stakes, best = survey(self.problem), self.score(start)
        gap = stakes.gaps if self.initial_policy is None else gaps(self.problem, start.flow, start.policy)
        iterate = self.first_iterate(start.policy, stakes.is_penalty(gap))
        # A given policy may be good enough already.
        waited = jnp.array(0 if self.initial_policy is None else _PATIENCE - 1)
        return Search(best, stakes._replace(gaps=None), best.gap, waited, iterate)

    def update(self, state: ExactState[Search], iteration: Array) -> ExactState:
        def search(state: ExactState) -> ExactState:
            best, stakes, milestone, waited, iterate = state.memory
            iterate, candidate = self.advance(iterate, stakes.ordinary)
            score = self.score(candidate)
            policy, flow, best = optax.tree.where(
                self.beats(score, best),
                (candidate.policy, candidate.flow, score),
                (state.policy, state.flow, best),
            )
            milestone, waited = optax.tree.where(
                best.gap < milestone / 2, (best.gap, 0), (milestone, waited + 1)
            )
            return ExactState(policy, flow, Search(best, stakes, milestone, waited, iterate))

        return while_unfinished(self.is_unfinished(state.memory), search, state)

    def is_unfinished(self, search: Search) -> Array:
        (gap, rounding, _), goal = search.best, self.goal(search)
        game = self.game  # Where an iteration is dear, polishing must pay off sooner.
        entries = game.periods * game.num_populations * game.num_actions * game.num_states
        improving = search.waited < min(_PATIENCE, max(10, _PATIENCE * 10**6 // entries))
        polishing = (self.share <= _CONVERGED) & (improving | (gap * self.share > goal * _CONVERGED / 4))
        return ((gap + rounding > goal) | polishing) & (improving | (gap > rounding))


def while_unfinished[State](unfinished: Array, search: Callable[[State], State], state: State) -> State:
    """One `search` or none. Unlike `cond`, it is also skipped under `vmap` once every run has finished."""
    return jax.lax.fori_loop(0, unfinished.astype(int), lambda _, state: search(state), state)
