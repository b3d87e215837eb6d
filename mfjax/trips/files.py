"""Columns of numbers from a CSV or Parquet file, as people really save it."""

from __future__ import annotations

import csv
import numbers
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mfjax.trips.columns import Wanted, locate, matches

if TYPE_CHECKING:
    import pandas as pd

_CLOCK = r"(?i)(?:^|\D)(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)?\W*(?P<half>[ap]\.?m)?"


def read_columns(path: str | os.PathLike, wanted: Wanted, encoding: str) -> pd.DataFrame:
    """The wanted columns, in order."""
    is_parquet = Path(path).suffix.lower() in (".parquet", ".parq", ".pq")
    return _read_parquet(path, wanted) if is_parquet else _read_csv(path, wanted, encoding)


def _read_parquet(path: str | os.PathLike, wanted: Wanted) -> pd.DataFrame:
    from pyarrow import parquet

    dataset = parquet.ParquetDataset(path)
    names = dataset.schema.names
    return dataset.read([names[i] for i in locate(names, wanted)]).to_pandas(ignore_metadata=True)


def _read_csv(path: str | os.PathLike, wanted: Wanted, encoding: str) -> pd.DataFrame:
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


def _find_table(rows: list[list[str]], wanted: Wanted) -> tuple[int, int, list[int]]:
    """The first row of data among a file's first `rows`, the table's width and the columns' positions."""
    if all(isinstance(given, numbers.Integral) for given in wanted.values()):
        widest = max(rows, key=len)
        positions = locate(widest, wanted)
        first = 0
        for number, row in enumerate(rows):
            fields = [row[i] for i in positions[:4] if i < len(row)]
            if len(fields) == 4 and all(re.fullmatch(r"[-−+\d.,eE ]+", field) for field in fields):
                return first, len(row), positions
            if len(fields) < 4 or any(fields) or sum(map(bool, row)) < 2:  # a title, a header or an empty row
                first = number + 1
        return 0, len(widest), positions
    likeness = [(sum(bool(matches(row, *column)) for column in wanted.items()), len(row)) for row in rows]
    header = likeness.index(max(likeness))
    return header + 1, len(rows[header]), locate(rows[header], wanted)


def as_numbers(column: pd.Series) -> np.ndarray:
    """NaN where a cell is blank, and infinity where it holds something other than a number."""
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    text = column.astype("string").str.strip().str.replace(",", ".").str.replace("−", "-").fillna("")
    values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.inf)
    return np.where(text == "", np.nan, values)


def as_hours(column: pd.Series) -> np.ndarray:
    """The time of day in [0, 24), or NaN. Only the clock is read, so a date may be spelled in any way."""
    import pandas as pd
    import pyarrow as pa

    if pd.api.types.is_datetime64_any_dtype(column):
        return (column.dt.hour + column.dt.minute / 60).to_numpy(float, na_value=np.nan)
    if pd.api.types.is_numeric_dtype(column):
        hours = as_numbers(column)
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
