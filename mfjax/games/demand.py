"""Where trips start and where they go, stored as a list of routes."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.config import Config, array, is_traced
from mfjax.operators.cells import Grid
from mfjax.operators.precision import matmul

_LARGEST_MATRIX = 2**23
"""Entries of Φ, over all periods."""


class Demand(Config):
    """Where trips start and where they go on a square grid, for one period of the day or several.

    Build it with `read_trips` or `from_matrix`. The demand ν is the share of trips that start in each cell.
    The origin-destination matrix Φ has a row for each origin, which says where its trips end. Φ is kept as a
    list of R routes, sorted by period and origin. A vehicle in a cell with no outgoing trips stays.
    """

    pickups: Any = array()
    """The demand ν, [S] or [periods, S]. A period sums to 1, or to 0 if it has no trips."""
    origins: Any
    """The cell in which each route starts, [periods, R]."""
    targets: Any
    """The cell in which each route ends, [periods, R]."""
    shares: Any = array()
    """Each route's share of its origin's trips, [periods, R]. A period with fewer routes ends in zeros."""

    @classmethod
    def from_matrix(cls, pickups: ArrayLike, destinations: ArrayLike) -> Self:
        """Build a demand from counts or shares of trips.

        Args:
            pickups: The trips that start in each cell, [S] or [periods, S]. S must be a square number.
            destinations: The trips from each cell to each other, [S, S] or [periods, S, S], with origins as
                rows.

        Returns:
            The demand, with its counts turned into shares.
        """
        pickups, destinations = np.asarray(pickups, float), np.asarray(destinations, float)
        shape = pickups.shape + pickups.shape[-1:]
        if pickups.ndim not in (1, 2) or destinations.shape not in (shape, shape[-2:]):
            raise ValueError(
                "Demand: pickups must be [S] or [periods, S] and destinations [S, S] or [periods, S, S], "
                f"got {pickups.shape} and {destinations.shape}"
            )
        matrices = np.broadcast_to(destinations, shape).reshape(-1, *shape[-2:])
        routes = np.nonzero(matrices)
        return cls.from_routes(pickups, np.array(routes), matrices[routes])

    @classmethod
    def from_routes(cls, pickups: np.ndarray, routes: np.ndarray, weights: ArrayLike, **fields: Any) -> Self:
        """From `routes` [3, N] of period, origin and target, with their `weights` [N]. Repeats add up."""
        for name, values in (("pickups", pickups), ("destinations", np.asarray(weights))):
            if not np.all(np.isfinite(values) & (values >= 0)):
                raise ValueError(f"Demand: {name} must be finite and non-negative")
        periods, cells = np.atleast_2d(pickups).shape
        rows = routes[0].astype(np.int64) * cells + routes[1]
        weights = np.broadcast_to(weights, rows.shape)
        idle = np.flatnonzero(np.bincount(rows, weights, periods * cells) == 0)
        entries, entry = np.unique(
            np.r_[rows * cells + routes[2], idle * cells + idle % cells], return_inverse=True
        )
        totals = np.bincount(entry, np.r_[weights, np.ones(len(idle))])
        rows, targets = np.divmod(entries, cells)
        period, origins = np.divmod(rows, cells)

        def by_period(values: np.ndarray, padding: int) -> np.ndarray:
            table = np.full((periods, np.bincount(period).max()), padding, values.dtype)
            table[period, np.arange(len(period)) - np.searchsorted(period, period)] = values
            return table

        total = pickups.sum(axis=-1, keepdims=True)
        return cls(
            pickups / np.where(total > 0, total, 1),
            by_period(origins.astype(np.int32), cells - 1),
            by_period(targets.astype(np.int32), cells - 1),
            by_period(totals / np.bincount(rows, totals)[rows], 0),
            **fields,
        )

    def validate(self) -> None:
        cells = self.pickups.shape[-1]
        self.require(cells > 1 and self.size**2 == cells, f"{cells} cells do not make a square grid")
        self.require(is_traced(self.pickups) or self.pickups.any(), "pickups are all zero")

    @property
    def size(self) -> int:
        """The number of cells along each side of the grid."""
        return math.isqrt(self.pickups.shape[-1])

    @property
    def periods(self) -> int:
        """The number of parts that the day is cut into."""
        return self.shares.shape[0]

    @property
    def destinations(self) -> np.ndarray:
        """Φ written out, [S, S] or [periods, S, S], with origins as rows."""
        cells = self.size**2
        matrices = np.zeros((self.periods, cells, cells))
        np.add.at(matrices, (np.arange(self.periods)[:, None], self.origins, self.targets), self.shares)
        return matrices.reshape(*self.pickups.shape, cells)

    def pickups_in(self, period: Array) -> Array:
        """[S]: ν."""
        return self._in(period, self.pickups)

    def delivery(self) -> Callable[[Array, Array], Array]:
        """(period, occupied [S]) ↦ Σ_k occupied_k Φ_kl [S].

        A small Φ is written out once, so that a step is one product, which many runs can share.
        """
        cells = self.size**2
        if self.periods * cells**2 > _LARGEST_MATRIX:
            return self.deliver
        entries = np.arange(self.periods)[:, None], self.origins, self.targets
        matrices = jnp.zeros((self.periods, cells, cells)).at[entries].add(self.shares)
        return lambda period, occupied: matmul(occupied, self._in(period, matrices).reshape(cells, cells))

    def deliver(self, period: Array, occupied: Array) -> Array:
        """[S]: Σ_k occupied_k Φ_kl, route by route."""
        origins, targets, shares = (self._in(period, x) for x in (self.origins, self.targets, self.shares))
        return jnp.zeros_like(occupied).at[targets].add(occupied[origins] * shares)

    def sample_targets(self, key: Array, period: Array, cells: Array) -> Array:
        """[N]: a draw from the row of Φ of each of `cells` [N]."""
        origins, targets, shares = (self._in(period, x) for x in (self.origins, self.targets, self.shares))
        # Counted in integer ticks: a float32 running sum over all rows would blur the small shares.
        ticks = jnp.cumsum(jnp.round(shares * (2**30 // self.size**2)).astype(jnp.int32))
        before = jnp.concatenate([jnp.zeros(1, ticks.dtype), ticks])
        low, high = (before[jnp.searchsorted(origins, cells, side=side)] for side in ("left", "right"))
        return targets[jnp.searchsorted(ticks, jax.random.randint(key, cells.shape, low, high), side="right")]

    def _in(self, period: Array, values: ArrayLike) -> Array:
        # A fixed index spares a copy at every step.
        return jnp.asarray(values).reshape(self.periods, -1)[period if self.periods > 1 else 0]


def synthetic_city(size: int = 25) -> Demand:
    """Make up a city with two busy centres over thin demand everywhere. Trips favour busy and near cells.

    Args:
        size: The number of cells along each side.

    Returns:
        A `Demand` of one period, for `make("vehicles", demand=...)`.
    """
    centres = Grid(size, dimensions=2).centres
    pickups = np.full(len(centres), 0.001)
    for weight, centre, width in ((1.0, (0.3, 0.7), 0.11), (0.5, (0.8, 0.35), 0.07)):
        pickups += weight * np.exp(-np.sum((centres - centre) ** 2, axis=1) / (2 * width**2))
    origins = np.repeat(np.arange(len(centres)), 24)
    # The golden-ratio sequence picks targets in proportion to demand, with no random generator.
    quantiles = np.arange(len(origins)) * (5**0.5 - 1) / 2 % 1
    targets = np.searchsorted(np.cumsum(pickups) / pickups.sum(), quantiles)
    nearness = np.exp(-np.linalg.norm(centres[origins] - centres[targets], axis=1) / 0.3)
    return Demand.from_routes(pickups, np.array([0 * origins, origins, targets]), nearness)
