"""Proximal policy optimisation of agents in frozen scenes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.meanfield.sampling import Agents, appended
from mfjax.models import Game, Simulator
from mfjax.numerics import sum_backwards
from mfjax.parts.actor import Actor, Sight, at, surely
from mfjax.parts.descent import Descent, summed_loss
from mfjax.parts.scenes import Scene, over_scenes, over_steps
from mfjax.parts.tolls import moves_read_crowd, social_rewards
from mfjax.parts.units import Prior


class Critic(NamedTuple):
    network: Actor
    opt_state: Any
    unit: Array
    """[P]: the return that the network's value 1 stands for. It starts at 0, which means unknown."""


class Trainee(NamedTuple):
    actor: Actor
    opt_state: Any
    critic: Critic | None


class Batch(NamedTuple):
    """Explorers' steps, each [T + 1, P, N, twins, ...]. Nobody acts in the last, which is for the critic."""

    states: Any
    priors: Array
    choices: Array
    """What the actor chose: the mean of an action, or the log-probability of the action taken."""
    draws: Array
    """The standard normal noise on an action, or else its index."""
    advantages: Array
    targets: Array


class Proximal(NamedTuple):
    """Explorers sample episodes, and the actor climbs min(ϱ Â, clip(ϱ) Â), with ϱ = π / π_old.

    With listed actions, Â is the generalised advantage under a critic. With bounded ones, explorers come in
    twins, who have the same luck and opposite noise on their actions. Half the difference of their returns
    is then Â: what luck and the state contribute cancels, however small the noise.
    """

    game: Simulator
    descent: Descent
    explorers: int
    """The number of explorers of each population in each scene."""
    social: bool = False
    prior: Prior | None = None
    epochs: int = 1
    minibatches: int = 2
    clip: Any = 0.2
    trace_decay: Any = 0.8
    exploration: Any = 0.3

    @property
    def bounded(self) -> bool:
        return self.game.action_bounds is not None

    @property
    def critic_descent(self) -> Descent:
        return Descent(None, 0.01 if self.bounded else 0.005, self.descent.steps, power=1)

    @property
    def _weights(self) -> np.ndarray:
        """[T + 1, N]: what each pair of twins says of each time. It is 0 once they have stopped exploring.

        Noise on later actions blurs an advantage, so pairs stop at different times, and count for more the
        nearer they are to that.
        """
        periods, shares = self.game.periods, np.arange(self.explorers) * 0.618034 % 1
        left = np.minimum(np.ceil(1.4 * periods * (1 - shares)), periods) - np.arange(periods + 1)[:, None]
        return (left > 0) / (np.abs(left) / periods + 0.1)

    def start(self, actor: Actor, scenes: Scene, key: Array) -> Trainee:
        scene, critic = at(scenes, 0), None
        game = scene.of(self.game)
        if not self.bounded or (self.social and moves_read_crowd(game, scene)):
            watcher = actor.brain.watcher and actor.brain.watcher.clone(knows_time=True)
            brain = actor.brain.clone(outputs=1, watcher=watcher)
            network = Actor.new(brain, actor.units, game.before(0), at(scene.sights, 0), key)
            critic = Critic(
                network, self.critic_descent.first_state(network), jnp.zeros(game.num_populations)
            )
        return Trainee(actor, self.descent.first_state(actor), critic)

    def improve(self, trainee: Trainee, scenes: Scene, key: Array, progress: Array) -> Trainee:
        """One iteration, at a `progress` from 0 to 1."""
        heat = self.exploration * (jnp.maximum(1 - progress, 0.1) if self.bounded else (1 - progress) ** 2)
        batch = over_scenes(lambda *given: self._explore(trainee, heat, *given), self.game, scenes, key)
        spread, size = (jnp.sqrt(jnp.mean(x**2, (0, 1, 3, 4))) for x in (batch.advantages, batch.targets))
        batch = batch._replace(advantages=batch.advantages / jnp.where(spread > 0, spread, 1)[:, None, None])
        if (critic := trainee.critic) is not None:
            unit = jnp.where(critic.unit > 0, critic.unit + (size - critic.unit) / 50, size)
            trainee = trainee._replace(critic=critic._replace(unit=unit))
            batch = batch._replace(targets=batch.targets / jnp.where(unit > 0, unit, 1)[:, None, None])

        def fit(trainee: Trainee, index: Array) -> tuple[Trainee, None]:
            size = self.explorers // self.minibatches
            part = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, index * size, size, 3), batch)
            return self._fit(trainee, scenes.sights, part, heat), None

        return jax.lax.scan(fit, trainee, jnp.tile(jnp.arange(self.minibatches), self.epochs))[0]

    def _explore(self, trainee: Trainee, heat: Array, game: Simulator, scene: Scene, key: Array) -> Batch:
        actor, critic, (key, noise_key, toll_key) = trainee.actor, trainee.critic, jax.random.split(key, 3)
        memories = actor.memories(scene.sights)
        opinions = critic and critic.network.memories(scene.sights)

        def value(t: Array, population: Array, state: Any) -> Array:
            if critic is None:
                return jnp.zeros(())
            outputs = critic.network.outputs(game, at(opinions, t), t, population, state)
            return critic.unit[population] * outputs[0]

        if isinstance(game, Game) and game.num_states <= self.explorers:
            value = _looked_up(game, value)

        def behaviour(t: Array, population: Array, state: Any, noise: Any = None) -> tuple[Any, Any]:
            prior = jnp.zeros(()) if self.prior is None else self.prior(game, scene, t, population, state)
            choice = actor.choose(game, at(memories, t), t, population, state, prior)
            if actor.units.action is None:
                return jnp.exp(choice), (prior, choice)
            return surely(choice + heat * actor.units.action.unit[population] * noise), (prior, choice)

        def episodes(noise: Array | None) -> tuple[Any, ...]:
            walked, ending = Agents(game, self.explorers, scene.fields, nudges=noise).walk(behaviour, key)
            (priors, choices), draws = walked.notes, walked.actions if noise is None else noise
            if noise is None:
                choices = jnp.take_along_axis(choices, draws[..., None], -1)[..., 0]
            steps = walked.actions, priors, choices, draws
            actions, priors, choices, draws = appended(steps, at(steps, -1))
            states, rewards = appended((walked.states, walked.rewards), tuple(ending))
            if self.social:
                rewards = social_rewards(game, scene, states, actions, rewards, value, toll_key)
            values = over_steps(value, states)
            return states, priors, choices, draws, rewards, values

        noises = None
        if self.bounded:
            shape = (game.periods, game.num_populations, self.explorers, *game.action_range()[0].shape)
            exploring = (self._weights[:-1] > 0).reshape(game.periods, 1, -1, *[1] * (len(shape) - 3))
            noise = jnp.where(exploring, jax.random.normal(noise_key, shape), 0)
            noises = jnp.stack([noise, -noise])
        twins = jax.vmap(episodes, out_axes=3, axis_size=1 + self.bounded)
        states, priors, choices, draws, rewards, values = twins(noises)
        return Batch(states, priors, choices, draws, *self._advantages(_finite(rewards), values))

    def _advantages(self, rewards: Array, values: Array) -> tuple[Array, Array]:
        """And the critic's targets. All are [T + 1, P, N, twins], and leave out what everyone gets alike."""
        discount, decay = self.game.discount, 1.0 if self.bounded else self.trace_decay
        errors = rewards + discount * appended(values[1:], 0 * values[0]) - values

        def summed(errors: Array) -> Array:
            return sum_backwards(errors, jnp.full(len(errors), discount * decay))

        advantages = summed(errors - errors.mean((2, 3), keepdims=True))
        targets = advantages + values - values.mean((2, 3), keepdims=True)
        if self.bounded:
            apart = errors - errors.mean(3, keepdims=True)
            weighted = discount ** jnp.arange(len(apart))[:, None, None, None] * apart
            advantages = _unexplained(summed(apart), jnp.cumsum(weighted, 0) - weighted)
            advantages *= self._weights[:, None, :, None]
        return advantages.at[-1].set(0), targets

    def _fit(self, trainee: Trainee, sights: Sight | None, batch: Batch, heat: Array) -> Trainee:
        game, critic = self.game, trainee.critic

        def surrogate(actor: Actor, memory: Any, t: Array, population: Array, step: Batch) -> Array:
            choice = actor.choose(game, memory, t, population, step.states, step.priors)
            if actor.units.action is None:
                log_ratio = choice[step.draws] - step.choices
                bonus = -heat * jnp.sum(jnp.exp(choice) * choice)
            else:
                moved = (choice - step.choices) / (heat * actor.units.action.unit[population])
                log_ratio, bonus = jnp.sum(moved * (step.draws - moved / 2)), 0 * heat
            ratio = jnp.exp(jnp.minimum(log_ratio, 3))
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            gain = jnp.minimum(ratio * step.advantages, clipped * step.advantages) + bonus
            return jnp.where(t < game.periods, -gain, 0)

        def error(network: Actor, memory: Any, t: Array, population: Array, step: Batch) -> Array:
            return (network.outputs(game, memory, t, population, step.states)[0] - step.targets) ** 2

        steps = jax.tree.map(lambda x: x.reshape(*x.shape[:3], -1, *x.shape[5:]), batch)
        total = partial(summed_loss, game, sights, steps)
        actor, opt_state = self.descent.step(total(surrogate), trainee.actor, trainee.opt_state)
        if critic is not None:
            network, state = self.critic_descent.step(total(error), critic.network, critic.opt_state)
            critic = Critic(network, state, critic.unit)
        return Trainee(actor, opt_state, critic)


