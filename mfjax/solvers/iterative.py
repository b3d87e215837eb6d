"""What the solvers of games share: iterate, and now and then evaluate."""

import abc
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import checked_field, count, floats
from mfjax.meanfield.policies import Policy, plain_table
from mfjax.memory import require_memory
from mfjax.models import Game, Simulator
from mfjax.solvers.base import Metrics, Solver


def _policy(given: Any) -> Any:
    return given if isinstance(given, Policy) else floats(given)


class GameSolver[State](Solver[State]):
    """Row 0 of the metrics scores the first policy, and each later row follows `eval_every` iterations."""

    objective: ClassVar[str] = "exploitability"
    maximise: ClassVar[bool] = False
    needs_horizon: ClassVar[bool] = False
    takes_noise: ClassVar[bool] = False
    takes_bounded_actions: ClassVar[bool] = False
    first_iteration: ClassVar[int] = 1

    game: Simulator
    """The game to solve."""
    iterations: int = count(default=100, low=0)
    """The number of policy updates."""
    eval_every: int | None = count(default=None, kw_only=True)
    """The number of iterations between evaluations. The last is always evaluated. By default it is 1, or a
    quarter of the run where an evaluation costs many iterations, as for a simulator."""
    initial_policy: Any = checked_field(None, "array", "a table or a Policy", _policy, kw_only=True)
    """The policy to start from: a table [P, T, S, A] or any policy. By default it is uniform."""

    def validate(self) -> None:
        valid = isinstance(self.game, Simulator)
        self.require(
            valid, "game must be a mean-field game such as make('four_rooms'), got {!r:.60}", self.game
        )
        if self.game.common is not None:
            self.game.require_horizon("Common noise")
            others = "use solve, an exact solver such as OMD, DMOMD, DAFP, PolicyGradient or PPO"
            self.require(self.takes_noise, f"this solver does not take common noise: {others}")
        bounded = self.game.action_bounds is not None and not self.takes_bounded_actions
        self.require(
            not bounded, "this solver needs listed actions; for action_bounds use PolicyGradient or PPO"
        )
        if self.needs_horizon:
            self.game.require_horizon(type(self).__name__)
        if isinstance(self.game, Game):
            self.game.require_memory()
        if not isinstance(self.initial_policy, Policy | None):
            plain_table(self.game, self.initial_policy)  # type: ignore[arg-type]
        require_memory(8 * self.num_steps, f"a row of metrics for each of {self.num_steps - 1:,} evaluations")

    @abc.abstractmethod
    def update(self, state: State, iteration: Array) -> State:
        """Iteration k = 1, 2, ...: turn π^{k−1} into π^k."""

    @abc.abstractmethod
    def evaluate(self, state: State) -> Metrics:
        """Score the current policy."""

    @property
    def scores_cheaply(self) -> bool:
        return isinstance(self.game, Game)

    @property
    def interval(self) -> int:
        return self.eval_every or (1 if self.scores_cheaply else max(1, math.ceil(self.iterations / 4)))

    @property
    def num_steps(self) -> int:
        return math.ceil(self.iterations / self.interval) + 1

    @property
    def whole_steps(self) -> int:
        return self.iterations // self.interval + 1

    def step(self, state: State, index: Array) -> tuple[State, Metrics]:
        def iterate(state: State, k: Array) -> tuple[State, None]:
            due = (k >= self.first_iteration) & (k <= self.iterations)
            return jax.lax.cond(due, self.update, lambda state, _: state, state, k), None

        last = index * self.interval
        state, _ = jax.lax.scan(iterate, state, last + jnp.arange(1 - self.interval, 1))
        return state, {"iteration": jnp.minimum(last, self.iterations), **self.evaluate(state)}
