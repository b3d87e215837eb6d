import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count
from mfjax.games.line import LineGame
from mfjax.models.game import MeanField
from mfjax.models.noise import MarkovNoise


class BeachBarMFAX(LineGame):
    """A bar stands somewhere on a beach, and may close halfway through the day.

    With the bar at b, and o_t = 1 while it is open, r = −o_t|x − b| − S(1 − o_{t+1})·[|x − b| = 1] − |a|/S.
    A fair coin gives o from time T // 2 on. The bar is a wall, and agents start evenly on the other cells.
    Policies see the mean cell, o_t and b, but not the time. No rule reads the crowd, so this tests memory.

    Source: Wibault et al. (2026), as in MFAX's `beach_bar_1d`.
    """

    size: int = count(default=101, low=4)
    reach: int = count(default=5)
    bar: int | None = count(default=None)
    """The bar's cell. By default it is drawn evenly from the middle half of the beach."""
    slip_chances: Array = array(default=(0.05, 0.1, 0.7, 0.1, 0.05))
    """[2K + 1]: the chances of slipping −K..K cells."""

    def validate(self) -> None:
        super().validate()
        inside = self.bar is None or self.bar < self.size - 1
        self.require(inside, f"bar must be a cell from 1 to {self.size - 2}, got {self.bar}")
        shape = np.shape(self.slip_chances)
        self.require(len(shape) == 1 and shape[0] % 2, f"slip_chances must have shape [2K + 1], got {shape}")
        self.require_distribution("slip_chances", self.slip_chances, shape)

    @property
    def sites(self) -> range:
        """Where the bar may be. The noise is 2i + o when it is at the i-th."""
        if self.bar is None:
            return range(self.size // 4, math.ceil(3 * self.size / 4))
        return range(self.bar, self.bar + 1)

    @property
    def common(self) -> MarkovNoise:
        sites, toss = len(self.sites), np.full((2, 2), 0.5)
        tossed = np.arange(self.periods)[:, None, None] == self.periods // 2 - 1
        initial = np.tile([0, 1] if self.periods > 1 else toss[0], sites) / sites
        transition = np.where(tossed, np.kron(np.eye(sites), toss), np.eye(2 * sites))
        return MarkovNoise(initial, transition)  # type: ignore[arg-type]

    def path(self, bar: int, stays_open: bool) -> Array:
        """[T + 1]: the noise when the bar is at the cell `bar`."""
        self.require(bar in self.sites, f"bar must be from {self.sites[0]} to {self.sites[-1]}, got {bar}")
        is_open = (np.arange(self.periods + 1) < self.periods // 2) | bool(stays_open)
        return jnp.asarray(2 * self.sites.index(bar) + is_open)

    @property
    def site(self) -> Array:
        """b."""
        return self.sites[0] + self.z // 2

    def initial_distribution(self) -> Array:
        return (jnp.arange(self.size) != self.site)[None] / (self.size - 1)

    def view(self, crowd: Array) -> Array:
        return jnp.stack([1 - self.centre(crowd) / self.size, self.z % 2, 1 - self.site / self.size])

    def aim(self, t: Array, state: Array, action: Array) -> Array:
        return self._on_side_of(state, state + action - self.reach)

    def slips(self, cell: Array) -> tuple[Array, Array]:
        slips = np.arange(len(self.slip_chances)) - len(self.slip_chances) // 2
        return self._on_side_of(cell, cell + slips), jnp.asarray(self.slip_chances)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        distance = jnp.abs(state - self.site)
        caught = (distance == 1) * (1 - self.next_z % 2)
        return -(self.z % 2) * distance - self.size * caught - jnp.abs(action - self.reach) / self.size

    def _on_side_of(self, cell: Array, targets: Array) -> Array:
        left, right = jnp.clip(targets, 0, self.site - 1), jnp.clip(targets, self.site + 1, self.size - 1)
        return jnp.where(cell < self.site, left, right)
