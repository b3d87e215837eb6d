import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.models.game import FreeStart, MeanField, ramps_and_bumps


class BuildingEvacuation(FreeStart):
    """Reach the ground floor while keeping apart.

    r = exit_reward · 1[floor = 0] − aversion · log max(μ_t(x), 10⁻²⁰). The actions are x + 1, x − 1, y − 1,
    y + 1, down (at the corner (0, 0)) and up (at the opposite one). The state is x + width · (y + height ·
    floor).

    Source: Pérolat et al. (AAMAS 2022), as in MFGLib's `building_evacuation`.
    """

    horizon = 4
    floors: int = count(default=5)
    """The number of floors."""
    width: int = count(default=10)
    """Cells along x."""
    height: int = count(default=10)
    """Cells along y."""
    exit_reward: float = real(default=10.0)
    """The reward for a step on the ground floor."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""

    num_actions = 6

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.floors * self.height, self.width)

    @property
    def num_states(self) -> int:
        return self.floors * self.height * self.width

    @property
    def _sides(self) -> tuple[int, int, int]:
        return (self.floors, self.height, self.width)

    def observe(self, state: Array) -> Array:
        return jnp.concatenate(list(map(ramps_and_bumps, jnp.unravel_index(state, self._sides), self._sides)))

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        floor, y, x = jnp.unravel_index(state, self._sides)
        down = (action == 4) & (x == 0) & (y == 0)
        up = (action == 5) & (x == self.width - 1) & (y == self.height - 1)
        moved = floor + up - down, y + (action == 3) - (action == 2), x + (action == 0) - (action == 1)
        return jnp.ravel_multi_index(moved, self._sides, mode="clip")[None], jnp.ones(1)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        outside = state < self.height * self.width
        return self.exit_reward * outside - self.aversion * jnp.log(jnp.maximum(field.mu[0, state], 1e-20))
