"""The acceptance test, and the search for the longest step from the anchor that passes it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.parts.barrier import Ascent, Forecast
from mfjax.parts.steering import SafePolicy
from mfjax.solvers.safe.anchor import Anchor, Trial, distance
from mfjax.solvers.safe.outlook import Outlook
from mfjax.solvers.safe.planning import choose
from mfjax.solvers.safe.trust import Trust

_TRIES = 7
"""Ever shorter steps are tested this many times before the anchor runs again."""
_LEAD = 3.0
"""The plan stays within this many steps of the anchor."""


class Examiner(NamedTuple):
    """Forecasts differences, not levels: what the model gets wrong about both policies cancels."""

    outlook: Outlook
    anchor: Anchor
    trust: Trust
    floor: Array
    """[T, C]: the slack that a step must leave."""
    caution: float
    action_limit: Array
    constrained: bool

    def examine(self, plan: SafePolicy, share: Array) -> tuple[Trial, Array]:
        """The step `share` of the way to `plan`, and about how many times too long it is. ≤ 1 passes."""
        anchor, policy = self.anchor, optax.incremental_update(plan, self.anchor.policy, share)
        before, after = self.outlook.of_anchor, self.outlook.predict(policy)
        change, size = after.slack - before.slack, distance(after.rollout, before.rollout, self.action_limit)
        spread = self.caution * (after.drawn_slacks - before.drawn_slacks).std(axis=0)
        doubt = spread if (margin := self.outlook.papers_margin()) is None else margin
        doubt = doubt + self.caution * self.trust.allowance(size)
        reward = anchor.reward + jnp.sum(after.rollout.rewards - before.rollout.rewards)
        forecast = Forecast(reward, anchor.slack + change, (self.floor + doubt) ** 2)
        flow = anchor.rollout.flow + after.rollout.flow - before.rollout.flow
        trial, spent = (
            Trial(policy, forecast, flow, size, share),
            (doubt - change) / (anchor.slack - self.floor + 1e-20),
        )
        return trial, self.constrained * jnp.maximum(spent.max(), self.trust.excess(trial, anchor))

    def longest_step(self, plan: SafePolicy, first_share: Array, active: Array) -> Trial:
        """The first of ever shorter steps that passes. The anchor if none does, or unless `active`."""

        def passes(trial: Trial, excess: Array) -> Array:
            return (excess <= 1) & trial.forecast.accepted

        def unsettled(carry: tuple[Trial, Array, int]) -> Array:
            trial, excess, tries = carry
            return active & ~passes(trial, excess) & (tries < _TRIES)

        def shorten(carry: tuple[Trial, Array, int]) -> tuple[Trial, Array, int]:
            trial, excess, tries = carry
            shorter = trial.share * jnp.clip(jnp.nan_to_num(0.85 / excess), 0.03, 0.7)
            return *self.examine(plan, jnp.where(tries == 0, first_share, shorter)), tries + 1

        stay = Trial.again(self.anchor, self.floor)
        trial, excess, _ = jax.lax.while_loop(unsettled, shorten, (stay, jnp.asarray(jnp.inf, float), 0))
        return choose(passes(trial, excess), trial, stay)


def reined_in(search: Ascent, anchor: Anchor, trial: Trial, reserve: Array) -> Ascent:
    """`search` kept near the anchor, since the straight way to a distant plan may leave the safe set.

    A step that eats into the plan's `reserve` [T, C] shows that it does, and halves the search's pace.
    """
    lead = jnp.where(trial.is_repeat, 1, jnp.minimum(_LEAD * trial.share, 1))
    eroding = (trial.forecast.slack < jnp.minimum(anchor.slack, reserve)).any() & (lead < 1)
    pace = jnp.clip(search.pace * jnp.where(eroding, 0.5, 1.5), 0.01, 1)
    return search.replace(policy=optax.incremental_update(search.policy, anchor.policy, lead), pace=pace)
