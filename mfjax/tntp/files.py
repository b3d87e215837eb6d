"""The text of TNTP files."""

import collections
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

_COLUMNS = ("init node", "term node", "capacity", "length", "free flow time", "b", "power")
_IN_HEADERS = re.compile(r"capac|length|time|power", re.IGNORECASE)
_ORIGIN = re.compile(r"origin\s*(\d+)[\s:;]*(.*)", re.IGNORECASE)
_TRIP = re.compile(r"(?<![^\s;])(\d+)\s*[:,]\s*([^\s;]+)")


class Network(NamedTuple):
    """Each array is [links]."""

    links: tuple[tuple[int, int], ...]
    capacity: np.ndarray
    free_time: np.ndarray
    b: np.ndarray
    power: np.ndarray
    zones: tuple[int, ...]
    """The nodes that traffic may not pass through."""


class _File:
    """A file's metadata and its other lines, with errors that say where they are."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path, self.place = path, str(path)
        self.metadata: dict[str, str] = {}
        self._lines: list[tuple[int, str]] = []
        text = Path(path).read_text("utf-8-sig", errors="replace")
        if "\0" in text:
            self.refuse("this is not UTF-8 text; unpack it or save it as UTF-8")
        for number, line in enumerate(text.split("\n"), 1):
            if entry := re.match(r"\s*<([^>]*)>([^~;]*)", line):
                name = " ".join(re.findall("[A-Z]+", entry[1].upper())).replace("THROUGH", "THRU")
                self.metadata[name] = entry[2].strip()
            else:
                self._lines.append((number, line))

    def lines(self) -> Iterator[tuple[str, str]]:
        """The content and the comment of each line."""
        for number, line in self._lines:
            self.place = f"{self.path}, line {number}"
            content, _, comment = line.partition("~")
            yield content.strip().strip(";").strip(), comment
        self.place = str(self.path)

    def refuse(self, message: str) -> NoReturn:
        raise ValueError(f"{self.place}: {message}")

    def number(self, name: str, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            self.refuse(f"{name} must be a number >= 0, written like 1234.5, got {text!r:.40}")
        return value

    def stated(self, name: str, default: float) -> float:
        return self.number(f"<{name}>", self.metadata[name]) if name in self.metadata else default

    def require_stated(self, name: str, found: float, tolerance: float = 0) -> None:
        if not math.isclose(stated := self.stated(name, found), found, rel_tol=tolerance):
            self.refuse(
                f"<{name}> is {stated:.10g}, but the file holds {found:.10g}. It may have been cut short; "
                "if you edited it, correct or delete that line"
            )


def read_links(path: str | os.PathLike) -> Network:
    """A file with a line for each link."""
    file = _File(path)
    rows: list[list[float]] = []
    for content, comment in file.lines():
        named = [word.lower() for word in _IN_HEADERS.findall(content or comment)]
        if not rows and len(named) == len(set(named)) == 4:  # The header, with or without its mark.
            if named != _IN_HEADERS.pattern.split("|"):
                file.refuse(f"the columns must begin in the order {', '.join(_COLUMNS)}")
        elif content:
            rows.append(_link(file, content))
    if not rows:
        file.refuse("there are no links")
    file.require_stated("NUMBER OF LINKS", len(rows))
    tails, heads, capacity, _, free_time, b, power = np.array(rows).T
    links = tuple((int(tail), int(head)) for tail, head in zip(tails, heads, strict=True))
    first = file.stated("FIRST THRU NODE", 0)
    zones = tuple(sorted({node for link in links for node in link if node < first}))
    return Network(links, capacity, free_time, b, power, zones)


def _link(file: _File, content: str) -> list[float]:
    words = content.split()
    if _ORIGIN.match(content):
        file.refuse("this is a file of trips; give the network's file first")
    if len(words) < len(_COLUMNS) or ";" in content:
        file.refuse(f"expected one link's {', '.join(_COLUMNS)}, with spaces between, got {content!r:.80}")
    tail, head, capacity, _, free_time, b, power = row = list(map(file.number, _COLUMNS, words))
    if tail % 1 or head % 1:
        file.refuse(f"nodes must be whole numbers, got {words[0]} and {words[1]}")
    if capacity == 0 and free_time * b * power > 0:
        file.refuse("the capacity is 0, so the travel time is infinite; delete the link if it is closed")
    return row


def read_demand(path: str | os.PathLike) -> dict[tuple[int, int], float]:
    """The vehicles of each (origin, destination) that use a road. A pair that is listed again adds up."""
    file, origin = _File(path), None
    demand: dict[tuple[int, int], float] = collections.defaultdict(float)
    for content, _ in file.lines():
        if heading := _ORIGIN.match(content):
            origin, content = int(heading[1]), heading[2]
        if not content:
            continue
        if origin is None:
            file.refuse(f"expected a line such as 'Origin 1', got {content!r:.80}")
        if rest := _TRIP.sub("", content).replace(";", "").strip():
            file.refuse(f"expected trips such as '2 : 100.0;', got {rest!r:.80}")
        for destination, vehicles in _TRIP.findall(content):
            demand[origin, int(destination)] += file.number("a flow", vehicles)
    file.require_stated("TOTAL OD FLOW", sum(demand.values()), tolerance=1e-3)
    if not (trips := {pair: flow for pair, flow in demand.items() if flow and pair[0] != pair[1]}):
        file.refuse("there are no trips between two different nodes")
    return trips
