"""The paper's three baselines. None averages anything, so each may cycle."""

from typing import Any, ClassVar

from jax import Array

from mfjax.config import real
from mfjax.solvers.deep.base import GreedySolver


class DFP(GreedySolver):
    """Deep fixed point: π^k is greedy in Q* against μ^{k−1}, learnt by DQN.

    Each iteration learns a best response to the last crowd by deep Q-learning, and everyone then adopts it.
    """

    learns_optimal: ClassVar[bool] = True


class DPI(GreedySolver):
    """Deep policy iteration: π^k is greedy in Q^{π^{k−1}} against μ^{k−1}.

    Each iteration learns what actions are worth under the last policy, and everyone then takes the best ones.
    """

    learns_optimal: ClassVar[bool] = False


class DBI(GreedySolver):
    """Deep Boltzmann iteration (Cui and Koeppl, AISTATS 2021): π^k ∝ exp(Q*/η), with Q* learnt by DQN.

    Each iteration learns the best action values in the last crowd, and everyone then plays their softmax.
    """

    learns_optimal: ClassVar[bool] = True
    as_published: ClassVar[dict[str, Any]] = GreedySolver.as_published | {"temperature": 1.0}

    temperature: float | None = real(default=None, above=0)
    """η, the temperature of the softmax. By default it is a fifth of the spread of sampled returns."""

    def policy_temperature(self, unit: Array) -> Array | float:
        return 0.1 if self.temperature is None else self.temperature / unit
