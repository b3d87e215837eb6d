"""The stationary law [P, S] of a crowd that follows one policy [P, A, S]."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.meanfield.frozen import Frozen, now
from mfjax.meanfield.rules import fixed_kernel, kernels, mean_field, start
from mfjax.models import Game
from mfjax.operators.chains import NEVER, ROUND, as_law, deviation, iterate

MOST_DRIFT = 1e-5
"""A law counts as stationary if one more step moves no more of its mass than this."""


def step(game: Game, policy: Array, mu: Array) -> Array:
    """The law one step after `mu`."""
    return kernels(game)(now(), mean_field(mu, policy)).push(mu[:, None] * policy)


def drift(game: Game, policy: Array, mu: Array) -> Array:
    """How much mass one more step moves, in the population where that is most."""
    return jnp.abs(step(game, policy, mu) - mu).sum(-1).max()


@jax.custom_jvp
def law(game: Game, policy: Array) -> Array:
    """The stationary law that the crowd comes to from its initial distribution."""
    problem = Frozen.at(game, mean_field(start(game), policy))
    if fixed_kernel(game) is not None:
        return problem.law(policy)
    mu = _run_on(game, policy)
    return _come_to_rest(game, policy, _stride_on(game, policy, mu) if problem.is_small else mu)


def _run_on(game: Game, policy: Array) -> Array:
    """Follow the crowd until it rests or goes in circles. Where it ends may depend on its whole path."""
    mu = start(game)
    eps = jnp.finfo(mu.dtype).eps

    def advance(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        mu, travelled = carry
        later = as_law(step(game, policy, mu))
        return later, travelled + jnp.abs(later - mu).sum()

    def stretch(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mu, t, _ = carry
        later, travelled = jax.lax.fori_loop(0, 16, advance, (mu, jnp.zeros(())))
        circling = (t > 200 + 2 * game.num_states) & (5 * jnp.abs(later - mu).sum() < travelled)
        growing = jnp.any(later > 1.001 * mu)  # An epidemic may start from less than rounding.
        return later, t + 16, jnp.where(travelled > 64 * eps * len(mu), ~circling, growing) & (t < 20_000)

    return jax.lax.while_loop(lambda carry: carry[2], stretch, (mu, now(), jnp.array(True)))[0]


def _stride_on(game: Game, policy: Array, mu: Array) -> Array:
    """Follow moves that are too rare to wait for, by many steps at once while the rules barely change."""
    enough = 1e3 * jnp.finfo(mu.dtype).eps

    def stride(carry: tuple) -> tuple:
        mu, previous, ending, most, count, _ = carry

        def ahead(crowd: Array, _: None) -> tuple[Array, Array]:
            return (Frozen.at(game, mean_field(crowd, policy)).matrix(policy).law(mu, ending),) * 2

        # Under the transitions at the start of the stride, and under those at its end.
        there, again = jax.lax.scan(ahead, mu, length=2)[1]
        size, error = (jnp.abs(x - there).sum(-1).max() for x in (mu, again))
        rested = (size < enough) & (ending <= NEVER)
        most = jnp.where(jnp.sum((there - mu) * previous) < 0, most / 2, most)  # It has overshot.
        strain = jnp.maximum(size / most, error / (size / 10 + 1e-6))
        mu, previous = optax.tree.where(strain < 2, (as_law(there), there - mu), (mu, 0 * mu))
        ending = jnp.maximum(ending * jnp.where(strain < 2, jnp.maximum(strain, 1e-3), 10), NEVER)
        return mu, previous, ending, most, count + 1, ~rested & (most > enough) & (count < 1000)

    first = mu, 0 * mu, jnp.full((), NEVER), jnp.full((), 0.004), now(), jnp.array(True)
    return jax.lax.while_loop(lambda carry: carry[-1], stride, first)[0]


def _come_to_rest(game: Game, policy: Array, mu: Array) -> Array:
    """A stationary law near `mu`, by ever shorter steps, and Newton's wherever they help."""
    advance, eps = partial(step, game, policy), jnp.finfo(mu.dtype).eps

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mu, share, _ = carry
        mu = jax.lax.fori_loop(0, 32, lambda _, mu: as_law(mu + share * (advance(mu) - mu)), mu)
        later, slope = jax.linearize(advance, mu)
        change = later - mu - mu * (later - mu).sum(-1, keepdims=True)  # No leap undoes a leak by rounding.
        leap = as_law(mu + iterate(lambda x: x - slope(x), change, jnp.zeros_like(mu), 1e-2, longest=ROUND))
        here, halfway, there = jax.vmap(partial(drift, game, policy))(jnp.stack([mu, (mu + leap) / 2, leap]))
        helps = (there < here) & (halfway > here / 8)  # Or it has leapt past a law at which the crowd stops.
        return jnp.where(helps, leap, mu), 0.7 * share, jnp.where(helps, there, here)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[2] > 8 * eps) & (carry[1] > 0.01)

    return jax.lax.while_loop(unfinished, improve, (mu, jnp.full((), 0.5), jnp.ones(())))[0]


@law.defjvp
def _law_derivative(primals: tuple[Game, Array], tangents: tuple[Game, Array]) -> tuple[Array, Array]:
    """dμ = μ dM H + (μ_0 H dM + dμ_0) Π, where H is the `deviation` (Schweitzer, 1968)."""
    game, policy = primals
    mu = law(game, policy)
    slope = jax.linearize(partial(step, game, policy), mu)[1]

    def system(change: Array) -> Array:
        return change - slope(change)

    passing = deviation(system, start(game) - mu)

    def arrivals(game: Game, policy: Array) -> tuple[Array, Array]:
        kernel = kernels(game)(now(), mean_field(mu, policy))
        return kernel.push(mu[:, None] * policy), start(game) + kernel.push(passing[:, None] * policy)

    within, between = jax.jvp(arrivals, primals, tangents)[1]
    # If the end depends on the crowd's whole path, as an epidemic's final size does, the formula fails.
    holds = jnp.abs(start(game) - mu - system(passing)).sum(-1).max() < 1e-3
    return mu, jnp.where(holds, 1, jnp.nan) * (deviation(system, within - system(between)) + between)
