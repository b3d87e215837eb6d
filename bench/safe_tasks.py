"""The control tasks of the safe benchmarks, each an environment with its constraint."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.control import (
    ControlEnvironment,
    CustomEnvironment,
    Grid,
    MaxShare,
    MinEntropy,
    MinShare,
    Swarm,
    Vehicles,
)
from mfjax.trips import read_trips

Task = tuple[ControlEnvironment, Any]
_LINE = Grid(20)


def swarm() -> Task:
    return Swarm(), MinEntropy(0.95)


def city(trips: Path | None = None) -> tuple[Vehicles, MinEntropy]:
    """Manhattan from the headerless `trips` file that docs/trips.md names, or else the synthetic city."""
    demand = trips and read_trips(trips, 25, bounds=(-74.02, 40.70, -73.93, 40.82), columns=(3, 4, 5, 6))
    return Vehicles(demand), MinEntropy(0.85)


def _gathering(drift: Callable[[Array, Array, Array], Array]) -> Task:
    game = CustomEnvironment(_LINE, drift, lambda t, s, mu, a: -((s - 0.5) ** 2) - 0.01 * a**2, 0.03, 10)
    return game, MaxShare(_LINE.district(0.4, 0.6), 0.35)


def saturating_motor() -> Task:
    return _gathering(lambda s, mu, a: 0.1 * jnp.tanh(10 * a))


def speed_limit() -> Task:
    return _gathering(lambda s, mu, a: jnp.clip(0.5 * a, -0.1, 0.1))


def stampede() -> Task:
    return _gathering(
        lambda s, mu, a: 0.1 * a + 3 * jnp.maximum(mu[_LINE.cell(s)] - 0.07, 0) * jnp.sign(0.5 - s)
    )


def corridor() -> Task:
    """A crowd must pass a slow, capped stretch. It is learnt with 5 agents."""
    line = Grid(40)
    start = np.exp(-(((line.centres[:, 0] - 0.15) / 0.1) ** 2) / 2)

    def drift(s: Array, mu: Array, a: Array) -> Array:
        narrowing = 1 - 0.6 * jnp.exp(-(((s - 0.5) / 0.08) ** 2))
        return 0.1 * a * narrowing * jnp.maximum(1 - 4 * mu[line.cell(s)], 0.2)

    def reward(t: Array, s: Array, mu: Array, a: Array) -> Array:
        return -jnp.abs(s - 0.9) - 0.05 * a**2

    game = CustomEnvironment(line, drift, reward, noise=0.025, horizon=30, initial=start / start.sum())
    return game, MaxShare(line.district(0.42, 0.58), 0.25)


def herd() -> Task:
    """A ring where the action saturates, a crowd amplifies it, and agents attract one another."""
    ring = Grid(50, periodic=True)

    def drift(s: Array, mu: Array, a: Array) -> Array:
        attraction = jnp.sum(mu * jnp.sin(2 * np.pi * (ring.centres[:, 0] - s)))
        push = jnp.tanh(a / 3) * (1 + 50 * mu[ring.cell(s)])
        return 0.05 * push + 0.04 * attraction + 0.014 * jnp.sin(4 * np.pi * s)

    def reward(t: Array, s: Array, mu: Array, a: Array) -> Array:
        return 20 * jnp.sin(2 * np.pi * s) - a**2 / 2

    return CustomEnvironment(ring, drift, reward, noise=0.14, horizon=50, action_limit=7.0), MinEntropy(0.95)


def jam() -> Task:
    """A ring with little noise where a crowd slows its agents, and the best district is capped."""
    ring = Grid(50, periodic=True)

    def drift(s: Array, mu: Array, a: Array) -> Array:
        current = jnp.cos(2 * np.pi * s) * jnp.sum(mu * jnp.cos(2 * np.pi * ring.centres[:, 0]))
        return 0.2 * jnp.sin(np.pi * a / 2) / (1 + 50 * mu[ring.cell(s)]) + 0.01 * current

    def reward(t: Array, s: Array, mu: Array, a: Array) -> Array:
        return -jnp.cos(2 * np.pi * s) - 0.1 * a**2

    cap = MaxShare(ring.district(0.4, 0.6), 0.45)
    return CustomEnvironment(ring, drift, reward, noise=0.025, horizon=30), cap


def plaza() -> Task:
    """A walled square with a quadratic response, wind and flocking, under two constraints."""
    square = Grid(12, dimensions=2)

    def drift(s: Array, mu: Array, a: Array) -> Array:
        flocking = (mu @ square.centres - s) * jnp.tanh(144 * mu[square.cell(s)] - 1)
        return 0.15 * a * jnp.abs(a) * (1 + s[0] / 2) + 0.15 * flocking + 0.01 * jnp.sin(5 * s[::-1])

    def reward(t: Array, s: Array, mu: Array, a: Array) -> Array:
        return -jnp.sum((s - jnp.array([0.7, 0.3])) ** 2) - 0.01 * a @ a

    constraints = [MinEntropy(0.85), MinShare(square.district((0, 0), (0.4, 1)), 0.15)]
    return CustomEnvironment(square, drift, reward, noise=0.04, horizon=15), constraints
