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
from mfjax.meanfield.policies import Policy, as_policy, bounded, to_internal
from mfjax.meanfield.tables import is_unknown, without_noise
from mfjax.meanfield.tree import Tree
from mfjax.models import ControlEnvironment, Environment, Game


def exploitability(game: Game, policy: Policy | ArrayLike, *, common: Any = None) -> Array:
    """What one agent gains by best-responding while the crowd keeps to `policy`, summed by `masses`.

    With common noise, that agent knows its past and not its future. Along a path `common` it foresees all.
    Except under `jit` or `vmap`, it is worked out again in float64 if rounding may have moved it by 1%.
    """
    game, table = without_noise(game, policy, "exploitability", common)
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
    game = Tree.of(game, "exploitability") if is_unknown(game) else game
    shape = (game.num_populations, game.periods, game.num_states, game.num_actions)
    with jax.enable_x64(True):
        try:
            return not _is_random(
                _assess.trace(game.copied(), jax.ShapeDtypeStruct(shape, float)).jaxpr.jaxpr
            )
        except TypeError:  # The rules mix in float32 where types must match.
            return False


_is_random = functools.lru_cache(maxsize=8)(draws_at_random)


def in_float64(game: Game, policy: Any) -> Assessment | None:
    """Of a table or a `TreePolicy`, in NumPy. None if the rules differ in float64."""
    if not works_in_float64(game):
        return None
    with jax.enable_x64(True):
        finer = jax.tree.map(lambda x: np.array(x, float if x.dtype.kind == "f" else int), policy)
        return jax.device_get(_assess(*without_noise(game.copied(), finer, "exploitability")))


def _warn_unless(settled: Array) -> None:
    if not is_traced(settled) and not settled:
        cause = "as can happen where the rules jump, so this is for the crowd's average over time"
        warnings.warn(f"no stationary law was found for this policy, {cause}", stacklevel=3)


def flow(game: Environment, policy: Any, *, common: Any = None) -> Array:
    """[P, T + 1, S]: the distribution over time when everyone follows `policy`. If stationary, [P, 1, S].

    With common noise, it is the flow along the path `common` = z_0..z_T, or else the mean over all paths.
    """
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[0]
    laws, settled = _flow(*without_noise(game, policy, "flow", common))
    _warn_unless(settled)
    return laws


def value(game: Environment, policy: Any, *, common: Any = None) -> Array:
    """[P]: the expected total reward when everyone follows `policy`, given the noise `common` if any."""
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[1]
    values, settled = _value(*without_noise(game, policy, "value", common))
    _warn_unless(settled)
    return values


def welfare(game: Environment, policy: Any, *, common: Any = None) -> Array:
    """The populations' values, summed by their `masses`."""
    return game.weigh(value(game, policy, common=common)).sum()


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
def _value(game: Any, table: Array) -> tuple[Array, Array]:
    policy = to_internal(game, table)
    flow = exact.forward(game, policy)
    values = guard_derivative(exact.value(game, flow, policy), game, why_no_derivative)
    values = game.by_node(values[None]).sum((0, 1)) if isinstance(game, Tree) else values
    return values, exact.is_settled(game, flow, policy)
