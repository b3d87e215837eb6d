"""Exact flows and values. Policies and Q-values here are [T, P, A, S], and flows [T + 1, P, S].

A stationary game has T = 1, and a flow that holds its stationary law twice. A `Tree` has the histories of its
noise in place of times.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import traced_once
from mfjax.meanfield import long_run, stationary
from mfjax.meanfield.rules import INFINITE_LOSS, finite_rewards, kernels, losses, mean_field, start
from mfjax.meanfield.tree import Tree
from mfjax.meanfield.unroll import unroll
from mfjax.models import Game, MeanField
from mfjax.numerics import largest, mask, total
from mfjax.operators.kernels import Kernel


class Law(NamedTuple):
    """μ_{t+1}(x') = Σ_{x,a} μ_t(x) π_t(a|x) P_t(x' | x, a, μ_t). It records μ_t and π_t."""

    game: Game
    kernel: Callable[[Array, MeanField], Kernel]

    def start(self, key: None) -> tuple[Array, None]:
        return start(self.game), None

    def advance(self, mu: Array, t: Array, decide: Callable, _: None) -> tuple[Array, tuple[Array, Array]]:
        pi = decide(mu)
        return self.kernel(t, mean_field(mu, pi)).push(mu[:, None] * pi), (mu, pi)


@jax.jit
def forward(game: Game, policy: Array) -> Array:
    """The flow of `policy`."""
    if game.is_stationary:
        return jnp.stack([long_run.law(game, policy[0])] * 2)
    if isinstance(game, Tree):
        return game.forward(policy)
    last, (flow, _) = unroll(game, Law(game, kernels(game)), policy)
    return jnp.concatenate([flow, last[None]])


def is_settled(game: Game, flow: Array, policy: Array) -> Array:
    """False if the game is stationary, and one more step would still move its law."""
    if not game.is_stationary:
        return jnp.array(True)
    return ~(long_run.drift(game, policy[0], flow[0]) > long_run.MOST_DRIFT)


def public_flow(game: Game, flow: Array) -> Array:
    """[P, T + 1, S], or [P, 1, S] in a stationary game."""
    flow = game.mean_flow(flow) if isinstance(game, Tree) else flow
    return (flow[:1] if game.is_stationary else flow).swapaxes(0, 1)


def time_weights(game: Game) -> Array:
    """[T, 1 or P]: what a reward at each time counts for."""
    if isinstance(game, Tree):
        return game.weights()
    if game.is_stationary:
        return stationary.lifetime(game)[None, None]
    return game.discount ** jnp.arange(game.periods)[:, None]


@traced_once
def final_value(game: Game, flow: Array, policy: Array) -> Array:
    return game.before(game.periods).terminal_table(mean_field(flow[-1], policy[-1]))


def bellman(game: Game) -> Callable[[Array, Array, Array, Array], Array]:
    """(t, μ_t, π_t, V_{t+1}) → Q_t = r_t + γ P_t V_{t+1}, which is 0 where an action is illegal."""
    kernel, legal = kernels(game), game.legal_table()

    def q_values(t: Array, mu: Array, pi: Array, value: Array) -> Array:
        field = mean_field(mu, pi)
        return jnp.where(
            legal, finite_rewards(game, t, field) + kernel(t, field).pull(game.discount * value), 0
        )

    return q_values


def backward(
    game: Game, flow: Array, policy: Array, value_of: Callable[[Array, Any], Array], given: Any = None
) -> Array:
    """Q in the crowd of `flow` and `policy`, with V_t = value_of(Q_t, given_t) and V_T = g."""
    if game.is_stationary:
        always = jax.tree.map(itemgetter(0), given)
        return stationary.q_values(game, flow[0], policy[0], lambda q: value_of(q, always))[None]
    if isinstance(game, Tree):
        return game.backward(flow, policy, value_of, given)
    q_values = bellman(game)

    def back_up(value: Array, now: tuple[Array, Array, Array, Any]) -> tuple[Array, Array]:
        t, mu, pi, given_now = now
        q = q_values(t, mu, pi, value)
        return value_of(q, given_now), q

    final = final_value(game, flow, policy)
    return jax.lax.scan(back_up, final, (jnp.arange(game.periods), flow[:-1], policy, given), reverse=True)[1]


@jax.jit
def policy_q(game: Game, flow: Array, policy: Array) -> Array:
    """Q^π: the values of following `policy`."""
    return backward(game, flow, policy, lambda q, pi: total(pi * q, -2), policy)


@jax.jit
def optimal_q(game: Game, flow: Array, policy: Array) -> Array:
    """Q*: the values of a best response to the crowd."""
    if game.is_stationary:
        return stationary.optimal_q(game, flow[0], policy[0])[None]
    legal = game.legal_table()
    return backward(game, flow, policy, lambda q, _: largest(mask(q, legal), -2))


def centred(value: Array, mu: Array) -> Array:
    """V [P, S] less its mean under μ.

    No choice depends on that mean, and summed over a long horizon it would take all of float32's digits.
    """
    return value - jax.lax.stop_gradient(jnp.sum(mu * value, -1, keepdims=True))


def value(game: Game, flow: Array, policy: Array) -> Array:
    """[P]: Σ_t γ^t Σ_{x,a} μ_t(x) π_t(a|x) r_t(x, a), and the terminal reward."""
    if isinstance(game, Tree):  # Each node of time 0 holds its share.
        own = jnp.sum(flow[:-1] * total(policy * policy_q(game, flow, policy), -2), -1)
        own = jnp.where(own < -1e-10 * INFINITE_LOSS, -jnp.inf, own)
        return jnp.sum(game.weights() * own, 0, where=game.is_first())
    fields = mean_field(flow[:-1], policy)
    rewards = jax.vmap(lambda t, field: game.during(t).reward_table(t, field))(
        jnp.arange(game.periods), fields
    )
    shunned = ~game.legal_table() | (jnp.isneginf(rewards) & (flow[:-1, :, None] * policy == 0))
    earned = jnp.sum(flow[:-1] * total(policy * jnp.where(shunned, 0, rewards), -2), -1)
    running = jnp.sum(time_weights(game) * earned, 0)
    if game.is_stationary:
        return running
    return running + game.discount**game.periods * jnp.sum(flow[-1] * final_value(game, flow, policy), -1)


def exploitability(game: Game, flow: Array, policy: Array) -> Array:
    """Σ_i m_i Σ_x μ^i_0(x) (V*_0 − V^π_0)(x), with m the masses, given the policy's own flow."""
    return exploitability_and_rounding(game, flow, policy)[0]


