"""The lines of a CSV file, grouped into rows in a way that a stray quote cannot upset.

A parser takes all that lies between two stray quotes for one cell, be it thousands of rows.
"""

import re
from collections.abc import Iterable, Iterator


def records(lines: Iterable[str], separator: str, width: int) -> Iterator[str]:
    """The text of each row of `width` cells. A quoted cell may span lines, but never two whole rows."""
    escaped = re.escape(separator)
    closing = rf'(?:[^"]|"")*+" *(?={escaped}|$)'
    quotes = re.compile(rf'((?<![^{escaped}]) *"{closing})|"')

    def without_strays(line: str) -> str:
        return quotes.sub(lambda found: found[1] or "", line)

    def is_whole(line: str) -> bool:
        return line.count(separator) >= width - 1

    opened: list[str] = []
    for line in lines:
        if not line.strip(" \n"):
            continue
        odd = line.count('"') % 2
        if opened and (
            (odd and not re.match(closing, line)) or (is_whole(line) and any(map(is_whole, opened)))
        ):
            yield from map(without_strays, opened)
            opened = []
        if odd and opened:
            yield "".join([*opened, line])
            opened = []
        elif odd or opened:
            opened.append(line)
        else:
            yield line
    yield from map(without_strays, opened)
