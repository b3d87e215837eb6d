from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real, saved
from mfjax.models.simulator import Simulator


class Bird(NamedTuple):
    position: Array
    """[2], on the unit torus."""
    velocity: Array
    """[2], within ±1."""


@saved
class Flock(NamedTuple):
    """Kernel estimates on a grid [y, x]."""

    density: Array
    """[cells, cells], with mean 1."""
    velocity: Array
    """[cells, cells, 2]: the mean velocity nearby."""


class Flocking(Simulator):
    """Birds on a torus match their neighbours' velocity and keep their distance. A simulator.

    The nine actions accelerate by −1, 0 or 1 on each axis: x' = x + v Δ and v' = v + a Δ + σ √Δ ξ, within ±1.
    r = −Δ (alignment · ‖v − v̄_t(x)‖² + effort · ‖a‖² + aversion · density_t(x)). Positions and velocities
    start uniform, the velocities shifted by `wind` along x. Neighbours are weighted by a kernel on a grid,
    so the cost is linear in the number of birds.

    Source: our own model, with a Cucker–Smale reward.
    """

    horizon: int = count(default=20)
    dt: float = real(default=0.2, above=0)
    """Δ, the length of a step."""
    volatility: float = real(default=0.1, low=0)
    """σ, the size of the noise in a bird's velocity."""
    alignment: float = real(default=2.0)
    """The cost of differing from the neighbours."""
    effort: float = real(default=0.1)
    """The cost of accelerating."""
    aversion: float = real(default=0.2)
    """The cost of density."""
    wind: float = real(default=0.3, low=-0.5, high=0.5)
    """The mean first velocity along x."""
    radius: float = real(default=0.2, above=0)
    """The width of the neighbourhood."""
    cells: int = count(default=8)
    """The side of the kernel's grid."""

    num_actions = 9

    def acceleration(self, action: Array) -> Array:
        return jnp.stack([action % 3, action // 3]) - 1.0

    def cell(self, position: Array) -> tuple[Array, Array]:
        """(y, x) of `position` [..., 2]."""
        index = (position * self.cells).astype(int) % self.cells
        return index[..., 1], index[..., 0]

    def reset(self, key: Array, population: Array) -> Bird:
        position, velocity = jax.random.uniform(key, (2, 2))
        return Bird(position, velocity - 0.5 + jnp.array([self.wind, 0]))

    def step(self, key: Array, t: Array, population: Array, state: Bird, action: Array, field: Flock) -> Bird:
        noise = self.volatility * jnp.sqrt(self.dt) * jax.random.normal(key, (2,))
        push = self.acceleration(action) * self.dt + noise
        return Bird((state.position + state.velocity * self.dt) % 1, jnp.clip(state.velocity + push, -1, 1))

    def reward(self, t: Array, population: Array, state: Bird, action: Array, field: Flock) -> Array:
        here = self.cell(state.position)
        mismatch = jnp.sum((state.velocity - field.velocity[here]) ** 2)
        push = jnp.sum(self.acceleration(action) ** 2)
        cost = self.alignment * mismatch + self.effort * push + self.aversion * field.density[here]
        return -self.dt * cost

    def observe(self, state: Bird) -> Array:
        angle = 2 * jnp.pi * state.position
        return jnp.concatenate([jnp.cos(angle) / 2, jnp.sin(angle) / 2, 3 * state.velocity])

    def summarise(self, states: Bird, actions: Array) -> Flock:
        carried = jnp.pad(states.velocity[0], ((0, 0), (1, 0)), constant_values=1)
        sums = jnp.zeros((self.cells, self.cells, 3)).at[self.cell(states.position[0])].add(carried)
        turns = 2 * jnp.pi * (jnp.arange(self.cells) - jnp.arange(self.cells)[:, None]) / self.cells
        kernel = jax.nn.softmax(jnp.cos(turns) / (2 * jnp.pi * self.radius) ** 2)
        nearby = jnp.einsum("ab,cd,bdk->ack", kernel, kernel, sums / len(carried), precision="highest")
        return Flock(nearby[..., 0] * self.cells**2, nearby[..., 1:] / jnp.maximum(nearby[..., :1], 1e-12))
