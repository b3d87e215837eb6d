"""What the solvers of games share: iterate, and now and then evaluate."""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count
from mfjax.games import Simulator
from mfjax.solvers.base import Metrics, Solver, State


class GameSolver(Solver[State]):
    """Row 0 of the metrics scores the first policy, and each later row follows `eval_every` iterations."""

    objective: ClassVar[str] = "exploitability"
    maximise: ClassVar[bool] = False

    game: Simulator
    iterations: int = count(default=100, low=0)
    """The number of policy updates."""
    eval_every: int = count(default=1, kw_only=True)
    """Iterations between evaluations. The last iteration is always evaluated."""

    def validate(self) -> None:
        valid = isinstance(self.game, Simulator)
        self.require(
            valid, "game must be a mean-field game such as make('four_rooms'), got {!r:.60}", self.game
        )

    @abc.abstractmethod
    def update(self, state: State, iteration: Array) -> State:
        """Iteration k = 1, 2, ...: turn π^{k−1} into π^k."""

    @abc.abstractmethod
    def evaluate(self, state: State) -> Metrics:
        """Score the current policy."""

    @property
    def num_steps(self) -> int:
        return math.ceil(self.iterations / self.eval_every) + 1

    def step(self, state: State, index: Array) -> tuple[State, Metrics]:
        def iterate(state: State, k: Array) -> tuple[State, None]:
            due = (k >= 1) & (k <= self.iterations)
            return jax.lax.cond(due, self.update, lambda state, _: state, state, k), None

        last = index * self.eval_every
        state, _ = jax.lax.scan(iterate, state, last + jnp.arange(1 - self.eval_every, 1))
        return state, {"iteration": jnp.minimum(last, self.iterations), **self.evaluate(state)}
