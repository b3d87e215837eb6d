"""A new game in a few lines, solved by an exact solver and by a deep one."""

import jax
import jax.numpy as jnp
import tyro
from jax import Array

import mfjax
from mfjax.config import real


class Commute(mfjax.Game):
    """Ten stops to work. Walk, or ride a bus that breaks down more often the more people are on it."""

    fare: float = real(default=0.3, low=0)
    num_states, num_actions = 10, 2

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: mfjax.MeanField
    ) -> tuple:
        delayed = 0.9 * field.joint[0, :, 1].sum()
        ahead = jnp.minimum(state + jnp.where(action == 1, 3, 1), 9)
        return jnp.stack([state, ahead]), jnp.stack([delayed * action, 1 - delayed * action])

    def reward(
        self, t: Array, population: Array, state: Array, action: Array, field: mfjax.MeanField
    ) -> Array:
        return -1.0 * (state < 9) - self.fare * action


def main(quick: bool = False) -> None:
    game = Commute(horizon=8, discount=0.95)
    exact = mfjax.solve(game)
    print(f"solve: exploitability {exact.metrics['exploitability'][-1]:.2g}, converged: {exact.converged}")
    deep = mfjax.train(mfjax.DMOMD(game, iterations=50 if quick else 500), jax.random.key(0))
    print(f"D-MOMD: exploitability {deep.metrics['exploitability'][-1]:.2g}")


if __name__ == "__main__":
    tyro.cli(main)
