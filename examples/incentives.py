"""Find what a government should pay people to keep their distance in an epidemic, by age and health."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import mfjax

WASTE = 0.2
"""What society loses in raising one unit of tax. The rest of a subsidy only changes hands."""


def main(quick: bool = False) -> tuple[float, float]:
    epidemic, steps = mfjax.make("sir", horizon=20 if quick else 60), 40 if quick else 100

    def social_cost(subsidy: Array, policy: Array) -> Array:
        """`subsidy` [P, 3] is by age group and state of health."""
        welfare = mfjax.welfare(epidemic, policy)
        spending = mfjax.welfare(epidemic.replace(subsidy=subsidy), policy) - welfare
        return WASTE * spending - welfare

    @jax.jit
    @jax.grad
    def gradient(subsidy: Array) -> Array:
        """It counts how everyone's behaviour answers the subsidy."""
        response = mfjax.logit_equilibrium(epidemic.replace(subsidy=subsidy), temperature=0.05)
        return social_cost(subsidy, response)

    optimizer = optax.adam(optax.linear_schedule(0.04, 0, steps), b1=0.5, b2=0.5)  # Gradients shrink fast.
    subsidy = nothing = jnp.zeros((3, 3))
    state = optimizer.init(subsidy)
    for _ in range(steps):
        update, state = optimizer.update(gradient(subsidy), state)
        subsidy = jnp.maximum(subsidy + update, 0)

    before, after = (
        float(social_cost(paid, mfjax.solve(epidemic.replace(subsidy=paid)).policy))
        for paid in (nothing, subsidy)
    )
    for group, row in zip(("young", "adults", "old"), np.asarray(subsidy), strict=True):
        print("{}: pay {:.2f} if susceptible, {:.2f} if infected, {:.2f} if recovered".format(group, *row))
    print(f"the cost to society falls from {before:.2f} to {after:.2f} a person")
    return before, after


if __name__ == "__main__":
    tyro.cli(main)
