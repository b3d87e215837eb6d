"""Games and solvers by name."""

import inspect
from typing import Any

from mfjax import games, trips  # noqa: F401  A saved game may hold trips.
from mfjax.config import require_known
from mfjax.solvers import deep, exact, gradient, safe
from mfjax.solvers.base import Solver

GAMES = games.GAMES | games.CONTROL_ENVIRONMENTS
SOLVERS: dict[str, type[Solver]] = {
    name.lower(): member
    for family in (deep, exact, gradient, safe)
    for name, member in inspect.getmembers(family, inspect.isclass)
    if issubclass(member, Solver)
}


def make(name: str, /, **parameters: Any) -> Any:
    """The built-in game or environment `name`. `mfjax list` shows them all."""
    require_known("game", name, GAMES)
    return GAMES[name](**parameters)
