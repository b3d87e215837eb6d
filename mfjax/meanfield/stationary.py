"""Laws and values of a game with no last period. Policies and Q-values are [P, A, S], and laws [P, S]."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from mfjax.meanfield.rules import finite_rewards, fixed_kernel, kernels, losses, mean_field, start
from mfjax.models import Game, MeanField
from mfjax.numerics import first_best, mask, normalise, total
from mfjax.operators.chains import Chain, Matrix, Steps, as_law, deviation, iterate
from mfjax.operators.kernels import Dense, Kernel, Sparse

MOST_DRIFT = 1e-5
"""A law counts as stationary if one more step moves no more of its mass than this."""
_FEW_STATES = 300


def now() -> Array:
    """The time that a stationary game's rules are given."""
    return jnp.zeros((), int)


def lifetime(game: Game) -> Array:
    """Σ_t γ^t, or 1 at γ = 1, where rewards are averaged."""
    return 1 / jnp.where(game.discount < 1, 1 - game.discount, 1)


class Frozen(NamedTuple):
    """The decision problem of one agent in a crowd that does not change."""

    game: Game
    field: MeanField
    kernel: Kernel
    rewards: Array
    """[P, A, S]."""

    @classmethod
    def at(cls, game: Game, field: MeanField) -> "Frozen":
        rewards = jnp.where(game.legal_table(), finite_rewards(game, now(), field), 0)
        return cls(game, field, kernels(game)(now(), field), rewards)

    @property
    def is_small(self) -> bool:
        return isinstance(self.kernel, Dense) or self.game.num_states <= _FEW_STATES

    def chain(self, policy: Array) -> Chain:
        """The chain of an agent who follows `policy`."""
        return self.matrix(policy) if self.is_small else Steps(self.kernel, policy)

    def matrix(self, policy: Array) -> Matrix:
        game, kernel = self.game, self.kernel
        if not isinstance(kernel, Dense | Sparse):
            kernel = Sparse.of(*game.outcome_table(now(), self.field), game.legal_table())
        return Matrix(kernel.under(policy))

    def pure_chain(self, actions: Array) -> Chain:
        """The chain of an agent who takes `actions` [P, S]."""
        if self.is_small:
            return self.chain(jax.nn.one_hot(actions, self.game.num_actions, axis=-2))
        return self._short_steps(actions[:, None], jnp.ones_like(actions[:, None], float))

    def _short_steps(self, actions: Array, chances: Array) -> Chain:
        """From a few `actions` [P, J, S] and their `chances`, so that a step reads no other's outcomes."""

        def outcomes(population: Array, state: Array, action: Array) -> Any:
            return tuple(map(jnp.asarray, self.game.outcomes(now(), population, state, action, self.field)))

        over_actions = jax.vmap(jax.vmap(outcomes, (None, 0, 0), -1), (None, None, 0), -2)
        populations, states = map(jnp.arange, self.field.mu.shape)
        successors, odds = jax.vmap(over_actions, (0, None, 0), -3)(populations, states, actions)
        return Steps(Sparse.of(successors, odds, chances > 0), chances)

    def law(self, policy: Array) -> Array:
        """The long-run law of an agent who follows `policy` from the initial distribution."""

        def by_all_actions() -> Array:
            return self.chain(policy).law(start(self.game))

        if self.is_small or self.game.num_actions < 10:
            return by_all_actions()
        # Equilibria among many actions mostly mix two at most.
        actions = jnp.stack(
            [first_best(jnp.sign(policy), -2), -1 - first_best(jnp.sign(policy[:, ::-1]), -2)], 1
        )
        actions %= self.game.num_actions
        chances = normalise(jnp.take_along_axis(policy, actions, 1), 1)
        few = jnp.all(jnp.sum(policy != 0, -2) <= 2)
        return jax.lax.cond(
            few, lambda: self._short_steps(actions, chances).law(start(self.game)), by_all_actions
        )


def step(game: Game, policy: Array, mu: Array) -> Array:
    """The law one step after `mu`."""
    return kernels(game)(now(), mean_field(mu, policy)).push(mu[:, None] * policy)


def drift(game: Game, policy: Array, mu: Array) -> Array:
    """How much mass one more step moves, in the population where that is most."""
    return jnp.abs(step(game, policy, mu) - mu).sum(-1).max()


@jax.custom_jvp
def law(game: Game, policy: Array) -> Array:
    """The stationary law that the crowd comes to from its initial distribution."""
    if fixed_kernel(game) is not None:
        return Frozen.at(game, mean_field(start(game), policy)).law(policy)
    return _come_to_rest(game, policy, _run_on(game, policy))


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


