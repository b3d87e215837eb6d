"""Exact flows and values. Policies and Q-values here are [T, P, A, S], and flows [T + 1, P, S]."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.games import Game, MeanField
from mfjax.games.kernels import Kernel
from mfjax.numerics import largest, mask, normalise, spread, total


def mean_field(mu: Array, policy: Array) -> MeanField:
    """The crowd with state law `mu` [..., P, S] that acts by `policy` [..., P, A, S]."""
    return MeanField(mu, jnp.swapaxes(mu[..., None, :] * policy, -1, -2))


def uniform_policy(game: Game) -> Array:
    """Uniform over the legal actions."""
    shape = (game.horizon, game.num_populations, game.num_actions, game.num_states)
    return jnp.broadcast_to(normalise(game.legal_table().astype(float), 0), shape)


def kernels(game: Game) -> Callable[[Array, MeanField], Kernel]:
    """`game.kernel`, built only once if it reads neither the time nor the crowd."""
    blank = jnp.zeros((), int), mean_field(game.initial_distribution(), uniform_policy(game)[0])
    if _reads_its_arguments(game.kernel, *blank):
        return game.kernel
    fixed = game.kernel(*blank)
    return lambda t, field: fixed


def _reads_its_arguments(function: Callable, *arguments: Any) -> bool:
    program = jax.make_jaxpr(function)(*arguments).jaxpr
    derived = set(map(id, program.invars))
    for equation in program.eqns:
        if derived.intersection(map(id, equation.invars)):
            derived.update(map(id, equation.outvars))
    return bool(derived.intersection(map(id, program.outvars)))


def _recomputed(step: Callable) -> Callable:
    """A gradient works `step` out again, which is faster than storing its tables for every time."""
    return jax.checkpoint(step, prevent_cse=False)


@jax.jit
def forward(game: Game, policy: Array) -> Array:
    """The flow of `policy`: μ_{t+1}(x') = Σ_{x,a} μ_t(x) π_t(a|x) P_t(x' | x, a, μ_t)."""
    kernel = kernels(game)

    def advance(mu: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        t, pi = now
        return kernel(t, mean_field(mu, pi)).push(spread(mu, -2, game.num_actions) * pi), mu

    last, flow = jax.lax.scan(
        _recomputed(advance), game.initial_distribution(), (jnp.arange(game.horizon), policy)
    )
    return jnp.concatenate([flow, last[None]])


def _bellman(game: Game) -> Callable[[Array, Array, Array, Array], Array]:
    """(t, μ_t, π_t, V_{t+1}) → Q_t = r_t + γ P_t V_{t+1}, which is 0 where an action is illegal."""
    kernel, legal = kernels(game), game.legal_table()

    def q_values(t: Array, mu: Array, pi: Array, value: Array) -> Array:
        field = mean_field(mu, pi)
        return jnp.where(legal, game.reward_table(t, field) + kernel(t, field).pull(game.discount * value), 0)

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

    final = game.terminal_table(mean_field(flow[-1], policy[-1]))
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


def value(game: Game, flow: Array, policy: Array) -> Array:
    """[P]: Σ_t γ^t Σ_{x,a} μ_t(x) π_t(a|x) r_t(x, a), and the terminal reward."""
    times, legal = jnp.arange(game.horizon), game.legal_table()
    rewards = jax.vmap(game.reward_table)(times, mean_field(flow[:-1], policy))
    earned = jnp.sum(flow[:-1] * total(policy * jnp.where(legal, rewards, 0), -2), -1)
    final = jnp.sum(flow[-1] * game.terminal_table(mean_field(flow[-1], policy[-1])), -1)
    return jnp.sum(game.discount ** times[:, None] * earned, 0) + game.discount**game.horizon * final


def exploitability(game: Game, flow: Array, policy: Array) -> Array:
    """Σ_i Σ_x μ^i_0(x) (V*_0 − V^π_0)(x), given the policy's own flow."""
    return best_value_and_gain(game, flow, policy)[1]


@jax.jit
def best_value_and_gain(game: Game, flow: Array, policy: Array) -> tuple[Array, Array]:
    """What a best response earns [P], and the exploitability.

    By the performance difference lemma that equals Σ_t γ^t E[V*_t(x) − Q*_t(x, a)]. No term of that is
    negative, so rounding cannot make it so.
    """
    q_values, legal = _bellman(game), game.legal_table()

    def back_up(
        later: tuple[Array, Array], now: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Array], None]:
        (value, losses), (_, mu, pi) = later, now
        q = q_values(*now, value)
        best = largest(mask(q, legal), -2)
        return (
            best,
            mu * total(pi * (spread(best, -2, game.num_actions) - q), -2) + game.discount * losses,
        ), None

    final = game.terminal_table(mean_field(flow[-1], policy[-1]))
    times = jnp.arange(game.horizon), flow[:-1], policy
    (best, losses), _ = jax.lax.scan(
        _recomputed(back_up), (final, jnp.zeros_like(final)), times, reverse=True
    )
    return jnp.sum(flow[0] * best, -1), losses.sum()
