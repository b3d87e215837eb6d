"""What a user can ask about a policy."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.dependence import draws_at_random, guard_derivative
from mfjax.meanfield import exact
from mfjax.meanfield.control import propagate
from mfjax.meanfield.derivatives import why_no_derivative
from mfjax.meanfield.policies import Policy, as_policy, bounded, require_enumerable, tabulate, to_internal
from mfjax.models import ControlEnvironment, Environment, Game


def exploitability(game: Game, policy: Policy | ArrayLike) -> Array:
    """What one agent gains by best-responding while the crowd keeps to `policy`, summed by `masses`.

    Except under `jit` or `vmap`, it is worked out again in float64 if rounding may have moved it by 1%.
    """
    table = _table(game, policy, "exploitability")
    found = _assess(game, table)
    if is_traced(found):
        return found.gap
    doubtful = found.gap.dtype != jnp.float64 and (100 * float(found.rounding) > float(found.gap))
    finer = (doubtful and in_float64(game, table)) or found
    _warn_unless(finer.settled)
    return jnp.asarray(finer.gap, found.gap.dtype)


class Assessment(NamedTuple):
    gap: Array
    """The exploitability."""
    rounding: Array
    flow: Array
    settled: Array
    """False if a stationary game's law is not stationary."""


def works_in_float64(game: Game) -> bool:
    """Whether the rules are the same there."""
    shape = (game.num_populations, game.periods, game.num_states, game.num_actions)
    with jax.enable_x64(True):
        try:
            return not _is_random(
                _assess.trace(game.copied(), jax.ShapeDtypeStruct(shape, float)).jaxpr.jaxpr
            )
        except TypeError:  # The rules mix in float32 where types must match.
            return False


_is_random = functools.lru_cache(maxsize=8)(draws_at_random)


def in_float64(game: Game, table: Array) -> Assessment | None:
    """Of the policy `table` [P, T, S, A], in NumPy. None if the rules differ in float64."""
    if not works_in_float64(game):
        return None
    with jax.enable_x64(True):
        game = game.copied()
        return jax.device_get(_assess(game, tabulate(game, np.array(table, float))))


def _warn_unless(settled: Array) -> None:
    if not is_traced(settled) and not settled:
        cause = "as can happen where the rules jump, so this is for the crowd's average over time"
        warnings.warn(f"no stationary law was found for this policy, {cause}", stacklevel=3)


def flow(game: Environment, policy: Any) -> Array:
    """[P, T + 1, S]: the distribution over time when everyone follows `policy`. If stationary, [P, 1, S]."""
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[0]
    laws, settled = _flow(game, _table(game, policy, "flow"))
    _warn_unless(settled)
    return laws


def value(game: Environment, policy: Any) -> Array:
    """[P]: the expected total reward when everyone follows `policy`."""
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[1]
    return _value(game, _table(game, policy, "value"))


def welfare(game: Environment, policy: Any) -> Array:
    """The populations' values, summed by their `masses`."""
    return game.weigh(value(game, policy)).sum()


def _table(game: Any, policy: Any, user: str) -> Array:
    require_enumerable(game, user)
    return tabulate(game, policy)


@TunedJit
def _propagated(game: ControlEnvironment, policy: Policy) -> tuple[Array, Array]:
    game = game.on_device()
    rollout = propagate(game, bounded(game, policy))
    return rollout.flow[None], rollout.rewards.sum(keepdims=True)


@TunedJit
def _assess(game: Game, table: Array) -> Assessment:
    policy = to_internal(game, table)
    flow = exact.forward(game, policy)
    gap, rounding = guard_derivative(
        exact.exploitability_and_rounding(game, flow, policy), game, why_no_derivative
    )
    return Assessment(gap, rounding, exact.public_flow(game, flow), exact.is_settled(game, flow, policy))


@TunedJit
def _flow(game: Any, table: Array) -> tuple[Array, Array]:
    policy = to_internal(game, table)
    flow = guard_derivative(exact.forward(game, policy), game, why_no_derivative)
    return exact.public_flow(game, flow), exact.is_settled(game, flow, policy)


@TunedJit
def _value(game: Any, table: Array) -> Array:
    policy = to_internal(game, table)
    return guard_derivative(exact.value(game, exact.forward(game, policy), policy), game, why_no_derivative)
