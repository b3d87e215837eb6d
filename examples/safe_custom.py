"""Your own environment and constraint: visitors on a ring who slow one another down, and a capped square."""

import jax
import jax.numpy as jnp
import tyro
from jax import Array

from mfjax import train
from mfjax.control import CustomEnvironment, Grid, MaxShare
from mfjax.solvers.safe import SafeUCRL

RING = Grid(30, periodic=True)


def drift(s: Array, mu: Array, a: Array) -> Array:
    density = mu[RING.cell(s)] * RING.cells
    return 0.2 * jnp.tanh(a) / (1 + density)


def reward(t: Array, s: Array, mu: Array, a: Array) -> Array:
    return -jnp.cos(2 * jnp.pi * s) - 0.1 * a**2


def main(quick: bool = False) -> None:
    """Learn under three caps at once, in one compiled program.

    Args:
        quick: A few episodes.
    """
    game = CustomEnvironment(RING, drift, reward, noise=0.05, horizon=20)
    square = RING.district(0.4, 0.6)

    def learn(cap: Array) -> dict[str, Array]:
        config = SafeUCRL(game, MaxShare(square, cap), episodes=8 if quick else 60, agents=5)
        return train(config, jax.random.key(0)).metrics

    caps = jnp.array([0.3, 0.4, 0.5])
    metrics = jax.vmap(learn)(caps)
    for cap, rewards, slacks in zip(caps, metrics["reward"], metrics["slack"], strict=True):
        print(f"cap {cap:.1f}: reward {rewards[-1]:.2f}, least slack in any episode {slacks.min():.3f}")


if __name__ == "__main__":
    tyro.cli(main)
