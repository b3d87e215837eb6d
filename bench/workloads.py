"""A short run of any solver, as a config and as a command, and several distinct runs of it."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

import mfjax
from mfjax.catalog import SOLVERS
from mfjax.solvers.deep.base import DeepSolver
from mfjax.solvers.exact.base import ExactSolver

_ENTROPY = 0.85


class Workload(NamedTuple):
    solver: str
    game: str
    parameters: dict[str, int]
    steps: int

    @classmethod
    def of(cls, solver: str, large: bool = False) -> Self:
        """About a tenth of a second on a small game, and up to a second on a large one."""
        kind = SOLVERS[solver]
        if issubclass(kind, ExactSolver):
            steps = 20 if kind is mfjax.OccupationMeasureInclusion else 200
        elif issubclass(kind, DeepSolver):
            steps = {"dmomd": 20, "dafp": 5}.get(solver, 1)
        else:
            return cls(solver, "vehicles" if large else "swarm", {}, 2 if kind is mfjax.SafeUCRL else 5)
        if large:
            return cls(solver, "chasing", {"size": 60, "horizon": 20}, max(1, steps // 10))
        return cls(solver, "four_rooms", {}, steps)

    def config(self) -> Any:
        constraint = {"constraint": mfjax.MinEntropy(_ENTROPY)} if self.is_safe else {}
        game = mfjax.make(self.game, **self.parameters)
        return SOLVERS[self.solver](game, **{self._length: self.steps}, **constraint)

    @property
    def is_exact(self) -> bool:
        return issubclass(SOLVERS[self.solver], ExactSolver)

    @property
    def is_safe(self) -> bool:
        return not issubclass(SOLVERS[self.solver], ExactSolver | DeepSolver)

    def sweep(self, config: Any, runs: int, **options: Any) -> Any:
        discounts = self._discounts(runs)
        grid = {"game.discount": discounts} if discounts else {}
        return mfjax.sweep(config, 1 if grid else runs, grid, **options).flow

    def vmap(self, config: Any, runs: int) -> Any:
        keys = jax.random.split(jax.random.key(0), runs)
        if not (discounts := self._discounts(runs)):
            return jax.vmap(mfjax.train, (None, 0))(config, keys)

        def run(discount: jax.Array) -> Any:
            return mfjax.train(config.replace(game=config.game.replace(discount=discount)), keys[0])

        return jax.vmap(run)(jnp.array(discounts))

    def command(self, runs: int) -> list[str]:
        flags = {self._length: [self.steps]} | {f"game.{name}": [x] for name, x in self.parameters.items()}
        flags |= {"game.discount": discounts} if (discounts := self._discounts(runs)) else {"seeds": [runs]}
        flags |= {"min-entropy": [_ENTROPY]} if self.is_safe else {}
        words = [str(word) for flag, values in flags.items() for word in (f"--{flag}", *values)]
        return ["sweep", self.solver, self.game, *words]

    @property
    def _length(self) -> str:
        return "episodes" if self.solver == "safeucrl" else "iterations"

    def _discounts(self, runs: int) -> list[float]:
        """An exact solver ignores its seed, so its runs differ in their game."""
        return [1 - run / 1e4 for run in range(runs)] if self.is_exact else []
