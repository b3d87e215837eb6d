"""Trips counted on a grid."""

import warnings

import numpy as np

from mfjax.games.demand import Demand
from mfjax.trips.bounds import box_without_strays

_NOTABLE = 0.02
"""The share of dropped rows that calls for a warning."""


class Trips(Demand):
    """The demand in a file, with an account of its rows."""

    kept: int
    dropped: dict[str, int]
    """Rows by the first reason that applies: blank, not_a_number or unknown_zone, zero, no_time and
    out_of_bounds."""
    bounds: tuple[float, float, float, float]
    """(west, south, east, north)."""


def reasons(dropped: dict[str, int]) -> str:
    return ", ".join(f"{rows:,} {reason.replace('_', ' ')}" for reason, rows in dropped.items() if rows)


def count_trips(
    points: np.ndarray, hours: np.ndarray, size: int, box: np.ndarray | None, periods: int, unreadable: str
) -> Trips:
    """`points` are [axis, end, N] and `hours` [N]. An infinite coordinate is dropped as `unreadable`."""
    keep, dropped = np.ones(len(hours), bool), {}

    def drop(reason: str, faulty: np.ndarray) -> None:
        dropped[reason] = int(np.sum(keep & faulty))
        keep[faulty] = False

    drop("blank", np.isnan(points).any(axis=(0, 1)))
    drop(unreadable, np.isinf(points).any(axis=(0, 1)))
    drop("zero", (points == 0).any(axis=(0, 1)))
    drop("no_time", np.isnan(hours))
    if not keep.any():
        raise ValueError(f"no usable rows among {len(keep)}" + f"; dropped: {dropped}" * bool(len(keep)))
    if box is None:
        box = box_without_strays(points.compress(keep, -1))
    bounds = tuple(box.ravel().tolist())
    low, high = box[:, :, None, None]
    drop("out_of_bounds", ((points < low) | (points > high)).any(axis=(0, 1)))
    if not keep.any():
        raise ValueError(
            f"no usable rows within bounds {bounds}; dropped: {dropped}; "
            f"the median (longitude, latitude) is {np.nanmedian(points, axis=(1, 2)).tolist()}"
        )
    if (share := 1 - keep.mean()) > _NOTABLE:
        warnings.warn(f"{share:.1%} of {len(keep):,} trips were dropped: {reasons(dropped)}", stacklevel=3)

    x, y = (
        np.minimum((points[i][:, keep] - low[i]) / (high[i] - low[i]) * size, size - 1).astype(np.int32)
        for i in (0, 1)
    )
    origins, targets = x + size * y
    period = (hours[keep] * periods / 24 + 1e-9).astype(np.int32)
    pickups = np.bincount(period * size**2 + origins, minlength=periods * size**2)
    return Trips.from_routes(
        pickups.reshape(periods, -1) if periods > 1 else pickups,
        np.array([period, origins, targets]),
        1.0,
        kept=int(keep.sum()),
        dropped=dropped,
        bounds=bounds,
    )
