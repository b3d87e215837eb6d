import jax.numpy as jnp
from jax import Array

from mfjax.config import real
from mfjax.models.game import Game, MeanField

INFECTED = DISTANCE = 1


class SIS(Game):
    """An epidemic: go out and risk infection, or pay to keep a distance.

    States are susceptible (0) and infected (1); actions are go out (0) and keep a distance (1). Going out
    infects with probability infection_rate · μ_t(infected). r = −infection_cost · x − distancing_cost · a.

    Source: Cui and Koeppl (AISTATS 2021), as in MFGLib, whose T = 50 is horizon 51.
    """

    horizon = 50
    initial_infected: float = real(default=0.6, low=0, high=1)
    """μ_0(infected)."""
    infection_rate: float = real(default=0.81, low=0, high=1)
    """The risk of going out when everyone else is infected."""
    recovery_rate: float = real(default=0.3, low=0, high=1)
    """The probability of recovering in one step."""
    infection_cost: float = real(default=1.0)
    """The cost of a step spent infected."""
    distancing_cost: float = real(default=0.5)
    """The cost of a step spent at a distance."""

    num_states = num_actions = 2

    def initial_distribution(self) -> Array:
        return jnp.array([[1 - self.initial_infected, self.initial_infected]])

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        prevalence = jnp.minimum(field.mu[0, INFECTED], 1)  # Rounding may put it just above.
        risk = jnp.where(action == DISTANCE, 0, self.infection_rate * prevalence)
        infected = jnp.where(state == INFECTED, 1 - self.recovery_rate, risk)
        return jnp.arange(2), jnp.stack([1 - infected, infected])

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return -self.infection_cost * state - self.distancing_cost * action
