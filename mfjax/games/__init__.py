"""Games: pure functions and data, one file a game. A game knows no solver."""

from mfjax.games.base import Game, MeanField
from mfjax.games.chasing import Chasing
from mfjax.games.congestion import Congestion
from mfjax.games.crowd_1d import Crowd1D
from mfjax.games.four_rooms import FourRooms
from mfjax.games.grid import GridGame
from mfjax.games.linear_quadratic import LinearQuadratic
from mfjax.games.maze import generate_maze
from mfjax.games.simulator import Simulator
from mfjax.games.sis import SIS
from mfjax.games.tabular import tabular_game

GAMES: dict[str, type[Simulator]] = {
    "sis": SIS,
    "linear_quadratic": LinearQuadratic,
    "four_rooms": FourRooms,
    "congestion": Congestion,
    "chasing": Chasing,
    "crowd_1d": Crowd1D,
}

__all__ = ["GAMES", "Game", "GridGame", "MeanField", "Simulator", "generate_maze", "tabular_game"]
