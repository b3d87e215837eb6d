"""Exact flows and values. Policies and Q-values here are [T, P, A, S], and flows [T + 1, P, S]."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import traced_once
from mfjax.dependence import reads
from mfjax.meanfield.unroll import unroll
from mfjax.models import Game, MeanField
from mfjax.numerics import largest, mask, normalise, total
from mfjax.operators.kernels import Kernel, distribution_or_nan

_FORBIDDEN = -1e25  # Stands in for a reward of −∞, which times a mass of 0 would be NaN.
INFINITE_LOSS = -_FORBIDDEN / 2
"""A gap V − Q above this stands for ∞."""


def mean_field(mu: Array, policy: Array) -> MeanField:
    """The crowd with state law `mu` [..., P, S] that acts by `policy` [..., P, A, S]."""
    return MeanField(mu, jnp.swapaxes(mu[..., None, :] * policy, -1, -2))


@traced_once
def start(game: Game) -> Array:
    """[P, S]: μ_0. NaN if that is no distribution, or if some state has no legal action."""
    masses, shape = jnp.asarray(game.initial_distribution(), float), (game.num_populations, game.num_states)
    game.require(masses.shape == shape, f"initial_distribution must give shape {shape}, got {masses.shape}")
    return distribution_or_nan(jnp.where(total(game.legal_table().astype(float), 0) > 0, masses, jnp.nan), -1)


@traced_once
def uniform_policy(game: Game) -> Array:
    """Uniform over the legal actions."""
    shape = (game.horizon, game.num_populations, game.num_actions, game.num_states)
    return jnp.broadcast_to(normalise(game.legal_table().astype(float), 0), shape)


def first_situation(game: Game) -> tuple[Array, MeanField]:
    """Time 0, and the crowd that then acts uniformly."""
    return jnp.zeros((), int), mean_field(start(game), uniform_policy(game)[0])


@traced_once
def fixed_kernel(game: Game) -> Kernel | None:
    """The transitions, if they read neither the time nor the crowd."""
    situation = first_situation(game)
    return None if reads(partial(_kernel, game), *situation) else _kernel(game, *situation)


@traced_once
def _kernel(game: Game, t: Array, field: MeanField) -> Kernel:
    return game.kernel(t, field)


def kernels(game: Game) -> Callable[[Array, MeanField], Kernel]:
    """`game.kernel`, built only once if it is fixed."""
    fixed = fixed_kernel(game)
    return partial(_kernel, game) if fixed is None else lambda t, field: fixed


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
    last, (flow, _) = unroll(game, Law(game, kernels(game)), policy)
    return jnp.concatenate([flow, last[None]])


@traced_once
def _rewards(game: Game, t: Array, field: MeanField) -> Array:
    return jnp.maximum(game.reward_table(t, field), _FORBIDDEN)


@traced_once
def _final_value(game: Game, flow: Array, policy: Array) -> Array:
    return game.terminal_table(mean_field(flow[-1], policy[-1]))


def _bellman(game: Game) -> Callable[[Array, Array, Array, Array], Array]:
    """(t, μ_t, π_t, V_{t+1}) → Q_t = r_t + γ P_t V_{t+1}, which is 0 where an action is illegal."""
    kernel, legal = kernels(game), game.legal_table()

    def q_values(t: Array, mu: Array, pi: Array, value: Array) -> Array:
        field = mean_field(mu, pi)
        return jnp.where(legal, _rewards(game, t, field) + kernel(t, field).pull(game.discount * value), 0)

    return q_values


def backward(
    game: Game, flow: Array, policy: Array, value_of: Callable[[Array, Any], Array], given: Any = None
) -> Array:
    """Q in the crowd of `flow` and `policy`, with V_t = value_of(Q_t, given_t) and V_T = g."""
    q_values = _bellman(game)

    def back_up(value: Array, now: tuple[Array, Array, Array, Any]) -> tuple[Array, Array]:
        t, mu, pi, given_now = now
        q = q_values(t, mu, pi, value)
        return value_of(q, given_now), q

    final = _final_value(game, flow, policy)
    return jax.lax.scan(back_up, final, (jnp.arange(game.horizon), flow[:-1], policy, given), reverse=True)[1]


@jax.jit
def policy_q(game: Game, flow: Array, policy: Array) -> Array:
    """Q^π: the values of following `policy`."""
    return backward(game, flow, policy, lambda q, pi: total(pi * q, -2), policy)


@jax.jit
def optimal_q(game: Game, flow: Array, policy: Array) -> Array:
    """Q*: the values of a best response to the crowd."""
    legal = game.legal_table()
    return backward(game, flow, policy, lambda q, _: largest(mask(q, legal), -2))


def centred(value: Array, mu: Array) -> Array:
    """V [P, S] less its mean under μ.

    No choice depends on that mean, and summed over a long horizon it would take all of float32's digits.
    """
    return value - jax.lax.stop_gradient(jnp.sum(mu * value, -1, keepdims=True))


def value(game: Game, flow: Array, policy: Array) -> Array:
    """[P]: Σ_t γ^t Σ_{x,a} μ_t(x) π_t(a|x) r_t(x, a), and the terminal reward."""
    fields = mean_field(flow[:-1], policy)
    rewards = jax.vmap(game.reward_table)(jnp.arange(game.horizon), fields)
    shunned = ~game.legal_table() | (jnp.isneginf(rewards) & (flow[:-1, :, None] * policy == 0))
    earned = jnp.sum(flow[:-1] * total(policy * jnp.where(shunned, 0, rewards), -2), -1)
    final = jnp.sum(flow[-1] * _final_value(game, flow, policy), -1)
    weights = game.discount ** jnp.arange(game.horizon + 1)[:, None]
    return jnp.sum(weights * jnp.concatenate([earned, final[None]]), 0)


def exploitability(game: Game, flow: Array, policy: Array) -> Array:
    """Σ_i m_i Σ_x μ^i_0(x) (V*_0 − V^π_0)(x), with m the masses, given the policy's own flow."""
    return exploitability_and_rounding(game, flow, policy)[0]


