"""Which columns of a file hold the coordinates and the time."""

import numbers
import re
from collections.abc import Mapping, Sequence

from mfjax.config import require_known

Column = str | int
Wanted = dict[str, Column | None]
"""The user's column for each role that is needed, or None to look for it."""

_PICKUP = "(pick(up)?|pu|start(ed|ing)?|begin|orig(in)?|from|source|src|o)"
_DROPOFF = "(drop(off)?|do|end(ed|ing)?|dest(ination)?|dst|to|d)"
_LONGITUDE, _LATITUDE = "(lon(g|gitude)?|lng|x)", "(lat(itude)?|y)"
_FILLER = "([tl]pep|trip|centroid|station|loc(ation)?|point|coord(inate)?|gps|deg(rees)?|wgs84)*"


_ZONE = "(location|(taxi)?zone|station|communityarea|censustract|area|tract)"

TIME = "pickup_time"
_COORDINATES = ["pickup_longitude", "pickup_latitude", "dropoff_longitude", "dropoff_latitude"]
_ZONES = ["pickup_zone", "dropoff_zone"]


class NoTrips(ValueError):
    """A file is no table, or lacks the columns that say where trips start and end."""


def _either_order(first: str, second: str) -> str:
    return f"{_FILLER}({first}{_FILLER}{second}|{second}{_FILLER}{first}){_FILLER}"


def _zone_names(end: str) -> list[str]:
    kinds = (f"{_ZONE}(id|number|no|code)", "(taxi)?zone|communityarea", _ZONE)
    return [_either_order(end, f"({kind})") for kind in kinds]


_USUAL_NAMES = {
    "pickup_longitude": [_either_order(_PICKUP, _LONGITUDE)],
    "pickup_latitude": [_either_order(_PICKUP, _LATITUDE)],
    "dropoff_longitude": [_either_order(_DROPOFF, _LONGITUDE)],
    "dropoff_latitude": [_either_order(_DROPOFF, _LATITUDE)],
    "pickup_zone": _zone_names(_PICKUP),
    "dropoff_zone": _zone_names(_DROPOFF),
    TIME: [
        _either_order(_PICKUP, "((date)?time(stamp)?|at)"),
        _either_order(_PICKUP, "hour(ofday)?"),
        _either_order(_PICKUP, "date"),
        _either_order("", "(datetime|timestamp)"),
        _either_order("", "date"),  # If it has a clock, a plain "time" is likely to be a duration.
        _either_order("", "hour(ofday)?"),
        _either_order("", "time"),
    ],
    # Those of a table of zones.
    "zone": [f"{_ZONE}(id|number|no|code)", "id", _ZONE],
    "longitude": [_either_order("(cent(er|re))?", _LONGITUDE)],
    "latitude": [_either_order("(cent(er|re))?", _LATITUDE)],
}
"""Patterns for a name in lower case with only its letters and digits, the likeliest first."""


def wanted_columns(
    columns: Sequence[Column] | Mapping[str, Column] | None, by_zone: bool, with_time: bool
) -> Wanted:
    places = _ZONES if by_zone else _COORDINATES
    roles = [*places, TIME]
    if columns is not None and not isinstance(columns, Mapping):
        if isinstance(columns, str) or len(columns) not in (len(places), len(roles)):
            raise ValueError(f"columns must list {', '.join(places)} and optionally {TIME}, got {columns!r}")
        columns = dict(zip(roles, columns, strict=False))
    for role in columns or {}:
        require_known("column role", role, roles)
    return {role: (columns or {}).get(role) for role in (roles if with_time else places)}


def _plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _named(header: Sequence[str], pattern: str) -> list[int]:
    return [i for i, name in enumerate(header) if re.fullmatch(pattern, _plain(name[:200]))]


def matches(header: Sequence[str], role: str, given: Column | None) -> list[int]:
    """The positions in `header` that are likeliest to be this column."""
    if isinstance(given, numbers.Integral):
        return [int(given)] if 0 <= int(given) < len(header) else []
    if given in header:
        return [i for i, name in enumerate(header) if name == given]
    patterns = _USUAL_NAMES[role] if given is None else [_plain(given)]
    return next(filter(None, (_named(header, pattern) for pattern in patterns)), [])


def locate(header: Sequence[str], wanted: Wanted) -> dict[str, list[int]]:
    """The position of each wanted column. That of the time is followed by those of other times."""
    found = {role: matches(header, role, given) for role, given in wanted.items()}
    if missing := [role for role in wanted if not found[role]]:
        only_time = missing == [TIME]
        kind = (
            "time column" if only_time else "zone columns" if missing[0] in _ZONES else "coordinate columns"
        )
        names = ", ".join(role if wanted[role] is None else f"{role} ({wanted[role]!r})" for role in missing)
        raise (ValueError if only_time else NoTrips)(
            f"no {kind} found for {names} among {[name[:40] for name in header[:30]]}; "
            f"{_advice(header, missing[0])}"
        )
    for role, positions in found.items():
        if len(positions) > 1:
            raise ValueError(f"{role} could be any of {[header[i] for i in positions]}; choose with columns=")
    located = [position for (position,) in found.values()]
    if len(set(located)) < len(located):
        raise ValueError(f"columns must all differ, got positions {located}")
    if TIME in found:
        others = (i for pattern in _USUAL_NAMES[TIME] for i in _named(header, pattern) if i not in located)
        found[TIME] += dict.fromkeys(others)
    return found


def _advice(header: Sequence[str], missing: str) -> str:
    if missing in ("zone", "longitude", "latitude"):
        return "a table of zones needs each one's number, longitude and latitude, such as its centroid's"
    if missing in _COORDINATES and all(matches(header, role, None) for role in _ZONES):
        return "the file gives only zones, so pass zones= with a table of their coordinates"
    if missing != TIME and _named(header, ".*(polyline|trajectory|linestring|geometry|wkt).*|(the)?geom"):
        return "the file gives each trip as a polyline, so put its first and last point in four columns"
    return "pass columns= with names, or with positions from 0 for a file without a header"
