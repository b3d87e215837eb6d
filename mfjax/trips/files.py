"""Columns from a CSV or Parquet file, as people really save it."""

from __future__ import annotations

import csv
import io
import itertools
import numbers
import re
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

import numpy as np

from mfjax.trips.archives import PARQUET, SPREADSHEETS
from mfjax.trips.columns import TIME, NoTrips, Wanted, locate, matches
from mfjax.trips.records import whole_rows

if TYPE_CHECKING:
    import pandas as pd

type Columns = dict[str, list[pd.Series]]
"""The named column of each role. A time may have several, the likeliest first."""

_BLOCK = 2**22
"""Characters that are parsed at once."""


def read_columns(path: PurePath, file: IO[bytes] | Path, wanted: Wanted, encoding: str) -> Columns:
    """`file` is open, or is a folder of Parquet files."""
    if isinstance(file, Path) or path.suffix.lower() in PARQUET:
        return _read_parquet(file, wanted)
    if path.suffix.lower() in SPREADSHEETS:
        raise NoTrips("a spreadsheet cannot be read; save it as CSV")
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        return _read_csv(text, wanted)


def from_frame(frame: pd.DataFrame, wanted: Wanted) -> Columns:
    found = locate(list(map(str, frame.columns)), wanted)
    return {role: [frame.iloc[:, i] for i in positions] for role, positions in found.items()}


def _read_parquet(file: IO[bytes] | Path, wanted: Wanted) -> Columns:
    from pyarrow import parquet

    dataset = parquet.ParquetDataset(file)
    names = dataset.schema.names
    found = locate(names, wanted)
    table = dataset.read([names[i] for i in _all(found)]).to_pandas(ignore_metadata=True)
    return {role: [table[names[i]] for i in positions] for role, positions in found.items()}


def _read_csv(text: io.TextIOWrapper, wanted: Wanted) -> Columns:
    import pandas as pd

    head = [text.readline().removeprefix("\ufeff"), *itertools.islice(text, 99)]
    if not any(map(str.strip, head)):
        raise NoTrips("no usable rows: the file is empty")
    if "\0" in "".join(head)[:100]:
        raise NoTrips(f"the file is not {text.encoding} text; pass encoding=, or save it as CSV or Parquet")
    separator, rows = _split(head)
    first, header = _find_table(rows, wanted)
    found = locate(header, wanted)
    if _outgrow(header, body := [row for row in rows[first:] if row]):
        if all(re.match(r'"\d+"', line) for line in head[first:] if line.strip()):  # R names no row numbers.
            found = locate(header := ["", *header], wanted)
        elif all(row[0].isdecimal() for row in body) or (separator == " " and TIME in wanted):
            raise ValueError("its rows have more cells than its header; give columns= as positions from 0")
    numbered = separator.join(map(str, range(len(header)))) + "\n"

    def parse(block: str, rows: int | None) -> pd.DataFrame:
        options = {"usecols": _all(found), "index_col": False, "skipinitialspace": True, "low_memory": False}
        try:
            part = pd.read_csv(io.BytesIO((numbered + block).encode()), sep=separator, **options)
            if rows in (None, len(part)):
                return part
        except pd.errors.ParserError:
            pass
        raise ValueError('stray " marks leave it unclear where rows end; remove them')

    rest = iter(lambda: text.read(_BLOCK) + text.readline(), "")
    blocks = whole_rows(itertools.chain(["".join(head[first:])], rest), separator, len(header))
    parts = list(itertools.starmap(parse, blocks))
    table = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    return {role: [table[str(i)].rename(header[i]) for i in positions] for role, positions in found.items()}


def _outgrow(header: list[str], rows: list[list[str]]) -> bool:
    """Whether most `rows` go on past the last name."""
    return 2 * sum(any(row[len(header) :]) for row in rows) > len(rows)


def _all(found: dict[str, list[int]]) -> list[int]:
    return sorted({i for positions in found.values() for i in positions})


def _split(lines: list[str]) -> tuple[str, list[list[str]]]:
    """The separator, and the cells of each of a file's first `lines`."""
    lines = [line[: csv.field_size_limit()].rstrip("\n") for line in lines]

    def split(separator: str) -> list[list[str]]:
        return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]

    # Commas come late because they may be decimal marks, and spaces last because dates hold them.
    for least, separators in ((4, "\t;|,"), (2, "\t;|,"), (2, " ")):
        for separator in separators:
            if 2 * sum(len(row) >= least for row in split(separator)) >= sum(map(bool, lines)):
                return separator, split(separator)
    return ",", split(",")


def _find_table(rows: list[list[str]], wanted: Wanted) -> tuple[int, list[str]]:
    """The first row of data among a file's first `rows`, and the names of the columns."""
    if not all(isinstance(given, numbers.Integral) for given in wanted.values()):
        likeness = [(sum(bool(matches(row, *column)) for column in wanted.items()), len(row)) for row in rows]
        header = likeness.index(max(likeness))
        return header + 1, rows[header]
    places, first = [int(given or 0) for role, given in wanted.items() if role != TIME], 0
    for number, row in enumerate(rows):
        cells = [row[i] for i in places if i < len(row)]
        if len(cells) == len(places) and all(re.fullmatch(r"[-−+\d.,eE ]+", cell) for cell in cells):
            return first, [f"column {i}" for i in range(len(row))]
        if len(cells) < len(places) or any(cells) or sum(map(bool, row)) < 2:  # A title, a header or a gap.
            first = number + 1
    return 0, [f"column {i}" for i in range(max(map(len, rows)))]


def as_text(column: pd.Series) -> pd.Series:
    """Without the spaces around each cell, and empty where a cell is missing."""
    return column.astype("str").fillna("").str.strip()


def as_numbers(column: pd.Series) -> np.ndarray:
    """NaN where a cell is blank, and infinity where it holds something other than a number."""
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    text = as_text(column).str.replace(",", ".").str.replace("−", "-")
    values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.inf)
    return np.where(text == "", np.nan, values)
