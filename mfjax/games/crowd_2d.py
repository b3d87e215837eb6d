import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, flag, pairs, real
from mfjax.models.game import MeanField, given_or, surprisal
from mfjax.models.grid_game import Cells, WalledGame


class Crowd2D(WalledGame):
    """A crowd on a torus gathers round points of interest.

    With side n, r = 2 − (2/n) Σ_k w_k ‖x − goal_k‖₁ − ‖a‖₁/n − aversion · log μ_t(x), and the last move is
    free. With `congested`, the move's cost is multiplied by the expected mass in the cell of arrival.

    Source: Perrin et al. (NeurIPS 2020), as an agent is paid in OpenSpiel's `mfg_crowd_modelling_2d`.
    """

    horizon: int = count(default=10)
    size: int = count(default=10, low=2)
    """The side of the grid."""
    blocked: Cells = pairs(default=())
    """The walls, as (x, y)."""
    initial: Array | None = array(default=None)
    """[S]: the distribution at time 0. By default it is uniform over the free cells."""
    goals: Array | None = array(default=None)
    """[K, 2]: the points of interest, as (x, y). The centre by default."""
    weights: Array | None = array(default=None)
    """[K]: their weights, 1 by default."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""
    congested: bool = flag(default=False)
    """Whether moving costs more into a crowd."""

    wraps = True

    def validate(self) -> None:
        self.require(not self.blocked or not self.walls().all(), "every cell is blocked")
        goals = np.shape(self._goals())
        self.require(goals[1:] == (2,), f"goals must have shape [K, 2], got {goals}")
        self.require_shape("weights", goals[:1])
        if self.initial is not None:
            self.require_start(self.initial, (self.num_states,))

    @property
    def layout(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def _goals(self) -> Array | np.ndarray:
        return np.full((1, 2), self.size // 2) if self.goals is None else self.goals

    def walls(self) -> np.ndarray:
        return self.marked(self.blocked)

    def initial_distribution(self) -> Array:
        free = ~self.walls().ravel()
        return jnp.asarray(free / free.sum() if self.initial is None else self.initial)[None]

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        distances = jnp.abs(self.position(state) - self._goals()).sum(1)
        place = 2 - 2 / self.size * jnp.sum(given_or(self.weights, 1) * distances)
        move_cost = jnp.where(t < self.horizon - 1, self.effort(action) / self.size, 0)
        if self.congested:
            kernel = self.kernel(t, field)
            move_cost *= kernel.pull(kernel.push(field.joint.swapaxes(1, 2)))[population, action, state]
        return place - move_cost + self.aversion * surprisal(field.mu[population, state])
