"""`mfjax solve`."""

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from mfjax.analysis.solve import solve as solve_game
from mfjax.cli.flags import flags_of, given, group
from mfjax.cli.games import find_game
from mfjax.cli.machine import Machine
from mfjax.cli.parsing import parse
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


def solve(name: str, arguments: list[str]) -> None:
    cls, build = find_game(name)
    groups = [group("game", flags_of(cls, several=False), "game"), group("machine", Machine, "")]
    flags = parse(
        dataclasses.make_dataclass("Flags", groups, bases=(SolveFlags,)), arguments, f"mfjax solve {name}"
    )
    if flags.out:
        Directory(flags.out).require_empty()
    flags.machine.set_up()
    game = build(**{field: values[0] for field, values in given(flags.game).items()})
    result = solve_game(game, tolerance=flags.tolerance, iterations=flags.iterations)
    print(result.verdict)
    if flags.out:
        save(flags.out, game, result)
        print(f"Saved in {flags.out}. For pictures: mfjax plot {shlex.quote(str(flags.out))}")
    if not result.converged:
        sys.exit(1)
