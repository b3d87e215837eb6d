"""`mfjax train` and `mfjax sweep`."""

import dataclasses
import shlex
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import arg

from mfjax.catalog import SOLVERS
from mfjax.cli import report
from mfjax.cli.control import ConstraintFlags, TripsFlags
from mfjax.cli.fields import parameters
from mfjax.cli.flags import flags_of, given, group
from mfjax.cli.games import game_and_flags
from mfjax.cli.machine import Machine
from mfjax.config import require_known
from mfjax.runs import sweep
from mfjax.runs.hosts import is_leader
from mfjax.runs.settings import with_changes
from mfjax.solvers.base import Solver


@dataclasses.dataclass
class RunFlags:
    seeds: int = 1
    """Train with seeds 0, 1, ... up to this many."""
    out: Annotated[Path | None, arg(metavar="DIRECTORY")] = None
    """Where results and checkpoints go. The same command resumes there."""
    checkpoint_every: Annotated[float | None, arg(metavar="SECONDS")] = None
    """By default 15, or more if saving is slow."""
    runs_per_device: Annotated[int | None, arg(metavar="INT")] = None
    """How many runs a device vmaps at most. By default what suits its memory and cache."""


def train(solver: str, game: str, arguments: list[str], several: bool) -> None:
    """With `several`, the flags that are given more than one value form a grid."""
    require_known("solver", solver, SOLVERS)
    prog = f"mfjax {'sweep' if several else 'train'} {solver} {game}"
    flags_for = partial(_all_flags, SOLVERS[solver], several=several)
    build, flags = game_and_flags(game, flags_for, arguments, prog, _summary(SOLVERS[solver]))
    config, grid = _experiment(SOLVERS[solver], build, flags)
    if grid and not several:
        raise ValueError("several values of a flag need `mfjax sweep` in place of `mfjax train`")
    out = flags.out
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        pace = {"checkpoint_every": flags.checkpoint_every, "runs_per_device": flags.runs_per_device}
        runs = sweep(config, flags.seeds, grid, out, **pace)
    except (KeyboardInterrupt, SystemExit):
        advice = f"the same command resumes from {out}" if out else "nothing is saved without --out"
        print(f"mfjax: stopped; {advice}", file=sys.stderr)
        raise
    if is_leader():
        print(report.ranking(runs) if grid else report.curve(runs))
        if out:
            print(f"\nSaved in {out}. For pictures: mfjax plot {shlex.quote(str(out))}")
    if runs.failed.all():
        sys.exit(1)


def _summary(solver: type) -> str:
    return (solver.__doc__ or "").partition("\n")[0]


def _all_flags(solver: type, game: type, several: bool) -> type:
    groups = [group("solver", flags_of(solver, several), ""), group("game", flags_of(game, several), "game")]
    if hasattr(solver, "published"):
        about = arg(help="Start from the paper's algorithm and settings, in place of our defaults.")
        groups.append(("published", Annotated[bool, about], False))
    if "constraint" in (field.name for field in parameters(solver)):
        groups.append(group("constraint", ConstraintFlags, ""))
    if "demand" in (field.name for field in parameters(game)):
        groups.append(group("trips", TripsFlags, ""))
    return dataclasses.make_dataclass("Flags", [*groups, group("machine", Machine, "")], bases=(RunFlags,))


def _experiment(solver: Any, build: Any, flags: Any) -> tuple[Solver, dict[str, list]]:
    """The config with each flag's first value, and the grid."""
    own, of_game = given(flags.solver), given(flags.game)
    if hasattr(flags, "trips") and (trips := flags.trips.read()):
        of_game["demand"] = [trips]
        if is_leader():
            print(report.trips(trips), flush=True)
    game = build(**{name: values[0] for name, values in of_game.items()})
    grid = own | {f"game.{name}": values for name, values in of_game.items()}
    if hasattr(flags, "constraint"):
        constraint, levels = flags.constraint.build(game)
        own, grid = own | {"constraint": [constraint]}, grid | levels
    first = {name: values[0] for name, values in own.items()}
    nested = {name: first.pop(name) for name in own if "." in name}
    config = (solver.published if getattr(flags, "published", False) else solver)(game, **first)
    return with_changes(config, nested), {name: values for name, values in grid.items() if len(values) > 1}
