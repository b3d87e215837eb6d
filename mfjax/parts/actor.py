"""The network of the solvers that learn from sampled agents. It serves as a policy, and as a critic."""

from functools import partial
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mfjax.config import saved
from mfjax.meanfield.policies import Policy, within_horizon
from mfjax.models import Game, Simulator
from mfjax.models.game import ramps
from mfjax.numerics import log_softmax, mask
from mfjax.parts.watcher import Watcher

_LEAK = 0.1


@saved
class Ruler(NamedTuple):
    centre: Array
    unit: Array

    def measure(self, value: Array) -> Array:
        return (value - self.centre) / self.unit


@saved
class Units(NamedTuple):
    """What makes a game's numbers of order 1. Each array starts with the axis of populations."""

    action: Ruler | None
    features: Ruler
    """The scale of what `observe` gives, over all times."""
    spread: Array
    """How far features lie apart within one crowd at one time."""
    view: Ruler | None


class Sight(NamedTuple):
    """What a network is shown of the crowd at one time."""

    view: Array
    centres: Array | None
    """[P, features]: the mean of `observe`, unless it is hidden or states are listed."""


class Memory(NamedTuple):
    """Each array starts with the axis of populations."""

    hidden: Array
    context: Array
    sight: Sight
    """With the view in its units."""


@saved
class Brain(nn.Module):
    """One population's network. Its outputs start at 0.

    Beside the torso lies an affine map for each time. It holds what is linear in a solution to more digits
    than a torso would, and leaves the torso the rest.
    """

    torso: nn.Module
    outputs: int
    periods: int
    watcher: Watcher | None
    context: int
    affine: bool

    @property
    def knows_time(self) -> bool:
        return self.watcher is None or self.watcher.knows_time

    @nn.compact
    def watch(self, hidden: Array, view: Array, t: Array) -> tuple[Array, Array]:
        assert self.watcher is not None
        hidden, context = self.watcher(hidden, view, t, self.periods)
        return hidden, nn.Dense(self.context, param_dtype=view.dtype, name="context")(context)

    @nn.compact
    def __call__(self, t: Array, features: Array, regressors: Array) -> Array:
        """[outputs]. The torso reads `features`, and the affine map `regressors`."""
        clock = [ramps(t, self.periods, 8 if self.affine else 32)] * self.knows_time
        hidden, zeros = self.torso(jnp.concatenate([features, *clock])), nn.initializers.zeros
        head = nn.Dense(self.outputs, kernel_init=zeros, param_dtype=hidden.dtype, name="head")
        if not (self.affine and self.knows_time):
            return head(hidden)
        level = self.param("level", zeros, (self.periods + 1, self.outputs), hidden.dtype)
        slope = self.param("slope", zeros, (self.periods + 1, len(regressors), self.outputs), hidden.dtype)
        # The factors set how fast each part learns.
        affine = level[t] + jnp.sum(regressors[:, None] * slope[t], 0)
        return 3 * affine + head(hidden) / len(hidden) ** 0.5


def look(game: Simulator, crowd: Any, fully: bool = False) -> Sight:
    """`crowd` as in `Simulator.view`. To look `fully` is to see what the game hides."""
    view = Simulator.view(game, crowd) if fully else game.view(crowd)
    if isinstance(game, Game) or (game.hides and not fully):
        return Sight(jnp.asarray(view, float), None)
    return Sight(view, jax.vmap(jax.vmap(game.observe))(crowd).astype(float).mean(1))


