"""The least that a game can be: one agent's sampler."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.models.environment import Environment


class Simulator(Environment):
    """A game known only through samples. Every method is about one agent; `vmap` adds the rest.

    A state is any pytree. `field` is what `summarise` made of the crowd at time t.
    """

    horizon: int | None = count(default=10, optional=True)
    """T, the number of decisions. None makes the game stationary."""
    discount: float = real(default=1.0, above=0, high=1)
    """The reward of time t is weighted by discount^t. At 1, a stationary game pays the average reward."""

    @property
    @abc.abstractmethod
    def num_actions(self) -> int:
        """A. Actions are 0..A−1."""

    @abc.abstractmethod
    def reset(self, key: Array, population: Array) -> Any:
        """Draw a state at time 0."""

    @abc.abstractmethod
    def step(self, key: Array, t: Array, population: Array, state: Any, action: Array, field: Any) -> Any:
        """Draw the state at time t + 1."""

    @abc.abstractmethod
    def reward(self, t: Array, population: Array, state: Any, action: Array, field: Any) -> Array:
        """r_t, a scalar."""

    def terminal_reward(self, population: Array, state: Any, field: Any) -> Array:
        """g, paid at time T, when nobody acts."""
        return jnp.zeros(())

    def legal(self, state: Any) -> Array:
        """[A]: which actions are allowed."""
        return jnp.ones(self.num_actions, bool)

    @abc.abstractmethod
    def observe(self, state: Any) -> Array:
        """[features], of order 1: what a network sees of the state. Solvers add time and population."""

    @abc.abstractmethod
    def summarise(self, states: Any, actions: Array) -> Any:
        """The statistics that the rules read, from a crowd's states [P, N, ...] and actions [P, N]."""
