"""Games and solvers by name."""

import inspect
from typing import Any

from mfjax import control, games
from mfjax.config import Config, require_known
from mfjax.solvers import deep, exact, safe
from mfjax.solvers.base import Solver

GAMES: dict[str, type[Config]] = {**games.GAMES, **control.ENVIRONMENTS}
SOLVERS: dict[str, type[Solver]] = {
    name.lower(): member
    for family in (deep, exact, safe)
    for name, member in inspect.getmembers(family, inspect.isclass)
    if issubclass(member, Solver)
}


def make(name: str, /, **parameters: Any) -> Any:
    """The built-in game or environment `name`. `mfjax list` shows them all."""
    require_known("game", name, GAMES)
    return GAMES[name](**parameters)
