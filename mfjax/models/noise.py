"""Noise that strikes everyone at once, and that nobody's action moves."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import Config, array, is_traced, static
from mfjax.numerics import draw
from mfjax.operators.kernels import TOLERANCE


class CommonNoise(Config, abc.ABC):
    """A random process z_0, z_1, ... that strikes everyone at once, and that no action changes.

    A subclass gives `reset` and `step`. A value z is any pytree, and holds all that the process's future
    depends on.
    """

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """Draw the first value.

        Args:
            key: A JAX random key.

        Returns:
            The value z_0.
        """

    @abc.abstractmethod
    def step(self, key: Array, t: Array, z: Any) -> Any:
        """Draw the next value.

        Args:
            key: A JAX random key.
            t: The time, from 0 to T − 1.
            z: The value z_t.

        Returns:
            The value z_{t+1}, with the same shapes.
        """

    def observe(self, z: Any) -> Array:
        """Describe the noise to a network.

        Args:
            z: One value of the noise.

        Returns:
            A vector of features, each of order 1. By default it holds all the numbers in `z`.
        """
        return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(z)])

    def paths(self, key: Array, count: int, horizon: int) -> Any:
        """Draw whole paths of the noise.

        Args:
            key: A JAX random key.
            count: The number of paths.
            horizon: The game's horizon T.

        Returns:
            Draws of z_0..z_T, [count, horizon + 1, ...].
        """

        def path(keys: Array) -> Any:
            def advance(z: Any, t: Array) -> tuple[Any, Any]:
                return (self.step(keys[t + 1], t, z),) * 2

            first = self.reset(keys[0])
            return _prepended(first, jax.lax.scan(advance, first, jnp.arange(horizon))[1])

        return jax.vmap(path)(jax.random.split(key, (count, horizon + 1)))

    def checked_path(self, path: Any, horizon: int) -> Any:
        """A user's z_0..z_T as arrays. Raises unless it has the shapes that this noise draws."""
        drawn = jax.eval_shape(
            lambda: jax.tree.map(lambda x: x[0], self.paths(jax.random.key(0), 1, horizon))
        )
        wanted = jax.tree.map(lambda leaf: leaf.shape, drawn)
        try:
            path = jax.tree.map(lambda like, given: jnp.asarray(given, like.dtype), drawn, path)
        except (ValueError, TypeError) as error:
            raise ValueError(f"common must hold z_0..z_T, with shape {wanted}: {error}") from None
        if (found := jax.tree.map(jnp.shape, path)) != wanted:
            raise ValueError(f"common must hold z_0..z_T, with shape {wanted}, got {found}")
        return path


class MarkovNoise(CommonNoise):
    """Common noise that is a finite Markov chain, whose value z is an index from 0 to Z − 1."""

    initial: Array = array()
    """The probability of each first value, [Z]."""
    transition: Array = array()
    """The probabilities [Z, Z], or [T, Z, Z] if they change with time. Row z is for the value after z."""
    support: tuple[tuple[int, ...], ...] | None = static(default=None)
    """The flat indices of the entries of both tables that may be above 0. It follows from the tables."""

    def completions(self) -> dict[str, Any]:
        def possible(table: Array) -> tuple[int, ...]:
            return tuple(range(table.size) if is_traced(table) else np.flatnonzero(table).tolist())

        return {"support": (possible(self.initial), possible(self.transition))}

    def validate(self) -> None:
        first, later = np.shape(self.initial), np.shape(self.transition)
        fits = len(first) == 1 and len(later) in (2, 3) and later[-2:] == first * 2
        self.require(
            fits, f"initial and transition must be [Z] and [Z, Z] or [T, Z, Z], got {first}, {later}"
        )
        for name, table in {"initial": self.initial, "each row of transition": self.transition}.items():
            if not is_traced(table):
                valid = np.min(table, initial=0) >= 0 and np.all(np.abs(np.sum(table, -1) - 1) <= TOLERANCE)
                self.require(valid, "{} must be >= 0 and sum to 1, got sums {}", name, np.sum(table, -1))

    @property
    def size(self) -> int:
        """Z."""
        return len(self.initial)

    def odds(self, t: Array, z: Array) -> Array:
        """[Z]: the law of z_{t+1}."""
        table = jnp.asarray(self.transition)
        return table[z] if table.ndim == 2 else table[t, z]

    def possible(self, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """Which z_0 [Z] and which moves [T, Z, Z] can happen. It is known while a program compiles."""
        shapes = np.shape(self.initial), np.shape(self.transition)
        covered = len(shapes[1]) == 2 or shapes[1][0] == horizon
        self.require(covered, f"transition has {shapes[1][0]} times, but the game's horizon is {horizon}")
        first, later = (
            np.bincount(places, minlength=np.prod(shape)).reshape(shape) > 0
            for places, shape in zip(self.support or (), shapes, strict=True)
        )
        return first, np.broadcast_to(later, (horizon, self.size, self.size))

    def reset(self, key: Array) -> Array:
        return draw(jax.random.uniform(key), jnp.asarray(self.initial))

    def step(self, key: Array, t: Array, z: Array) -> Array:
        return draw(jax.random.uniform(key), self.odds(t, z))

    def observe(self, z: Array) -> Array:
        return jax.nn.one_hot(z, self.size)

    def paths(self, key: Array, count: int, horizon: int) -> Array:
        """Each path has the chain's law, and at each time the draws of all paths cover [0, 1) evenly."""
        self.possible(horizon)
        order, shift = jax.random.uniform(key, (2, horizon + 1, count))
        uniforms = jnp.minimum((order.argsort(-1) + shift) / count, 1 - jnp.finfo(shift.dtype).eps)

        def path(uniforms: Array) -> Array:
            def advance(z: Array, t: Array) -> tuple[Array, Array]:
                return (draw(uniforms[t + 1], self.odds(t, z)),) * 2

            first = draw(uniforms[0], jnp.asarray(self.initial))
            return _prepended(first, jax.lax.scan(advance, first, jnp.arange(horizon))[1])

        return jax.vmap(path, 1)(uniforms)

    def checked_path(self, path: Any, horizon: int) -> Array:
        if not is_traced(path) and not np.isin(path, np.arange(self.size)).all():
            raise ValueError(f"common must hold states of the chain, from 0 to {self.size - 1}, got {path}")
        return super().checked_path(path, horizon)


def _prepended(first: Any, later: Any) -> Any:
    return jax.tree.map(lambda head, tail: jnp.concatenate([jnp.asarray(head)[None], tail]), first, later)
