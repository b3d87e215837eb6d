"""A policy for listed games whose network reads each state once, and each view once."""

from functools import partial
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mfjax.config import saved
from mfjax.meanfield.policies import CrowdPolicy, within_horizon
from mfjax.models import Game
from mfjax.numerics import below_best, mask, normalise, total
from mfjax.parts.networks import ActionScores
from mfjax.parts.surroundings import RANGES, surroundings
from mfjax.parts.watcher import Watcher, dense

CUTOFF = 30.0
"""An action whose logit is this far below the best is never taken, as a reward of −∞ demands."""
_LEAK = 0.1
"""The slope of a rectifier below 0, which keeps large early steps from killing its unit."""


@saved
class StateTower(nn.Module):
    torso: nn.Module

    @nn.compact
    def __call__(self, game: Game, population: Array, state: Array) -> Array:
        """[K]: the torso's features, and a constant."""
        features = [game.observe(state)]
        if game.num_populations > 1:
            features.append(jax.nn.one_hot(population, game.num_populations))
        hidden = self.torso(jnp.concatenate(features).astype(float))
        return jnp.append(hidden / len(hidden) ** 0.5, 1)

    @nn.nowrap
    def table(self, variables: Any, game: Game) -> Array:
        """[P, K, S]."""
        over_states = jax.vmap(lambda p, x: self.apply(variables, game, p, x), (None, 0), -1)
        agents = jnp.arange(game.num_populations), jnp.arange(game.num_states)
        return jnp.asarray(jax.vmap(over_states, (0, None))(*agents))


@saved
class ContextTower(nn.Module):
    watcher: Watcher
    outputs: int
    features: int
    periods: int

    def __call__(self, hidden: Array, view: Array, t: Array) -> tuple[Array, Array]:
        """The next hidden state, and the weights [outputs, K] of the states' features."""
        hidden, context = self.watch(hidden, view, t)
        return hidden, self.weights(context)

    def watch(self, hidden: Array, view: Array, t: Array) -> tuple[Array, Array]:
        return self.watcher(hidden, view, t, self.periods)

    @nn.compact
    def weights(self, context: Array) -> Array:
        """They start at 0, so the first policy is uniform."""
        context = nn.leaky_relu(dense(self.watcher.width, context), _LEAK)
        return dense(self.outputs * self.features, context, scale=0).reshape(self.outputs, -1)


class Sight(NamedTuple):
    """What everyone knows when they act."""

    hidden: Array
    view: Array
    weights: Array
    """[A + J, K]."""
    around: Array | None
    """[P, J, A, S]: the `surroundings`, if the policy reads them."""

    def logits(self, features: Array) -> Array:
        """[P, K, S] → [P, A, S]."""
        outputs = self.weights @ features
        if self.around is None:
            return outputs
        own, gates = jnp.split(outputs, [-len(RANGES)], 1)
        return own + total(gates[:, :, None] * self.around, 1)

    def slopes(self, features: Array, in_logits: Array) -> tuple[Array, Array]:
        """A gradient in the logits, as one in the weights and one in `features`."""
        if self.around is not None:
            in_logits = jnp.concatenate([in_logits, total(self.around * in_logits[:, None], 2)], 1)
        return jnp.einsum("pas,pks->ak", in_logits, features), self.weights.T @ in_logits


