"""The text of a CSV file, cut at the ends of rows in a way that a stray quote cannot upset.

A parser takes all that lies between two stray quotes for one cell, be it thousands of rows.
"""

import io
import re
from collections.abc import Iterable, Iterator


def whole_rows(blocks: Iterable[str], separator: str, width: int) -> Iterator[tuple[str, int | None]]:
    """`blocks` of lines as blocks of rows of `width` cells, with their number if quotes put it in doubt.

    A quoted cell may span lines, but never two whole rows.
    """
    escaped = re.escape(separator)
    closing = rf'(?:[^"]|"")*+" *(?={escaped}|$)'
    quotes = re.compile(rf'((?<![^{escaped}]) *"{closing})|"')
    opened: list[str] = []

    def is_whole(line: str) -> bool:
        return line.count(separator) >= width - 1

    def take_as_strays() -> list[str]:
        lines = [quotes.sub(lambda found: found[1] or "", line) for line in opened]
        opened.clear()
        return [line for line in lines if line.strip(" \n")]

    for block in blocks:
        if not opened and '"' not in block:
            yield block, None
            continue
        rows = []
        for line in io.StringIO(block):
            odd = line.count('"') % 2
            if opened and (
                (odd and not re.match(closing, line)) or (is_whole(line) and any(map(is_whole, opened)))
            ):
                rows += take_as_strays()
            if odd and opened:
                rows.append("".join([*opened, line]))
                opened.clear()
            elif odd or opened:
                opened.append(line)
            elif line.strip(" \n"):
                rows.append(line)
        yield "".join(rows), len(rows)
    if rows := take_as_strays():
        yield "".join(rows), len(rows)
