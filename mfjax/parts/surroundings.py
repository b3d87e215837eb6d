"""The crowd as an agent finds it around itself, which lets one rule serve wherever the crowd is."""

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import rules
from mfjax.models import Game
from mfjax.numerics import total

RANGES = (0, 1, 3, 7)
"""The numbers of random steps that each feature looks ahead, after the action."""


def surroundings(game: Game, t: Array, mu: Array) -> Array:
    """[P, J, A, S]: at each range, the log-density of its own population that an action leads an agent to.

    Each is relative to the mean over the actions. The noise is taken to stay as it is, since its next value
    is not known yet.
    """
    game = game if game.common is None else game.given(game.z, game.z)
    uniform = rules.uniform_policy(game)[0]
    kernel = game.kernel(t, rules.mean_field(mu, uniform))

    def wander(density: Array, _: None) -> tuple[Array, Array]:
        return total(uniform * kernel.pull(density), 1), density

    _, densities = jax.lax.scan(wander, mu * game.num_states, length=RANGES[-1] + 1)
    ahead = jnp.stack([kernel.pull(jnp.log(densities[steps] + 1e-4)) for steps in RANGES])
    return jnp.swapaxes(ahead - total(uniform * ahead, 2)[:, :, None], 0, 1)
