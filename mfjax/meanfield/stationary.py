"""The values of a game with no last period. Policies and Q-values are [P, A, S], and laws [P, S]."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from mfjax.compiling import traced_once
from mfjax.meanfield.frozen import Frozen, now
from mfjax.meanfield.rules import INFINITE_LOSS, losses, mean_field
from mfjax.models import Game
from mfjax.numerics import largest, mask, stored, total
from mfjax.operators.chains import Chain


def lifetime(game: Game) -> Array:
    """Σ_t γ^t, or 1 at γ = 1, where rewards are averaged."""
    return 1 / jnp.where(game.discount < 1, 1 - game.discount, 1)


class Values(NamedTuple):
    """V = gain / (1 − γ) + bias + a constant, each [P, S]. Apart, both keep their digits as γ tends to 1."""

    gain: Array
    """0 unless γ is near 1."""
    bias: Array
    blur: Array
    """[P, 1]: gains that differ by less than this are equal."""

    @classmethod
    def zero(cls, game: Game) -> "Values":
        nothing = jnp.zeros((game.num_populations, game.num_states))
        return cls(nothing, nothing, nothing[:, :1])

    def near(self, problem: Frozen) -> Array:
        """r + γ P bias."""
        return problem.rewards + problem.kernel.pull(problem.game.discount * self.bias)

    def far(self, problem: Frozen) -> Array:
        """P gain − gain: what an action adds to every later reward, by leading to another class."""
        change = problem.kernel.pull(self.gain) - self.gain[:, None]
        return jnp.where(jnp.abs(change) > self.blur[..., None], change, 0)

    def unstored_q(self, problem: Frozen) -> Array:
        discount = problem.game.discount
        return self.near(problem) + discount / jnp.maximum(1 - discount, 1e-8) * self.far(problem)

    def q(self, problem: Frozen) -> Array:
        """Q, less a constant for each state."""
        return stored(jnp.where(problem.game.legal_table(), self.unstored_q(problem), 0))


type Rule = Callable[[Values], tuple[Array, Array]]
"""Gives one Bellman backup of the bias [P, S], and the choices that this is linear in."""


def _reference(value: Array, mu: Array) -> Array:
    """[P, S]: marks the best state where the crowd is. Unlike a mean, its value is safe from penalties."""
    return jax.nn.one_hot(jnp.where(mu > 1e-3 / mu.shape[-1], value, -jnp.inf).argmax(-1), mu.shape[-1])


def _newton(problem: Frozen, rule: Rule, chain_of: Callable[[Array], Chain], values: Values) -> Values:
    """The fixed point of `rule`, from `values`. For a maximum over actions, this is policy iteration."""
    mu, discount, eps = problem.field.mu, problem.game.discount, jnp.finfo(values.bias.dtype).eps
    patient = 1 - discount < 5e-4

    def improve(carry: tuple) -> tuple:
        values, previous, calm, _, steps = carry
        value, choices = rule(values)
        reference, income = _reference(value, mu), value - values.bias

        def relative(amounts: Array) -> Array:
            return amounts - jnp.sum(reference * amounts, -1, keepdims=True)

        def corrected() -> Values:
            chain = chain_of(choices)
            gain = jax.lax.cond(patient, lambda: chain.gain(relative(income)), lambda: values.gain)
            excess = relative(income - gain)
            bias = relative(values.bias + chain.bias(excess, discount, reference, 1e-3))
            return Values(
                gain, bias, jnp.sum(mu * (32 * eps * size + 1e-3 * jnp.abs(excess)), -1, keepdims=True)
            )

        size = jnp.abs(value) + jnp.abs(values.bias)
        size += jnp.median(size, -1, keepdims=True)
        error = jnp.max(jnp.abs(relative(income - values.gain)) / (eps * size + 1e-30))
        calm = jnp.where((error < 256) | jnp.all(choices == previous), calm + 1, 0)
        done = ((error < 4) & (~patient | (calm > 1))) | (calm > 4) | jnp.isnan(error)
        given_up = ~done & (steps > 100 + 2 * mu.shape[-1])
        # Values that are far from settled would understate an exploitability.
        values = values._replace(bias=jnp.where(given_up & (error * eps > 1e-3), jnp.nan, values.bias))
        done |= given_up
        return stop_gradient((jax.lax.cond(done, lambda: values, corrected), choices, calm, done, steps + 1))

    choices = jax.eval_shape(rule, values)[1]
    first = values, jnp.full(choices.shape, -1, choices.dtype), now(), jnp.array(False), now()
    return jax.lax.while_loop(lambda carry: ~carry[3], improve, first)[0]


def _fixed_point(
    problem: Frozen, rule: Callable[..., tuple[Array, Array]], chain_of: Callable, first: Values
) -> Values:
    """`_newton`'s answer, with the derivative that the implicit function theorem gives it."""
    fixed = stop_gradient(problem)
    values = _newton(fixed, partial(rule, fixed), partial(chain_of, fixed), stop_gradient(first))
    value, choices = rule(problem, values)
    chain, reference = chain_of(fixed, stop_gradient(choices)), _reference(value, problem.field.mu)
    return values._replace(bias=values.bias + _response(chain, fixed.game.discount, reference, value))


