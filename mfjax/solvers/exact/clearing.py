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
from mfjax.numerics import mask, softmax
from mfjax.solvers.exact.base import ExactState
from mfjax.solvers.exact.proposals import Proposer, Standing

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


class Cleared(NamedTuple):
    """Where the search ended."""

    crowd: MeanField
    values: Values
    actions: Array
    """[2, P, S]: the responses on either side."""
    share: Array
    """The share of the crowd that plays the second response."""


class MarketClearing(Proposer):
    """For stationary games whose rules read the crowd through one number, such as a price.

    It brackets the number at which a best response reproduces it, and mixes the responses on either side. The
    whole search is one iteration, and a second may mend its policy.
    """

    iterations: int = count(default=2, low=0)

    def weight_in_passing(self, iteration: Array) -> Array:
        return iteration < 2

    def first_iterate(self, policy: Array) -> Cleared:
        start = rules.start(self.game)
        actions = jnp.zeros((2, *start.shape), int)
        return Cleared(rules.mean_field(start, policy), Values.zero(self.game), actions, jnp.zeros(()))

    def propose(self, state: ExactState[Standing], iteration: Array) -> tuple[Cleared, Array, Array]:
        policy, cleared = jax.lax.cond(iteration == 1, self.clear, self.join_classes, state)
        return cleared, policy, iteration > 1

    def is_unfinished(self, standing: Standing) -> Array:
        return super().is_unfinished(standing) & ~(standing.best.gap < self.goal(standing) / 4)

    def join_classes(self, state: ExactState[Standing]) -> tuple[Array, Cleared]:
        """With several recurrent classes, the mixed policy need not lead from `initial` to the mixed law.

        Add a little of a stationary law that joins them all, and the sum is the only law of its own policy.
        """
        game, cleared = self.game, state.memory.iterate
        problem = Frozen.at(game, cleared.crowd)
        if not problem.fits_matrix:
            return state.policy, cleared
        q = mask(cleared.values.q(problem), game.legal_table())
        careless = softmax(10 * q / state.memory.stakes.ordinary, -2)
        policies = jnp.append(jax.nn.one_hot(cleared.actions, game.num_actions, axis=-2), careless[None], 0)
        laws = jax.lax.map(
            lambda policy: problem.matrix(policy).law(rules.start(game))[:, None] * policy, policies
        )
        joined = _between(laws[0], laws[1], cleared.share) + 1e-6 * laws[2]
        return self.policy_of(joined[None], careless), cleared

    def clear(self, state: ExactState[Standing]) -> tuple[Array, Cleared]:
        game, eps = self.game, jnp.finfo(state.flow.dtype).eps
        first = rules.mean_field(state.flow[0], state.policy[0])

        def narrow(carry: tuple) -> tuple:
            bracket, last, unit, trials = carry
            # Only halfway, since a response may be extreme, such as saving nothing, and prices with it.
            onward = _between(last.crowd, last.response, 0.5 * (trials > 0))
            crowd = optax.tree.where(jnp.isnan(bracket.share), onward, bracket.next_crowd())
            problem = Frozen.at(game, crowd)
            values = stationary.optimal_values(problem, last.values)
            actions = stationary.greedy(problem, values)[1]
            trial = Trial(
                crowd, values, actions, problem.pure_chain(actions).law(rules.start(game)), last.excess
            )
            change = optax.tree.sub(trial.response, crowd)
            unit = optax.tree.where(trials == 0, change, unit)
            trial = trial._replace(excess=_compare(problem, values, change, unit)[0])
            return bracket.including(trial), trial, unit, trials + 1

        def unfinished(carry: tuple) -> Array:
            bracket, last, _, trials = carry
            width = jnp.abs(bracket.share * 0 + bracket.short.crowd.mu - bracket.over.crowd.mu).sum()
            tight = jnp.fmin(width, jnp.abs(last.excess)) < eps**0.5 / 30
            return ~tight & (trials < _MOST_TRIALS)

        blank = Trial(first, Values.zero(game), jnp.zeros(first.mu.shape, int), first.mu, jnp.array(jnp.nan))
        start = Bracket(blank, blank, jnp.zeros(())), blank, first, 0
        bracket, last, *_ = jax.lax.while_loop(unfinished, narrow, start)
        short, over = optax.tree.where(jnp.isnan(bracket.share), (last, last), bracket[:2])
        share = jnp.nan_to_num(bracket.share)
        law = _between(short.response, over.response, share).joint.swapaxes(-1, -2)
        cleared = Cleared(last.crowd, last.values, jnp.stack([short.actions, over.actions]), share)
        return self.policy_of(law[None], _between(short.policy, over.policy, share)), cleared


def _between[Tree](one: Tree, other: Tree, share: Array) -> Tree:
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