@saved
class TowerPolicy(CrowdPolicy):
    """softmax(W f(x)), where f gives a state's features, and W comes from the time and the views so far.

    If it `looks_around`, W f(x) also gives the weights of the `surroundings`, which add to the logits.
    """

    states: StateTower = struct.field(pytree_node=False)
    tower: ContextTower = struct.field(pytree_node=False)
    sees: bool = struct.field(pytree_node=False)
    """Whether it reads the game's `view`. If not, it goes by the time alone."""
    looks_around: bool = struct.field(pytree_node=False)
    params: Any
    """The weights of both towers."""
    constants: Any
    """Any other variables of the torso."""
    features: Array
    """[P, K, S]: f."""
    centre: Array
    """The mean of the views that it was trained on."""
    variance: Array
    batches: Array
    """The number of batches of views that those two stand for."""

    @classmethod
    def uniform(
        cls, game: Game, torso: nn.Module, watcher: Watcher, sees: bool, looks_around: bool, key: Array
    ) -> Self:
        # For the errors that it explains, such as a torso with dropout.
        jax.eval_shape(ActionScores(torso, dueling=False).first_variables, key, game.with_some_noise())
        (state_key, context_key), states, zero = jax.random.split(key), StateTower(torso), jnp.zeros((), int)
        constants = dict(states.init(state_key, game, zero, zero))
        features = states.table(constants, game)
        outputs = game.num_actions + looks_around * len(RANGES)
        tower = ContextTower(watcher.clone(leak=_LEAK), outputs, features.shape[1], game.periods)
        view = jnp.zeros(game.with_some_noise().view(features[:, 0]).shape if sees else 1)
        params = {
            "states": {"params": constants.pop("params")} if "params" in constants else {},
            "context": tower.init(context_key, watcher.first_hidden(), view, zero),
        }
        return cls(states, tower, sees, looks_around, params, constants, features, view, view, zero)

    def is_like(self, other: Any) -> bool:
        """Whether `other` differs only in what it has learnt."""
        own, others = (jax.tree.flatten(jax.tree.map(jnp.shape, policy)) for policy in (self, other))
        return own == others

    def holding(self, game: Game, params: Any) -> Self:
        return self.replace(
            params=params, features=self.states.table(self.constants | params["states"], game)
        )

    @property
    def watches(self) -> bool:
        return self.sees

    def first_memory(self, game: Any) -> Sight | None:
        if not self.tower.watcher.remembers:
            return None
        weights = jnp.zeros((self.tower.outputs, self.tower.features))
        shape = game.num_populations, len(RANGES), game.num_actions, game.num_states
        around = jnp.zeros(shape) if self.looks_around else None
        return Sight(self.tower.watcher.first_hidden(), jnp.zeros_like(self.centre), weights, around)

    def remember(self, game: Any, memory: Sight | None, t: Array, crowd: Any) -> Sight:
        made_for = (*self.features.shape[::2], self.tower.outputs - self.looks_around * len(RANGES))
        sizes = game.num_populations, game.num_states, game.num_actions
        game.require(sizes == made_for, f"P, S, A = {sizes}, but the policy was made for {made_for}")
        view = jnp.asarray(game.view(crowd), float) if self.sees else jnp.zeros(1)
        hidden = self.tower.watcher.first_hidden() if memory is None else memory.hidden
        hidden, weights = self._apply("__call__", hidden, self._standard(game, view), t)
        return Sight(hidden, view, weights, surroundings(game, t, crowd) if self.looks_around else None)

    def respond(self, game: Any, memory: Sight | None, t: Array, population: Array, state: Array) -> Array:
        sight = memory or self.remember(game, None, t, None)
        features, around = jax.tree.map(
            lambda table: table[population, ..., state][None, ..., None], (self.features, sight.around)
        )
        logits = sight._replace(around=around).logits(features).ravel()
        return within_horizon(game, self.tower.periods, t, chances(logits, game.legal(state), 0)[0])

    def probabilities(self, game: Any, t: Array, population: Array, state: Array) -> Array:
        if self.sees:
            return super().probabilities(game, t, population, state)
        return self.respond(game, None, t, population, state)

    def weights(self, game: Game, views: Array) -> Array:
        """[T, A + J, K]: what `remember` makes of `views` [T, features], with less work in the loop."""
        watch, first = partial(self._apply, "watch"), self.tower.watcher.first_hidden()
        history = self._standard(game, views), jnp.arange(len(views))
        if self.tower.watcher.remembers:
            _, contexts = jax.lax.scan(lambda hidden, now: watch(hidden, *now), first, history)
        else:
            _, contexts = jax.vmap(partial(watch, first))(*history)
        return jax.vmap(partial(self._apply, "weights"))(contexts)

    def used_to(self, views: Array) -> Self:
        """With one more batch of `views` [paths, T, features] in its mean and variance."""
        share = 1 / (self.batches + 1)
        centre = self.centre + share * (views.mean((0, 1)) - self.centre)
        variance = self.variance + share * (jnp.mean((views - centre) ** 2, (0, 1)) - self.variance)
        return self.replace(centre=centre, variance=variance, batches=self.batches + 1)

    def _apply(self, method: str, *inputs: Array) -> Any:
        return self.tower.apply(self.params["context"], *inputs, method=method)

    def _standard(self, game: Game, view: Array) -> Array:
        # A game's own view matters however little it varies, but most features of a whole crowd do not.
        # Beside the surroundings they start faint, or the network would learn its few starts by heart.
        floor = 1e-4 * self.centre**2 + 1e-6 if game.hides else 100 if self.looks_around else 0.1
        return (view - self.centre) * jax.lax.rsqrt(self.variance + floor)


def chances(logits: Array, legal: Array, axis: int) -> tuple[Array, Array]:
    """The softmax over the legal actions, with 0 for those past the cutoff, and the logits less the best."""
    gaps = below_best(mask(logits, legal), axis)
    return normalise(jnp.where(gaps < -CUTOFF, 0, jnp.exp(gaps)), axis), gaps
