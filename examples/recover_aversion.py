"""Recover a crowd's aversion from the positions of its members, by gradients through the equilibrium."""

import jax
import jax.numpy as jnp
import optax
import tyro
from jax import Array

import mfjax

TEMPERATURE = 0.2


def main(aversion: float = 0.6, agents: int = 1_000_000, quick: bool = False) -> float:
    game = mfjax.make("crowd_1d", aversion=aversion)
    policy = mfjax.logit_equilibrium(game, TEMPERATURE)
    observed = mfjax.play(game, policy, jax.random.key(0), agents=agents).flow

    @jax.jit
    @jax.value_and_grad
    def misfit(log_aversion: Array) -> Array:
        guess = game.replace(aversion=jnp.exp(log_aversion))
        return jnp.sum((mfjax.flow(guess, mfjax.logit_equilibrium(guess, TEMPERATURE)) - observed) ** 2)

    steps = 80 if quick else 200
    optimizer, log_aversion = optax.adam(optax.cosine_decay_schedule(0.2, steps), b1=0.5), jnp.log(2.0)
    state = optimizer.init(log_aversion)
    for _ in range(steps):
        update, state = optimizer.update(misfit(log_aversion)[1], state)
        log_aversion += update
    found = float(jnp.exp(log_aversion))
    print(f"true aversion {aversion:g}, recovered {found:.4f}")
    return found


if __name__ == "__main__":
    tyro.cli(main)
