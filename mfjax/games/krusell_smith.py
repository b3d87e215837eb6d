from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.config import array, count, is_traced, real
from mfjax.models.game import MeanField
from mfjax.models.noise import CommonNoise
from mfjax.models.product_game import ProductGame
from mfjax.operators.kernels import Kernel
from mfjax.operators.products import Shocked
from mfjax.operators.splits import Split


class Productivity(CommonNoise):
    """z_0 = 0, and z_{t+1} = persistence · z_t + volatility · ε_t with ε standard normal."""

    persistence: float = real(default=0.9)
    volatility: float = real(default=0.03, low=0)

    def after(self, z: Array, innovation: Array) -> Array:
        return self.persistence * z + self.volatility * innovation

    def reset(self, key: Array) -> Array:
        return jnp.zeros(())

    def step(self, key: Array, t: Array, z: Array) -> Array:
        return self.after(z, jax.random.normal(key))

    def observe(self, z: Array) -> Array:
        return z[None]


class _Geometric(NamedTuple):
    """A grid whose points, plus a pivot, are in constant ratio."""

    low: Any
    high: Any
    size: int

    @property
    def origin(self) -> Array:
        """The first point plus the pivot."""
        return self.low + jnp.maximum(self.low, 0.25)

    @property
    def growth(self) -> Array:
        return jnp.log1p((self.high - self.low) / self.origin) / (self.size - 1)

    @property
    def points(self) -> Array:
        return self.low + self.origin * jnp.expm1(self.growth * jnp.arange(self.size))

    def locate(self, value: Array) -> tuple[Array, Array]:
        """The index of the point below `value`, and how far it lies towards the next, with no search."""
        place = jnp.log(1 + jnp.maximum(value - self.low, 0) / self.origin) / self.growth
        below = jnp.clip(place.astype(int), 0, self.size - 2)
        floor = self.origin * jnp.exp(self.growth * below)
        share = jnp.clip((value - self.low + self.origin - floor) / (floor * jnp.expm1(self.growth)), 0, 1)
        return below, share


class KrusellSmith(ProductGame):
    """Households save against the risks of a low income and of a recession, and see only prices.

    With K and L the means of wealth k and income y, R = αe^z (L/K)^(1−α) and w = (1 − α)e^z (K/L)^α. Action
    j consumes the share (j + ½)/shares of (1 + R)k + wy, for a reward of c^(1−σ)/(1 − σ), and the rest is
    the next wealth. The last decision pays for all of it. State incomes · i + j has the i-th wealth and the
    j-th income.

    Source: Krusell and Smith (1998), as in MFAX's `endogenous`.
    """

    horizon = 128
    discount = 0.95
    wealths: int = count(default=200, low=2)
    """The number of levels of wealth, which lie closer together near the lowest."""
    min_wealth: float = real(default=0.0, low=0)
    """The lowest level of wealth."""
    max_wealth: float = real(default=99.0, above=0)
    """The highest level of wealth. Savings above it are lost."""
    incomes: int = count(default=5, low=2)
    """The number of levels of income."""
    min_income: float = real(default=0.1, above=0)
    """The lowest level of income."""
    max_income: float = real(default=2.0, above=0)
    """The highest level of income."""
    income_chances: Array = array(default=(0.1, 0.8, 0.1))
    """[2K + 1]: the chances that income moves −K..K levels."""
    shares: int = count(default=20)
    """The number of actions."""
    alpha: float = real(default=0.36, low=0, high=1)
    """α, capital's share of output."""
    sigma: float = real(default=2.0, low=0)
    """σ, the aversion to risk. At 1 the reward is log c."""
    rho: float = real(default=0.9, low=-1, high=1)
    """ρ, the persistence of productivity, which moves by z' = ρz + νε with ε standard normal."""
    nu: float = real(default=0.03, low=0)
    """ν, the standard deviation of a shock to productivity."""

    def validate(self) -> None:
        self.require(not self.is_stationary, "horizon must be a number; aiyagari is the stationary economy")
        for name, grid in self._grids.items():
            rising = is_traced(grid.low, grid.high) or np.all(grid.low < grid.high)
            self.require(rising, f"min_{name} must be below max_{name}, got {{}} and {{}}", *grid[:2])
        shape = np.shape(self.income_chances)
        valid = len(shape) == 1 and shape[0] % 2
        self.require(valid, f"income_chances must have shape [2K + 1], got {shape}")
        self.require_distribution("income_chances", self.income_chances, shape)

    @property
    def num_actions(self) -> int:
        return self.shares

    @property
    def common(self) -> Productivity:
        return Productivity(self.rho, self.nu)

    def path(self, innovations: ArrayLike) -> Array:
        """[T + 1]: the noise, given ε [T]."""
        shocks, noise = jnp.asarray(innovations, float), self.common
        valid = shocks.shape == (self.periods,)
        self.require(valid, f"innovations must have shape [T] = ({self.periods},), got {shocks.shape}")
        _, later = jax.lax.scan(lambda z, shock: (noise.after(z, shock),) * 2, jnp.zeros(()), shocks)
        return jnp.pad(later, (1, 0))

    @property
    def _grids(self) -> dict[str, _Geometric]:
        return {
            "wealth": _Geometric(self.min_wealth, self.max_wealth, self.wealths),
            "income": _Geometric(self.min_income, self.max_income, self.incomes),
        }

    def coordinates(self) -> dict[str, Any]:
        return {name: grid.points for name, grid in self._grids.items()}

    def prices(self, mu: Array) -> tuple[Array, Array]:
        """The interest rate R and the wage w, under the law `mu` [1, S] and the present noise."""
        capital, labour, level = self.mean("wealth", mu), self.mean("income", mu), jnp.exp(self.z)
        rate = self.alpha * level * (labour / (capital + 1e-6)) ** (1 - self.alpha)
        return rate, (1 - self.alpha) * level * (capital / (labour + 1e-6)) ** self.alpha

    def view(self, crowd: Array) -> Array:
        return jnp.stack(self.prices(crowd))

    def cash(self, state: Array, field: MeanField) -> Array:
        (rate, wage), own = self.prices(field.mu), self.at(state)
        return (1 + rate) * own.wealth + wage * own.income

    def moves(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> dict[str, Any]:
        return {"wealth": (1 - (action + 0.5) / self.shares) * self.cash(state, field)}

    def shocks(self, t: Array, population: Array, field: MeanField) -> dict[str, Any]:
        count, levels = len(self.income_chances), np.arange(self.incomes)
        targets = np.clip(levels[:, None] + np.arange(count) - count // 2, 0, self.incomes - 1)
        return {"income": jnp.sum((targets[:, None] == levels[:, None]) * self.income_chances, -1)}

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        general = super().kernel(t, field)
        if self.overrides(KrusellSmith, "outcomes", "coordinates", "moves", "num_populations"):
            return general
        savings = self.over_agents(lambda t, p, x, a: self.moves(t, p, x, a, field)["wealth"], t)
        level, share = self._grids["wealth"].locate(savings)
        below = level * self.incomes + jnp.arange(self.num_states) % self.incomes
        return cast(Shocked, general).replace(move=Split(below, share, self.incomes))

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        share, cash = (
            jnp.where(t < self.periods - 1, (action + 0.5) / self.shares, 1),
            self.cash(state, field),
        )
        power = jnp.where(self.sigma == 1, 1, 1 - self.sigma)
        # Each factor has its own power, so that a table takes S + A of them rather than S·A.
        return jnp.where(self.sigma == 1, jnp.log(share) + jnp.log(cash), share**power * cash**power / power)
