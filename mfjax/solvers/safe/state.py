"""What a learner remembers, and how an observed episode changes its anchor and its trust."""

from collections.abc import Callable
from typing import Any, Self

import jax
from flax import struct
from jax import Array

from mfjax.meanfield.control import Rollout
from mfjax.parts.barrier import Ascent
from mfjax.parts.steering import SafePolicy
from mfjax.solvers.safe.anchor import Anchor, Record, Trial, is_safe_policy
from mfjax.solvers.safe.noise import Noise
from mfjax.solvers.safe.planning import choose
from mfjax.solvers.safe.trust import Trust, is_surge


class LearnerState(struct.PyTreeNode):
    record: Record
    trial: Trial
    trust: Trust
    noise: Noise
    search: Ascent
    belief: Any
    """What the model has learnt of the drift."""
    start: Array
    """[S]: μ_0, averaged over the episodes."""
    episodes: Array
    """How many have run. Logged ones do not count."""
    violations: Array
    stranded: Array
    """Whether the safe policy broke the constraint, so that nothing is left to run."""
    key: Array

    @property
    def policy(self) -> SafePolicy:
        """The anchor's policy, which is the last one seen to be safe."""
        return self.record.anchor.policy

    def key_for(self, purpose: int) -> Array:
        """A key that is new in every episode, for each `purpose` below 8."""
        return jax.random.fold_in(self.key, 8 * self.episodes + purpose)

    def after(self, rollout: Rollout, slack: Array, h: Callable[[Array], Array], constrained: bool) -> Self:
        """Once the trial's `rollout` and `slack` [T, C] have been compared with its forecast."""
        trial, record, flow, violated = self.trial, self.record, rollout.flow, ~(slack >= 0).all()
        noise = self.noise.after(trial, flow, slack, h, self.episodes)
        trust = choose(self.episodes > 1, self.trust.after(trial, slack, self.noise), self.trust)
        estimate = noise.filtered(trial.forecast.slack, trust.allowance(trial.size), slack, self.episodes)
        surged = is_surge(trial, record.anchor, flow, noise) & constrained
        kept = choose(surged, record, record.advanced(trial, Anchor(trial.policy, rollout, estimate)))
        return self.replace(
            record=choose(violated, record.retreated(trial, noise.grain > 0), kept),
            trust=choose(surged, trust.shaken(record), trust),
            noise=noise,
            start=self.start + (flow[0] - self.start) / (1 + self.episodes),
            episodes=self.episodes + 1,
            violations=self.violations + violated,
            stranded=self.stranded | (violated & is_safe_policy(trial.policy)),
        )
