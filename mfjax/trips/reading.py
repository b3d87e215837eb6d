"""`read_trips`: from files to the places and hours of their rows."""

import codecs
import contextlib
import numbers
import os
import warnings
import zoneinfo
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from mfjax.memory import require_host_memory
from mfjax.trips.archives import PARQUET, blaming, unpacked
from mfjax.trips.bounds import checked_box, require_unswapped
from mfjax.trips.columns import TIME, Column, NoTrips, Wanted, wanted_columns
from mfjax.trips.counting import Trips, count_trips
from mfjax.trips.files import Columns, as_numbers, read_columns
from mfjax.trips.times import read_hours
from mfjax.trips.zones import Zones, ZoneTable

_BYTES_A_CELL = 150
"""While routes are sorted."""


def read_trips(
    path: str | os.PathLike | Iterable[str | os.PathLike],
    grid: int = 25,
    bounds: Sequence[float] | None = None,
    columns: Sequence[Column] | Mapping[str, Column] | None = None,
    periods: int = 1,
    encoding: str = "utf-8",
    *,
    zones: ZoneTable | None = None,
    timezone: str | None = None,
) -> Trips:
    """Count the trips in CSV or Parquet files on a square grid, for `make("vehicles", demand=...)`.

    Args:
        path: A file, a zip of files, or a list of either.
        grid: The number of cells along each side.
        bounds: The area to cover, as (west, south, east, north). By default it is the smallest box that holds
            all but the stray points.
        columns: The names, or positions from 0, of pickup_longitude, pickup_latitude, dropoff_longitude,
            dropoff_latitude and optionally pickup_time. With `zones`, pickup_zone and dropoff_zone replace
            the first four. Give a list in that order, or a mapping from any of these words. A column that is
            not given is found by its name.
        periods: The number of equal parts that the day is cut into, each with its own demand.
        encoding: The text encoding of a CSV file.
        zones: The longitude and latitude of each zone, for files that give only zones or stations.
        timezone: A zone such as "America/New_York". Epoch times and times with an offset are converted to it.

    Returns:
        A `Demand` that also tells how many rows it `kept`, how many it `dropped` for each reason, and the
        `bounds` that it used.
    """
    for name, value, least in (("grid", grid, 2), ("periods", periods, 1)):
        if not isinstance(value, numbers.Integral) or value < least:
            raise ValueError(f"{name} must be an integer >= {least}, got {value!r}")
    size = f"a grid of {grid:,} × {grid:,} cells" + f" in {periods:,} periods" * (periods > 1)
    require_host_memory(_BYTES_A_CELL * int(periods) * int(grid) ** 2, size)
    try:
        codecs.lookup(encoding)
        zoneinfo.ZoneInfo(timezone or "UTC")
    except LookupError as error:
        raise ValueError(error.args[0]) from None
    box = None if bounds is None else checked_box(bounds)
    wanted = wanted_columns(columns, by_zone=zones is not None, with_time=periods > 1)
    table = None if zones is None else Zones(zones, encoding)
    paths = [Path(each).expanduser() for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not paths:
        raise ValueError("the list of files is empty")

    points, hours = [], []
    for source, found in (each for path in paths for each in _tables(path, wanted, encoding)):
        with blaming(source):
            times = found.pop(TIME, None)
            points.append(_points(found, table))
            rows, chosen = points[-1].shape[-1], wanted.get(TIME) is not None
            hours.append(read_hours(times, chosen, timezone) if times and rows else np.zeros(rows))
    with blaming(f"{paths[0]}{f' and {len(paths) - 1} more' * (len(paths) > 1)}"):
        unreadable = "not_a_number" if table is None else "unknown_zone"
        return count_trips(np.concatenate(points, -1), np.concatenate(hours), grid, box, periods, unreadable)


def _tables(path: Path, wanted: Wanted, encoding: str) -> Iterator[tuple[object, Columns]]:
    """The name and the columns of each table of trips at `path`. A zip may hold others, such as stations."""
    others, any_trips = [], False
    with contextlib.ExitStack() as stack:
        is_dataset = path.is_dir() and path.suffix.lower() in PARQUET
        for name, file in (
            [(path, path)] if is_dataset else unpacked(path, stack.enter_context(path.open("rb")))
        ):
            with blaming(name):
                try:
                    found = read_columns(name, file, wanted, encoding)
                except NoTrips as error:
                    others.append(f"{name}: {error}")
                    continue
            any_trips = True
            yield name, found
    if not any_trips:
        raise ValueError("; ".join(others[:3]) or f"{path}: the archive is empty")
    for why in others:
        warnings.warn(f"left out {why}", stacklevel=2)


def _points(found: Columns, zones: Zones | None) -> np.ndarray:
    """[axis, end, N]: NaN where a cell is blank, and infinity where it cannot be read."""
    if zones:
        return np.stack([zones.locate(column) for (column,) in found.values()], 1)
    points = np.array([as_numbers(column) for (column,) in found.values()])
    for (column,), values in zip(found.values(), points, strict=True):
        if np.isinf(values).any() and not (np.isfinite(values) & (values != 0)).any():
            raise ValueError(
                f"no usable rows: {column.name!r} holds text such as {column.dropna().iloc[0]!r:.60}"
            )
    points = points.reshape(2, 2, points.shape[-1]).swapaxes(0, 1)
    require_unswapped(points)
    return points
