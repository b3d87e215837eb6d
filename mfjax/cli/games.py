"""A game by its name on the command line: a built-in one, `file.py:Name` or `module:Name`."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from mfjax.catalog import GAMES
from mfjax.cli.machine import Machine
from mfjax.cli.parsing import parse
from mfjax.config import require_known
from mfjax.models import Environment


def game_and_flags(
    name: str, flags_for: Callable[[type], type], arguments: list[str], prog: str, about: str | None = None
) -> tuple[Callable[..., Any], Any]:
    """A function from changed fields to the game, and the parsed flags. It sets up the machine."""
    if is_users := ":" in name:  # A user's file may compute as it loads, which fixes devices and precision.
        parse(Machine, arguments, prog, add_help=False, return_unknown_args=True)[0].set_up()
    cls, build = _found(name)
    flags = parse(flags_for(cls), arguments, prog, about)
    if not is_users:
        flags.machine.set_up()
    return build, flags


def _found(name: str) -> tuple[type, Callable[..., Any]]:
    """Its class, and a function from changed fields to the game. `Name` is a class, a game, or makes one."""
    source, _, member = name.rpartition(":")
    if not source:
        require_known("game", name, [*GAMES, "or your own as FILE.py:Name"])
        return GAMES[name], GAMES[name]
    module = _imported(source)
    if not hasattr(module, member):
        games = [key for key, value in vars(module).items() if _is_game(value)]
        raise ValueError(f"{source} has no {member!r}; its games: {', '.join(games) or 'none'}")
    found = getattr(module, member)
    found = found() if inspect.isfunction(found) else found
    if not _is_game(found):
        raise ValueError(f"{name} must be a game, a game's class or a function that gives a game")
    return (found, found) if inspect.isclass(found) else (type(found), found.replace)


def _is_game(value: Any) -> bool:
    is_class = inspect.isclass(value) and issubclass(value, Environment) and not inspect.isabstract(value)
    return is_class or isinstance(value, Environment)


def _imported(source: str) -> ModuleType:
    """As `python FILE.py` or `python -m MODULE` would find it and its neighbours."""
    path = Path(source).expanduser()
    sys.path.insert(0, str(path.resolve().parent if path.suffix == ".py" else Path.cwd()))
    if path.suffix != ".py":
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            raise ValueError(f"cannot import {source}: {error}") from error
    spec: Any = importlib.util.spec_from_file_location(f"mfjax_game_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
