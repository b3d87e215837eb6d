"""The time of day of each trip. A column is read rightly, or found to be unusable."""

from __future__ import annotations

import datetime
import math
import re
import warnings
from typing import TYPE_CHECKING

import numpy as np
from dateutil import parser

from mfjax.trips.files import as_numbers, as_text

if TYPE_CHECKING:
    import pandas as pd

# A date parser takes a minute for a million rows, and knows only English. So the usual clock is cut out.
_CLOCK = (
    r"(?i)(?:^|[^\d:+-]|[-/.]\d+-|[-/a-z]\d{4}:|\d-?[a-z]{3}-?\d\d:)"  # What may end a date.
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:[.,:]\d+)?|(?P<tenths>[.,]\d+$))?"
    r"(?:\W*(?P<half>[ap])(?:\W{0,2}m)?\b)?"
)
_ZONED = r"(?i)(?:\d:\d\d|T\d{4})[\d:.,]*\s*(?:[ap]m\s*)?(?:z\b|utc|gmt|[+-]\d\d)"
_BESIDE_THE_OFFSET = r"[(\[].*|(?:GMT|UTC)(?=[+-])|(?<=[+-]\d{4}) [A-Z]+$|(?<=/\d{4}):"
_NO_HOUR = "it holds minutes and seconds with no hour, as a spreadsheet saves them; use the original file"


def read_hours(candidates: list[pd.Series], chosen: bool, timezone: str | None) -> np.ndarray:
    """Hours in [0, 24), or NaN, from the first usable column. If `chosen`, only the first may be."""
    faults: list[str] = []
    for column in candidates:
        try:
            hours = _as_hours(column, timezone)
        except ValueError as error:
            cells = column.dropna().astype("str")[:1].tolist()
            faults.append(f"the time column {column.name!r}, which starts {cells}, is unusable: {error}")
            continue
        if faults and chosen:
            raise ValueError(f"{faults[0]}. {column.name!r} is usable: choose it with columns=")
        return hours
    raise ValueError("; ".join(faults))


def _as_hours(column: pd.Series, timezone: str | None) -> np.ndarray:
    import pandas as pd

    if pd.api.types.is_datetime64_any_dtype(column):
        hours, filled = _of_moments(column, timezone), column.count()
    else:
        filled = column.count()
        sample = column.iloc[:: len(column) // 1000 + 1]
        numeric = 2 * np.isfinite(as_numbers(sample)).sum() > (as_text(sample) != "").sum()
        hours = _of_numbers(as_numbers(column), timezone) if numeric else _of_text(as_text(column), timezone)
    if 2 * np.isfinite(hours).sum() < max(filled, 1):
        raise ValueError("most of its cells hold no time of day that can be read")
    # Midnight in another time zone is one hour, or two with summer time.
    first, last = np.nanmin(hours), np.nanmax(hours)
    if last == 0 or (last - first <= 1 and not np.any(hours % 1 > 0) and column.nunique() > 6):
        raise ValueError("all its times are midnight here or elsewhere, so it holds only dates")
    return hours


def _of_moments(moments: pd.Series, timezone: str | None) -> np.ndarray:
    if timezone and moments.dt.tz:
        moments = moments.dt.tz_convert(timezone)
    return (moments.dt.hour + moments.dt.minute / 60).to_numpy(float, na_value=np.nan)


def _of_numbers(values: np.ndarray, timezone: str | None) -> np.ndarray:
    """Their size says what they count."""
    import pandas as pd

    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.05, 0.95], method="nearest")
    whole = np.all(finite % 1 == 0)

    def within(least: float, most: float) -> np.ndarray:
        return np.where((values >= least) & (values <= most), values, np.nan)

    if not whole and (0 <= low <= high <= 1 or 3e4 <= low <= high <= 7e4):  # A spreadsheet's days.
        rounding = 5e-5 * np.array_equal(finite, finite.round(4))  # 0.0833 is two o'clock.
        return np.round((within(0, 1 if high <= 1 else 7e4) + rounding) * 86400) % 86400 / 3600
    if 0 <= low <= high <= 24:
        return within(0, 24) % 24
    if 1.99e13 <= low <= high <= 2.1e13 or 1.99e11 <= low <= high <= 2.1e11:  # 20150602163000
        return _of_text(as_text(pd.Series(within(1e11, 1e14)).round().astype("Int64")), timezone)
    tomorrow = datetime.datetime.now().timestamp() + 86400
    for unit in (1, 1e3, 1e6, 1e9):
        if 6e8 * unit <= low <= high <= tomorrow * unit:
            if not np.any(finite % (1e4 * unit)):
                raise ValueError("its epoch times are rounded to hours, as a spreadsheet saves long numbers")
            if timezone is None:
                warnings.warn("epoch times are read in UTC; pass timezone= for local time", stacklevel=2)
            seconds = pd.Series(np.floor(within(6e8 * unit, tomorrow * unit) / unit + 1e-6))
            return _of_moments(pd.to_datetime(seconds, unit="s", utc=True), timezone)
    raise ValueError("its numbers are not hours of the day, a spreadsheet's times or epoch times")


