"""Gradient ascent on Σ_t r_t + λ log(h(μ̃_t) − margin_t), whatever the policy and the forecast."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mfjax.parts.steering import SafePolicy

_HEADROOM = 1.2
"""The planner keeps this many margins clear, so that its iterates pass a test made with other draws."""
_FINAL_REACH = 0.01
"""Secants in the action span its whole range at first, and this share of it in the end."""
_ADAM = optax.chain(optax.normalize_by_update_norm(), optax.zero_nans(), optax.scale_by_adam(b2=0.99))
"""Normalised, because the gradient of an infeasible iterate is huge and would stall Adam for long after."""


class Forecast(struct.PyTreeNode):
    """What a solver expects of a policy."""

    reward: Array
    slack: Array
    """[T, C]: h(μ̃_t) for t = 1..T."""
    squared_margin: Array
    """[T, C]. Squared, so that estimates from a few draws can be averaged."""

    @property
    def clearance(self) -> Array:
        """The acceptance test: min of h(μ̃_t) − margin_t over steps and constraints must be ≥ 0."""
        return jnp.min(self.slack - jnp.sqrt(self.squared_margin))

    @property
    def accepted(self) -> Array:
        return (self.clearance >= 0) & jnp.isfinite(self.reward)


Forecaster = Callable[[SafePolicy, Array, Array], Forecast]
"""(policy, key, the reach of `with_secants`) ↦ its forecast."""


def log_barrier(x: Array, knee: Array) -> Array:
    """log x, continued below `knee` by its Taylor parabola, so that an infeasible x has a gradient."""
    below = jnp.minimum(x / knee - 1, 0)
    return jnp.log(jnp.where(x > knee, x, knee)) + below - below**2 / 2


class Ascent(struct.PyTreeNode):
    """The optimiser's state. Its iterate may be unsafe, and is never executed untested."""

    policy: SafePolicy
    moments: optax.OptState
    squared_margin: Array
    """[T, C]: a running mean."""
    safe_reward: Array
    """What the safe policy earns."""
    pace: Array
    """A factor on the learning rate, at most 1."""

    @classmethod
    def at(cls, policy: SafePolicy, horizon: int) -> Self:
        no_margin = jnp.zeros((horizon, len(policy.unit)))
        return cls(policy, _ADAM.init(policy.weights), no_margin, jnp.zeros(()), jnp.ones(()))

    def calibrated(self, safe: Forecast, least: Array | float = 0.0) -> Self:
        """In the units that the safe policy's outcome sets, each no less than `least` [C]."""
        unit = jnp.maximum(jnp.abs(safe.slack).mean(axis=0), jnp.maximum(least, 1e-6))
        return self.replace(policy=self.policy.replace(unit=unit), safe_reward=safe.reward)

    def step(self, forecaster: Forecaster, key: Array, progress: Array, rate: Any, share: Array) -> Self:
        """`progress` of the way through training, with λ as a `share` of the reward gained in a step."""

        def objective(weights: Any) -> tuple[Array, Array]:
            forecast = forecaster(self.policy.replace(weights=weights), key, _FINAL_REACH**progress)
            # The margin takes its value from a running mean, and its gradient from this step's draws.
            running = jax.lax.stop_gradient(0.9 * self.squared_margin + 0.1 * forecast.squared_margin)
            squared = running + (forecast.squared_margin - jax.lax.stop_gradient(forecast.squared_margin))
            room = (forecast.slack - _HEADROOM * jnp.sqrt(squared + 1e-20)) / self.policy.unit
            # Weighted by the gain, and in each slack's own unit, the barrier is free of the problem's scales.
            gain = jax.lax.stop_gradient(jnp.maximum(forecast.reward - self.safe_reward, 0))
            return forecast.reward + share * gain / len(room) * log_barrier(room, 0.3 * share).sum(), running

        gradient, running = jax.grad(objective, has_aux=True)(self.policy.weights)
        direction, moments = _ADAM.update(gradient, self.moments)
        rate = self.pace * rate * optax.cosine_decay_schedule(1.0, 1, alpha=0.03)(progress)
        policy = self.policy.replace(weights=optax.tree.add_scale(self.policy.weights, rate, direction))
        return self.replace(policy=policy, moments=moments, squared_margin=jnp.nan_to_num(running))
