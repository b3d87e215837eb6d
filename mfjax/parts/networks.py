"""The networks of the deep solvers, and how they are fitted."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from flax.errors import InvalidRngError, ModifyScopeVariableError
from jax import Array

from mfjax.config import saved
from mfjax.meanfield.policies import Policy, within_horizon
from mfjax.models import Simulator
from mfjax.models.game import ramps
from mfjax.numerics import log_boltzmann, log_softmax, mask

_RANDOM = (
    "draws random numbers, as dropout does, but a policy must give the same answer each time: "
    "remove the layer, or build it with deterministic=True"
)
_STATEFUL = (
    "updates its own variables, as batch norm does, but it sees one situation at a time and only `params` "
    "is trained: use nn.LayerNorm, or build the layer with use_running_average=True"
)
_UNSUPPORTED = {
    "InvalidRngError": _RANDOM,
    '"deterministic"': _RANDOM,
    "ModifyScopeVariableError": _STATEFUL,
    '"use_running_average"': _STATEFUL,
    "__call__() missing": "must take the features alone. Give any other argument, such as the `train` of "
    "dropout or batch norm, a default that turns those layers off",
}
"""What flax's errors say, and what that means here."""


@saved
class MLP(nn.Module):
    """The hidden layers of a plain network, for a solver's `network`. The solver adds a linear head."""

    widths: tuple[int, ...] = (64, 64)
    """The number of units in each layer."""
    activation: Callable[[Array], Array] = nn.relu
    """The function that follows each layer."""

    def __post_init__(self) -> None:
        self.widths = tuple(self.widths)  # Static fields must be hashable.
        super().__post_init__()

    def __reduce__(self) -> tuple:
        """By name, as pickle cannot find JAX's own activations."""
        names = [name for name, function in vars(jax.nn).items() if function is self.activation]
        return _mlp, (self.widths, min(names, default=self.activation))  # type: ignore[type-var]

    @nn.compact
    def __call__(self, *parts: Array) -> Array:
        """The features may come in `parts`, which then each meet their own rows of the first layer.

        A table over times and states thus works out each time's part once, and each state's once.
        """

        def by_parts(_: Array, kernel: Array, *__: Any, **___: Any) -> Any:
            blocks = jnp.split(kernel, np.cumsum([part.shape[-1] for part in parts[:-1]], dtype=int))
            return sum(part @ block for part, block in zip(parts, blocks, strict=True))

        features, initialiser = jnp.concatenate(parts, -1), nn.initializers.lecun_uniform()
        for depth, width in enumerate(self.widths):
            product = None if depth else by_parts
            layer = nn.Dense(width, kernel_init=initialiser, param_dtype=features.dtype, dot_general=product)
            features = self.activation(layer(features))
        return features


def _mlp(widths: tuple[int, ...], activation: Any) -> MLP:
    return MLP(widths, getattr(jax.nn, activation) if isinstance(activation, str) else activation)


@saved
class ActionScores(nn.Module):
    """Q-values or logits [A] of one situation. They start at 0, so the first policy is uniform."""

    torso: nn.Module
    dueling: bool
    watcher: Any = None
    """A `Watcher`, if it reads the crowd and the noise. That then gives a `context` in place of the time."""

    def watch(self, *seen: Any) -> tuple[Array, Array]:
        return self.watcher(*seen)

    @nn.compact
    def __call__(
        self, game: Simulator, t: Array, population: Array, state: Any, context: Any = None
    ) -> Array:
        features = [game.observe(state), ramps(t, game.periods) if context is None else context]
        if game.num_populations > 1:
            features.append(jax.nn.one_hot(population, game.num_populations))
        parts = features if type(self.torso) is MLP else [jnp.concatenate(features)]
        hidden, legal = self.torso(*(jnp.asarray(part, float) for part in parts)), game.legal(state)
        outputs = game.num_actions + self.dueling
        head = nn.Dense(outputs, kernel_init=nn.initializers.zeros, param_dtype=hidden.dtype)
        scores = head(hidden)
        if not self.dueling:
            return scores
        value, advantages = scores[-1], 2 * scores[:-1]
        # Q = V + log π: an error in V then leaves the policy's gradient unbiased.
        return value + jnp.where(legal, log_softmax(mask(advantages, legal), 0), 0)

    @nn.nowrap
    def first_variables(self, key: Array, game: Simulator, context: Any = None) -> Any:
        """Raises unless the torso is a fixed function of its features."""
        zero = jnp.zeros((), int)
        situation = game, zero, zero, game.reset(key, zero), context
        try:
            variables = self.init(key, *situation)
            jax.eval_shape(self.apply, variables, *situation)
        except (InvalidRngError, ModifyScopeVariableError, ValueError, TypeError) as error:
            for sign, cause in _UNSUPPORTED.items():
                if sign in f"{type(error).__name__} {error}":
                    raise ValueError(f"the network {type(self.torso).__name__} {cause}") from error
            raise
        return variables


@saved
class NetworkPolicy(Policy):
    """softmax(scores / temperature) over the legal actions; greedy at temperature 0."""

    network: ActionScores = struct.field(pytree_node=False)
    params: Any
    temperature: Array
    horizon: int | None = struct.field(pytree_node=False, default=None)
    """The horizon that it learnt, if known. The network reads time as a share of it."""

    def scores(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        """[A]."""
        return jnp.asarray(self.network.apply(self.params, game, t, population, state))

    def log_probabilities(self, scores: Array, legal: Array, axis: int = 0) -> Array:
        return log_boltzmann(mask(scores, legal), self.temperature, axis)

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        log_policy = self.log_probabilities(self.scores(game, t, population, state), game.legal(state))
        return within_horizon(game, self.horizon or game.periods, t, jnp.exp(log_policy))


def muon(learning_rate: optax.ScalarOrSchedule, weight_decay: float = 0.0) -> optax.GradientTransformation:
    """Muon on the hidden layers and Adam on the rest, which fits small networks better than Adam alone."""

    def hidden_matrices(params: Any) -> Any:
        def choose(path: tuple, weights: Array) -> Any:
            hidden = weights.ndim == 2 and "torso" in jax.tree_util.keystr(path)
            return optax.contrib.MuonDimensionNumbers() if hidden else None

        return jax.tree.map_with_path(choose, params)

    return optax.contrib.muon(
        learning_rate,
        ns_steps=3,
        beta=0.9,
        weight_decay=weight_decay,
        consistent_rms=1.2,
        muon_weight_dimension_numbers=hidden_matrices,
    )


def decayed_muon(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """`muon` with weight decay, which keeps a network supple when its targets keep moving."""
    return muon(learning_rate, weight_decay=0.3)


def trainable(variables: Any) -> Any:
    """The `params` collection. A network's other variables keep their first values."""
    return {"params": variables["params"]}


def fit(
    loss: Callable[..., Array],
    optimizer: optax.GradientTransformation,
    variables: Any,
    opt_state: Any,
    data: Any,
) -> tuple[Any, Any]:
    """One gradient step on the mean of `loss(variables, batch)` for each batch of `data` [steps, batch]."""

    def descend(carry: tuple[Any, Any], batch: Any) -> tuple[tuple[Any, Any], None]:
        params, opt_state = carry
        gradient = jax.grad(lambda params: loss(variables | params, batch).mean())(params)
        updates, opt_state = optimizer.update(gradient, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), None

    params, opt_state = jax.lax.scan(descend, (trainable(variables), opt_state), data)[0]
    return variables | params, opt_state