@saved
class Actor(Policy):
    """A network for each population. Under `action_bounds` it acts without noise."""

    brain: Brain = struct.field(pytree_node=False)
    params: Any
    """[P, ...]: the variables of `brain`."""
    units: Units

    @classmethod
    def new(cls, brain: Brain, units: Units, game: Simulator, sight: Sight | None, key: Array) -> Self:
        """`sight` is any that it might be shown."""
        zero, keys = jnp.zeros((), int), jax.random.split(key, game.num_populations)
        actor, memory, watching = cls(brain, None, units), None, {}
        if brain.watcher is not None and sight is not None:
            seeing = brain.watcher.first_hidden(), sight.view, zero
            watching = jax.vmap(lambda key: brain.init(key, *seeing, method=brain.watch))(keys)["params"]
            memory = actor.replace(params={"params": watching}).recall(None, zero, sight)
        inputs = actor.inputs(game, memory, zero, game.reset(key, zero))
        variables: Any = jax.vmap(lambda key: brain.init(key, zero, *inputs))(keys)
        return actor.replace(params=variables | {"params": variables["params"] | watching})

    @property
    def watches(self) -> bool:
        return self.brain.watcher is not None

    def first_memory(self, game: Simulator) -> Memory | None:
        if self.brain.watcher is None or self.units.view is None or not self.brain.watcher.remembers:
            return None
        hidden = jnp.tile(self.brain.watcher.first_hidden(), (game.num_populations, 1))
        centres = None if isinstance(game, Game) or game.hides else jnp.zeros_like(self.units.spread)
        sight = Sight(jnp.zeros_like(self.units.view.unit), centres)
        return Memory(hidden, jnp.zeros((len(hidden), self.brain.context)), sight)

    def remember(self, game: Simulator, memory: Memory | None, t: Array, crowd: Any) -> Memory | None:
        return self.recall(memory, t, look(game, crowd)) if self.watches else None

    def recall(self, memory: Memory | None, t: Array, sight: Sight) -> Memory:
        """The memory after `sight`. None stands for no past."""
        assert self.brain.watcher is not None and self.units.view is not None
        view = self.units.view.measure(sight.view)
        first = jnp.tile(self.brain.watcher.first_hidden(), (len(view), 1))
        watch: Any = jax.vmap(partial(self.brain.apply, t=t, method="watch"))
        hidden, context = watch(self.params, first if memory is None else memory.hidden, _tamed(view))
        return Memory(hidden, context, Sight(view, sight.centres))

    def memories(self, sights: Sight | None) -> Memory | None:
        """[T + 1, ...]: what it remembers along `sights` [T + 1, ...]."""
        if sights is None or not self.watches:
            return None

        def step(memory: Memory, now: tuple[Array, Sight]) -> tuple[Memory, Memory]:
            return (self.recall(memory, *now),) * 2

        times = jnp.arange(len(sights.view))
        first = jax.eval_shape(self.recall, None, times[0], at(sights, 0))
        return jax.lax.scan(step, jax.tree.map(jnp.zeros_like, first), (times, sights))[1]

    def inputs(self, game: Simulator, memory: Any, population: Array, state: Any) -> tuple[Array, Array]:
        """What the torso reads, and what the affine map does."""
        units, memory = _of(population, (self.units, memory))
        seen = jnp.asarray(game.observe(state), float)
        centred = memory is not None and memory.sight.centres is not None
        own = (seen - (memory.sight.centres if centred else units.features.centre)) / units.spread
        features = _tamed(jnp.concatenate([units.features.measure(seen), *[own] * centred]))
        if memory is not None:
            features = jnp.concatenate([features, memory.context])
            own = jnp.concatenate([own, memory.sight.view])
        return features, own * min(1, 4 / len(own))  # Or many slopes would jointly take too long a step.

    def outputs(self, game: Simulator, memory: Any, t: Array, population: Array, state: Any) -> Array:
        """[outputs]."""
        inputs = self.inputs(game, memory, population, state)
        return jnp.asarray(self.brain.apply(_of(population, self.params), t, *inputs))

    def choose(
        self, game: Simulator, memory: Any, t: Array, population: Array, state: Any, prior: Any = 0.0
    ) -> Array:
        """An action within the bounds, or else log-probabilities [A]. The outputs are added to `prior`."""
        outputs = self.outputs(game, memory, t, population, state)
        if self.units.action is None:
            return log_softmax(mask(prior + outputs, jnp.asarray(game.legal(state)) != 0), 0)
        centre, unit = _of(population, self.units.action)
        return confine(prior + centre + unit * outputs.reshape(unit.shape), *game.action_range(), unit)

    def respond(self, game: Simulator, memory: Any, t: Array, population: Array, state: Any) -> Any:
        game.require(memory is not None or not self.watches, "this policy reads the crowd: use mfjax.play")
        chosen = self.choose(game, memory, t, population, state)
        chosen = within_horizon(game, self.brain.periods, t, chosen)
        return jnp.exp(chosen) if self.units.action is None else surely(chosen)

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Any:
        return self.respond(game, None, t, population, state)

    distribution = probabilities


def new_actor(
    game: Simulator, torso: nn.Module, watcher: Watcher | None, units: Units, sight: Sight | None, key: Array
) -> Actor:
    """A policy for `game`, which is along any path. It starts uniform, or at the centre of `units.action`."""
    bounded = game.action_bounds is not None
    outputs = game.action_range()[0].size if bounded else game.num_actions
    brain = Brain(torso, outputs, game.periods, watcher, context=8 if bounded else 32, affine=bounded)
    return Actor.new(brain, units, game.before(0), sight, key)


def surely(action: Array) -> Any:
    """The distribution that always gives `action`."""
    import distrax

    return distrax.Independent(distrax.Deterministic(action), action.ndim)


def at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], tree)


def _of(population: Array, tree: Any) -> Any:
    return at(tree, population if len(jax.tree.leaves(tree)[0]) > 1 else 0)


def _tamed(features: Array) -> Array:
    """Nearly the same, but within ±8. A feature may leave the range in which it was first seen."""
    return features * jax.lax.rsqrt(1 + (features / 8) ** 2)


@jax.custom_vjp
def confine(action: Array, low: Array, high: Array, unit: Array) -> Array:
    """A clip that cannot trap a learner.

    Beyond a bound, a little of the gradient leaks through, and a pull holds `action` within a `unit` of it.
    """
    return jnp.clip(action, low, high)


def _confine(action: Array, low: Array, high: Array, unit: Array) -> tuple[Array, Array]:
    confined = jnp.clip(action, low, high)
    return confined, (action - confined) / unit


def _leak(excess: Array, loss_slope: Array) -> tuple[Array, None, None, None]:
    slope = jnp.where(jnp.isfinite(loss_slope), loss_slope, 0)  # As that of log(a) at a bound of 0.
    pull = jnp.abs(slope) * jnp.clip(excess, -2, 2)
    return jnp.where(excess == 0, slope, _LEAK * (slope + pull)), None, None, None


confine.defvjp(_confine, _leak)