@jax.jit
def exploitability_and_rounding(game: Game, flow: Array, policy: Array) -> tuple[Array, Array]:
    """The exploitability, and how far rounding the values may have moved it.

    By the performance difference lemma it equals Σ_t γ^t E[V*_t(x) − Q*_t(x, a)]. No term of that is
    negative, so rounding cannot make it so.
    """
    if game.is_stationary:
        return stationary.regret(game, flow[0], policy[0])[:2]
    legal = game.legal_table()
    has_choice = total(legal.astype(float), 0) > 1
    if isinstance(game, Tree):
        q = backward(game, flow, policy, lambda q, mu: centred(largest(mask(q, legal), -2), mu), flow[:-1])
        best, weights = largest(mask(q, legal), -2), game.weights()[..., None]
        lost = jax.vmap(losses)(best[:, :, None] - q, weights * flow[:-1], policy).sum(0)
        return _summed(game, lost, jnp.sum(weights * flow[:-1] * has_choice * jnp.abs(best), 0))
    q_values = bellman(game)

    def back_up(later: tuple[Array, ...], now: tuple[Array, Array, Array]) -> tuple[tuple[Array, ...], None]:
        (value, lost, sizes), (_, mu, pi) = later, now
        q = q_values(*now, value)
        best = largest(mask(q, legal), -2)
        lost = losses(best[:, None] - q, mu, pi) + game.discount * lost
        return (centred(best, mu), lost, mu * has_choice * jnp.abs(best) + game.discount * sizes), None

    final = final_value(game, flow, policy)
    times, nothing = (jnp.arange(game.periods), flow[:-1], policy), jnp.zeros_like(final)
    recomputed = jax.checkpoint(back_up, prevent_cse=False)
    (_, lost, sizes), _ = jax.lax.scan(recomputed, (final, nothing, nothing), times, reverse=True)
    return _summed(game, lost, sizes)


def _summed(game: Game, lost: Array, sizes: Array) -> tuple[Array, Array]:
    """The sum of what is `lost` [P, S], and its rounding, given the `sizes` [P, S] of the values."""
    drift = 1 + game.periods / 50  # Over a long horizon, the flow's own rounding adds up too.
    return game.weigh(lost).sum(), jnp.finfo(sizes.dtype).eps * drift * game.weigh(sizes).sum()
