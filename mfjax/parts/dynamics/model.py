"""The interface of a statistical model of the drift, and the data that it learns from."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mfjax.config import Config
from mfjax.models.control import ControlEnvironment
from mfjax.operators.cells import Grid
from mfjax.parts.dynamics.features import crowd_features

Predictor = Callable[[Array, Array, Array], tuple[Array, Array]]
"""(t, μ [S], actions [S, A]) ↦ the mean displacement and its epistemic deviation Σ, each [S, D]."""


class Observation(struct.PyTreeNode):
    """What an observer sees of one episode: the population, and the moves of N agents."""

    flow: Array
    """[T + 1, S]."""
    positions: Array
    """[T, N, D]: where each move began."""
    actions: Array
    """[T, N, A]."""
    landings: Array
    """[T, N, D]: where it ended. On a torus a landing may be wrapped."""


class Moves(struct.PyTreeNode):
    """M observed moves."""

    times: Array
    """[M]."""
    positions: Array
    """[M, D]."""
    crowd: Array
    """[M, C]: the `crowd_features` there."""
    actions: Array
    """[M, A]."""
    landings: Array
    """[M, D]."""


class Episode(struct.PyTreeNode):
    """An observation, and what the learner knows beside it."""

    observed: Observation
    seen: Array
    """[T, S]: μ_t after `carry`."""
    actions: Array | None
    """[T, S, A]: what the population played. None for a logged episode."""
    grain: Array
    """One agent's share of the population, 1/N. 0 if it is infinite."""

    def moves(self, grid: Grid) -> Moves:
        positions = self.observed.positions
        crowd = jax.vmap(lambda mu, x: crowd_features(grid, mu).T[grid.cell(x)])(self.seen, positions)
        times = jnp.broadcast_to(jnp.arange(len(positions))[:, None], positions.shape[:2])
        steps = Moves(times, positions, crowd, self.observed.actions, self.observed.landings)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), steps)


class Model(Config, abc.ABC):
    """A belief about f(t, s, μ, a). It reads the environment's grid, limits and noise, never its drift."""

    @abc.abstractmethod
    def init(self, game: ControlEnvironment, key: Array) -> Any:
        """The belief before any data, a pytree whose shapes never change."""

    @abc.abstractmethod
    def fit(self, game: ControlEnvironment, belief: Any, episode: Episode, key: Array) -> Any:
        """The belief after one more episode."""

    @abc.abstractmethod
    def predictor(self, game: ControlEnvironment, belief: Any) -> Predictor:
        """The mean and the uncertainty of the drift."""

    @abc.abstractmethod
    def draw(self, game: ControlEnvironment, belief: Any, key: Array, count: int) -> Any:
        """Up to `count` plausible drifts: a pytree whose leading axis lists them."""

    @abc.abstractmethod
    def displacements(
        self, game: ControlEnvironment, drawn: Any, t: Array, mu: Array, actions: Array
    ) -> Array:
        """[S, D]: one drawn drift at every centre, for `mu` [S] and `actions` [S, A]."""
