"""Deep Munchausen online mirror descent."""

from typing import Any, ClassVar

from jax import Array

from mfjax.config import count, real
from mfjax.solvers.deep.base import DeepSolver
from mfjax.solvers.targets import Munchausen


class DMOMD(DeepSolver):
    """Deep Munchausen online mirror descent (Laurière et al., ICML 2022).

    Iteration k regresses Q̌ on r + ατ log π(a|s) + Σ_b π(b|s') [Q̌(s', b) − τ log π(b|s')], with π = π^{k−1}
    and rewards from its flow. Then π^k = softmax(Q̌/τ).
    """

    learns_optimal: ClassVar[bool] = False
    as_published: ClassVar[dict[str, Any]] = DeepSolver.as_published | {
        "tau": 10.0,
        "alpha": 0.99,
        "policy_floor": 0.0,
    }

    iterations: int = count(default=2000, low=0)
    tau: float | None = real(default=None, above=0)
    """τ, the inverse of the step. By default twice the spread of sampled returns, whatever their scale."""
    alpha: float = real(default=1.0, low=0, high=1)
    """α. Below 1 it adds entropy at temperature (1 − α) τ, which puts a floor under exploitability."""
    policy_floor: float = real(default=5e-5, low=0, high=1)
    """The least probability inside ατ log π, so that bad actions don't drift to −∞."""

    def policy_temperature(self, unit: Array) -> Array | float:
        return 1.0 if self.tau is None else self.tau / unit

    def equation(self, unit: Array) -> Munchausen:
        return Munchausen(self.policy_temperature(unit), self.alpha, self.policy_floor)
