"""The kernel of a grid game: a move and then a slip, each applied as shifts of the whole grid."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mfjax.barriers import opaque, with_adjoint
from mfjax.compiling import on_cpu
from mfjax.numerics import total
from mfjax.operators.kernels import distribution_or_nan

Moves = tuple[tuple[int, int], ...]
STAY = (0, 0)


class Shifts(struct.PyTreeNode):
    """The moves (dx, dy) on a grid whose cell (x, y) has index x + width·y."""

    moves: Moves = struct.field(pytree_node=False)
    layout: tuple[int, ...] = struct.field(pytree_node=False)
    wraps: bool = struct.field(pytree_node=False)

    def read(self, array: Array, sign: int) -> list[Array]:
        """For each move, its row of `array` [..., moves or 1, S], read `sign` moves away from each cell."""
        width, cells = self.layout[1], array.shape[-1]
        reach = max(abs(dx) + width * (abs(dy) + self.wraps * (dx != 0)) for dx, dy in self.moves)
        padded = (_with_wrapped_margins if self.wraps else _with_margins)(array, reach)

        def at(row: int, dx: int, dy: int) -> Array:
            start = reach + dx + width * dy
            return padded[..., min(row, array.shape[-2] - 1), start : start + cells]

        def shifted(row: int, dx: int, dy: int) -> Array:
            if not self.wraps or dx == 0:
                return at(row, dx, dy)
            # Past the side, the flat index runs on into the next row. `jnp.roll` is three times as slow.
            dx %= width
            return jnp.where(jnp.arange(cells) % width + dx < width, at(row, dx, dy), at(row, dx, dy - 1))

        return [shifted(row, sign * dx, sign * dy) for row, (dx, dy) in enumerate(self.moves)]


class Stencil(struct.PyTreeNode):
    """Each array is [moves, S]. One move is `STAY`, and a blocked move turns into it."""

    shifts: Shifts
    passable: Array | None
    """None if no legal move is blocked."""
    slips_out: Array
    """The probability of leaving each cell by each slip."""
    slips_in: Array
    """The same, listed under the cell of arrival."""

    @classmethod
    def of(
        cls, shifts: Shifts, passable: Array, walls: Array, slips_at: Callable, *, blocked_is_legal: bool
    ) -> Self:
        """`slips_at` gives a cell's law of slips from its column of `passable`. `walls` is [S]."""
        slips = distribution_or_nan(jax.vmap(slips_at, 1, 1)(passable), 0)
        slips = jnp.where(walls & jnp.isnan(slips), 0, slips)
        stays = ~np.any(shifts.moves, 1)[:, None]
        slips = jnp.where(passable, slips, 0) + jnp.where(stays, total(jnp.where(passable, 0, slips), 0), 0)
        return cls(shifts, passable if blocked_is_legal else None, slips, jnp.stack(shifts.read(slips, -1)))

    def push(self, joint: Array) -> Array:
        return with_adjoint(Stencil._push, Stencil._pull, self, joint)

    def pull(self, values: Array) -> Array:
        return with_adjoint(Stencil._pull, Stencil._push, self, values)

    @jax.jit
    def _push(self, joint: Array) -> Array:
        leaving = joint if self.passable is None else jnp.where(self.passable, joint, 0)
        moved = _sum(self.shifts.read(leaving, -1))
        if self.passable is not None:
            moved += total(jnp.where(self.passable, 0, joint), 1)
        return self._slip(self.slips_in, moved, -1)

    @jax.jit
    def _pull(self, values: Array) -> Array:
        rows = self.shifts.read(self._slip(self.slips_out, values, 1)[:, None], 1)
        ahead = jnp.stack(rows, 1)
        if self.passable is None:
            return ahead
        return jnp.where(self.passable, ahead, rows[self.shifts.moves.index(STAY)][:, None])

    def _slip(self, weights: Array, array: Array, sign: int) -> Array:
        neighbours = self.shifts.read(array[:, None], sign)
        return _sum([weight * there for weight, there in zip(weights, neighbours, strict=True)])


def _with_margins(array: Array, size: int) -> Array:
    """`array`, with this many zeros at each end of its last axis."""
    margin = np.zeros((*array.shape[:-1], size), array.dtype)
    if not on_cpu():
        return jnp.concatenate([margin, array, margin], -1)
    # XLA would refill a constant of equal entries at every step. And unless opaque, this copy would become
    # a pad, with bounds checks in every read.
    margin.flat[:1] = -0.0
    return opaque(jnp.concatenate([margin, opaque(array), margin], -1))


def _with_wrapped_margins(array: Array, size: int) -> Array:
    """`array`, continued periodically by this many entries at each end of its last axis."""
    return opaque(jnp.pad(opaque(array), [(0, 0)] * (array.ndim - 1) + [(size, size)], "wrap"))


def _sum(arrays: list[Array]) -> Array:
    return sum(arrays[1:], arrays[0])
