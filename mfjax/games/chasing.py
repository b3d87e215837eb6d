from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, flag, real
from mfjax.models.game import MeanField, given_or, surprisal
from mfjax.models.grid_game import STAY, GridGame, Moves
from mfjax.numerics import total


class Chasing(GridGame):
    """Predators and prey: each population chases one other and flees another.

    r^i = −aversion · log μ^i_t(x) + Σ_j interaction_ij μ^j_t(x). Moves stop at the edge unless `torus`.

    Source: Laurière et al. (ICML 2022), as in OpenSpiel's `python_mfg_predator_prey`.
    """

    moves: ClassVar[Moves] = (STAY, (1, 0), (0, 1), (0, -1), (-1, 0))

    size: int = count(default=5)
    """The side of the grid."""
    initial: Array | None = array(default=None)
    """[P, S]: the distribution at time 0. By default each population, up to four, has its own corner."""
    interaction: Array | None = array(default=None)
    """[P, P]: what i earns by meeting j. By default it gains from i − 1 and loses from i + 1."""
    aversion: float = real(default=1.0)
    """The weight of −log μ^i."""
    noise: float = real(default=0.8, low=0, high=1)
    """The probability of a random step after the move."""
    torus: bool = flag(default=False)
    """Whether opposite edges are joined."""

    def validate(self) -> None:
        populations = self.num_populations
        self.require_shape("interaction", (populations, populations))
        if self.initial is None:
            self.require(populations <= 4, f"{populations} populations need `initial`: there are 4 corners")
        else:
            self.require_distribution("initial", self.initial, (populations, self.num_states))

    @property
    def num_populations(self) -> int:
        given = [len(table) for table in (self.interaction, self.initial) if np.ndim(table) == 2]  # type: ignore[arg-type]
        return given[0] if given else 3

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.size, self.size)

    @property
    def wraps(self) -> bool:
        return self.torus

    def slips(self, passable: Array) -> Array:
        return self.lazy_slips(self.noise)

    def initial_distribution(self) -> Array:
        if self.initial is not None:
            return jnp.asarray(self.initial)
        corners = np.array([0, self.size - 1, self.num_states - self.size, self.num_states - 1])
        return jax.nn.one_hot(corners[: self.num_populations], self.num_states)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        same = np.eye(self.num_populations)
        cycle = np.roll(same, -1, 1) - np.roll(same, 1, 1)
        others = encounters(given_or(self.interaction, cycle)[population], field, state)
        return self.aversion * surprisal(field.mu[population, state]) + others


def encounters(weights: Array, field: MeanField, state: Array) -> Array:
    """Σ_j weights_j μ^j(x), for `weights` [P]."""
    return total(weights[:, None] * field.mu, 0)[state]
