"""From a file of taxi trips to the demand of the vehicles environment."""

from __future__ import annotations

import csv
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mfjax.config import require_known
from mfjax.control.demand import Demand

if TYPE_CHECKING:
    import pandas as pd

Column = str | int
Bounds = tuple[float, float, float, float]

_PICKUP = "(pick(up)?|pu|start(ed|ing)?|begin|orig(in)?|from|source|src|o)"
_DROPOFF = "(drop(off)?|do|end(ed|ing)?|dest(ination)?|dst|to|d)"
_LONGITUDE, _LATITUDE = "(lon(g|gitude)?|lng|x)", "(lat(itude)?|y)"
_FILLER = "([tl]pep|trip|centroid|station|loc(ation)?|point|coord(inate)?|gps|deg(rees)?|wgs84)*"


def _either_order(first: str, second: str) -> str:
    return f"{_FILLER}({first}{_FILLER}{second}|{second}{_FILLER}{first}){_FILLER}"


_USUAL_NAMES = {
    "pickup_longitude": [_either_order(_PICKUP, _LONGITUDE)],
    "pickup_latitude": [_either_order(_PICKUP, _LATITUDE)],
    "dropoff_longitude": [_either_order(_DROPOFF, _LONGITUDE)],
    "dropoff_latitude": [_either_order(_DROPOFF, _LATITUDE)],
    "pickup_time": [
        _either_order(_PICKUP, "((date)?time(stamp)?|at)"),
        _either_order(f"{_PICKUP}?", "((date)?time(stamp)?|hour(ofday)?)"),
        _either_order(f"{_PICKUP}?", "date"),
    ],
}
"""Patterns for a name in lower case with only its letters and digits, the likeliest first."""

_CLOCK = r"(?i)(?:^|\D)(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)?\W*(?P<half>[ap]\.?m)?"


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
    wanted = _wanted_columns(columns, with_time=periods > 1)
    try:
        is_parquet = Path(path).suffix.lower() in (".parquet", ".parq", ".pq")
        table = _read_parquet(path, wanted) if is_parquet else _read_csv(path, wanted, encoding)
        return _count(table, grid, box, periods)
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


def _wanted_columns(
    columns: Sequence[Column] | Mapping[str, Column] | None, with_time: bool
) -> dict[str, Column | None]:
    """The user's column for each role that is needed, or None to look for it."""
    roles = list(_USUAL_NAMES)
    if columns is not None and not isinstance(columns, Mapping):
        if isinstance(columns, str) or len(columns) not in (4, 5):
            raise ValueError(
                f"columns must list {', '.join(roles[:4])} and optionally {roles[4]}, got {columns!r}"
            )
        columns = dict(zip(roles, columns, strict=False))
    for role in columns or {}:
        require_known("column role", role, roles)
    return {role: (columns or {}).get(role) for role in roles[: 5 if with_time else 4]}


def _plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _matches(header: Sequence[str], role: str, given: Column | None) -> list[int]:
    """The positions in `header` that could be this column."""
    if isinstance(given, numbers.Integral):
        return [int(given)] if 0 <= int(given) < len(header) else []
    if given in header:
        return [i for i, name in enumerate(header) if name == given]
    for pattern in _USUAL_NAMES[role] if given is None else [_plain(given)]:
        if found := [i for i, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]:
            return found
    return []


def _locate(header: Sequence[str], wanted: dict[str, Column | None]) -> list[int]:
    """The position of each wanted column."""
    found = {role: _matches(header, role, given) for role, given in wanted.items()}
    if missing := [role for role in wanted if not found[role]]:
        kind = "time column" if missing == ["pickup_time"] else "coordinate columns"
        names = ", ".join(role if wanted[role] is None else f"{role} ({wanted[role]!r})" for role in missing)
        raise ValueError(
            f"no {kind} found for {names} among {[name[:40] for name in header[:30]]}; "
            "pass columns= with names, or with positions from 0 for a file without a header"
        )
    for role, positions in found.items():
        if len(positions) > 1:
            raise ValueError(f"{role} could be any of {[header[i] for i in positions]}; choose with columns=")
    located = [position for (position,) in found.values()]
    if len(set(located)) < len(located):
        raise ValueError(f"columns must all differ, got positions {located}")
    return located


