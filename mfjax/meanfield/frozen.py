"""One agent's decision problem in a crowd that does not change. Policies are [P, A, S]."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.barriers import only_if
from mfjax.indexing import strictly
from mfjax.meanfield.rules import finite_rewards, kernels, start
from mfjax.models import Game, MeanField
from mfjax.numerics import normalise
from mfjax.operators.chains import LONGEST, ROUND, Chain, Matrix, Steps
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

    @property
    def fits_matrix(self) -> bool:
        return self.game.num_populations * self.game.num_states**2 <= 4096**2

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

        rule = outcomes if self.game.is_built_in else strictly(outcomes, self.field.joint.shape)
        over_actions = jax.vmap(jax.vmap(rule, (None, 0, 0), -1), (None, None, 0), -2)
        populations, states = map(jnp.arange, self.field.mu.shape)
        successors, odds = jax.vmap(over_actions, (0, None, 0), -3)(populations, states, actions)
        return Steps(Sparse.of(successors, odds, chances > 0), chances)

    def law(self, policy: Array) -> Array:
        """The long-run law of an agent who follows `policy` from the initial distribution."""
        origin = start(self.game)
        if self.is_small:
            return self.matrix(policy).law(origin)
        by_steps, tilt = self._law_by_steps(policy), np.random.default_rng(0).random(origin.shape) ** 30
        if not self.fits_matrix:
            return by_steps(origin)

        def settle(origin: Array, _: None) -> tuple[Array, Array]:
            law = by_steps(origin)
            return normalise(jnp.where(law > 0, tilt + 1e-6, 0), -1), law

        # Steps overlook moves rarer than rounding. If those matter, another start leads elsewhere.
        law, other = jax.lax.scan(settle, origin, length=2)[1]
        doubtful = ~(jnp.abs(law - other).sum(-1).max() <= jnp.finfo(law.dtype).eps ** 0.4)
        return only_if(doubtful, lambda given: given[0].matrix(given[1]).law(origin), (self, policy), law)

    def _law_by_steps(self, policy: Array) -> Callable[[Array], Array]:
        """From a start to its law, or to NaN where the matrix is quicker."""
        states, actions = self.game.num_states, self.game.num_actions
        longest = states**2 // (10 * actions) if self.fits_matrix else LONGEST  # Then the matrix is as quick.
        by_all_actions = partial(Steps(self.kernel, policy).law, longest=longest)
        if actions < 10:
            return by_all_actions
        # Equilibria among many actions mostly mix two at most.
        first, last = ((ordered > 0).argmax(-2) for ordered in (policy, policy[:, ::-1]))
        taken = jnp.stack([first, actions - 1 - last], 1)
        chain = self._short_steps(taken, normalise(jnp.take_along_axis(policy, taken, 1), 1))
        otherwise = by_all_actions if longest >= ROUND else lambda origin: origin + jnp.nan
        return partial(jax.lax.cond, jnp.all(jnp.sum(policy != 0, -2) <= 2), chain.law, otherwise)
