"""The policy that is known to be safe, and the refusal to start without one."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import is_traced
from mfjax.control.constraints import Constraint, require_graded
from mfjax.control.environment import EMPTY, Environment
from mfjax.control.rollout import propagate

AgentPolicy = Callable[[Array, Array, Array], Array]
"""(t, s [D], μ [S]) ↦ a [A]."""


def safe_actions(game: Environment, safe_policy: AgentPolicy | None, t: Array, mu: Array) -> Array:
    """[S, A]."""
    limit = game.action_limit
    if safe_policy is None:
        return jnp.zeros((len(mu), len(limit)))
    actions = jax.vmap(safe_policy, (None, 0, None))(
        t, jnp.asarray(game.grid.centres), jnp.maximum(mu, EMPTY)
    )
    if actions.size != len(mu) * len(limit):
        raise ValueError(
            f"safe_policy(t, s, mu) must return [{len(limit)}], as action_limit is, got {actions.shape[1:]}"
        )
    return actions.reshape(len(mu), -1).clip(-limit, limit)


def unsafe_start(game: Environment, constraint: Constraint, safe_policy: AgentPolicy | None) -> str | None:
    """How μ_0 or the safe policy breaks the constraint. None if neither does, or nobody can tell yet."""
    require_graded(constraint, game.grid.cells)
    try:
        game.require_scalars()
        constraint.require_scalars()
    except ValueError:  # A batch of settings for `vmap`, which has no one rollout.
        return None
    if is_traced(game, constraint):
        return None
    with jax.ensure_compile_time_eval():
        slack = _safe_slack(game, constraint, safe_policy)
    # A plain function may close over a traced level.
    if is_traced(slack) or (kept := np.asarray(slack) >= 0).all():
        return None
    t, culprit = kept.argmin(), "standing still" if safe_policy is None else "safe_policy"
    return (
        f"{culprit if t else 'the initial distribution'} breaks the constraint "
        f"(h = {np.asarray(slack)[t]:.3g} at t = {t}); "
        f"loosen the constraint{' or pass a safe_policy that keeps it' if t else ''}"
    )


@functools.partial(jax.jit, static_argnames="safe_policy")
def _safe_slack(game: Environment, constraint: Constraint, safe_policy: AgentPolicy | None) -> Array:
    """[T + 1]: the least h(μ_t) under the safe policy. Without a drift, only h(μ_0)."""
    controller = functools.partial(safe_actions, game, safe_policy)
    controller(jnp.zeros((), int), game.start())  # Refuses a wrong shape, with or without a drift.
    flow = game.start()[None] if game.drift is None else propagate(game, controller).flow
    return jax.vmap(lambda mu: constraint(mu).min())(jnp.maximum(flow, EMPTY))
