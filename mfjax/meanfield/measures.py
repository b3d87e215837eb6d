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
    """Measure how far a policy is from a Nash equilibrium.

    It is what one agent gains by switching to a best response while the crowd keeps to `policy`. Except under
    `jit` or `vmap`, it is worked out again in float64 if rounding may have moved it by 1%.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. Along a path, the agent foresees
            all of the noise. Without one, it knows only the noise's past.

    Returns:
        A scalar that is 0 at an equilibrium and positive elsewhere. The populations' gains are weighted by
        their `masses` and summed.

    Examples:
        >>> import mfjax
        >>> game = mfjax.make("left_right")
        >>> float(mfjax.exploitability(game, mfjax.uniform_policy(game)))
        0.25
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
    """Assess a table or a `TreePolicy` in float64, as NumPy arrays. None if the rules differ there."""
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
    """Compute how the crowd is spread over the states at each time, when everyone follows a policy.

    Args:
        game: A game whose states can be listed, or a control environment.
        policy: A table of action probabilities [P, T, S, A], or a `Policy`. In a control environment it may
            also be a table of actions [T, S, A], or a function `(t, mu)` that gives every cell's action
            [S, A].
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. Without one, the flow is the
            mean over all paths.

    Returns:
        The share of each population in each state, [P, T + 1, S]. In a stationary game it is the long-run
        distribution, [P, 1, S].

    Examples:
        >>> import mfjax
        >>> game = mfjax.make("left_right")
        >>> mfjax.flow(game, mfjax.uniform_policy(game)).tolist()
        [[[1.0, 0.0, 0.0], [0.0, 0.5, 0.5]]]
    """
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[0]
    laws, settled = _flow(*without_noise(game, policy, "flow", common))
    _warn_unless(settled)
    return laws


def value(game: Environment, policy: Any, *, common: Any = None) -> Array:
    """Compute an agent's expected total reward, when everyone follows a policy.

    Args:
        game: A game whose states can be listed, or a control environment.
        policy: A table of action probabilities [P, T, S, A], or a `Policy`. In a control environment it may
            also be a table of actions [T, S, A], or a function `(t, mu)` that gives every cell's action
            [S, A].
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. Without one, the value is the
            mean over all paths.

    Returns:
        The value for an agent of each population, [P].

    Examples:
        >>> import mfjax
        >>> game = mfjax.make("left_right")
        >>> mfjax.value(game, mfjax.uniform_policy(game)).tolist()
        [-0.75]
    """
    if isinstance(game, ControlEnvironment):
        return _propagated(game, as_policy(game, policy))[1]
    values, settled = _value(*without_noise(game, policy, "value", common))
    _warn_unless(settled)
    return values


def welfare(game: Environment, policy: Any, *, common: Any = None) -> Array:
    """Compute the whole crowd's expected total reward, when everyone follows a policy.

    Args:
        game: A game whose states can be listed, or a control environment.
        policy: A table of action probabilities [P, T, S, A], or a `Policy`. In a control environment it may
            also be a table of actions [T, S, A], or a function `(t, mu)` that gives every cell's action
            [S, A].
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. Without one, the welfare is the
            mean over all paths.

    Returns:
        A scalar: the sum of each population's `value` times its mass.
    """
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
