"""All the paths of a game's noise, for when they are too few to be worth sampling."""

import jax.numpy as jnp
import numpy as np
from jax import Array, vmap

from mfjax.meanfield.tree import chain_of
from mfjax.models import Game


def every_path(game: Game, most: int) -> tuple[np.ndarray, Array] | None:
    """The paths [count, T + 1] and their probabilities [count], or None if there are more than `most`."""
    if (chain := chain_of(game)) is None:
        return None
    first, moves = chain.possible(game.periods)
    paths = np.argwhere(first)
    for possible in moves:
        parents, z = np.nonzero(possible[paths[:, -1]])
        if len(z) > most:
            return None
        paths = np.column_stack([paths[parents], z])
    noise = game.common
    odds = vmap(vmap(lambda t, z, later: noise.odds(t, z)[later]), (None, 0, 0))
    steps = odds(jnp.arange(game.periods), paths[:, :-1], paths[:, 1:])
    return paths, jnp.asarray(noise.initial)[paths[:, 0]] * steps.prod(1)
