"""What the driver needs from a solver, and what it hands back."""

import abc
import math
from typing import Any, ClassVar

import numpy as np
from flax import struct
from jax import Array

from mfjax.config import Config, is_traced, summary

Metrics = dict[str, Array]


class Result(struct.PyTreeNode):
    """The outcome of one run. Under `vmap` every array gains the batch axes in front."""

    metrics: Metrics
    """Each metric by its name, with one row for each evaluation or episode."""
    policy: Any
    """The final policy: a table [P, T, S, A], or a `Policy` such as a network. `tabulate` takes either."""
    flow: Array
    """The crowd's distribution at each time under the final policy, [P, T + 1, S]. For a simulator, it holds
    the crowd's statistics instead."""
    actions: Array | None = None
    """For a control solver, the final policy's actions along its flow, [T, S, A]."""

    def __repr__(self) -> str:
        def last(rows: Any) -> str:
            if is_traced(rows) or np.ndim(rows) != 1 or not len(rows):
                return summary(rows)
            return format(np.asarray(rows)[-1].item(), ".4g" * (rows.dtype.kind == "f"))

        scores = [
            f"{name}={last(rows)}" for name, rows in self.metrics.items() if name not in ("rounding", "goal")
        ]
        return f"Result({', '.join(scores)}; policy={summary(self.policy)}, flow={summary(self.flow)})"

    @property
    def converged(self) -> Array:
        """Whether a solver that has a tolerance, such as that of `solve`, reached it."""
        if "converged" not in self.metrics:
            raise AttributeError(
                "this solver runs a fixed number of iterations and does not say whether it converged: "
                f"judge it by its metrics ({', '.join(self.metrics)}), or use mfjax.solve"
            )
        return self.metrics["converged"][..., -1]

    def _last_row(self) -> tuple[str, float, float, float]:
        """What a search drives to 0, with its last value, that value's rounding, and the goal."""
        if np.ndim(self.converged):
            raise ValueError("a verdict is for one run: pick one with jax.tree.map(lambda x: x[i], result)")
        name = "gap" if "gap" in self.metrics else "exploitability"
        gap, rounding, goal = (float(np.asarray(self.metrics[x])[-1]) for x in (name, "rounding", "goal"))
        return name, gap, rounding, goal

    @property
    def too_coarse(self) -> bool:
        """Whether it is rounding that kept a search from its goal."""
        _, gap, rounding, goal = self._last_row()
        return not self.converged and 4 * rounding > goal and gap < 100 * rounding

    @property
    def verdict(self) -> str:
        """`converged` in words, with the cause if it is false. For one run, outside `jit`."""
        name, gap, rounding, goal = self._last_row()
        found = f"the {name} is {gap:.2g}, give or take {rounding:.1g}, for a goal of {goal:.2g}"
        if self.converged:
            return f"converged: {found}"
        if math.isnan(gap):
            cause = "The rules gave NaN; mfjax.check(game) says where"
        elif gap + rounding <= goal:
            cause = "The rules jump as the crowd changes, so a small gap proves nothing"
        elif self.too_coarse:
            cause = (
                "Rounding is too coarse for that precision: take any large constant out of the rewards, "
                "loosen the tolerance, or turn float64 on with jax_enable_x64"
            )
        else:
            cause = "The search ran out of iterations; a game whose rules jump may have no solution"
        return f"not converged: {found}. {cause}"


class Solver[State](Config, abc.ABC):
    """A config with three pure functions. The state is a declared pytree that holds all a resume needs."""

    objective: ClassVar[str]
    """The metric that ranks runs."""
    maximise: ClassVar[bool]
    """Whether more of it is better."""
    differentiable: ClassVar[bool] = True
    """Whether a derivative through a run means anything. Adam, samples and adaptive steps rule that out."""
    safety: ClassVar[str | None] = None
    """The metric that is negative where a constraint is broken, if there is one."""

    def revived(self, policy: Any) -> Any:
        """`policy` from a run directory, with whatever of this config it acts by."""
        return policy

    @property
    @abc.abstractmethod
    def num_steps(self) -> int:
        """How many times the driver calls `step`."""

    @property
    def whole_steps(self) -> int:
        """How many of them a longer run would begin with."""
        return self.num_steps

    @abc.abstractmethod
    def init(self, key: Array) -> State:
        """The state before step 0."""

    @abc.abstractmethod
    def step(self, state: State, index: Array) -> tuple[State, Metrics]:
        """The next state and row `index` of the metrics. `index` is never batched."""

    @abc.abstractmethod
    def result(self, state: State, metrics: Metrics) -> Result:
        """What the user gets from the last state and the stacked rows."""
