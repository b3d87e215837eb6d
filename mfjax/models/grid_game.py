"""What games on a grid share: a move, then a random slip."""

import abc
import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import is_traced, real
from mfjax.models.game import Game, MeanField, ramps_and_bumps
from mfjax.numerics import total
from mfjax.operators.kernels import Kernel, constant
from mfjax.operators.stencil import STAY, Moves, Shifts, Stencil

Cells = tuple[tuple[int, int], ...]


class GridGame(Game):
    """A game on a grid, in which an agent makes the move that it chose and then slips at random.

    Action a makes the move `moves[a]`, and the slip is drawn from the same moves. Cell (x, y) is state x +
    width · y. A subclass gives `layout`, `slips` and its rewards.
    """

    moves: ClassVar[Moves] = ((0, -1), (-1, 0), STAY, (1, 0), (0, 1))
    """The step (dx, dy) that each action makes."""

    @property
    @abc.abstractmethod
    def layout(self) -> tuple[int, ...]:
        """The grid's shape, as (height, width)."""

    @property
    def wraps(self) -> bool:
        """Whether opposite edges are joined."""
        return False

    def walls(self) -> np.ndarray:
        """Return a mask [height, width] of the cells that nobody can enter. By default there are none."""
        return np.zeros(self.layout, bool)

    def scene(self) -> dict[str, Any]:
        return super().scene() | {"walls": self.walls()}

    @abc.abstractmethod
    def slips(self, passable: Array) -> Array:
        """Say how an agent slips after its move.

        Args:
            passable: A mask [A] of the moves that are open from the cell that the agent has reached.

        Returns:
            The probability of slipping by each move, [A].
        """

    @property
    def num_states(self) -> int:
        return self.layout[0] * self.layout[1]

    @property
    def num_actions(self) -> int:
        return len(self.moves)

    def position(self, state: Array) -> Array:
        """Find a state on the grid.

        Args:
            state: The index of a cell.

        Returns:
            Its coordinates (x, y), as an array [2].
        """
        return jnp.stack([state % self.layout[1], state // self.layout[1]])

    def effort(self, action: Array) -> Array:
        """Measure a move, for a reward that charges for it.

        Args:
            action: The index of a move.

        Returns:
            Its length, |dx| + |dy|.
        """
        return jnp.asarray(np.abs(self.moves).sum(1), float)[action]

    def lazy_slips(self, noise: Array | float) -> Array:
        """Build a simple answer for `slips`, in which the agent stays or else makes any other move.

        Args:
            noise: The probability of not staying.

        Returns:
            The probability of slipping by each move, [A].
        """
        return jnp.where(np.any(self.moves, 1), noise / (len(self.moves) - 1), 1 - noise)

    def marked(self, cells: Cells) -> np.ndarray:
        """[height, width]: true at each (x, y) of `cells`."""
        marks = np.zeros(self.layout, bool)
        for x, y in cells:
            self.require(0 <= x < self.layout[1] and 0 <= y < self.layout[0], f"cell {x, y} is off the grid")
            marks[y, x] = True
        return marks

    def require_start(self, initial: Any, shape: tuple[int, ...]) -> None:
        """Raise unless `initial` is a distribution of this shape over the free cells."""
        self.require_distribution("initial", initial, shape)
        if not is_traced(initial):
            self.require(not np.any(initial * self.walls().ravel()), "initial puts mass on a wall")

    def targets(self) -> np.ndarray:
        """[moves, S]: the cell that each move ends in."""
        return self._routes()[0]

    def passable(self) -> np.ndarray:
        """[moves, S]: whether each move is open. Staying always is."""
        return self._routes()[1]

    def _routes(self) -> tuple[np.ndarray, np.ndarray]:
        return _routes(self._shifts(), np.asarray(self.walls(), bool).tobytes())

    def _shifts(self) -> Shifts:
        return Shifts(tuple((dx, dy) for dx, dy in self.moves), tuple(self.layout), self.wraps)

    def observe(self, state: Array) -> Array:
        x, y = self.position(state)
        return jnp.concatenate([ramps_and_bumps(x, self.layout[1]), ramps_and_bumps(y, self.layout[0])])

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        targets = jnp.asarray(self.targets().T)
        moved = targets[state, action]
        return targets[moved], self.slips(jnp.asarray(self.passable().T)[moved])

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        if STAY not in self._shifts().moves or self.overrides(GridGame, "outcomes", "targets", "passable"):
            return super().kernel(t, field)
        passable, walls = constant(self.passable()), constant(np.ravel(self.walls()).astype(bool))
        anywhere = self.overrides(WalledGame, "legal")
        return Stencil.of(self._shifts(), passable, walls, self.slips, blocked_is_legal=anywhere)


@functools.lru_cache(maxsize=4)
def _routes(shifts: Shifts, walls: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Cached, so that a program holds one copy of these tables however often it reads them."""
    (height, width), blocked = shifts.layout, np.frombuffer(walls, bool)
    here, steps = np.arange(height * width, dtype=np.int32), np.array(shifts.moves, np.int32)
    x, y = here % width + steps[:, :1], here // width + steps[:, 1:]
    inside = shifts.wraps | ((x >= 0) & (x < width) & (y >= 0) & (y < height))
    there = x % width + width * (y % height)
    targets = np.where(inside & ~blocked[there] & ~blocked, there, here)
    return targets, (targets != here) | ~steps.any(1, keepdims=True)


class WalledGame(GridGame):
    """A grid game in which a blocked move is illegal, and slips are uniform over the open moves."""

    noise: float = real(default=1.0, low=0, high=1)
    """The probability of a slip, which may itself be to stay."""

    def legal(self, state: Array) -> Array:
        return jnp.asarray(self.passable().T)[state]

    def legal_table(self) -> Array:
        return super().legal_table() if self.overrides(WalledGame, "legal") else constant(self.passable())

    def slips(self, passable: Array) -> Array:
        slipped = jnp.where(passable, self.noise / total(passable.astype(float), 0), 0)
        return slipped + jnp.where(np.any(self.moves, 1), 0, 1 - self.noise)


class ClippedGame(GridGame):
    """A grid game whose move and slip add up before the edge stops them, which no stencil can express.

    An agent who would land in a wall stays where it was.
    """

    noise: float = real(default=0.5, low=0, high=1)
    """The probability of a random step."""

    def slips(self, passable: Array) -> Array:
        return self.lazy_slips(self.noise)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        moves, (height, width) = jnp.array(self.moves), self.layout

        def landing(step: Array) -> Array:
            aim, sides = self.position(state) + step, jnp.array([width, height])
            x, y = (aim % sides if self.wraps else jnp.clip(aim, 0, sides - 1)).T
            if not np.any(walls := self.walls()):
                return x + width * y
            return jnp.where(jnp.asarray(walls)[y, x], state, x + width * y)

        passable = jnp.asarray(self.passable().T)[landing(moves[action])]
        return landing(moves[action] + moves), self.slips(passable)
