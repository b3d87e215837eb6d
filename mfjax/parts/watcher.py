"""How a network sees the crowd and the common noise, and the histories that it is trained in."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import Config, array, choice, count, saved
from mfjax.models import Game, Simulator
from mfjax.models.game import ramps
from mfjax.splitting import split


def dense(width: int, inputs: Array, scale: float = 1.0) -> Array:
    """A new layer of the module being called. Its first weights are uniform, which compiles soonest."""
    first = nn.initializers.variance_scaling(scale, "fan_in", "uniform") if scale else nn.initializers.zeros
    return nn.Dense(width, kernel_init=first, param_dtype=inputs.dtype)(inputs)


@saved
class Watcher(nn.Module):
    """Turns the views so far into a context. One serves all agents, which keeps a listed flow exact."""

    remembers: bool
    knows_time: bool
    """True with memory, since that can count steps."""
    width: int = 64
    leak: float = 0.0
    """The slope of its rectifiers below 0."""

    @nn.nowrap
    def first_hidden(self) -> Array:
        return jnp.zeros(self.width * self.remembers)

    @nn.compact
    def __call__(self, hidden: Array, view: Array, t: Array, periods: int) -> tuple[Array, Array]:
        """The next hidden state, and the context [features]."""
        clock = [ramps(t, periods)] * self.knows_time
        seen = dense(self.width, jnp.concatenate([view, *clock]))
        seen = jnp.where(seen > 0, seen, self.leak * seen)
        if self.remembers:
            # A GRU without its reset gate: one product in place of six, which compiles sooner.
            gate, news = jnp.split(dense(2 * self.width, jnp.concatenate([seen, hidden])), 2)
            hidden += nn.sigmoid(gate - 1) * (jnp.tanh(news) - hidden)
        return hidden, jnp.concatenate([seen, hidden, *clock])


class Watching(Config):
    """The fields of a solver whose policy may read the crowd and the noise."""

    game: Simulator
    """The game to solve."""

    paths: int | None = count(default=None, kw_only=True)
    """The number of histories sampled in an iteration, each with its own common noise and start. The default
    depends on the solver."""
    memory: bool | None = choice(False, True, default=None, kw_only=True)
    """Whether the policy remembers what it saw. By default it does if the game's `view` hides something."""
    initial_distributions: Array | None = array(default=None, kw_only=True)
    """M distributions to start from, [M, P, S], or [M, S] for one population. One policy learns to serve
    these and others like them."""

    def validate(self) -> None:
        super().validate()
        game, starts = self.game, self.initial_distributions
        if starts is not None:
            if not isinstance(game, Game):
                raise ValueError("initial_distributions needs a game whose states can be listed")
            game.require_horizon("initial_distributions")
            shape = (game.num_populations,) * (np.ndim(starts) != 2 or game.num_populations > 1)
            wanted = (max(len(np.atleast_1d(starts)), 1), *shape, game.num_states)
            game.require_distribution("initial_distributions", starts, wanted)

    @property
    def watches(self) -> bool:
        """If not, the flow is the same in every run of the game, and the time tells a policy all of it."""
        return self.game.common is not None or self.initial_distributions is not None

    @property
    def num_paths(self) -> int:
        return (self.paths or 8) if self.watches else 1

    @property
    def watcher(self) -> Watcher:
        remembers = self.game.hides if self.memory is None else self.memory
        return Watcher(remembers, knows_time=remembers or not self.game.hides)

    def over_scenarios(self, function: Callable[[Any, Array], Any], key: Array, count: int = 0) -> Any:
        """`function(game, key)` in `num_paths` games, or `count`, each with its noise and start drawn."""
        game, count, (noise_key, start_key, key) = (
            self.game,
            count or self.num_paths,
            jax.random.split(key, 3),
        )
        paths = None if game.common is None else game.common.paths(noise_key, count, game.periods)
        starts = self.initial_distributions
        if starts is not None:  # Each is drawn once before any is drawn twice.
            picked = jax.random.permutation(start_key, len(starts))[np.arange(count) % len(starts)]
            starts = jnp.asarray(starts)[picked].reshape(count, game.num_populations, -1)
        return jax.vmap(lambda path, start, key: function(game.along(path).starting(start), key))(
            *split((paths, starts, jax.random.split(key, count)), "paths")
        )
