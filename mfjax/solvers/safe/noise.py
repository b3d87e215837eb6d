"""How much two episodes of one policy differ: nothing in a mean field, but something in a real fleet."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mfjax.solvers.safe.anchor import Trial

_SAMPLES = 256
_REMEMBERED = 12
"""About how many episodes the running mean of the errors spans."""


class Noise(struct.PyTreeNode):
    grain: Array
    """1/N, for the fleet that was stated or the smaller one that repeats suggest. 0 if they agree exactly."""
    counting: Array
    """[T, C]: the deviation of h in such a fleet."""
    squared_error: Array
    """[T, C]: of recent forecasts of h. It catches what counting leaves out, such as the weather."""

    @property
    def deviation(self) -> Array:
        """[T, C]: of an observed h."""
        seen = jnp.maximum(self.squared_error, self.squared_error.mean(axis=0))
        return (self.grain > 0) * jnp.maximum(self.counting, jnp.sqrt(seen))

    def after(
        self, trial: Trial, flow: Array, slack: Array, h: Callable[[Array], Array], episodes: Array
    ) -> Self:
        """Given the `flow` [T + 1, S] and the `slack` [T, C] of episode number `episodes`."""
        # A repeat needs no model, so its error is the system's own noise.
        grain = jnp.sum((flow - trial.flow) ** 2) / (2 * jnp.sum(flow * (1 - flow)) + 1e-9)
        grain = jnp.where(trial.is_repeat & (grain > 1.5 * self.grain + 1e-10), grain, self.grain)
        counting = jax.lax.cond(grain > 0, lambda: fluctuation(h, flow[1:], grain), lambda: self.counting)
        news = jnp.nan_to_num((slack - trial.forecast.slack) ** 2) - self.squared_error
        squared_error = self.squared_error + news / jnp.clip(episodes, 1, _REMEMBERED)
        return self.replace(grain=grain, counting=counting, squared_error=squared_error)

    def filtered(self, forecast: Array, doubt: Array, observed: Array, episodes: Array) -> Array:
        """[T, C]: a Kalman filter's estimate of the slack, from a `forecast` of deviation `doubt`."""
        gain = jnp.where(self.deviation > 0, doubt**2 / (doubt**2 + self.deviation**2 + 1e-30), 1)
        gain = jnp.maximum(gain, jnp.maximum(1 / (1 + episodes), 0.33))
        return gain * observed + (1 - gain) * forecast

    def misplaced(self, flow: Array, forecast: Array) -> Array:
        """[T]: the share of the crowd that `forecast` [T + 1, S] put in the wrong cell, beyond chance."""
        chance = 4 * jnp.sqrt(self.grain * (jnp.maximum(flow, forecast) + self.grain))
        return jnp.maximum(jnp.abs(flow - forecast) - chance, 0)[1:].sum(axis=1) / 2


def fluctuation(h: Callable[[Array], Array], flow: Array, grain: ArrayLike) -> Array:
    """[T, C]: the deviation of h(μ_t) when agents of mass `grain` are drawn from `flow` [T, S]."""
    normal = np.random.default_rng(0).standard_normal((_SAMPLES, flow.shape[1]), np.float32)

    def deviation(mu: Array) -> Array:
        shares = jnp.maximum(mu + jnp.sqrt(mu * grain) * normal, 0)
        return jnp.nan_to_num(jnp.nanstd(jax.vmap(h)(shares / shares.sum(axis=1, keepdims=True)), axis=0))

    return jax.lax.map(deviation, flow)
