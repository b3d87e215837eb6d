"""What a user can ask about a policy."""

from typing import Any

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
    gain, rounding = _exploitability(game, table)
    if is_traced(gain) or gain.dtype == jnp.float64 or not 100 * float(rounding) > float(gain):
        return gain
    finer = in_float64(game, table)
    return gain if finer is None else jnp.asarray(finer[0], gain.dtype)


def in_float64(game: Game, table: Array) -> tuple[float, float] | None:
    """The exploitability of `table` [P, T, S, A] and its rounding. None if the rules differ in float64."""
    with jax.enable_x64(True):
        game, table = game.copied(), jnp.asarray(np.array(table, float))
        try:
            if draws_at_random(_exploitability.trace(game, table).jaxpr.jaxpr):
                return None
        except TypeError:  # The rules mix in float32 where types must match.
            return None
        gain, rounding = _exploitability(game, tabulate(game, table))
    return float(gain), float(rounding)


def flow(game: Environment, policy: Any) -> Array:
    """[P, T + 1, S]: the distribution over time when everyone follows `policy`."""
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[0]
    return _flow(game, _table(game, policy, "flow"))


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
def _exploitability(game: Game, table: Array) -> tuple[Array, Array]:
    policy = to_internal(game, table)
    answer = exact.exploitability_and_rounding(game, exact.forward(game, policy), policy)
    return guard_derivative(answer, game, why_no_derivative)


@TunedJit
def _flow(game: Any, table: Array) -> Array:
    flow = exact.forward(game, to_internal(game, table))
    return guard_derivative(exact.public_flow(game, flow), game, why_no_derivative)


@TunedJit
def _value(game: Any, table: Array) -> Array:
    policy = to_internal(game, table)
    return guard_derivative(exact.value(game, exact.forward(game, policy), policy), game, why_no_derivative)