def _read_parquet(path: str | os.PathLike, wanted: dict[str, Column | None]) -> pd.DataFrame:
    """The wanted columns, in order."""
    from pyarrow import parquet

    dataset = parquet.ParquetDataset(path)
    names = dataset.schema.names
    return dataset.read([names[i] for i in _locate(names, wanted)]).to_pandas(ignore_metadata=True)


def _read_csv(path: str | os.PathLike, wanted: dict[str, Column | None], encoding: str) -> pd.DataFrame:
    """The wanted columns, in order, from below the header."""
    import pandas as pd

    text = {"encoding": encoding, "encoding_errors": "replace", "header": None}
    whole_lines = {"sep": "\x1f", "names": ["line"], "quoting": csv.QUOTE_NONE, "skip_blank_lines": False}
    lines = list(pd.read_csv(path, nrows=100, dtype=str, na_filter=False, **text, **whole_lines)["line"])
    if not any(map(str.strip, lines)):
        raise ValueError("no usable rows: the file is empty")
    if lines[0].startswith("\ufffd"):
        raise ValueError(f"the file is not {encoding} text; pass encoding=, or save it as CSV or Parquet")

    def split(separator: str) -> list[list[str]]:
        return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]

    # Commas come late because they may be decimal marks, and spaces last because dates hold them.
    fitting = (s for s in "\t;|, " if 2 * sum(len(row) >= 4 for row in split(s)) >= sum(map(bool, lines)))
    separator = next(fitting, ",")
    first, width, positions = _find_table(split(separator), wanted)
    shape = {"names": range(width), "usecols": positions, "index_col": False, "skiprows": first}
    return pd.read_csv(path, sep=separator, skipinitialspace=True, **text, **shape)[positions]


def _find_table(rows: list[list[str]], wanted: dict[str, Column | None]) -> tuple[int, int, list[int]]:
    """The first row of data among a file's first `rows`, the table's width and the columns' positions."""
    if all(isinstance(given, numbers.Integral) for given in wanted.values()):
        widest = max(rows, key=len)
        positions = _locate(widest, wanted)
        first = 0
        for number, row in enumerate(rows):
            fields = [row[i] for i in positions[:4] if i < len(row)]
            if len(fields) == 4 and all(re.fullmatch(r"[-−+\d.,eE ]+", field) for field in fields):
                return first, len(row), positions
            if len(fields) < 4 or any(fields) or sum(map(bool, row)) < 2:  # a title, a header or an empty row
                first = number + 1
        return 0, len(widest), positions
    likeness = [(sum(bool(_matches(row, *column)) for column in wanted.items()), len(row)) for row in rows]
    header = likeness.index(max(likeness))
    return header + 1, len(rows[header]), _locate(rows[header], wanted)


def _numbers(column: pd.Series) -> np.ndarray:
    """NaN where a cell is blank, and infinity where it holds something other than a number."""
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    text = column.astype("string").str.strip().str.replace(",", ".").str.replace("−", "-").fillna("")
    values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.inf)
    return np.where(text == "", np.nan, values)


def _hours(column: pd.Series) -> np.ndarray:
    """The time of day in [0, 24), or NaN. Only the clock is read, so a date may be spelled in any way."""
    import pandas as pd
    import pyarrow as pa

    if pd.api.types.is_datetime64_any_dtype(column):
        return (column.dt.hour + column.dt.minute / 60).to_numpy(float, na_value=np.nan)
    if pd.api.types.is_numeric_dtype(column):
        hours = _numbers(column)
        if (hours < 0).any() or (hours > 24).any():
            raise ValueError(
                f"pickup_time must hold clock times or hours of the day, got {np.nanmax(np.abs(hours)):.0f}; "
                "convert it to local time"
            )
        return hours % 24
    clock = column.astype("string").astype(pd.ArrowDtype(pa.string())).str.extract(_CLOCK)
    hour, minute = (
        clock[part].astype("float64[pyarrow]").to_numpy(float, na_value=np.nan) for part in ("hour", "minute")
    )
    am, pm = (clock["half"].str.lower().str.startswith(half).to_numpy(bool, na_value=False) for half in "ap")
    return np.where(
        (hour <= 24) & (minute < 60), np.where(am | pm, hour % 12 + 12 * pm, hour % 24) + minute / 60, np.nan
    )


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
    points = np.array([[_numbers(table.iloc[:, 2 * end + axis]) for end in (0, 1)] for axis in (0, 1)])
    hours = _hours(table.iloc[:, 4]) if periods > 1 else np.zeros(len(table))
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
