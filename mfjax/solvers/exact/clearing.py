"""Market clearing: the equilibrium of a stationary game whose rules read one number of the crowd."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.config import count
from mfjax.meanfield import rules, stationary
from mfjax.meanfield.frozen import Frozen
from mfjax.meanfield.stationary import Values
from mfjax.models import Game, MeanField
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.proposals import Proposer

_MOST_TRIALS = 100


class Trial(NamedTuple):
    """A crowd, and what a best response to it would make of it."""

    crowd: MeanField
    values: Values
    actions: Array
    """[P, S]: the response."""
    mu: Array
    """[P, S]: its stationary law."""
    excess: Array
    """By how much that law's number exceeds the crowd's. NaN before the trial."""

    @property
    def policy(self) -> Array:
        return jax.nn.one_hot(self.actions, self.crowd.joint.shape[-1], axis=-2)

    @property
    def response(self) -> MeanField:
        return rules.mean_field(self.mu, self.policy)


class Bracket(NamedTuple):
    """The nearest trials on either side of the equilibrium."""

    short: Trial
    over: Trial
    pull: Array
    """How many trials in a row have fallen short, or less that many if they were over."""

    @property
    def share(self) -> Array:
        """How far towards `over` a straight line has no excess. NaN until both sides are known."""
        return self.short.excess / (self.short.excess - self.over.excess)

    def next_crowd(self) -> MeanField:
        """By the Illinois rule. Once few choices differ, the excess is a step, and halving is the fastest."""
        odds = self.short.excess / -self.over.excess * 2.0 ** (self.pull - jnp.sign(self.pull))
        smooth = jnp.sum(self.short.actions != self.over.actions) > 3
        share = jnp.where(smooth, jnp.clip(odds / (1 + odds), 0.02, 0.98), 0.5)
        return _between(self.short.crowd, self.over.crowd, share)

    def including(self, trial: Trial) -> "Bracket":
        return optax.tree.where(
            trial.excess > 0,
            Bracket(trial, self.over, jnp.maximum(self.pull, 0) + 1),
            Bracket(self.short, trial, jnp.minimum(self.pull, 0) - 1),
        )


class MarketClearing(Proposer):
    """For stationary games whose rules read the crowd through one number, such as a price.

    It brackets the number at which a best response reproduces it, and mixes the responses on either side. The
    whole search is one iteration.
    """

    iterations: int = count(default=1, low=0)

    def propose(self, state: ExactState, iteration: Array) -> tuple[None, Array, Array]:
        game, eps = self.game, jnp.finfo(state.flow.dtype).eps
        first = rules.mean_field(state.flow[0], state.policy[0])

        def narrow(carry: tuple) -> tuple:
            bracket, last, unit, trials = carry
            onward = optax.tree.where(trials == 0, first, last.response)
            crowd = optax.tree.where(jnp.isnan(bracket.share), onward, bracket.next_crowd())
            problem = Frozen.at(game, crowd)
            values = stationary.optimal_values(problem, last.values)
            actions = stationary.greedy(problem, values)[1]
            trial = Trial(crowd, values, actions, problem.pure_chain(actions).law(last.mu), last.excess)
            change = optax.tree.sub(trial.response, crowd)
            unit = optax.tree.where(trials == 0, change, unit)
            trial = trial._replace(excess=_compare(problem, values, change, unit)[0])
            return bracket.including(trial), trial, unit, trials + 1

        def unfinished(carry: tuple) -> Array:
            bracket, last, _, trials = carry
            width = jnp.abs(bracket.share * 0 + bracket.short.crowd.mu - bracket.over.crowd.mu).sum()
            tight = (width < eps**0.5 / 30) | (jnp.abs(last.excess) < 8 * eps)
            return ~tight & (trials < _MOST_TRIALS)

        blank = Trial(first, Values.zero(game), jnp.zeros(first.mu.shape, int), first.mu, jnp.array(jnp.nan))
        start = Bracket(blank, blank, jnp.zeros(())), blank, first, 0
        bracket, last, *_ = jax.lax.while_loop(unfinished, narrow, start)
        mixed = _between(bracket.short.response, bracket.over.response, bracket.share)
        law = jnp.where(jnp.isnan(bracket.share), last.response.joint, mixed.joint).swapaxes(-1, -2)
        return None, self.policy_of(law[None], last.policy), jnp.array(True)


def _between(one: MeanField, other: MeanField, share: Array) -> MeanField:
    return jax.tree.map(lambda x, y: (1 - share) * x + share * y, one, other)


def _compare(problem: Frozen, values: Values, change: MeanField, unit: MeanField) -> tuple[Array, Array]:
    """How many `unit`s of change in the crowd move Q as `change` does, and the share that this leaves out."""

    def effect(direction: MeanField) -> Array:
        slope = jax.jvp(lambda x: values.near(Frozen.at(problem.game, x)), (problem.field,), (direction,))[1]
        return jnp.where(jnp.isfinite(slope), slope, 0)

    found, per_unit = effect(change), effect(unit)
    units = jnp.nan_to_num(jnp.sum(found * per_unit) / jnp.sum(per_unit**2))
    # On a log scale, or the steepest entry, such as the utility of next to nothing, would hide all others.
    misfit = jnp.abs(found - units * per_unit) / (jnp.abs(found) + jnp.abs(units * per_unit) + 1e-30)
    return units, misfit.sum() / jnp.maximum(jnp.sum(misfit > 0), 1)


@TunedJit
def reads_one_number(game: Game) -> Array:
    """Whether two arbitrary changes of the crowd differ only in the size of their effect."""
    game, random = game.on_device(), np.random.default_rng(0)
    policy = rules.uniform_policy(game)[0]

    def crowd() -> MeanField:
        shares, tilts = (random.dirichlet(np.ones(n), len(policy)) for n in policy.shape[:0:-1])
        tilted = policy * tilts[..., None]
        return rules.mean_field(jnp.asarray(shares), tilted / tilted.sum(-2, keepdims=True))

    here, values = crowd(), Values.zero(game)
    values = values._replace(bias=jnp.asarray(random.normal(size=values.bias.shape)))
    change, unit = (optax.tree.sub(crowd(), here) for _ in range(2))
    return _compare(Frozen.at(game, here), values, change, unit)[1] < 0.01