@jax.jit
def exploitability_and_rounding(game: Game, flow: Array, policy: Array) -> tuple[Array, Array]:
    """The exploitability, and how far rounding the values may have moved it.

    By the performance difference lemma it equals Σ_t γ^t E[V*_t(x) − Q*_t(x, a)]. No term of that is
    negative, so rounding cannot make it so.
    """
    q_values, legal = _bellman(game), game.legal_table()
    has_choice = total(legal.astype(float), 0) > 1

    def back_up(later: tuple[Array, ...], now: tuple[Array, Array, Array]) -> tuple[tuple[Array, ...], None]:
        (value, losses, sizes), (_, mu, pi) = later, now
        q = q_values(*now, value)
        best = largest(mask(q, legal), -2)
        gaps = best[:, None] - q
        forbidden = (gaps > INFINITE_LOSS) & (mu[:, None] * pi > 0)
        losses = mu * total(pi * jnp.where(forbidden, jnp.inf, gaps), -2) + game.discount * losses
        return (centred(best, mu), losses, mu * has_choice * jnp.abs(best) + game.discount * sizes), None

    final = _final_value(game, flow, policy)
    times, nothing = (jnp.arange(game.horizon), flow[:-1], policy), jnp.zeros_like(final)
    recomputed = jax.checkpoint(back_up, prevent_cse=False)
    (_, losses, sizes), _ = jax.lax.scan(recomputed, (final, nothing, nothing), times, reverse=True)
    drift = 1 + game.horizon / 50  # Over a long horizon, the flow's own rounding adds up too.
    return game.weigh(losses).sum(), jnp.finfo(sizes.dtype).eps * drift * game.weigh(sizes).sum()
