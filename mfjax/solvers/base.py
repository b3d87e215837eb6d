"""What the driver needs from a solver, and what it hands back."""

import abc
from typing import Any, ClassVar, Generic, TypeVar

from flax import struct
from jax import Array

from mfjax.config import Config

Metrics = dict[str, Array]
State = TypeVar("State")


class Result(struct.PyTreeNode):
    """The outcome of one run. Under `vmap` every array gains the batch axes in front."""

    metrics: Metrics
    """One row a step."""
    policy: Any
    """The final policy, a pytree."""
    flow: Array
    """[P, T + 1, S]: the distribution that the final policy induces."""
    actions: Array | None = None
    """[T, cells, action dimensions]: the final policy along its flow. Control solvers only."""

    @property
    def converged(self) -> Array:
        """Whether a solver that has a tolerance, such as that of `solve`, reached it."""
        return self.metrics["converged"][..., -1]


class Solver(Config, abc.ABC, Generic[State]):
    """A config with three pure functions. The state is a declared pytree that holds all a resume needs."""

    objective: ClassVar[str]
    """The metric that ranks runs."""
    maximise: ClassVar[bool]
    """Whether more of it is better."""

    @property
    @abc.abstractmethod
    def num_steps(self) -> int:
        """How many times the driver calls `step`."""

    @abc.abstractmethod
    def init(self, key: Array) -> State:
        """The state before step 0."""

    @abc.abstractmethod
    def step(self, state: State, index: Array) -> tuple[State, Metrics]:
        """The next state and row `index` of the metrics. `index` is never batched."""

    @abc.abstractmethod
    def result(self, state: State, metrics: Metrics) -> Result:
        """What the user gets from the last state and the stacked rows."""
