"""How an `Actor` takes a step of gradient descent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from mfjax.models import Simulator
from mfjax.parts.actor import Actor, Sight, at
from mfjax.parts.pacing import warm_then_falling
from mfjax.parts.q_settings import Optimizer
from mfjax.parts.scenes import over_steps


class Descent(NamedTuple):
    """Each population has an optimiser of its own, whose rate falls to 0 over `steps`."""

    optimizer: Optimizer | None
    """By default Adam with a short memory, as gradients may shrink by orders of magnitude."""
    learning_rate: Any
    steps: int
    power: int = 3

    @property
    def _built(self) -> Any:
        rate = warm_then_falling(self.learning_rate, self.steps, self.power)
        if self.optimizer is None:
            return optax.flatten(optax.adam(rate, b1=0.8, b2=0.95, eps=1e-12))
        return self.optimizer(rate) if callable(self.optimizer) else self.optimizer

    def first_state(self, actor: Actor) -> Any:
        return jax.vmap(self._built.init)(actor.params["params"])

    def step(
        self, loss: Callable[[Actor], tuple[Array, Array]], actor: Actor, state: Any
    ) -> tuple[Actor, Any]:
        """`loss` also gives the mean of the affine map's regressors, [times, P, regressors]."""

        def holding(params: Any) -> Actor:
            return actor.replace(params=actor.params | {"params": params})

        params = actor.params["params"]
        gradient, means = jax.grad(lambda params: loss(holding(params)), has_aux=True)(params)
        params, state = jax.vmap(self._step, (0, 0, 0, 1))(params, state, gradient, means)
        return holding(params), state

    def _step(self, params: Any, state: Any, gradient: Any, means: Array) -> tuple[Any, Any]:
        """The affine map turns about the mean, so that a wrong level does not disturb the slope."""
        if affine := "slope" in params:
            means = jnp.pad(means, ((0, len(params["slope"]) - len(means)), (0, 0)))[..., None]
            means = jnp.nan_to_num(means, posinf=0, neginf=0)
            gradient = gradient | {"slope": gradient["slope"] - means * gradient["level"][:, None]}
        updates, state = self._built.update(_direction(gradient), state, params)
        if affine:
            updates = updates | {"level": updates["level"] - jnp.sum(means * updates["slope"], 1)}
        return optax.apply_updates(params, updates), state


def summed_loss(game: Simulator, sights: Sight | None, steps: Any, loss: Callable) -> Callable:
    """For `Descent.step`: the sum of `loss(actor, memory, t, population, step)` in scenes with `sights`.

    `steps` [M, times, P, N, ...] has the field `states`.
    """

    def in_scene(actor: Actor, sights: Sight | None, steps: Any) -> tuple[Array, Array]:
        memories = actor.memories(sights)

        def of_step(t: Array, population: Array, step: Any) -> tuple[Array, Array]:
            regressors = actor.inputs(game, at(memories, t), population, step.states)[1]
            return loss(actor, at(memories, t), t, population, step), regressors

        return over_steps(of_step, steps)

    def total(actor: Actor) -> tuple[Array, Array]:
        losses, regressors = jax.vmap(in_scene, (None, 0, 0))(actor, sights, steps)
        return losses.sum(), regressors.mean((0, 3))

    return total


def _direction(gradient: Any) -> Any:
    """`gradient` scaled to length 1, whatever the unit of rewards, or 0 if it is not finite."""
    flat, unravel = ravel_pytree(gradient)
    flat /= jnp.abs(flat).max()  # Otherwise its square may overflow.
    length = jnp.linalg.norm(flat)
    return unravel(jnp.where(jnp.isfinite(length), flat / length, 0))