def _looked_up(game: Game, value: Callable) -> Callable:
    """`value(t, population, state)`, worked out once for each."""
    everywhere = jnp.tile(jnp.arange(game.num_states), (game.periods + 1, game.num_populations, 1))
    table = over_steps(value, everywhere)
    return lambda *situation: table[situation]


def _unexplained(future: Array, past: Array) -> Array:
    """What a regression on `past` leaves of `future`, both [T + 1, P, N, twins].

    Near an optimum, earlier noise trades the past for the future, and says nothing of the present action.
    """
    past /= jnp.abs(past).max((2, 3), keepdims=True) + jnp.finfo(past.dtype).tiny
    cross, square = (jnp.sum(x * past, (2, 3), keepdims=True) for x in (future, past))
    return future - past * cross / jnp.maximum(square, 1e-6)


def _finite(rewards: Array) -> Array:
    """[T + 1, P, N, twins], with −∞ replaced by a reward well below the population's worst."""
    where = jnp.isfinite(rewards)
    low = rewards.min((0, 2, 3), keepdims=True, where=where, initial=jnp.inf)
    high = rewards.max((0, 2, 3), keepdims=True, where=where, initial=-jnp.inf)
    gap = jnp.where(high > low, high - low, 1 + jnp.abs(low))
    return jnp.where(jnp.isneginf(rewards), low - len(rewards) ** 0.5 * gap, rewards)
