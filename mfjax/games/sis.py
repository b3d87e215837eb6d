import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.games.rounding import RoundedGame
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
    """The share of the crowd that is infected at time 0."""
    infection_rate: float = real(default=0.81, low=0, high=1)
    """The risk of going out when everyone else is infected."""
    recovery_rate: float = real(default=0.3, low=0, high=1)
    """The probability of recovering in one step."""
    infection_cost: float = real(default=1.0)
    """The cost of a step spent infected."""
    distancing_cost: float = real(default=0.5)
    """The cost of a step spent at a distance."""

    num_states = num_actions = 2
    state_names, action_names = ("susceptible", "infected"), ("go out", "keep a distance")

    def initial_distribution(self) -> Array:
        return jnp.array([[1 - self.initial_infected, self.initial_infected]])

    def infection(self, state: Array, action: Array, prevalence: Array) -> Array:
        """The probability of being infected at the next step."""
        risk = jnp.where(action == DISTANCE, 0, self.infection_rate * prevalence)
        return jnp.where(state == INFECTED, 1 - self.recovery_rate, risk)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        prevalence = jnp.minimum(field.mu[0, INFECTED], 1)  # Rounding may put it just above.
        infected = self.infection(state, action, prevalence)
        return jnp.arange(2), jnp.stack([1 - infected, infected])

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return -self.infection_cost * state - self.distancing_cost * action


class SISEpidemic(RoundedGame, SIS):
    """`sis` without an end, in which agents choose a level of contact u from 0 to 1.

    Contact infects with probability infection_rate · u · μ(infected). r = distancing_cost · u −
    infection_cost · x, and the actions are evenly spaced values of u.

    Source: Bench-MFG's `sis_epidemic`. It rounds probabilities to hundredths.
    """

    horizon = None
    discount = 0.9
    action_names = None  # type: ignore[assignment]
    rounded: bool = False
    initial_infected: float = 0.5
    infection_rate: float = 0.8
    recovery_rate: float = 0.1
    infection_cost: float = 10.0
    distancing_cost: float = 1.0
    levels: int = count(default=5, low=2)
    """The number of levels of contact."""

    @property
    def num_actions(self) -> int:  # type: ignore[override]
        return self.levels

    def infection(self, state: Array, action: Array, prevalence: Array) -> Array:
        risk = self.infection_rate * action / (self.levels - 1) * prevalence
        return jnp.where(state == INFECTED, 1 - self.chance(self.recovery_rate), self.chance(risk))

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self.distancing_cost * action / (self.levels - 1) - self.infection_cost * state
