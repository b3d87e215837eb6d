"""Find tolls that make selfish drivers choose nearly what a planner would, on Braess's network."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import mfjax

# The routes top, bottom and zigzag, by the links that they use. A link takes free time + slope × load.
USES = np.array([[1, 1, 0, 0, 0], [0, 0, 1, 1, 0], [1, 0, 0, 1, 1]])
FREE_TIME, SLOPE = np.array([0, 1, 1, 0, 0]), np.array([1, 0, 0, 1, 0])


def with_tolls(tolls: Array) -> mfjax.Game:
    """`tolls` [links]. Shares sum to 1, so a fixed cost is a constant row of the matrix."""
    return mfjax.make("normal_form", matrix=-(USES * SLOPE) @ USES.T - (USES @ (FREE_TIME + tolls))[:, None])


def main(quick: bool = False) -> tuple[float, float]:
    roads, tolls = with_tolls(jnp.zeros(5)), jnp.zeros(5)

    @jax.jit
    @jax.grad
    def travel_time(tolls: Array) -> Array:
        """Tolls steer drivers, but are no loss to society."""
        return -mfjax.value(roads, mfjax.logit_equilibrium(with_tolls(tolls), temperature=0.02))[0]

    optimizer = optax.adam(0.02)
    state = optimizer.init(tolls)
    for _ in range(40 if quick else 200):
        update, state = optimizer.update(travel_time(tolls), state)
        tolls = jnp.maximum(tolls + update, 0)

    best = mfjax.train(mfjax.SocialOptimum(roads), jax.random.key(0)).metrics["welfare"][-1]
    before, after = (
        float(mfjax.value(roads, mfjax.solve(game).policy)[0] / best) for game in (roads, with_tolls(tolls))
    )
    print(f"tolls {np.round(tolls, 2)}: the price of anarchy falls from {before:.3f} to {after:.3f}")
    return before, after


if __name__ == "__main__":
    tyro.cli(main)