@jax.custom_jvp
def _response(chain: Chain, discount: Array, reference: Array, income: Array) -> Array:
    """0, but its derivative is that of the bias."""
    return jnp.zeros_like(income)


@_response.defjvp
def _response_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    chain, discount, reference, income = primals
    return jnp.zeros_like(income), chain.bias(tangents[-1], discount, reference, 0.0)


def q_values(game: Game, mu: Array, policy: Array, value_of: Callable[[Array], Array]) -> Array:
    """Q = r + γ P value_of(Q), less a constant for each state, in the crowd `mu` that follows `policy`."""
    problem = Frozen.at(game, mean_field(mu, policy))
    return _values(problem, value_of).q(problem)


def policy_values(problem: Frozen, policy: Array) -> Values:
    return _values(problem, lambda q: total(policy * q, -2))


def _values(problem: Frozen, value_of: Callable[[Array], Array]) -> Values:
    game = problem.game

    def rule(problem: Frozen, values: Values) -> tuple[Array, Array]:
        # A forbidden action stays as bad as it is, but does not swamp the values of all that lead to it.
        q = stored(values.near(problem))
        best = largest(mask(q, game.legal_table()), -2)[:, None]
        value, slope = jax.vjp(value_of, stored(jnp.where(q < best - INFINITE_LOSS, best, q)))
        return value, slope(jnp.ones_like(value))[0]

    return _fixed_point(problem, rule, Frozen.chain, Values.zero(game))


def greedy(problem: Frozen, values: Values) -> tuple[Array, Array]:
    """The best action in each state [P, S], preceded by what it earns."""
    actions = mask(values.unstored_q(problem), problem.game.legal_table()).argmax(-2)
    return jnp.take_along_axis(values.near(problem), actions[:, None], -2)[:, 0], actions


@traced_once
def optimal_values(problem: Frozen, guess: Values | None = None) -> Values:
    """Those of a best response."""
    return _fixed_point(problem, greedy, Frozen.pure_chain, guess or Values.zero(problem.game))


def optimal_q(game: Game, mu: Array, policy: Array) -> Array:
    """Q*, less a constant for each state."""
    problem = Frozen.at(game, mean_field(mu, policy))
    return optimal_values(problem).q(problem)


def finite_q(problem: Frozen, values: Values) -> Array:
    """Q* from the optimal `values`, but at γ = 1 an action that lowers the gain lies below the best by just
    that much."""
    far = values.far(problem) * (problem.game.discount == 1)
    return jnp.where(far < 0, greedy(problem, values)[0][:, None] + far, values.q(problem))


class Regret(NamedTuple):
    exploitability: Array
    """Σ_x μ(x) (V* − V^π)(x)."""
    rounding: Array
    """How far rounding may have moved that."""
    in_passing: Array
    """The mean loss by one choice in a state that the crowd has left for good, which μ does not weigh."""
    response: Array
    """[P, S]: the best actions."""


def regret(game: Game, mu: Array, policy: Array, values: Values | None = None) -> Regret:
    """As μ is stationary, exploitability is E[V*(x) − Q*(x, a)] / (1 − γ), and the gains cancel from that.

    `values` are the optimal ones, if they are known.
    """
    problem, legal = Frozen.at(game, mean_field(mu, policy)), game.legal_table()
    values = values or optimal_values(problem)
    best, response = greedy(problem, values)

    def lost(gaps: Array, weights: Array) -> Array:
        return game.weigh(losses(jnp.where(legal, jnp.maximum(gaps, 0), 0), weights, policy)).sum()

    sizes = mu * (total(legal.astype(float), 0) > 1) * (jnp.abs(best) + jnp.abs(values.bias))
    passing = jnp.where(game.discount < 1, best[:, None] - values.q(problem), -values.far(problem))
    return Regret(
        lifetime(game) * lost(best[:, None] - values.near(problem), mu),
        lifetime(game) * jnp.finfo(mu.dtype).eps * game.weigh(sizes).sum(),
        lost(passing, (mu < 1e-14) / game.num_states),
        response,
    )
