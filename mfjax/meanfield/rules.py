"""A game's rules as tables, each traced once. Policies here are [T, P, A, S]."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from mfjax.compiling import traced_once
from mfjax.dependence import reads
from mfjax.models import Game, MeanField
from mfjax.numerics import normalise, total
from mfjax.operators.kernels import Kernel, distribution_or_nan

_FORBIDDEN = -1e25  # Stands in for a reward of −∞, which times a mass of 0 would be NaN.
INFINITE_LOSS = -_FORBIDDEN / 2
"""A gap V − Q above this stands for ∞."""


def mean_field(mu: Array, policy: Array) -> MeanField:
    """The crowd with state law `mu` [..., P, S] that acts by `policy` [..., P, A, S]."""
    return MeanField(mu, jnp.swapaxes(mu[..., None, :] * policy, -1, -2))


def fields_of(flow: Array, policy: Array) -> MeanField:
    """[T + 1, ...]: the crowd at each time. Nobody acts at T, so the last policy stands in there."""
    return mean_field(flow, jnp.concatenate([policy, policy[-1:]]))


@traced_once
def start(game: Game) -> Array:
    """[P, S]: μ_0. NaN if that is no distribution, or if some state has no legal action."""
    masses = game.first_law()
    return distribution_or_nan(jnp.where(total(game.legal_table().astype(float), 0) > 0, masses, jnp.nan), -1)


@traced_once
def uniform_policy(game: Game) -> Array:
    """Uniform over the legal actions."""
    shape = (game.periods, game.num_populations, game.num_actions, game.num_states)
    return jnp.broadcast_to(normalise(game.legal_table().astype(float), 0), shape)


def first_situation(game: Game) -> tuple[Array, MeanField]:
    """Time 0, and the crowd that then acts uniformly."""
    return jnp.zeros((), int), mean_field(start(game), uniform_policy(game)[0])


@traced_once
def fixed_kernel(game: Game) -> Kernel | None:
    """The transitions, if they read neither the time nor the crowd."""
    situation = first_situation(game)
    return None if reads(partial(kernel_at, game), *situation) else kernel_at(game, *situation)


@traced_once
def kernel_at(game: Game, t: Array, field: MeanField) -> Kernel:
    return game.during(t).kernel(t, field)


def kernels(game: Game) -> Callable[[Array, MeanField], Kernel]:
    """`game.kernel`, built only once if it is fixed."""
    fixed = fixed_kernel(game)
    return partial(kernel_at, game) if fixed is None else lambda t, field: fixed


@traced_once
def finite_rewards(game: Game, t: Array, field: MeanField) -> Array:
    """[P, A, S], with a stand-in for −∞."""
    return jnp.maximum(game.during(t).reward_table(t, field), _FORBIDDEN)


def losses(gaps: Array, mu: Array, policy: Array) -> Array:
    """[P, S]: what the agents in each state give up by `policy` [P, A, S], given the gaps V − Q."""
    forbidden = (gaps > INFINITE_LOSS) & (mu[:, None] * policy > 0)
    return mu * total(policy * jnp.where(forbidden, jnp.inf, gaps), -2)
