"""Transitions of agents who wait at a place, and then choose the next."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mfjax.numerics import total


class Countdown(NamedTuple):
    """A kernel on states place · W + w. An agent waits w more steps, or is new to the place if w = W − 1.

    Only newcomers and those whose wait is over are scattered. The rest shift by one, whatever their action.
    """

    waits: Array
    """[places, K]: the steps that a newcomer may have to wait, from 0 to W − 1."""
    odds: Array
    """[places, K]: their probabilities."""
    onward: Array
    """[P, A, places]: the next state of an agent whose wait is over."""

    def push(self, joint: Array) -> Array:
        by_place = joint.reshape(*self.onward.shape, -1)
        slots, new = by_place.shape[-1], by_place[..., -1]
        later = jnp.roll(jnp.where(self._counting(slots), total(joint, 1), 0), -1, -1)
        settled, odds = self._settling(slots)
        later = later.at[:, settled].add(total(new, 1)[..., None] * odds)
        return later.at[self._chosen].add(by_place[..., 0] + new * self._passing)

    def pull(self, values: Array) -> Array:
        slots = values.shape[-1] // len(self.waits)
        settled, odds = self._settling(slots)
        staying = jnp.where(self._counting(slots), jnp.roll(values, 1, -1), 0)
        staying = staying.at[:, slots - 1 :: slots].set(total(odds * values[:, settled], -1))
        leaving = jnp.zeros((len(self.waits), slots)).at[:, 0].set(1).at[:, -1].set(self._passing)
        return staying[:, None] + leaving.ravel() * jnp.repeat(values[self._chosen], slots, -1)

    def _counting(self, slots: int) -> Array:
        """[S]: the states that lead to the one before."""
        return jnp.tile(jnp.arange(slots) % (slots - 1) > 0, len(self.waits))

    def _settling(self, slots: int) -> tuple[Array, Array]:
        """The next states of a newcomer who has to wait, and their probabilities, each [places, K]."""
        states = slots * jnp.arange(len(self.waits))[:, None] + jnp.maximum(self.waits - 1, 0)
        return states, self.odds * (self.waits > 0)

    @property
    def _passing(self) -> Array:
        """[places]: the probability that a newcomer moves on at once."""
        return total(self.odds * (self.waits == 0), -1)

    @property
    def _chosen(self) -> tuple[Array, Array]:
        return jnp.arange(len(self.onward))[:, None, None], self.onward
