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
    """Build a built-in game or control environment by its name.

    Args:
        name: A name such as "four_rooms". The command `mfjax list` shows them all.
        **parameters: The fields to change from their defaults. `mfjax list NAME` explains them.

    Returns:
        The game, which is immutable. Its `replace` method gives a copy with other parameters.

    Examples:
        >>> import mfjax
        >>> game = mfjax.make("sis", horizon=5)
        >>> game.num_states, game.num_actions
        (2, 2)
    """
    require_known("game", name, GAMES)
    return GAMES[name](**parameters)
