import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, real
from mfjax.models.game import FreeStart, MeanField, given_or


class EquilibriumPrice(FreeStart):
    """Firms produce q from a stock x and restock h; the price falls with everyone's output.

    The action is q · (max_restock + 1) + h, and x' = min(max(x − q, 0) + h, max_stock). At the price
    p = (demand/(base_supply + E[q]))^(1/elasticity),
    r = (p − c_0) q − c_1 q² − c_2 h − (c_2 + c_3) max(q − x, 0) − c_4 x.

    Source: Guo, Hu and Zhang (2022), as in MFGLib's `equilibrium_price`.
    """

    horizon = 5
    max_stock: int = count(default=3, low=0)
    """The largest stock."""
    max_output: int = count(default=2, low=0)
    """The largest q."""
    max_restock: int = count(default=2, low=0)
    """The largest h."""
    demand: float = real(default=1.0, above=0)
    """The demand at price 1."""
    base_supply: float = real(default=1.0, above=0)
    """The supply from outside."""
    elasticity: float = real(default=1.0, above=0)
    """The elasticity of demand in the price."""
    costs: Array | None = array(default=None)
    """[5]: c_0..c_4, 1 by default."""

    def validate(self) -> None:
        super().validate()
        self.require_shape("costs", (5,))

    @property
    def num_states(self) -> int:
        return self.max_stock + 1

    @property
    def num_actions(self) -> int:
        return (self.max_output + 1) * (self.max_restock + 1)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        output, restock = jnp.divmod(action, self.max_restock + 1)
        return jnp.minimum(jnp.maximum(state - output, 0) + restock, self.max_stock)[None], jnp.ones(1)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        output, restock = jnp.divmod(action, self.max_restock + 1)
        outputs = jnp.arange(self.num_actions) // (self.max_restock + 1)
        supply = self.base_supply + jnp.sum(field.joint * outputs)
        price = (self.demand / supply) ** (1 / self.elasticity)
        c = given_or(self.costs, np.ones(5))
        shortfall = jnp.maximum(output - state, 0)
        profit = (price - c[0]) * output - c[1] * output**2
        return profit - c[2] * restock - (c[2] + c[3]) * shortfall - c[4] * state
