"""A stationary game, seen for a finite time."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from mfjax.config import array, count
from mfjax.models.game import Game, MeanField
from mfjax.numerics import largest, mask
from mfjax.operators.kernels import Kernel


class Transition(Game):
    """The rules of `after`, from a given law to given values. See `mfjax.transition`."""

    horizon: int = count(default=100)
    after: Game = None  # type: ignore[assignment]
    initial: Array = array(default=None)
    """[P, S]: μ_0."""
    final_values: Array = array(default=None)
    """[P, S]: what each state is worth at time T + 1."""
    final_policy: Array = array(default=None)
    """[P, S, A]: how the others act at time T."""

    def validate(self) -> None:
        shape = (self.num_populations, self.num_states)
        self.require_distribution("initial", self.initial, shape)
        self.require_shape("final_values", shape)
        self.require_shape("final_policy", (*shape, self.num_actions))

    @property
    def masses(self) -> Any:  # type: ignore[override]
        return self.after.masses

    @property
    def num_populations(self) -> int:
        return self.after.num_populations

    @property
    def num_states(self) -> int:
        return self.after.num_states

    @property
    def num_actions(self) -> int:
        return self.after.num_actions

    @property
    def layout(self) -> tuple[int, ...]:
        return self.after.layout

    def scene(self) -> dict[str, Any]:
        return self.after.scene()

    def without_jumps(self) -> Self:
        return self.replace(after=self.after.without_jumps())

    def initial_distribution(self) -> Array:
        return jnp.asarray(self.initial)

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return self.terminal_table(field)[population, state]

    def terminal_table(self, field: MeanField) -> Array:
        """One more best choice in the crowd of time T. Values that ignored it would leave that crowd open."""
        t, field = jnp.zeros((), int), MeanField(field.mu, field.mu[..., None] * self.final_policy)
        q = self.reward_table(t, field) + self.kernel(t, field).pull(
            self.discount * jnp.asarray(self.final_values)
        )
        return largest(mask(q, self.legal_table()), -2)

    def observe(self, state: Array) -> Array:
        return self.after.observe(state)

    def legal(self, state: Array) -> Array:
        return self.after.legal(state)

    def legal_table(self) -> Array:
        return self.after.legal_table()

    # A stationary game's rules are always given time 0.

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self.after.reward(jnp.zeros((), int), population, state, action, field)

    def reward_table(self, t: Array, field: MeanField) -> Array:
        return self.after.reward_table(jnp.zeros((), int), field)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return self.after.outcomes(jnp.zeros((), int), population, state, action, field)

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        return self.after.kernel(jnp.zeros((), int), field)
