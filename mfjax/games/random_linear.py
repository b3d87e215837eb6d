import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, real
from mfjax.models.game import FreeStart, MeanField, given_or


class RandomLinear(FreeStart):
    """A random game, not monotone, whose rewards and logits are linear in the state-action law L.

    P(x' | x, a) ∝ exp(Σ_j G(x', x, j) L(j, a) + H(x', x, a)) and r = Σ_j U(x, j) L(j, a) + W(x, a), with all
    four arrays uniform on [−magnitude, magnitude].

    Source: MFGLib's `random_linear`, which draws other arrays from the same seed.
    """

    horizon = 4
    size: int = count(default=5)
    """The number of states, and of actions."""
    magnitude: float = real(default=10.0, low=0)
    """The range of the entries."""
    seed: int = count(default=0, low=0)
    """The seed that draws the arrays that are not given."""
    logits: Array | None = array(default=None)
    """[2, size, size, size]: G and H."""
    rewards: Array | None = array(default=None)
    """[2, size, size]: U and W."""

    def validate(self) -> None:
        super().validate()
        self.require_shape("logits", (2, *[self.size] * 3))
        self.require_shape("rewards", (2, *[self.size] * 2))

    @property
    def num_states(self) -> int:
        return self.size

    num_actions = num_states

    def _linear(self, given: Array | None, rank: int, state: Array, action: Array, field: MeanField) -> Array:
        drawn = np.random.RandomState([self.seed, rank]).uniform(-1, 1, (2, *[self.size] * rank))
        slope, offset = given_or(given, self.magnitude * drawn)[..., state, :]
        return jnp.sum(slope * field.joint[0, :, action], -1) + offset[..., action]

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return jnp.arange(self.size), jax.nn.softmax(self._linear(self.logits, 3, state, action, field))

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self._linear(self.rewards, 2, state, action, field)
