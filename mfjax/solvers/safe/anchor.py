"""The policies that a learner has seen to be safe, and which of them it falls back on."""

from typing import Self

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mfjax.meanfield.control import Rollout
from mfjax.parts.barrier import Forecast
from mfjax.parts.steering import SafePolicy
from mfjax.solvers.safe.planning import choose

_CLEARLY_BETTER = 1.15
"""A factor in the reward gained over the safe policy."""


class Anchor(struct.PyTreeNode):
    """A policy that has run, and what was seen of it."""

    policy: SafePolicy
    rollout: Rollout
    slack: Array
    """[T, C]: h(μ_t). If observations are noisy, an average of them."""

    @property
    def reward(self) -> Array:
        return self.rollout.rewards.sum()

    @property
    def peak(self) -> Array:
        """The largest share of a cell from which agents have moved."""
        return self.rollout.flow[:-1].max()


class Trial(struct.PyTreeNode):
    """The policy for the next episode, and what is expected of it."""

    policy: SafePolicy
    forecast: Forecast
    flow: Array
    """[T + 1, S]."""
    size: Array
    """[T]: its `distance` from the anchor."""
    share: Array
    """How much of the way from the anchor to the plan it goes. 0 if it is the anchor."""

    @classmethod
    def again(cls, anchor: Anchor, margin: Array) -> Self:
        """The anchor itself, which is expected to do what it did."""
        forecast = Forecast(anchor.reward, anchor.slack, margin**2)
        return cls(anchor.policy, forecast, anchor.rollout.flow, jnp.zeros(len(margin)), jnp.zeros(()))

    @property
    def is_repeat(self) -> Array:
        return self.share == 0


class Record(struct.PyTreeNode):
    """The anchor, from which the learner steps, and earlier ones to retreat to."""

    anchor: Anchor
    recent: Anchor
    """The last that was clearly better than the one before it."""
    refuge: Anchor
    """That one before it, which is therefore some way back."""
    safe: Anchor
    """The safe policy."""

    @classmethod
    def of(cls, safe: Anchor) -> Self:
        return cls(safe, safe, safe, safe)

    def gain(self, anchor: Anchor) -> Array:
        return anchor.reward - self.safe.reward

    def advanced(self, trial: Trial, ran: Anchor) -> Self:
        """After a safe episode that went as forecast."""
        better = ~trial.is_repeat & (self.gain(ran) > _CLEARLY_BETTER * self.gain(self.recent))
        recent, refuge = choose(better, (ran, self.recent), (self.recent, self.refuge))
        return self.replace(anchor=ran, recent=recent, refuge=refuge)

    def retreated(self, trial: Trial, noisy: Array) -> Self:
        """After a violation. Unless the system repeats itself exactly, the anchor may have been lucky."""
        further = self.of(self.safe).replace(anchor=self.refuge)
        return choose(trial.is_repeat | noisy, further, self)


def is_safe_policy(policy: SafePolicy) -> Array:
    return optax.tree.norm(policy.weights["params"]["last"]) == 0


def distance(one: Rollout, other: Rollout, limit: Array) -> Array:
    """[T]: how much the crowd's actions differ up to each step, in units of their `limit` [A].

    The last entry is the root mean square over all steps and agents.
    """
    squared = jnp.sum(((one.actions - other.actions) / limit) ** 2, axis=-1)
    by_step = jnp.sum((one.seen + other.seen) / 2 * squared, axis=-1)
    return jnp.sqrt(jnp.cumsum(by_step) / len(by_step))
