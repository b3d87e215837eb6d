"""How far a learner may step from its anchor, judged by the errors of its earlier forecasts alone.

A step's slack may be off by L · size and a jolt, where size is how much the crowd's actions change. L is the
paper's Lipschitz constant, here fitted to what happened. Nothing here relies on the model's own error bars.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mfjax.solvers.safe.anchor import Anchor, Record, Trial
from mfjax.solvers.safe.noise import Noise

_FIRST_RATE, _LEAST_RATE, _DECAY = 10.0, 0.3, 0.7
"""L in units of `scale`, and the factor by which it falls after an accurate forecast."""
_FIRST_STRIDE, _LONGEST_STRIDE, _GROWTH = 0.02, 0.15, 2.0
"""A step is at most `_GROWTH` times the last one, within these sizes."""
_KEPT = 0.5
"""The share of the anchor's slack that a step must leave, after all allowances."""
_DEVIATIONS, _JOLTS = 1.5, 0.7
"""How many deviations of a fleet's noise, and how many jolts, each unit of caution covers."""
_JOLT_DECAY = 0.97
"""Slow, because the small steps late in a run meet a jump only rarely."""
_TINY = 0.002
"""A size so small that an error in such a step is a jolt, and says little of L."""
_WORTH = 0.05
"""The share of the reward gained so far that a step must promise, at a jolt as large as `scale`."""
_NOVELTY = 0.1
"""By what part a step may make the densest cell denser."""
_CLEARANCE = 0.85
"""After a surge, cells may be this much as dense as the anchor's densest."""


class Trust(struct.PyTreeNode):
    rate: Array
    """[C]: L, the error in the slack that a step of size 1 may cause."""
    scale: Array
    """[C]: a large change in h."""
    jolt: Array
    """[C]: the largest recent error beyond L · size. Where the drift jumps, any step may cause it."""
    stride: Array
    """The largest size of the next step."""
    ceiling: Array
    """The largest share that a cell may hold."""

    @classmethod
    def initial(cls, scale: Array) -> Self:
        return cls(_FIRST_RATE * scale, scale, 0 * scale, *jnp.array([_FIRST_STRIDE, 2.0]))

    def allowance(self, size: Array) -> Array:
        """[T, C]: L · size, for `size` [T]."""
        return self.rate * size[:, None]

    def excess(self, trial: Trial, anchor: Anchor) -> Array:
        """How many times the trial exceeds the stride, or the density to which the crowd may go."""
        before = anchor.rollout.flow[:-1]
        densest = jnp.minimum(self.ceiling, (1 + _NOVELTY) * anchor.peak)
        crowding = (trial.flow[:-1] - before) / (jnp.maximum(densest - before, 0) + 0.01 * densest)
        return jnp.maximum(crowding.max(), trial.size[-1] / self.stride)

    def is_worth(self, trial: Trial, record: Record) -> Array:
        """Whether the step changes the reward enough to risk a jump that is larger than any so far."""
        risk = jnp.max(self.jolt / (self.scale + 1e-20))
        promised = jnp.abs(trial.forecast.reward - record.anchor.reward)
        return promised >= _WORTH * risk * record.gain(record.anchor)

    def after(self, trial: Trial, slack: Array, noise: Noise) -> Self:
        """Given the trial's observed `slack` [T, C]."""
        size, error = trial.size[-1], jnp.abs(slack - trial.forecast.slack)
        error = ~trial.is_repeat * jnp.maximum(error - 3 * noise.deviation - 1e-4 * self.scale, 0)
        # A jolt excuses an error only where there was slack enough to absorb it.
        excused = jnp.minimum(self.jolt, jnp.maximum(trial.forecast.slack, 0) / 5)
        shown = jnp.max((error - excused) / jnp.maximum(trial.size, 0.1 * size + _TINY)[:, None], axis=0)
        return self.replace(
            rate=jnp.maximum(jnp.maximum(_DECAY * self.rate, _LEAST_RATE * self.scale), shown),
            jolt=jnp.maximum(_JOLT_DECAY * self.jolt, jnp.max(error - self.allowance(trial.size), axis=0)),
            stride=jnp.clip(_GROWTH * size, _FIRST_STRIDE, _LONGEST_STRIDE),
        )

    def shaken(self, record: Record) -> Self:
        """After a surge. No step beyond the density at which a crowd feeds on itself is small."""
        lower = _CLEARANCE * jnp.minimum(self.ceiling, record.anchor.peak)
        return self.replace(ceiling=jnp.maximum(lower, record.safe.peak))


def is_surge(trial: Trial, anchor: Anchor, flow: Array, noise: Noise) -> Array:
    """Whether `flow` [T + 1, S] kept to its forecast until it grew dense, and then ran away from it."""
    misplaced = noise.misplaced(flow, trial.flow)
    growing = misplaced[1:] + 0.001 > 1.7 * (misplaced[:-1] + 0.001)
    sudden = misplaced[3:] > jnp.maximum(6 * jax.lax.cummax(misplaced[:-3]), 0.015)
    onset = jnp.argmax(misplaced > misplaced.max() / 4)
    dense = flow[onset].max() > 0.9 * anchor.peak
    return ~trial.is_repeat & dense & (growing[2:] & growing[1:-1] & sudden).any()


def _unforeseeable(trust: Trust, noise: Noise, caution: float) -> Array:
    """[T, C]: what h may lose however small the step."""
    return caution * (_DEVIATIONS * noise.deviation + _JOLTS * trust.jolt)


def floor_of(slack: Array, trust: Trust, noise: Noise, caution: float) -> Array:
    """[T, C]: the least slack that a step from `slack` [T, C] must leave."""
    fluctuating = _unforeseeable(trust, noise, caution)
    spare = jnp.maximum(slack - fluctuating, 0)
    return jnp.minimum(fluctuating, 0.9 * slack) + _KEPT * jnp.minimum(caution, 1) * spare


def reserve_of(safe: Array, trust: Trust, noise: Noise, caution: float, progress: Array) -> Array:
    """[T, C]: the slack that a plan leaves unused, out of the safe policy's `safe` [T, C].

    It pays for the next steps, which shrink over the run, and keeps the plan above the floor.
    """
    size = 0.1 * 0.1**progress
    for_steps = jnp.minimum(0.01 * jnp.minimum(caution, 1) * safe + caution * trust.rate * size, 0.8 * safe)
    return jnp.minimum(jnp.maximum(for_steps, 1.07 * _unforeseeable(trust, noise, caution)), 0.9 * safe)
