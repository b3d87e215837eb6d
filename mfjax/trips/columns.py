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


def wanted_columns(columns: Sequence[Column] | Mapping[str, Column] | None, with_time: bool) -> Wanted:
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


def matches(header: Sequence[str], role: str, given: Column | None) -> list[int]:
    """The positions in `header` that could be this column."""
    if isinstance(given, numbers.Integral):
        return [int(given)] if 0 <= int(given) < len(header) else []
    if given in header:
        return [i for i, name in enumerate(header) if name == given]
    for pattern in _USUAL_NAMES[role] if given is None else [_plain(given)]:
        if found := [i for i, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]:
            return found
    return []


def locate(header: Sequence[str], wanted: Wanted) -> list[int]:
    """The position of each wanted column."""
    found = {role: matches(header, role, given) for role, given in wanted.items()}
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
