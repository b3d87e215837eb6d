"""What a user can ask about a policy in an enumerable game."""

from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit
from mfjax.games import Game
from mfjax.meanfield import exact
from mfjax.meanfield.policies import Policy, tabulate, to_internal


def exploitability(game: Game, policy: Policy | ArrayLike) -> Array:
    """What one agent gains by best-responding while the crowd keeps to `policy`, summed over populations."""
    return _exploitability(game, tabulate(game, policy))


def flow(game: Game, policy: Policy | ArrayLike) -> Array:
    """[P, T + 1, S]: the distribution over time when everyone follows `policy`."""
    return _flow(game, tabulate(game, policy))


def value(game: Game, policy: Policy | ArrayLike) -> Array:
    """[P]: the expected total reward when everyone follows `policy`."""
    return _value(game, tabulate(game, policy))


@TunedJit
def _exploitability(game: Game, table: Array) -> Array:
    policy = to_internal(table)
    return exact.exploitability(game, exact.forward(game, policy), policy)


@TunedJit
def _flow(game: Game, table: Array) -> Array:
    return exact.forward(game, to_internal(table)).swapaxes(0, 1)


@TunedJit
def _value(game: Game, table: Array) -> Array:
    policy = to_internal(table)
    return exact.value(game, exact.forward(game, policy), policy)
