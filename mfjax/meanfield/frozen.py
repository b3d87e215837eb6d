"""One agent's decision problem in a crowd that does not change. Policies are [P, A, S]."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.rules import finite_rewards, kernels, start
from mfjax.models import Game, MeanField
from mfjax.numerics import first_best, normalise
from mfjax.operators.chains import Chain, Matrix, Steps
from mfjax.operators.kernels import Dense, Kernel, Sparse

_FEW_STATES = 300


def now() -> Array:
    """The time that a stationary game's rules are given."""
    return jnp.zeros((), int)


class Frozen(NamedTuple):
    """The decision problem of one agent in a crowd that does not change."""

    game: Game
    field: MeanField
    kernel: Kernel
    rewards: Array
    """[P, A, S]."""

    @classmethod
    def at(cls, game: Game, field: MeanField) -> "Frozen":
        rewards = jnp.where(game.legal_table(), finite_rewards(game, now(), field), 0)
        return cls(game, field, kernels(game)(now(), field), rewards)

    @property
    def is_small(self) -> bool:
        return isinstance(self.kernel, Dense) or self.game.num_states <= _FEW_STATES

    def chain(self, policy: Array) -> Chain:
        """The chain of an agent who follows `policy`."""
        return self.matrix(policy) if self.is_small else Steps(self.kernel, policy)

    def matrix(self, policy: Array) -> Matrix:
        game, kernel = self.game, self.kernel
        if not isinstance(kernel, Dense | Sparse):
            kernel = Sparse.of(*game.outcome_table(now(), self.field), game.legal_table())
        return Matrix(kernel.under(policy))

    def pure_chain(self, actions: Array) -> Chain:
        """The chain of an agent who takes `actions` [P, S]."""
        if self.is_small:
            return self.chain(jax.nn.one_hot(actions, self.game.num_actions, axis=-2))
        return self._short_steps(actions[:, None], jnp.ones_like(actions[:, None], float))

    def _short_steps(self, actions: Array, chances: Array) -> Chain:
        """From a few `actions` [P, J, S] and their `chances`, so that a step reads no other's outcomes."""

        def outcomes(population: Array, state: Array, action: Array) -> Any:
            return tuple(map(jnp.asarray, self.game.outcomes(now(), population, state, action, self.field)))

        over_actions = jax.vmap(jax.vmap(outcomes, (None, 0, 0), -1), (None, None, 0), -2)
        populations, states = map(jnp.arange, self.field.mu.shape)
        successors, odds = jax.vmap(over_actions, (0, None, 0), -3)(populations, states, actions)
        return Steps(Sparse.of(successors, odds, chances > 0), chances)

    def law(self, policy: Array) -> Array:
        """The long-run law of an agent who follows `policy` from the initial distribution."""

        def by_all_actions() -> Array:
            return self.chain(policy).law(start(self.game))

        if self.is_small or self.game.num_actions < 10:
            return by_all_actions()
        # Equilibria among many actions mostly mix two at most.
        actions = jnp.stack(
            [first_best(jnp.sign(policy), -2), -1 - first_best(jnp.sign(policy[:, ::-1]), -2)], 1
        )
        actions %= self.game.num_actions
        chances = normalise(jnp.take_along_axis(policy, actions, 1), 1)
        few = jnp.all(jnp.sum(policy != 0, -2) <= 2)
        return jax.lax.cond(
            few, lambda: self._short_steps(actions, chances).law(start(self.game)), by_all_actions
        )
