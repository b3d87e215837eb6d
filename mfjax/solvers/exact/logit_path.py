"""Follow the logit equilibria of a stationary game as the temperature falls."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count
from mfjax.meanfield import rules, stationary
from mfjax.models import Game
from mfjax.numerics import log_softmax, mask, stored, total
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.linear_system import View
from mfjax.solvers.exact.proposals import Proposer, Standing

# By preference: the factor on the temperature, and the share of Newton's correction. The last is for when
# none helps, as at high temperatures, where an action loses its weight at once when it becomes forbidden.
_MOVES = ((0.1, 1), (0.25, 1), (0.5, 1), (0.7, 1), (0.85, 1), (1, 1), (1, 0.5), (1, 0.2), (0.7, 0.2))


class Unknowns(NamedTuple):
    value: Array
    """[P, S]: V, up to a constant."""
    seen: Array
    """The crowd, as a `View` has it."""


class Waypoint(NamedTuple):
    unknowns: Unknowns
    temperature: Array
    stuck: Array
    """Steps taken, less ten for each halving of the temperature, and never below 0."""


class LogitPath(Proposer):
    """For stationary games: follow π = softmax(Q/τ) by Newton's method, as the temperature τ falls.

    It suits economies with many actions and several prices. Run it in float64.
    """

    iterations: int = count(default=100, low=0)

    def validate(self) -> None:
        super().validate()
        View(self.game).require_memory("LogitPath")

    def first_iterate(self, policy: Array) -> Waypoint:
        law = rules.uniform_policy(self.game)[0] / self.game.num_states
        return Waypoint(
            Unknowns(jnp.zeros_like(law[:, 0]), View(self.game).of(law)), jnp.ones(()), jnp.zeros(())
        )

    def propose(self, state: ExactState[Standing], iteration: Array) -> tuple[Waypoint, Array, Array]:
        standing, game = state.memory, self.game
        unit = standing.stakes.ordinary
        # At temperature τ an agent loses about τ at each step.
        coldest = self.goal(standing) / (100 * unit * game.weigh(stationary.lifetime(game)).sum())
        there, policy = descend(game, standing.iterate, unit, jnp.maximum(coldest, 1e-12))
        policy = self.policy_of(jnp.where(policy < 1e-12, 0, policy)[None])
        return there, policy, self.is_sharp(standing) | (there.stuck > 12)


def descend(game: Game, here: Waypoint, unit: Array, coldest: Array) -> tuple[Waypoint, Array]:
    """One Newton step, which cools as far as it can follow, and the new policy. Rewards are in `unit`."""
    view, legal, eps = View(game), game.legal_table(), jnp.finfo(here.temperature.dtype).eps
    mu = view.mu(here.unknowns.seen)

    def conditions(unknowns: Unknowns, temperature: Array) -> tuple[Unknowns, Array]:
        """V = τ log Σ exp(Q/τ), and the law is stationary. A term in each pins down its free constant."""
        (value, seen), problem = unknowns, view.problem(unknowns.seen)
        # A few agents start afresh at each step, which ties the mass of separate classes to `initial`.
        restart = eps**0.6 + temperature / 10
        q = problem.rewards / unit + problem.kernel.pull(jnp.minimum(game.discount, 1 - restart) * value)
        logits = stored(mask(q / temperature, legal))
        log_policy, mass = log_softmax(logits, -2), view.mu(seen)
        policy = jnp.exp(log_policy)
        inflow = (1 - restart) * problem.kernel.push(mass[:, None] * policy) + restart * rules.start(game)
        inflow -= (mass.sum(-1, keepdims=True) - 1) * mu
        soft_value = temperature * jax.nn.logsumexp(logits, -2)
        level = jnp.sum(mu * value, -1, keepdims=True)
        return Unknowns(value + level - soft_value, seen - view.of(inflow[:, None] * policy)), policy

    (errors, policy), linear = jax.linearize(conditions, here.unknowns, here.temperature)
    zero, still = optax.tree.zeros_like(here.unknowns), jnp.zeros(())
    inverse = view.inverse(lambda change: linear(change, still)[0], zero)

    def distance(change: Unknowns) -> Array:
        """How much a change moves the crowd and its policy."""
        shift = linear(change, still)[1] ** 2 / jnp.maximum(policy, 1e-30)
        weights = (mu + 1 / game.num_states) / 2
        return jnp.sqrt(jnp.sum(weights * total(shift, -2)) / len(mu)) + jnp.abs(change.seen).sum() / len(mu)

    correction, tangent = inverse(errors), inverse(linear(zero, still + 1)[0])

    def attempt(move: Array) -> tuple[Unknowns, Array, Array]:
        temperature = jnp.maximum(move[0] * here.temperature, coldest)
        value, seen = jax.tree.map(
            lambda x, c, t: x - move[1] * c - (temperature - here.temperature) * t,
            here.unknowns,
            correction,
            tangent,
        )
        there = Unknowns(value, jnp.maximum(seen, here.unknowns.seen / 20))
        return there, temperature, distance(inverse(conditions(there, temperature)[0]))

    moves = jnp.array(_MOVES)
    places, temperatures, left = jax.lax.map(attempt, moves)
    # A correction must shrink what is left to correct (Deuflhard, 1974), and cooling must leave little.
    allowed = jnp.where(moves[:, 0] < 1, 0.1, (1 - moves[:, 1] / 4) * distance(correction))
    chosen = (left <= allowed).at[-1].set(True).argmax()
    there, temperature = jax.tree.map(lambda x: x[chosen], (places, temperatures))
    stuck = jnp.maximum(here.stuck + 1 + 10 * jnp.log2(temperature / here.temperature), 0)
    return Waypoint(there, temperature, stuck), conditions(there, temperature)[1]
