"""What the exact solvers share: a table for the policy, its flow, and exact exploitability."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from mfjax.games import Game
from mfjax.meanfield import exact
from mfjax.meanfield.policies import require_enumerable, to_public
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.iterative import GameSolver


class ExactState(NamedTuple):
    policy: Array
    """[T, P, A, S]."""
    flow: Array
    """[T + 1, P, S]: the flow of `policy`."""
    memory: Any
    """Whatever else the solver carries between iterations."""


class ExactSolver(GameSolver[ExactState]):
    """A solver that reads the rules in full. It starts from the uniform policy and ignores its key."""

    game: Game

    def validate(self) -> None:
        super().validate()
        require_enumerable(self.game, type(self).__name__)

    def first_memory(self, policy: Array) -> Any:
        """The memory that goes with the first policy."""
        return None

    def adopt(self, policy: Array, memory: Any = None) -> ExactState:
        """The state in which everyone follows `policy`."""
        return ExactState(policy, exact.forward(self.game, policy), memory)

    def policy_q(self, state: ExactState) -> Array:
        return exact.policy_q(self.game, state.flow, state.policy)

    def optimal_q(self, state: ExactState) -> Array:
        return exact.optimal_q(self.game, state.flow, state.policy)

    def init(self, key: Array) -> ExactState:
        policy = exact.uniform_policy(self.game)
        return self.adopt(policy, self.first_memory(policy))

    def evaluate(self, state: ExactState) -> Metrics:
        return {"exploitability": exact.regret(self.game, state.flow, state.policy, self.optimal_q(state))}

    def result(self, state: ExactState, metrics: Metrics) -> Result:
        return Result(metrics, to_public(state.policy), jnp.swapaxes(state.flow, 0, 1))
