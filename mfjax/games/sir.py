import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, is_traced, real
from mfjax.models.game import Game, MeanField

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)


class SIR(Game):
    """An epidemic among age groups, in which each person chooses every day whether to keep a distance.

    States are susceptible (0), infected (1) and recovered (2); actions are go out (0) and keep a distance
    (1). A person's activity is e(a) = 1 − protection · a. One of group i is infected with probability
    1 − exp(−transmission · e(a) · Σ_j contacts_ij E_j[e(a') · infected]).
    r = −infection_cost · infected − (distancing_cost − subsidy) · a.

    Source: Kermack and McKendrick's model, with choices. The default numbers are made up for illustration:
    they describe the young, adults and the old, in no real country and for no real disease.
    """

    state_names, action_names = ("susceptible", "infected", "recovered"), ("go out", "keep a distance")

    horizon: int = count(default=60)
    masses: Array = array(default=(0.25, 0.55, 0.2))
    """[P]: the size of each group."""
    contacts: Array = array(default=((8.0, 4.4, 0.8), (2.0, 8.0, 1.2), (1.0, 3.3, 3.0)))
    """[P, P]: how many people of group j one person of group i meets in a step, when all go out."""
    transmission: float = real(default=0.04, low=0)
    """The hazard of one meeting with an infected person."""
    recovery_rate: float = real(default=0.2, low=0, high=1)
    """The probability of recovering in one step."""
    protection: float = real(default=0.6, low=0, high=1)
    """The share of meetings that keeping a distance avoids."""
    initial_infected: Array | float = array(default=0.01)
    """One number or [P]: μ_0(infected). The rest are susceptible."""
    infection_cost: Array | float = array(default=(1.0, 2.0, 8.0))
    """One number or [P]: the cost of a step spent infected."""
    distancing_cost: Array | float = array(default=0.3)
    """One number or [P]: the cost of a step spent at a distance."""
    subsidy: Array | float = array(default=0.0)
    """One number or [P, 3], by group and state: the payment for a step spent at a distance."""

    num_states, num_actions = 3, 2

    def validate(self) -> None:
        self.require(np.ndim(self.masses) == 1 and len(self.masses), "masses must list the groups' sizes")
        groups = self.num_populations
        self.require_shape("contacts", (groups, groups))
        self.require_shape("subsidy", (), (groups, self.num_states))
        for name in ("initial_infected", "infection_cost", "distancing_cost"):
            self.require_shape(name, (), (groups,))
        for name, most in {"masses": np.inf, "contacts": np.inf, "initial_infected": 1}.items():
            if not is_traced(value := getattr(self, name)):
                self.require(
                    0 <= value.min() <= value.max() <= most,
                    "{} must lie in [0, {}], got {}",
                    name,
                    most,
                    value,
                )

    @property
    def num_populations(self) -> int:
        return len(self.masses)

    def _by_group(self, parameter: Array | float) -> Array:
        return jnp.broadcast_to(parameter, self.num_populations)

    def initial_distribution(self) -> Array:
        infected = self._by_group(self.initial_infected)
        return jnp.stack([1 - infected, infected, jnp.zeros_like(infected)], -1)

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        activity = 1 - self.protection * jnp.arange(2)
        infectious = jnp.sum(field.joint[:, INFECTED] * activity, -1)
        hazard = self.transmission * activity[action] * jnp.sum(self.contacts * infectious, -1)[population]
        moves_on = jnp.where(state == SUSCEPTIBLE, -jnp.expm1(-hazard), self.recovery_rate)
        return jnp.stack([state, jnp.minimum(state + 1, RECOVERED)]), jnp.stack([1 - moves_on, moves_on])

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        subsidy = jnp.broadcast_to(self.subsidy, (self.num_populations, self.num_states))[population, state]
        illness = self._by_group(self.infection_cost)[population] * (state == INFECTED)
        return -illness - (self._by_group(self.distancing_cost)[population] - subsidy) * action
