import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, real
from mfjax.models.game import Game, MeanField, given_or, surprisal


class Garnet(Game):
    """A random monotone game: sparse random transitions and rewards, and an aversion to crowds.

    r = R(x, a) − aversion · log μ_t(x). Each (x, a) has `branching` successors drawn with replacement, with
    probabilities uniform on the simplex. R is uniform on [0, 1] with probability `reward_density`, else 0.

    Source: OpenSpiel's `mfg_garnet`, which draws other tables from the same seed.
    """

    size: int = count(default=10)
    """The number of states."""
    actions: int = count(default=3)
    """The number of actions."""
    branching: int = count(default=3)
    """The number of successors."""
    reward_density: float = real(default=1.0, low=0, high=1)
    """The share of rewards that are not 0."""
    aversion: float = real(default=1.0)
    """The weight of −log μ."""
    seed: int = count(default=0, low=0)
    """The seed that draws the tables that are not given."""
    successors: Array | None = array(default=None)
    """[S, A, branching]: the states that each state and action may lead to."""
    probabilities: Array | None = array(default=None)
    """[S, A, branching]: the probability of each of those successors."""
    rewards: Array | None = array(default=None)
    """[S, A] or [T, S, A]: the rewards R."""

    def validate(self) -> None:
        shape = (self.size, self.actions)
        self.require_shape("successors", (*shape, self.branching))
        self.require_shape("probabilities", (*shape, self.branching))
        self.require_shape("rewards", shape, (self.periods, *shape))

    @property
    def num_states(self) -> int:
        return self.size

    @property
    def num_actions(self) -> int:
        return self.actions

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        random, shape = np.random.RandomState([self.seed, 0]), (self.size, self.actions)
        successors = random.randint(self.size, size=(*shape, self.branching))
        probabilities = random.dirichlet(np.ones(self.branching), shape)
        return (
            given_or(self.successors, successors).astype(int)[state, action],
            given_or(self.probabilities, probabilities)[state, action],
        )

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        sizes, lots = np.random.RandomState([self.seed, 1]).uniform(size=(2, self.size, self.actions))
        rewards = given_or(self.rewards, jnp.where(lots < self.reward_density, sizes, 0))
        now = rewards[t] if rewards.ndim == 3 else rewards
        return now[state, action] + self.aversion * surprisal(field.mu[0, state])
