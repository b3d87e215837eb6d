"""`mfjax solve`."""

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from mfjax.analysis.solve import solve as solve_game
from mfjax.cli.flags import flags_of, given, group
from mfjax.cli.games import game_and_flags
from mfjax.cli.machine import Machine
from mfjax.runs import save
from mfjax.runs.directory import Directory


@dataclasses.dataclass
class SolveFlags:
    out: Annotated[Path | None, arg(metavar="DIRECTORY")] = None
    """A new directory for the result."""
    tolerance: float | None = None
    """Converge at this share of the uniform policy's exploitability. By default 0.0001."""
    iterations: int = 3000
    """The most for each stage of the search."""


def _all_flags(game: type) -> type:
    groups = [group("game", flags_of(game, several=False), "game"), group("machine", Machine, "")]
    return dataclasses.make_dataclass("Flags", groups, bases=(SolveFlags,))


def solve(name: str, arguments: list[str]) -> None:
    build, flags = game_and_flags(name, _all_flags, arguments, f"mfjax solve {name}")
    if flags.out:
        Directory(flags.out).require_empty()
    game = build(**{field: values[0] for field, values in given(flags.game).items()})
    result = solve_game(game, tolerance=flags.tolerance, iterations=flags.iterations)
    print(result.verdict)
    if flags.out:
        save(flags.out, game, result)
        print(f"Saved in {flags.out}. For pictures: mfjax plot {shlex.quote(str(flags.out))}")
    if not result.converged:
        sys.exit(1)
