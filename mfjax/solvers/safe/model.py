"""The interface of a statistical model of the drift, and the data that it learns from."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
from flax import struct
from jax import Array

from mfjax.config import Config
from mfjax.control.environment import Environment
from mfjax.control.rollout import Rollout, Transitions
from mfjax.solvers.safe.features import crowd_features

Predictor = Callable[[Array, Array], tuple[Array, Array]]
"""(μ [S], actions [S, A]) ↦ the mean displacement and its epistemic deviation Σ, each [S, D]."""


class Experience(struct.PyTreeNode):
    """M observed moves."""

    cells: Array
    """[M]: where a move began."""
    crowd: Array
    """[M, C]: the `crowd_features` there."""
    actions: Array
    """[M, A]."""
    landings: Array
    """[M, D]."""

    @classmethod
    def of(cls, game: Environment, rollout: Rollout, moves: Transitions) -> Self:
        """The moves of one episode."""
        crowd = jax.vmap(lambda mu, cells: crowd_features(game.grid, mu).T[cells])(rollout.seen, moves.cells)
        steps = cls(moves.cells, crowd, moves.actions, moves.landings)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), steps)


class Model(Config, abc.ABC):
    """A belief about f(s, μ, a). It reads the environment's grid, limits and noise, never its drift."""

    @abc.abstractmethod
    def init(self, game: Environment, key: Array) -> Any:
        """The belief before any data, a pytree."""

    @abc.abstractmethod
    def fit(self, game: Environment, belief: Any, data: Experience, episodes: Array, key: Array) -> Any:
        """The belief given the first `episodes` rows of `data`, whose leading axis lists episodes."""

    @abc.abstractmethod
    def predictor(self, game: Environment, belief: Any) -> Predictor:
        """The mean and the uncertainty of the drift."""

    @abc.abstractmethod
    def draw(self, game: Environment, belief: Any, key: Array, count: int) -> Any:
        """Up to `count` plausible drifts: a pytree whose leading axis lists them."""

    @abc.abstractmethod
    def displacements(self, game: Environment, drawn: Any, mu: Array, actions: Array) -> Array:
        """[S, D]: one drawn drift at every centre, for `mu` [S] and `actions` [S, A]."""
