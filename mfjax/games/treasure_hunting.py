import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count
from mfjax.models.game import FreeStart, MeanField, given_or


class TreasureHunting(FreeStart):
    """Dig where everyone else digs; disagreement scatters the crowd.

    With the state-action law L, let D_x = ‖L_t − δ_(x,x)‖². At t = 0 the action picks the next state and
    earns nothing. Later r = 1[a = x] · treasure_x · (1 − D_x/2), and
    P(x' | x, a) ∝ 1[x' = a] + scatter_t D_x.

    Source: Guo, Hu and Zhang (2022), as in MFGLib's `conservative_treasure_hunting`.
    """

    horizon: int = count(default=6)
    size: int = count(default=3)
    """The number of sites."""
    treasure: Array | None = array(default=None)
    """[size]: what each site holds, 1 by default."""
    scatter: Array | None = array(default=None)
    """[horizon − 1]: how strongly disagreement scatters the crowd at t = 1, 2, ... By default it is 1."""

    def validate(self) -> None:
        super().validate()
        self.require_shape("treasure", (self.size,))
        self.require_shape("scatter", (self.horizon - 1,))

    @property
    def num_states(self) -> int:
        return self.size

    num_actions = num_states

    def disagreement(self, state: Array, field: MeanField) -> Array:
        diagonal = jnp.sum(field.joint[0] * np.eye(self.size), 1)  # Indexing compiles to a gather.
        return jnp.maximum(jnp.sum(field.joint**2) - 2 * diagonal[state] + 1, 0)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        scatter = jnp.pad(given_or(self.scatter, np.ones(self.horizon - 1)), (1, 0))[t]
        weights = (jnp.arange(self.size) == action) + scatter * self.disagreement(state, field)
        return jnp.arange(self.size), weights / weights.sum()

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        found = given_or(self.treasure, np.ones(self.size))[state] * (1 - self.disagreement(state, field) / 2)
        return jnp.where((t > 0) & (action == state), found, 0)