def _come_to_rest(game: Game, policy: Array, mu: Array) -> Array:
    """A stationary law near `mu`, by ever shorter steps, and Newton's wherever they help."""
    advance, eps = partial(step, game, policy), jnp.finfo(mu.dtype).eps

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mu, share, _ = carry
        mu = jax.lax.fori_loop(0, 32, lambda _, mu: as_law(mu + share * (advance(mu) - mu)), mu)
        later, slope = jax.linearize(advance, mu)
        change = later - mu - mu * (later - mu).sum(-1, keepdims=True)  # No leap undoes a leak by rounding.
        leap = as_law(mu + iterate(lambda x: x - slope(x), change, jnp.zeros_like(mu), 1e-2, longest=200))
        here, there = drift(game, policy, mu), drift(game, policy, leap)
        return jnp.where(there < here, leap, mu), 0.7 * share, jnp.fmin(here, there)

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

    passing = deviation(system, start(game))

    def arrivals(game: Game, policy: Array) -> tuple[Array, Array]:
        kernel = kernels(game)(now(), mean_field(mu, policy))
        return kernel.push(mu[:, None] * policy), start(game) + kernel.push(passing[:, None] * policy)

    within, between = jax.jvp(arrivals, primals, tangents)[1]
    # If the end depends on the crowd's whole path, as an epidemic's final size does, the formula fails.
    holds = jnp.abs(start(game) - system(passing) - mu).sum(-1).max() < 1e-3
    return mu, jnp.where(holds, 1, jnp.nan) * (deviation(system, within - system(between)) + between)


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

    def q(self, problem: Frozen) -> Array:
        """Q, less a constant for each state."""
        discount = problem.game.discount
        q = self.near(problem) + discount / jnp.maximum(1 - discount, 1e-8) * self.far(problem)
        return jnp.where(problem.game.legal_table(), q, 0)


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
        done |= steps > 100 + 2 * mu.shape[-1]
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

    def rule(problem: Frozen, values: Values) -> tuple[Array, Array]:
        value, slope = jax.vjp(value_of, values.near(problem))
        return value, slope(jnp.ones_like(value))[0]

    problem = Frozen.at(game, mean_field(mu, policy))
    return _fixed_point(problem, rule, Frozen.chain, Values.zero(game)).q(problem)


def greedy(problem: Frozen, values: Values) -> tuple[Array, Array]:
    """The best action in each state [P, S], preceded by what it earns."""
    actions = first_best(mask(values.q(problem), problem.game.legal_table()), -2)
    return jnp.take_along_axis(values.near(problem), actions[:, None], -2)[:, 0], actions


def optimal_values(problem: Frozen, guess: Values | None = None) -> Values:
    """Those of a best response."""
    return _fixed_point(problem, greedy, Frozen.pure_chain, guess or Values.zero(problem.game))


def optimal_q(game: Game, mu: Array, policy: Array) -> Array:
    """Q*, less a constant for each state."""
    problem = Frozen.at(game, mean_field(mu, policy))
    return optimal_values(problem).q(problem)


def finite_q(game: Game, mu: Array, policy: Array) -> Array:
    """Q*, but at γ = 1 an action that lowers the gain lies below the best by just that much."""
    problem = Frozen.at(game, mean_field(mu, policy))
    values = optimal_values(problem)
    far = values.far(problem) * (game.discount == 1)
    return jnp.where(far < 0, greedy(problem, values)[0][:, None] + far, values.q(problem))


class Regret(NamedTuple):
    exploitability: Array
    """Σ_x μ(x) (V* − V^π)(x)."""
    rounding: Array
    """How far rounding may have moved that."""
    in_passing: Array
    """The mean loss by one choice in a state that the crowd has left for good, which μ does not weigh."""


def regret(game: Game, mu: Array, policy: Array) -> Regret:
    """As μ is stationary, exploitability is E[V*(x) − Q*(x, a)] / (1 − γ), and the gains cancel from that."""
    problem, legal = Frozen.at(game, mean_field(mu, policy)), game.legal_table()
    values = optimal_values(problem)
    best = greedy(problem, values)[0]

    def lost(gaps: Array, weights: Array) -> Array:
        return game.weigh(losses(jnp.where(legal, jnp.maximum(gaps, 0), 0), weights, policy)).sum()

    sizes = mu * (total(legal.astype(float), 0) > 1) * (jnp.abs(best) + jnp.abs(values.bias))
    passing = jnp.where(game.discount < 1, best[:, None] - values.q(problem), -values.far(problem))
    return Regret(
        lifetime(game) * lost(best[:, None] - values.near(problem), mu),
        lifetime(game) * jnp.finfo(mu.dtype).eps * game.weigh(sizes).sum(),
        lost(passing, (mu < 1e-14) / game.num_states),
    )
