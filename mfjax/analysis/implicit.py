"""A regularised equilibrium as a differentiable function of the game."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import gmres

from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.dependence import guard_derivative
from mfjax.meanfield import exact, rules
from mfjax.meanfield.derivatives import why_no_derivative
from mfjax.meanfield.policies import require_enumerable, to_public
from mfjax.models import Game
from mfjax.numerics import log_softmax, mask, softmax
from mfjax.parts.targets import Munchausen
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.mirror import Mirror
from mfjax.solvers.exact.stakes import survey


def logit_equilibrium(game: Game, temperature: Array | float, *, iterations: int = 20_000) -> Array:
    """Find the equilibrium in which agents are also paid for randomness, as a differentiable function.

    Each agent earns `temperature` times the entropy of its choice. Derivatives in the game's parameters and
    in the temperature come from the implicit function theorem, so their memory does not grow with the
    iterations.

    Args:
        game: A game whose states can be listed, without common noise.
        temperature: The weight of entropy, a number above 0. A smaller one is closer to a Nash equilibrium.
        iterations: The most steps that the search may take.

    Returns:
        The policy, as a table of action probabilities [P, T, S, A].

    Raises:
        ValueError: If the search does not converge. Under `jit` the table is NaN instead.
    """
    require_enumerable(game, "logit_equilibrium")
    game.require(
        game.common is None, "logit_equilibrium does not take common noise; differentiate a run of OMD"
    )
    if not is_traced(temperature) and not temperature > 0:
        raise ValueError(f"temperature must be > 0, got {temperature}")
    policy = _equilibrium(game, temperature, iterations)
    if not is_traced(policy) and jnp.isnan(policy).any():
        raise ValueError(
            f"no convergence in {iterations} iterations: check the game, raise the temperature, or take "
            "any large constant out of the rewards"
        )
    return policy


@TunedJit
def _equilibrium(game: Game, temperature: Array | float, iterations: int) -> Array:
    game = game.on_device()
    legal, precision = game.legal_table(), jnp.finfo(jnp.result_type(float)).eps ** 0.5

    def soft_q(logits: Array) -> tuple[ExactState, Array]:
        """Q − temperature · log π, which is the same for all actions at the equilibrium."""
        log_policy = log_softmax(mask(logits, legal), -2)
        policy, equation = jnp.exp(log_policy), Munchausen(temperature, alpha=0.0)
        flow = exact.forward(game, policy)

        def value_of(q: Array, now: tuple[Array, Array]) -> Array:
            log_pi, mu = now
            return exact.centred(equation.value(q, log_pi, -2), mu)

        q = exact.backward(game, flow, policy, value_of, (log_policy, flow[:-1]))
        # A stationary law leaves out the states that the crowd passes through, though they decide it.
        weights = flow + game.is_stationary / game.num_states
        return ExactState(policy, weights, None), q - temperature * jnp.where(legal, log_policy, 0)

    def residual(logits: Array) -> Array:
        log_policy = log_softmax(mask(logits, legal), -2)
        response = log_softmax(log_policy + soft_q(logits)[1] / temperature, -2)
        return logits - jnp.where(legal, response, 0)

    def find_root(residual: Callable[[Array], Array], logits: Array) -> Array:
        ordinary = survey(game).ordinary + 10 * temperature

        def step(_: Array, iterate: Mirror) -> Mirror:
            return iterate.step(lambda logits, _: soft_q(logits), legal, ordinary)[0]

        def advance(carry: tuple[Mirror, Array, Array]) -> tuple[Mirror, Array, Array]:
            iterate, steps, _ = carry
            iterate = jax.lax.fori_loop(0, 20, step, iterate)
            state, q = soft_q(iterate.logits)
            gaps = jnp.abs(softmax(iterate.logits + q / temperature, -2) - state.policy)
            return iterate, steps + 20, jnp.sum(state.flow[:-1, :, None] * gaps) / game.periods

        def unfinished(carry: tuple[Mirror, Array, Array]) -> Array:
            _, steps, error = carry
            return (steps < iterations) & (error > precision)

        start = Mirror.start(mask(logits, legal)), jnp.zeros((), int), jnp.full((), jnp.inf)
        iterate, _, error = jax.lax.while_loop(unfinished, advance, start)
        return jnp.where(error <= precision, jnp.where(legal, log_softmax(iterate.logits, -2), 0), jnp.nan)

    def solve_linear(operator: Callable[[Array], Array], target: Array) -> Array:
        def krylov(operator: Callable[[Array], Array], target: Array) -> Any:
            size = jnp.maximum(jnp.linalg.norm(target), 1e-30)
            settings = {"tol": precision / 10, "restart": 50, "maxiter": 100, "solve_method": "incremental"}
            return size * gmres(operator, target / size, **settings)[0]

        return jax.lax.custom_linear_solve(operator, target, krylov, krylov)

    logits = jax.lax.custom_root(
        residual, jnp.zeros_like(rules.uniform_policy(game)), find_root, solve_linear
    )
    return guard_derivative(to_public(game, softmax(mask(logits, legal), -2)), game, why_no_derivative)
