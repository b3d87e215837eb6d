"""The policy that is known to be safe, and the refusal to start without one."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import is_traced
from mfjax.indexing import strictly
from mfjax.meanfield import exact, rules
from mfjax.meanfield.control import propagate
from mfjax.meanfield.unroll import unroll
from mfjax.models import ControlEnvironment, Game
from mfjax.models.constraints import Constraint, require_graded
from mfjax.models.control import EMPTY

AgentPolicy = Callable[[Array, Array, Array], Array]
"""(t, s [D], μ [S]) ↦ a [A]. Where states and actions are listed, both are indices."""


def as_read(mu: Array) -> Array:
    """A game's crowd [P, S] or an environment's [S], as a user's function gets it."""
    if mu.ndim == 1:
        return jnp.maximum(mu, EMPTY)
    return mu[0] if len(mu) == 1 else mu  # With no floor, or a state could not be kept empty.


def slack_of(constraint: Constraint | None, mu: Array) -> Array:
    """[C]: h(μ). No constraint is the constraint h = 0, which always holds."""
    return jnp.zeros(1) if constraint is None else strictly(constraint)(as_read(mu)).ravel()


def _strict(game: Any, safe_policy: AgentPolicy) -> AgentPolicy:
    return strictly(lambda *situation: jnp.asarray(safe_policy(*situation)), (game.periods,))


def safe_actions(game: ControlEnvironment, safe_policy: AgentPolicy | None, t: Array, mu: Array) -> Array:
    """[S, A]. By default all stand still."""
    limit = game.action_limit
    if safe_policy is None:
        return jnp.zeros((len(mu), len(limit)))
    actions = jax.vmap(_strict(game, safe_policy), (None, 0, None))(
        t, jnp.asarray(game.grid.centres), as_read(mu)
    )
    if actions.size != len(mu) * len(limit):
        raise ValueError(
            f"safe_policy(t, s, mu) must return [{len(limit)}], as action_limit is, got {actions.shape[1:]}"
        )
    return actions.reshape(len(mu), -1).clip(-limit, limit)


def safe_table(game: Game, safe_policy: AgentPolicy | None) -> Array:
    """[T, P, A, S]: its choices along its own flow, NaN where one is illegal. By default uniform."""
    if safe_policy is None:
        return rules.uniform_policy(game)

    def decide(t: Array, mu: Array) -> Array:
        choices = jax.vmap(lambda s: _strict(game, safe_policy)(t, s, as_read(mu)))(
            jnp.arange(game.num_states)
        )
        is_index = choices.ndim == 1 and choices.dtype.kind in "biu"
        game.require(is_index, "safe_policy(t, s, mu) must return the index of an action")
        chosen = (choices == jnp.arange(game.num_actions)[:, None]) & game.legal_table()
        return jnp.tile(jnp.where(chosen.any(0), chosen, jnp.nan), (game.num_populations, 1, 1))

    _, (_, table) = unroll(game, exact.Law(game, rules.kernels(game)), decide)
    return table


def unsafe_start(game: Any, constraint: Constraint | None, safe_policy: AgentPolicy | None) -> str | None:
    """How μ_0 or the safe policy breaks the constraint. None if neither does, or nobody can tell yet."""
    listed = isinstance(game, Game)
    shape = (game.num_populations, game.num_states) if listed else (1, game.grid.cells)
    if constraint:
        require_graded(constraint, shape[shape[0] == 1 :])
    try:
        for config in filter(None, (game, constraint)):
            config.require_scalars()
    except ValueError:  # A batch of settings for `vmap`, which has no one rollout.
        return None
    if is_traced(game, constraint):
        return None
    with jax.ensure_compile_time_eval():
        slack = _safe_slack(game, constraint, safe_policy)
    # A plain function may close over a traced level.
    if is_traced(slack) or (kept := np.asarray(slack) >= 0).all():
        return None
    t, default = kept.argmin(), "the uniform policy" if listed else "standing still"
    culprit = ("safe_policy" if safe_policy else default) if t else "the initial distribution"
    if np.isnan(slack[t]):
        return (
            f"{culprit} breaks the constraint, as h or the flow is NaN at t = {t}. Look for an illegal "
            "action, a read past the end of an array, or a fault that mfjax.check names"
        )
    return (
        f"{culprit} breaks the constraint (h = {np.asarray(slack)[t]:.3g} at t = {t}); "
        f"loosen the constraint{' or pass a safe_policy that keeps it' if t else ''}"
    )


@functools.partial(jax.jit, static_argnames="safe_policy")
def _safe_slack(game: Any, constraint: Constraint | None, safe_policy: AgentPolicy | None) -> Array:
    """[T + 1]: the least h(μ_t) under the safe policy. Without a drift, only h(μ_0)."""
    if isinstance(game, Game):
        flow = exact.forward(game, safe_table(game, safe_policy))
    else:
        controller = functools.partial(safe_actions, game, safe_policy)
        controller(jnp.zeros((), int), game.start())  # Refuses a wrong shape, with or without a drift.
        flow = game.start()[None] if game.drift is None else propagate(game, controller).flow
    return jax.vmap(lambda mu: slack_of(constraint, mu).min() + 0 * mu.sum())(flow)
