"""What games on a grid share: a move, then a random slip, applied as shifts of the whole grid."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mfjax.config import is_traced, real
from mfjax.games.base import Game, MeanField, ramps_and_bumps
from mfjax.numerics import total

Moves = Cells = tuple[tuple[int, int], ...]
STAY = (0, 0)


class Shifts(struct.PyTreeNode):
    """The moves (dx, dy) on a grid whose cell (x, y) has index x + width·y."""

    moves: Moves = struct.field(pytree_node=False)
    layout: tuple[int, ...] = struct.field(pytree_node=False)
    wraps: bool = struct.field(pytree_node=False)

    def shift(self, array: Array, sign: int) -> list[Array]:
        """For each move, its row of `array` [..., moves or 1, S], read `sign` moves away from each cell."""
        width, cells, last = self.layout[1], array.shape[-1], array.shape[-2] - 1
        if self.wraps:
            grids = array.reshape(*array.shape[:-1], *self.layout)
            return [
                jnp.roll(grids[..., min(row, last), :, :], (-sign * dy, -sign * dx), (-2, -1)).reshape(
                    *array.shape[:-2], cells
                )
                for row, (dx, dy) in enumerate(self.moves)
            ]
        offsets = [sign * (dx + width * dy) for dx, dy in self.moves]
        reach = max(map(abs, offsets))
        # Without the barrier XLA repeats the padding, bounds checks and all, inside every read.
        padded = jax.lax.optimization_barrier(jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(reach, reach)]))
        return [
            padded[..., min(row, last), reach + by : reach + by + cells] for row, by in enumerate(offsets)
        ]

    def ahead(self, array: Array) -> list[Array]:
        """For each move, `array` [..., S] at the cell that the move leads to."""
        return self.shift(array[..., None, :], 1)


class Stencil(struct.PyTreeNode):
    """The kernel of a grid game. Both arrays are [moves, S]; a blocked move leaves the agent in place."""

    shifts: Shifts
    passable: Array
    slips: Array

    def push(self, joint: Array) -> Array:
        return self._send(self.slips * self._send(joint)[:, None])

    def pull(self, values: Array) -> Array:
        after_move = sum(slip * value for slip, value in zip(self.slips, self._read(values), strict=True))
        return jnp.stack(self._read(jnp.asarray(after_move)), 1)

    def _send(self, masses: Array) -> Array:
        """[P, moves, S] → [P, S]: where the mass that tries each move ends up."""
        arrivals = self.shifts.shift(jnp.where(self.passable, masses, 0), -1)
        return sum(arrivals, total(jnp.where(self.passable, 0, masses), 1))

    def _read(self, values: Array) -> list[Array]:
        """For each move, `values` [P, S] where it ends up."""
        pairs = zip(self.passable, self.shifts.ahead(values), strict=True)
        return [jnp.where(passable, ahead, values) for passable, ahead in pairs]


class GridGame(Game):
    """Action a makes `moves[a]`; a slip, drawn from the same moves, follows.

    A subclass gives `layout` as (height, width), `slips` and its rewards.
    """

    moves: ClassVar[Moves] = ((0, -1), (-1, 0), STAY, (1, 0), (0, 1))

    @property
    @abc.abstractmethod
    def layout(self) -> tuple[int, ...]:
        """(height, width)."""

    @property
    def wraps(self) -> bool:
        """Whether opposite edges are joined."""
        return False

    def walls(self) -> np.ndarray:
        """[height, width]: the cells that nobody can enter."""
        return np.zeros(self.layout, bool)

    @abc.abstractmethod
    def slips(self, passable: Array) -> Array:
        """[moves]: the law of the slip at a cell from which the moves `passable` [moves] are open."""

    @property
    def num_states(self) -> int:
        return self.layout[0] * self.layout[1]

    @property
    def num_actions(self) -> int:
        return len(self.moves)

    def position(self, state: Array) -> Array:
        """(x, y)."""
        return jnp.stack([state % self.layout[1], state // self.layout[1]])

    def effort(self, action: Array) -> Array:
        """The length of a move."""
        return jnp.asarray(np.abs(self.moves).sum(1), float)[action]

    def lazy_slips(self, noise: Array | float) -> Array:
        """[moves]: stay with probability 1 − noise, or else make any other move."""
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
        height, width = self.layout
        here = np.arange(self.num_states, dtype=np.int32)
        steps = np.array(self.moves, np.int32)
        x, y = here % width + steps[:, :1], here // width + steps[:, 1:]
        inside = self.wraps | ((x >= 0) & (x < width) & (y >= 0) & (y < height))
        there, walls = x % width + width * (y % height), self.walls().ravel()
        return np.where(inside & ~walls[there] & ~walls, there, here)

    def passable(self) -> np.ndarray:
        """[moves, S]: whether each move is open. Staying always is."""
        return (self.targets() != np.arange(self.num_states)) | ~np.any(self.moves, 1)[:, None]

    def observe(self, state: Array) -> Array:
        x, y = self.position(state)
        return jnp.concatenate([ramps_and_bumps(x, self.layout[1]), ramps_and_bumps(y, self.layout[0])])

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        targets = jnp.asarray(self.targets().T)
        moved = targets[state, action]
        return targets[moved], self.slips(jnp.asarray(self.passable().T)[moved])

    def kernel(self, t: Array, field: MeanField) -> Stencil:
        # The barrier spares the compiler from folding grid-sized constants, which is slow.
        passable = jax.lax.optimization_barrier(jnp.asarray(self.passable()))
        return Stencil(
            Shifts(self.moves, self.layout, self.wraps), passable, jax.vmap(self.slips, 1, 1)(passable)
        )


class WalledGame(GridGame):
    """A grid game in which a blocked move is illegal, and slips are uniform over the open moves."""

    noise: float = real(default=1.0, low=0, high=1)
    """The probability of a slip, which may itself be to stay."""

    def legal(self, state: Array) -> Array:
        return jnp.asarray(self.passable().T)[state]

    def legal_table(self) -> Array:
        return jax.lax.optimization_barrier(jnp.asarray(self.passable()))

    def slips(self, passable: Array) -> Array:
        return self.noise * passable / passable.sum() + (1 - self.noise) * ~np.any(self.moves, 1)


class ClippedGame(GridGame):
    """A grid game whose move and slip add up before the edge stops them, which no stencil can express."""

    noise: float = real(default=0.5, low=0, high=1)
    """The probability of a random step."""

    kernel = Game.kernel  # type: ignore[assignment]

    def slips(self, passable: Array) -> Array:
        return self.lazy_slips(self.noise)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        moves, (height, width) = jnp.array(self.moves), self.layout
        x, y = jnp.clip(self.position(state) + moves[action] + moves, 0, jnp.array([width, height]) - 1).T
        return x + width * y, self.lazy_slips(self.noise)
