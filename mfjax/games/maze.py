"""Maps as text: generate one, or read one."""

import random
import textwrap

import numpy as np

WALL, START, GOAL = "#", "S", "G"
_SYMBOLS = "#SG. "


def generate_maze(rooms: int = 4, width: int = 3, seed: int = 0) -> str:
    """Draw a random maze that leads from one corner to the opposite one.

    Args:
        rooms: The number of junctions along each side.
        width: The width of a corridor, in cells.
        seed: The seed that decides which junctions are joined.

    Returns:
        The map as text, for `make("congestion", maze=...)`. It has a line for each row, in which `#` is a
        wall, `.` is free, `S` is the start and `G` is the goal.
    """
    pitch, chance = width + 1, random.Random(seed)
    cells = np.full((rooms * pitch + 1,) * 2, WALL)
    region = np.arange(rooms * rooms).reshape(rooms, rooms)
    doors = [((y, x), (y + dy, x + 1 - dy)) for y, x in np.ndindex(rooms, rooms) for dy in (0, 1)]
    cells[1 : 1 + width, 1 : 1 + width] = "."
    # Kruskal's algorithm. Only `random()` keeps its stream across Python versions.
    for near, far in sorted(doors, key=lambda _: chance.random()):
        if max(far) < rooms and region[near] != region[far]:
            region[region == region[far]] = region[near]
            (top, left), (bottom, right) = np.multiply(near, pitch) + 1, np.add(far, 1) * pitch
            cells[top:bottom, left:right] = "."
    cells[1, 1], cells[-2, -2] = START, GOAL
    return "\n".join(map("".join, cells))


def read_maze(text: str) -> np.ndarray:
    """[height, width] of symbols. Indentation, blank lines, trailing spaces and case don't matter."""
    rows = [row.rstrip().upper() for row in text.splitlines() if row.strip()]
    rows = textwrap.dedent("\n".join(rows)).splitlines()
    for number, row in enumerate(rows, 1):
        if unknown := sorted(set(row) - set(_SYMBOLS)):
            raise ValueError(
                f"maze row {number} holds {unknown[0]!r}; valid: # wall, . or space free, S start, G goal"
            )
        if len(row) != len(rows[0]):
            raise ValueError(f"maze row {number} has {len(row)} cells, but row 1 has {len(rows[0])}")
    cells = np.array([list(row) for row in rows], str)
    for symbol, meaning in ((START, "start"), (GOAL, "goal")):
        if not (cells == symbol).any():
            raise ValueError(f"the maze has no {meaning}: mark one with {symbol}")
    return cells
