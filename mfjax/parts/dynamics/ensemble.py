"""The paper's model of the drift: an ensemble of probabilistic networks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mfjax.config import count, real
from mfjax.models.control import ControlEnvironment
from mfjax.parts.dynamics.features import crowd_features, waves
from mfjax.parts.dynamics.model import Episode, Model, Predictor

_EPOCH = 10
"""Gradient steps between two validations."""
_VALIDATION = 2048
"""The number of rows in a validation."""
_MEMORY = 2**14
"""The latest moves that are kept."""


class Members(struct.PyTreeNode):
    """One network, or several along a leading axis."""

    weights: Any
    scale: Array
    """The root mean square of the displacements seen. The network predicts in this unit."""


class Committee(struct.PyTreeNode):
    """The members, and the moves that they are fitted to."""

    members: Members
    inputs: Array
    """[memory, ·]."""
    moves: Array
    """[memory, D]."""
    count: Array
    """The number of moves so far. The oldest are overwritten."""


class _Network(nn.Module):
    width: int
    axes: int

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The mean [M, D] and the log-variance [M, D] of the displacement."""
        for _ in range(2):
            x = nn.leaky_relu(nn.Dense(self.width, param_dtype=x.dtype)(x))
        last = nn.Dense(2 * self.axes, param_dtype=x.dtype, kernel_init=nn.initializers.normal(0.05))
        mean, raw = jnp.split(last(x), 2, axis=-1)
        return mean, nn.softplus(1 - nn.softplus(1 - raw) + 14) - 14  # softly within (−14, 1)


