from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, is_traced, real
from mfjax.models.game import MeanField
from mfjax.models.product_game import ProductGame


class Aiyagari(ProductGame):
    """Households save against the risk of a low income, and their savings are the firms' capital.

    A household with assets a and income z picks its next assets a' on the grid, and earns log c with
    c = wz + (1 + r)a − a' > 0. With K the mean of a, r = AαK^(α−1) − δ and w = A(1 − α)K^α. State
    len(incomes) · i + j has the i-th assets and the j-th income.

    Source: Aiyagari (1994), as in the QuantEcon lectures, where labour is 1 whatever the mean of z.
    """

    chosen: ClassVar[str] = "assets"

    horizon = None
    discount = 0.96
    assets: int = count(default=200, low=2)
    """The number of evenly spaced levels of assets."""
    max_assets: float = real(default=20.0, above=0)
    """The highest level of assets. The lowest is 10⁻¹⁰."""
    incomes: Array = array(default=(0.1, 1.0))
    """[Z]: the values of z."""
    income_transition: Array = array(default=((0.9, 0.1), (0.1, 0.9)))
    """[Z, Z]: row j holds the chances of each next income after the j-th."""
    productivity: float = real(default=1.0, above=0)
    """A, the firms' productivity."""
    capital_share: float = real(default=0.33, above=0, high=1)
    """α, capital's share of output."""
    depreciation: float = real(default=0.05, low=0, high=1)
    """δ, the share of capital that wears out in a step."""

    def validate(self) -> None:
        positive = np.ndim(self.incomes) == 1 and (is_traced(self.incomes) or np.all(self.incomes >= 0))
        self.require(positive, "incomes must be a list of numbers >= 0, got {}", self.incomes)
        self.require_distribution("income_transition", self.income_transition, (len(self.incomes),) * 2)

    def coordinates(self) -> dict[str, Any]:
        share = np.arange(self.assets) / (self.assets - 1)
        return {"assets": 1e-10 + share * (self.max_assets - 1e-10), "income": self.incomes}

    def shocks(self, t: Array, population: Array, field: MeanField) -> dict[str, Any]:
        return {"income": self.income_transition}

    def prices(self, capital: Array) -> tuple[Array, Array]:
        """The interest rate r and the wage w."""
        output = self.productivity * capital**self.capital_share
        return self.capital_share * output / capital - self.depreciation, (1 - self.capital_share) * output

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        (rate, wage), own = self.prices(self.mean("assets", field.mu)), self.at(state)
        consumption = wage * own.income + (1 + rate) * own.assets - self.grid("assets")[action]
        return jnp.where(consumption > 0, jnp.log(jnp.maximum(consumption, 1e-30)), -jnp.inf)
