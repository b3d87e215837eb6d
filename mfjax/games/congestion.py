import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import real, static
from mfjax.games.maze import GOAL, START, WALL, generate_maze, read_maze
from mfjax.models.game import MeanField, surprisal
from mfjax.models.grid_game import WalledGame


class Congestion(WalledGame):
    """A crowd crosses a maze to a goal, and moving costs more where it is dense.

    r = −attraction · ‖x − goal‖₁ − congestion · μ_t(x) ‖a‖₁ − aversion · log μ_t(x). The distance is to the
    nearest goal and ignores walls. The crowd starts evenly on the start cells.

    Source: Laurière et al. (ICML 2022). The maze and the weights are ours.
    """

    horizon = 60
    maze: str = static(default=generate_maze())
    """The map, a line a row from y = 0: # wall, . or space free, S start, G goal."""
    attraction: float = real(default=0.2)
    """The cost of each cell of distance to the goal."""
    congestion: float = real(default=1.0)
    """The cost of a move, per unit of mass in the cell."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""

    def validate(self) -> None:
        self.require(isinstance(self.maze, str), "maze must be a map as text, got {!r}", self.maze)
        read_maze(self.maze)

    @property
    def layout(self) -> tuple[int, ...]:
        return read_maze(self.maze).shape

    def walls(self) -> np.ndarray:
        return read_maze(self.maze) == WALL

    def initial_distribution(self) -> Array:
        starts = read_maze(self.maze).reshape(1, -1) == START
        return jnp.asarray(starts / starts.sum())

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        goals = np.argwhere(read_maze(self.maze).T == GOAL)
        distance = jnp.abs(self.position(state) - goals).sum(1).min()
        density = field.mu[population, state]
        move_cost = self.congestion * density * self.effort(action)
        return self.aversion * surprisal(density) - self.attraction * distance - move_cost
