"""Coordinates for files that give only the zone or the station at each end of a trip."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mfjax.trips.archives import blaming
from mfjax.trips.columns import Wanted
from mfjax.trips.files import as_numbers, as_text, from_frame, read_columns

if TYPE_CHECKING:
    import pandas as pd

type ZoneTable = str | os.PathLike | Mapping[Any, Sequence[float]] | pd.DataFrame


class Zones:
    """The longitude and latitude of each zone. One that is listed in several parts lies at their mean."""

    def __init__(self, table: ZoneTable, encoding: str) -> None:
        import pandas as pd

        wanted: Wanted = dict.fromkeys(("zone", "longitude", "latitude"))
        if isinstance(table, str | os.PathLike):
            with (path := Path(table).expanduser()).open("rb") as file, blaming(f"the zones in {path}"):
                columns = read_columns(path, file, wanted, encoding)
        elif isinstance(table, pd.DataFrame):
            with blaming("zones"):
                columns = from_frame(table.reset_index() if table.index.name else table, wanted)
        elif isinstance(table, Mapping) and all(np.shape(place) == (2,) for place in table.values()):
            rows = [(zone, *place) for zone, place in table.items()]
            columns = from_frame(pd.DataFrame(rows, columns=list(wanted)), wanted)
        else:
            raise ValueError("zones must be a file, a DataFrame, or a mapping to (longitude, latitude)")
        (names,), *axes = columns.values()
        places = np.transpose([as_numbers(axis) for (axis,) in axes])
        known = np.all(np.isfinite(places) & (places != 0), 1)
        self._places = pd.DataFrame(places[known]).groupby(_keys(names)[known]).mean()

    def locate(self, names: pd.Series) -> np.ndarray:
        """[2, N]: NaN where a cell is blank, and infinity where its zone is not in the table."""
        codes, distinct = names.factorize(use_na_sentinel=False)
        keys = _keys(distinct.to_series())
        places = self._places.reindex(keys).to_numpy(float, na_value=np.inf)
        return np.where(keys == "", np.nan, places.T)[:, codes]


def _keys(names: pd.Series) -> np.ndarray:
    """7, 7.0 and "007" are one zone."""
    return as_text(names).str.lower().str.replace(r"^0*(\d+)(?:[.,]0*)?$", r"\1", regex=True).to_numpy(str)
