"""Q-networks that see the crowd and the noise, in several histories at once.

To the learner, population p of history e is population e·P + p.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import saved
from mfjax.meanfield.policies import within_horizon
from mfjax.models import Game, Simulator
from mfjax.models.simulator import Circumstances
from mfjax.parts.networks import ActionScores, NetworkPolicy


class Sight(NamedTuple):
    """What everyone knows at one time."""

    hidden: Array
    context: Array
    view: Array

    def features(self, game: Simulator, population: Array, state: Any, *at: Array) -> Array:
        """The context and, if it shows, the crowd in the agent's own state. `at` indexes any leading axes."""
        if game.hides or not isinstance(game, Game):
            return self.context[at]
        density = self.view[*at, population * game.num_states + state] + 1
        return jnp.concatenate(
            [self.context[at], jnp.stack([jnp.tanh(density - 1), jnp.log(density + 0.03)])]
        )


def watched(network: ActionScores, params: Any, hidden: Array, view: Array, t: Array, periods: int) -> Sight:
    found: Any = network.apply(params, hidden, view, t, periods, method="watch")
    return Sight(found[0], found[1], view)


def first_sight(network: ActionScores, key: Array, game: Simulator) -> tuple[Any, Sight]:
    """The network's first variables, and zeros in the shape of what it knows."""
    game, zero = game.with_some_noise(), jnp.zeros((), int)
    state = game.reset(key, zero)
    if isinstance(game, Game):
        crowd = game.first_law()
    else:
        crowd = jax.tree.map(lambda x: jnp.broadcast_to(x, (game.num_populations, 2, *jnp.shape(x))), state)
    view, hidden = jnp.asarray(game.view(crowd), float), network.watcher.first_hidden()
    game.require(view.ndim == 1, f"view must give a vector, got shape {view.shape}")
    (_, context), watching = network.init_with_output(key, hidden, view, zero, game.periods, method="watch")
    sight = jax.tree.map(jnp.zeros_like, Sight(hidden, context, view))
    scoring = network.first_variables(key, game, sight.features(game, zero, state))
    return scoring | {"params": scoring["params"] | watching["params"]}, sight


def first_variables(network: ActionScores, key: Array, game: Simulator) -> Any:
    return (
        network.first_variables(key, game) if network.watcher is None else first_sight(network, key, game)[0]
    )


@saved
class WatchingPolicy(NetworkPolicy):
    """A `NetworkPolicy` whose network has a watcher."""

    @property
    def watches(self) -> bool:
        return True

    def first_memory(self, game: Simulator) -> Sight:
        shapes = jax.eval_shape(lambda: first_sight(self.network, jax.random.key(0), game)[1])
        return jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)

    def remember(self, game: Simulator, memory: Sight, t: Array, crowd: Any) -> Sight:
        view = jnp.asarray(game.view(crowd), float)
        return watched(self.network, self.params, memory.hidden, view, t, game.periods)

    def respond(self, game: Simulator, memory: Sight, t: Array, population: Array, state: Any) -> Array:
        scores = self.network.apply(
            self.params, game, t, population, state, memory.features(game, population, state)
        )
        log_policy = self.log_probabilities(jnp.asarray(scores), game.legal(state))
        return within_horizon(game, self.horizon or game.periods, t, jnp.exp(log_policy))

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        raise ValueError("this policy reads the crowd: use mfjax.tabulate or mfjax.play")


class Sights(NamedTuple):
    """E histories, and what was seen in them."""

    circumstances: Circumstances
    """[E, ...]."""
    seen: Sight
    """[E, T, ...]."""

    @classmethod
    def of(cls, views: Array) -> Self:
        """From the views [E, T, features] alone, to be `reread`."""
        return cls(Circumstances(), Sight(views[..., :0], views[..., :0], views))

    def reread(self, network: ActionScores, params: Any) -> Self:
        """The same views, through other weights."""

        def read(views: Array) -> Sight:
            def watch(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Sight]:
                sight = watched(network, params, hidden, now[0], now[1], len(views))
                return sight.hidden, sight

            first, times = network.watcher.first_hidden(), (views, jnp.arange(len(views)))
            if not first.size:  # With no memory, all times can be read at once.
                return jax.vmap(watch, (None, 0))(first, times)[1]
            return jax.lax.scan(watch, first, times)[1]

        return self._replace(seen=jax.vmap(read)(self.seen.view))

    def in_each(self, game: Simulator, function: Callable, fields: Any, key: Array) -> Any:
        """`function(game, fields, key, e·P)` in each history e."""
        count = len(self.seen.view)
        given = fields, jax.random.split(key, count), game.num_populations * jnp.arange(count)
        return over_histories(game, self.circumstances, function, *given)

    def scores(self, network: ActionScores, params: Any, game: Simulator) -> Callable[..., Array]:
        """(t, e·P + p, state) → [A]."""

        def rule(t: Array, population: Array, state: Any) -> Array:
            history, own = divmod(population, game.num_populations)
            features = self.seen.features(game, own, state, history, t)
            return jnp.asarray(network.apply(params, game, t, own, state, features))

        return rule


def over_histories(game: Simulator, circumstances: Circumstances, function: Callable, *arrays: Any) -> Any:
    """`function(game, *entries)` in each history."""
    return jax.vmap(lambda own, *entries: function(game.within(own), *entries))(circumstances, *arrays)


def side_by_side(steps: Array) -> Array:
    """[E, T, P, ...] → [T, E·P, ...]."""
    return jax.lax.collapse(steps.swapaxes(0, 1), 1, 3)


def scorer(
    network: ActionScores, params: Any, game: Simulator, sights: Sights | None
) -> Callable[..., Array]:
    """(t, population, state) → the network's scores [A], whether it watches or not."""
    if sights is None:
        return lambda *situation: jnp.asarray(network.apply(params, game, *situation))
    return sights.reread(network, params).scores(network, params, game)


def as_one_batch(
    game: Simulator, situations: tuple, actions: Array, views: Any = None
) -> tuple[Any, Array, Any]:
    """The examples [E, n] of E histories side by side, with what was seen there. Others stay as they are."""
    if views is None:
        return situations, actions, None
    t, population, states = situations
    lifted = t, population + game.num_populations * jnp.arange(len(views))[:, None], states
    situations, actions = jax.tree.map(lambda column: jax.lax.collapse(column, 0, 2), (lifted, actions))
    return situations, actions, Sights.of(views)
