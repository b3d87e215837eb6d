from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, flag, pairs, real
from mfjax.games.chasing import Chasing, encounters
from mfjax.models.game import MeanField, given_or
from mfjax.models.grid_game import Cells, GridGame, Moves

_STARTS = ({(1, 2): 0.4, (2, 2): 0.4, (1, 4): 0.2}, {(5, 2): 0.2, (4, 4): 0.4, (5, 4): 0.4})


class CrowdAvoidance(GridGame):
    """Two populations swap sides of a room through two doors.

    r^i = goal_reward · 1[x = goal_i] − congestion · Σ_j interaction_ij μ^j_t(x). A move into a wall leaves
    the agent in place. As in the source, the populations ignore each other until `congestion` is set.

    Source: OpenSpiel's `python_mfg_crowd_avoidance`.
    """

    moves: ClassVar[Moves] = Chasing.moves

    size: int = count(default=7)
    """The side of the grid."""
    blocked: Cells | None = pairs(default=None)
    """The walls, as (x, y). By default the border and (3, 1), (3, 3), (3, 5)."""
    goals: Cells = pairs(default=((5, 3), (1, 3)))
    """The cell (x, y) that each population makes for."""
    initial: Array | None = array(default=None)
    """[P, S]: the distribution at time 0. By default each is on three cells, opposite its goal."""
    interaction: Array | None = array(default=None)
    """[P, P]: what it costs i to meet j. By default it is 1 between different populations."""
    congestion: float = real(default=0.0)
    """The weight of the interaction."""
    goal_reward: float = real(default=1.0)
    """The reward for a step on the goal."""
    noise: float = real(default=0.5, low=0, high=1)
    """The probability of a random step after the move."""
    torus: bool = flag(default=False)
    """Whether opposite edges are joined."""

    def validate(self) -> None:
        populations = self.num_populations
        self.marked(self.goals)
        self.require_shape("interaction", (populations, populations))
        self.require_start(self._start(), (populations, self.num_states))

    @property
    def num_populations(self) -> int:
        return len(self.goals)

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.size, self.size)

    @property
    def wraps(self) -> bool:
        return self.torus

    def walls(self) -> np.ndarray:
        if self.blocked is not None:
            return self.marked(self.blocked)
        return np.pad(self.marked(((3, 1), (3, 3), (3, 5)))[1:-1, 1:-1], 1, constant_values=True)

    def slips(self, passable: Array) -> Array:
        return self.lazy_slips(self.noise)

    def _start(self) -> Array | np.ndarray:
        if self.initial is not None:
            return self.initial
        return np.array(
            [sum(mass * self.marked((cell,)).ravel() for cell, mass in each.items()) for each in _STARTS]
        )

    def initial_distribution(self) -> Array:
        return jnp.asarray(self._start())

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        interaction = given_or(self.interaction, 1 - np.eye(self.num_populations))
        arrived = jnp.all(self.position(state) == jnp.array(self.goals)[population])
        crowd = encounters(interaction[population], field, state)
        return self.goal_reward * arrived - self.congestion * crowd
