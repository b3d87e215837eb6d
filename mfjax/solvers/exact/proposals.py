"""What the searches of stationary games share: propose a policy, score it, and keep the best."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.meanfield import rules, stationary
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.search import GoalSeeker, Score, while_unfinished
from mfjax.solvers.exact.stakes import Stakes, examine


class Standing(NamedTuple):
    """The memory of a solver whose state shows the best policy so far."""

    best: Score
    stakes: Stakes
    response: Array
    """[P, S]: the best actions in that policy's crowd."""
    iterate: Any
    finished: Array


class Proposer(GoalSeeker):
    """It also asks for a best response in the states that the crowd only passes through."""

    # The game is surveyed and the first policy scored in the loop too, which compiles far sooner.
    first_iteration: ClassVar[int] = 0

    def validate(self) -> None:
        super().validate()
        self.require(self.game.is_stationary, "the game must be stationary, with horizon=None")

    def weight_in_passing(self, iteration: Array) -> Array | float:
        return 1.0

    def first_iterate(self, policy: Array) -> Any:
        return None

    @abc.abstractmethod
    def propose(self, state: ExactState[Standing], iteration: Array) -> tuple[Any, Array, Array]:
        """The next iterate, a policy [T, P, A, S], and whether that is the last, which wins near ties."""

    def is_sharp(self, standing: Standing) -> Array:
        """Whether the best is a hundred times better than the goal, which takes Newton few more steps."""
        return standing.best.gap < jnp.maximum(self.goal(standing) / 100, standing.best.rounding)

    def is_unfinished(self, standing: Standing) -> Array:
        return ~standing.finished

    def init(self, key: Array) -> ExactState:
        policy, start, unknown = self.first_policy(), rules.start(self.game), jnp.full((), jnp.nan, float)
        unscored = Score(unknown, unknown, {"exploitability": unknown})
        stakes = Stakes(unknown, unknown, unknown, None)
        memory = unscored, stakes, jnp.zeros(start.shape, int), self.first_iterate(policy[0])
        return ExactState(policy, jnp.stack([start, start]), Standing(*memory, finished=jnp.array(False)))

    def update(self, state: ExactState[Standing], iteration: Array) -> ExactState:
        def search(state: ExactState[Standing]) -> ExactState:
            standing, is_first = state.memory, iteration == 0
            iterate, policy, last = jax.lax.cond(
                is_first,
                lambda: (standing.iterate, state.policy, standing.finished),
                lambda: self.propose(state, iteration),
            )
            flow, values, stakes = examine(self.game, policy, standing.stakes, due=is_first)
            found = stationary.regret(self.game, flow[0], policy[0], values)
            weight = self.weight_in_passing(iteration)
            passing = jnp.where(weight > 0, weight * found.in_passing, 0)
            score = Score(
                found.exploitability + passing, found.rounding, {"exploitability": found.exploitability}
            )
            kept = (
                is_first | self.beats(score, standing.best) | (last & (score.gap < self.goal(standing) / 50))
            )
            candidate = ExactState(policy, flow, Standing(score, stakes, found.response, *standing[3:]))
            state = optax.tree.where(kept, candidate, state)
            return state._replace(memory=state.memory._replace(iterate=iterate, finished=last))

        return while_unfinished(self.is_unfinished(state.memory), search, state)