class Ensemble(Model):
    """Networks with Gaussian outputs, each fitted by likelihood to its own Poisson bootstrap of the data.

    A member returns to the weights that did best on the rows outside its bootstrap. m is the members' mean
    and Σ their deviation. Nothing calibrates Σ, so prefer `BayesianRegression`.
    """

    members: int = count(default=10, low=2)
    """The number of networks."""
    width: int = count(default=16)
    """The number of units in each of a network's two hidden layers."""
    updates: int = count(default=200)
    """The number of gradient steps after each episode."""
    batch: int = count(default=64)
    """The number of moves in a gradient step."""
    learning_rate: float = real(default=5e-3, above=0)
    """The optimiser's learning rate."""
    weight_decay: float = real(default=1.0, low=0)
    """The strength with which the optimiser pulls the weights towards 0."""

    def init(self, game: ControlEnvironment, key: Array) -> Committee:
        still = jnp.zeros((game.grid.cells, len(game.action_limit)))
        inputs = _inputs_at_centres(game, jnp.zeros(()), game.start(), still)
        weights = jax.vmap(self._network(game).init, (0, None))(jax.random.split(key, self.members), inputs)
        members = Members(weights, jnp.full(self.members, game.step_noise, float))
        inputs, moves = (jnp.zeros((_MEMORY, width)) for width in (inputs.shape[1], game.grid.dimensions))
        return Committee(members, inputs, moves, count=jnp.zeros((), int))

    def fit(self, game: ControlEnvironment, belief: Committee, episode: Episode, key: Array) -> Committee:
        import distrax  # Here, as it takes a second to load.

        belief = _remember(game, belief, episode)
        inputs, moves, filled = belief.inputs, belief.moves, jnp.arange(_MEMORY) < belief.count
        scale = jnp.sqrt(jnp.mean(moves**2, where=filled[:, None]))
        optimiser = optax.chain(
            optax.clip_by_global_norm(1.0),
            optax.adamw(
                optax.cosine_decay_schedule(self.learning_rate, self.updates), weight_decay=self.weight_decay
            ),
        )

        def law(weights: Any, rows: Array) -> Any:
            mean, log_variance = self._network(game).apply(weights, inputs[rows])
            return distrax.Normal(mean, jnp.exp(log_variance / 2))

        def loss(weights: Any, rows: Array) -> Array:
            return -law(weights, rows).log_prob(moves[rows] / scale).mean()

        def update(carry: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], Any]:
            weights, moments = carry
            change, moments = optimiser.update(jax.grad(loss)(weights, rows), moments, weights)
            return (optax.apply_updates(weights, change), moments), weights

        def fit_member(weights: Any, member: Array) -> Any:
            # A member keeps its bootstrap between episodes, so it never trains on its validation rows.
            repeats = jax.random.poisson(jax.random.key(member), 1.0, filled.shape)
            train_key, test_key = jax.random.split(jax.random.fold_in(key, member))
            batches = jax.random.choice(
                train_key, len(filled), (self.updates, self.batch), p=filled * repeats
            )
            left_out = jax.random.choice(test_key, len(filled), (_VALIDATION,), p=filled & (repeats == 0))
            _, history = jax.lax.scan(update, (weights, optimiser.init(weights)), batches)
            history = jax.tree.map(lambda leaf: leaf[::_EPOCH], history)
            means = jax.lax.map(lambda weights: law(weights, left_out).mean(), history)
            best = jnp.argmin(jnp.mean((means - moves[left_out] / scale) ** 2, (1, 2)))
            return jax.tree.map(lambda leaf: leaf[best], history)

        weights = jax.vmap(fit_member)(belief.members.weights, jnp.arange(self.members))
        return belief.replace(members=Members(weights, jnp.full(self.members, scale)))

    def predictor(self, game: ControlEnvironment, belief: Committee) -> Predictor:
        def predict(t: Array, mu: Array, actions: Array) -> tuple[Array, Array]:
            moves = jax.vmap(lambda member: self.displacements(game, member, t, mu, actions))(belief.members)
            return moves.mean(axis=0), jnp.sqrt(moves.var(axis=0, ddof=1) + 1e-12)

        return predict

    def draw(self, game: ControlEnvironment, belief: Committee, key: Array, count: int) -> Members:
        chosen = jax.random.permutation(key, self.members)[:count]
        return jax.tree.map(lambda leaf: leaf[chosen], belief.members)

    def displacements(
        self, game: ControlEnvironment, drawn: Members, t: Array, mu: Array, actions: Array
    ) -> Array:
        mean, _ = self._network(game).apply(drawn.weights, _inputs_at_centres(game, t, mu, actions))
        return drawn.scale * mean

    def _network(self, game: ControlEnvironment) -> Any:
        return _Network(self.width, game.grid.dimensions)


def _remember(game: ControlEnvironment, belief: Committee, episode: Episode) -> Committee:
    """`belief` with the episode's moves. If they are more than its memory holds, an even sample of them."""
    new = jax.tree.map(lambda leaf: leaf[:: -(-len(leaf) // _MEMORY)], episode.moves(game.grid))
    rows, moved = (belief.count + jnp.arange(len(new.times))) % _MEMORY, new.landings - new.positions
    return belief.replace(
        inputs=belief.inputs.at[rows].set(_inputs(game, new.times, new.crowd, new.actions, new.positions)),
        moves=belief.moves.at[rows].set(moved - game.grid.periodic * jnp.round(moved)),
        count=belief.count + len(rows),
    )


def _inputs(
    game: ControlEnvironment, t: Array, crowd: Array, actions: Array, positions: Array | None
) -> Array:
    """[M, ·]: (t, s, μ, a), each of order 1, at `positions` [M, D] or else at the centres."""
    time = jnp.broadcast_to(t / game.horizon - 0.5, len(actions))
    place = jnp.asarray(waves(game.grid, 5, positions))[1:].T
    return jnp.column_stack([time, place, crowd, actions / game.action_limit])


def _inputs_at_centres(game: ControlEnvironment, t: Array, mu: Array, actions: Array) -> Array:
    return _inputs(game, t, crowd_features(game.grid, mu).T, actions, None)
