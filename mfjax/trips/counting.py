"""Trips counted on a grid."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mfjax.control.demand import Demand
from mfjax.trips.columns import Column, wanted_columns
from mfjax.trips.files import as_hours, as_numbers, read_columns

if TYPE_CHECKING:
    import pandas as pd

Bounds = tuple[float, float, float, float]


class Trips(Demand):
    """The demand in a file, with an account of its rows."""

    kept: int
    dropped: dict[str, int]
    """Rows by the first reason that applies: blank, not_a_number, zero, no_time, out_of_bounds."""
    bounds: Bounds
    """(west, south, east, north)."""


def read_trips(
    path: str | os.PathLike,
    grid: int = 25,
    bounds: Sequence[float] | None = None,
    columns: Sequence[Column] | Mapping[str, Column] | None = None,
    periods: int = 1,
    encoding: str = "utf-8",
) -> Trips:
    """Count the trips in a CSV or Parquet file on `grid` × `grid` cells, for `make("vehicles", demand=...)`.

    Args:
        bounds: (west, south, east, north). By default, the smallest box that holds all but the outliers.
        columns: names, or positions from 0, of pickup_longitude, pickup_latitude, dropoff_longitude,
            dropoff_latitude and optionally pickup_time: a list in that order, or a mapping from any of these
            words. A column that is not given is found by its usual names.
        periods: cut the day into this many equal parts, each with its own demand.
        encoding: of a CSV file.
    """
    for name, value, least in (("grid", grid, 2), ("periods", periods, 1)):
        if not isinstance(value, numbers.Integral) or value < least:
            raise ValueError(f"{name} must be an integer >= {least}, got {value!r}")
    box = None if bounds is None else _checked_box(bounds)
    wanted = wanted_columns(columns, with_time=periods > 1)
    try:
        return _count(read_columns(path, wanted, encoding), grid, box, periods)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _checked_box(bounds: Sequence[float]) -> np.ndarray:
    """[[west, south], [east, north]]."""
    box = np.asarray(bounds, float)
    if box.shape != (4,) or not np.isfinite(box).all() or (box[:2] >= box[2:]).any():
        raise ValueError(
            f"bounds must be (west, south, east, north) with west < east and south < north, got {bounds!r}"
        )
    return box.reshape(2, 2)


def _box_without_outliers(points: np.ndarray) -> np.ndarray:
    """[[west, south], [east, north]] for `points` [2, N]: first set the absurd aside, then the stray."""
    extents = []
    for values in points:
        for tail, reach in ((0.15, 10), (0.05, 0.5)):
            low, high = np.quantile(values, [tail, 1 - tail], method="nearest")
            if low < high:
                values = values[np.abs(values - (low + high) / 2) <= (0.5 + reach) * (high - low)]
        if values.min() == values.max():
            raise ValueError("the trips span no area; pass bounds=(west, south, east, north)")
        extents.append((values.min(), values.max()))
    return np.transpose(extents)


def _count(table: pd.DataFrame, size: int, box: np.ndarray | None, periods: int) -> Trips:
    points = np.array([[as_numbers(table.iloc[:, 2 * end + axis]) for end in (0, 1)] for axis in (0, 1)])
    hours = as_hours(table.iloc[:, 4]) if periods > 1 else np.zeros(len(table))
    keep, dropped = np.ones(len(table), bool), {}

    def drop(reason: str, faulty: np.ndarray) -> None:
        dropped[reason] = int(np.sum(keep & faulty))
        keep[faulty] = False

    drop("blank", np.isnan(points).any(axis=(0, 1)))
    drop("not_a_number", np.isinf(points).any(axis=(0, 1)))
    drop("zero", (points == 0).any(axis=(0, 1)))
    drop("no_time", np.isnan(hours))
    if not keep.any():
        sample = f"; dropped: {dropped}; the first row has {table.iloc[0].tolist()}" if len(table) else ""
        raise ValueError(f"no usable rows among {len(table)}{sample}")
    if box is None:
        box = _box_without_outliers(points[..., keep].reshape(2, -1))
    bounds = tuple(box.ravel().tolist())
    low, high = box[:, :, None, None]
    drop("out_of_bounds", ((points < low) | (points > high)).any(axis=(0, 1)))
    if not keep.any():
        raise ValueError(
            f"no usable rows within bounds {bounds}; dropped: {dropped}; "
            f"the median (longitude, latitude) is {np.nanmedian(points, axis=(1, 2)).tolist()}"
        )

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
