"""What the exact solvers share: a table for the policy, its flow, and exact exploitability."""

from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import exact, rules
from mfjax.meanfield.policies import as_policy, require_enumerable, to_internal, to_public
from mfjax.meanfield.tables import TreePolicy, on_tree, tabulate
from mfjax.meanfield.tree import Tree
from mfjax.models import Game
from mfjax.numerics import mask, normalise, total
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.iterative import GameSolver

BARRED = -1e3
"""The logit of an action with no mass at all. A penalty would blow up the least trace."""


class ExactState[Memory](NamedTuple):
    policy: Array
    """[T, P, A, S]."""
    flow: Array
    """[T + 1, P, S]: the flow of `policy`."""
    memory: Memory
    """Whatever else the solver carries between iterations."""


class ExactSolver(GameSolver[ExactState]):
    """A solver that reads the rules in full. It ignores its key."""

    takes_noise: ClassVar[bool] = True

    game: Game
    """The game to solve, whose states can be listed."""

    def validate(self) -> None:
        super().validate()
        require_enumerable(self.game, type(self).__name__)
        if self.game.common is not None:
            Tree.of(self.game, type(self).__name__)

    def on_device(self) -> Self:
        """With common noise, a run takes place on the tree of its histories."""
        solver = super().on_device()
        if self.game.common is not None:
            vars(solver)["game"] = Tree.of(solver.game, type(self).__name__).on_device()
        return solver

    def first_memory(self, start: ExactState) -> Any:
        """The memory that goes with the first policy."""
        return None

    def adopt(self, policy: Array, memory: Any = None) -> ExactState:
        """The state in which everyone follows `policy`."""
        return ExactState(policy, exact.forward(self.game, policy), memory)

    def logits_of(self, policy: Array) -> Array:
        """log π, finite on legal actions, so that one with no mass can still gain some."""
        return mask(jnp.log(jnp.maximum(policy, 1e-30)), self.game.legal_table())

    def policy_of(self, occupancy: Array, elsewhere: Array | None = None) -> Array:
        """The policy with this state-action law; where a state has no mass, uniform or `elsewhere`."""
        legal = self.game.legal_table()
        occupancy = jnp.where(legal, occupancy, 0)
        unvisited = total(occupancy, -2)[:, :, None] == 0
        return normalise(jnp.where(unvisited, legal if elsewhere is None else elsewhere, occupancy), -2)

    def policy_q(self, state: ExactState) -> Array:
        return exact.policy_q(self.game, state.flow, state.policy)

    def optimal_q(self, state: ExactState) -> Array:
        return exact.optimal_q(self.game, state.flow, state.policy)

    def exploitability(self, state: ExactState) -> Array:
        return exact.exploitability(self.game, state.flow, state.policy)

    def first_policy(self) -> Array:
        if self.initial_policy is None:
            return rules.uniform_policy(self.game)
        if isinstance(self.game, Tree):
            return to_internal(self.game, on_tree(self.game, as_policy(self.game.game, self.initial_policy)))
        return to_internal(self.game, tabulate(self.game, self.initial_policy))

    def init(self, key: Array) -> ExactState:
        start = self.adopt(self.first_policy())
        return start._replace(memory=self.first_memory(start))

    def evaluate(self, state: ExactState) -> Metrics:
        return {"exploitability": self.exploitability(state)}

    def result(self, state: ExactState, metrics: Metrics) -> Result:
        game = self.game
        policy = (
            TreePolicy.of(game, state.policy) if isinstance(game, Tree) else to_public(game, state.policy)
        )
        return Result(metrics, policy, exact.public_flow(game, state.flow))
