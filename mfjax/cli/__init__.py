"""The `mfjax` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import dataclasses
import io
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg, subcommand

from mfjax.cli.parsing import parse


@dataclasses.dataclass
class Train:
    """Train a solver on a game. `mfjax train SOLVER GAME --help` lists the flags."""

    solver: Positional[Annotated[str, arg(metavar="SOLVER")]]
    """One of those in `mfjax list`."""
    game: Positional[Annotated[str, arg(metavar="GAME")]]
    """One of those in `mfjax list`, or your own as FILE.py:Name or MODULE:Name."""


@dataclasses.dataclass
class Solve:
    """Find an equilibrium, with nothing to tune. `mfjax solve GAME --help` lists the flags."""

    game: Positional[Annotated[str, arg(metavar="GAME")]]
    """One of those in `mfjax list`, or your own as FILE.py:Name or MODULE:Name."""


@dataclasses.dataclass
class Sweep(Train):
    """Train every combination of values, as in `mfjax sweep dmomd sis --tau 1 10 --game.horizon 20 50`."""


@dataclasses.dataclass
class List:
    """Show the games and solvers, with their equations, defaults and sources."""

    name: Positional[Annotated[str, arg(metavar="NAME", help_behavior_hint="")]] = ""
    """Show only this one, and explain each of its parameters."""


@dataclasses.dataclass
class Plot:
    """Write pictures of a run directory into it, or compare the learning curves of several."""

    directories: Positional[Annotated[list[Path], arg(metavar="DIRECTORY [DIRECTORY ...]")]]
    """What `--out` named."""
    out: Annotated[Path, arg(metavar="FILE")] = Path("comparison.png")
    """Where the comparison of several goes."""
    setting: int | None = None
    """The setting whose population is shown, counted from 0. By default the best."""
    seed: int | None = None
    """The seed whose population is shown. By default the first."""


Command: Any = (
    Annotated[Train, subcommand("train")]
    | Annotated[Sweep, subcommand("sweep")]
    | Annotated[Solve, subcommand("solve")]
    | Annotated[List, subcommand("list")]
    | Annotated[Plot, subcommand("plot")]
)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A user's mistake ends it with one line and status 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A legacy code page has no Greek.
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run((sys.argv[1:] if arguments is None else arguments) or ["--help"])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.exit(141)  # As after SIGPIPE, which Windows lacks.
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "out of memory" not in str(error).lower():
            raise
        sys.exit(f"mfjax: error: {' '.join(str(error).split())}")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from mfjax.cli.cache import mends

    if not mends(str(message)):
        print(f"mfjax: warning: {message}", file=sys.stderr)


def _run(arguments: list[str]) -> None:
    # The flags of `train` and `sweep` depend on the two names before them, so they are parsed later.
    head = {"train": 3, "sweep": 3, "solve": 2}.get(arguments[0], len(arguments))
    early_flag = any(word.startswith("--") and word != "--help" for word in arguments[1:head])
    if early_flag and head < len(arguments):
        names = "SOLVER GAME" if head == 3 else "GAME"
        raise ValueError(f"the names come before any flag: mfjax {arguments[0]} {names} [FLAGS]")
    command = parse(Command, arguments[:head], "mfjax", "Mean-field games and safe mean-field control.")
    if isinstance(command, Train):
        from mfjax.cli.training import train

        train(command.solver, command.game, arguments[head:], several=isinstance(command, Sweep))
    elif isinstance(command, Solve):
        from mfjax.cli.solving import solve

        solve(command.game, arguments[head:])
    elif isinstance(command, List):
        from mfjax.cli.listing import listing

        print(listing(command.name))
    else:
        _plot(command)


def _plot(command: Plot) -> None:
    from mfjax.plots import learning_curves, save_all
    from mfjax.runs import load

    if len(command.directories) == 1:
        (directory,) = command.directories
        print(*save_all(load(directory), directory, command.setting, command.seed), sep="\n")
    else:
        learning_curves({str(directory): load(directory) for directory in command.directories}).savefig(
            command.out
        )
        print(command.out)