def _of_text(text: pd.Series, timezone: str | None) -> np.ndarray:
    import pandas as pd
    import pyarrow as pa

    dateless = text.str.replace(r"\b\d\d?:\d\d:\d{4}\b", "", regex=True)  # 24:03:2024 looks like a clock.
    clock = dateless.astype(pd.ArrowDtype(pa.string())).str.extract(_CLOCK)
    hour, minute = (
        clock[part].astype("float64[pyarrow]").to_numpy(float, na_value=np.nan) for part in ("hour", "minute")
    )
    am, pm = (clock["half"].str.lower().eq(half).to_numpy(bool, na_value=False) for half in "ap")
    impossible = (hour > 24) | (minute > 59) | clock["tenths"].ne("").to_numpy(bool, na_value=False)
    found = np.isfinite(hour)
    if impossible.sum() > found.sum() / 4:
        raise ValueError(_NO_HOUR)
    if not np.any(am | pm | (hour == 0) | (hour > 12)):
        _require_known_words(text[found])
    hours = np.where((am | pm) & (hour <= 12), hour % 12 + 12 * pm, hour % 24) + minute / 60
    hours[impossible] = np.nan
    hours[~found] = _parsed(text[~found])
    if timezone and (zoned := text.str.contains(_ZONED).to_numpy(bool)).any():
        plain = text[zoned].str.replace(_BESIDE_THE_OFFSET, " ", regex=True).str.strip()
        moments = pd.to_datetime(plain, utc=True, format="mixed", errors="coerce")
        hours[zoned] = _of_moments(moments, timezone)
    return hours


def _require_known_words(text: pd.Series) -> None:
    """On what may be a 12-hour clock, a strange word may mean "afternoon"."""
    known = parser.parserinfo()
    for cell in text.str.replace(r"\d", "", regex=True).unique():
        for word in re.findall(r"[^\W\d_]+", re.sub(r"[A-Za-z]+/[\w/]+|\b[A-Z]{3,4}\b", "", cell)):
            if known.ampm(word) is not None or not (
                known.jump(word)
                or known.month(word)
                or known.weekday(word) is not None
                or known.utczone(word)
            ):
                raise ValueError(f"its clock may have 12 hours, and {word!r} is not an AM or PM behind it")


def _parsed(text: pd.Series) -> np.ndarray:
    """Rarer spellings, such as "4 PM", "16h30" and "20150602T163000"."""

    def hours(cell: str) -> float:
        try:
            first, second = (
                parser.parse(cell, default=datetime.datetime(2000, 1, 1, hour), ignoretz=True)
                for hour in (0, 1)
            )
        except (ValueError, OverflowError):
            return math.nan
        return first.hour + first.minute / 60 if first == second else math.nan  # Or the cell has no hour.

    codes, cells = text.factorize()
    hopeless = all(math.isnan(hours(cell)) for cell in cells[:: len(cells) // 100 + 1])
    return np.full(len(text), np.nan) if hopeless else np.array([hours(cell) for cell in cells])[codes]
