"""One agent's decision problem in a crowd that does not change. Policies are [P, A, S]."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.rules import finite_rewards, kernels, start
from mfjax.models import Game, MeanField
from mfjax.numerics import first_best, normalise
from mfjax.operators.chains import LONGEST, Chain, Matrix, Steps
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

        over_actions = jax.vmap(jax.vmap(outcomes, (None, 0, 0), -1), (None, None, 0), -2)
        populations, states = map(jnp.arange, self.field.mu.shape)
        successors, odds = jax.vmap(over_actions, (0, None, 0), -3)(populations, states, actions)
        return Steps(Sparse.of(successors, odds, chances > 0), chances)

    def law(self, policy: Array) -> Array:
        """The long-run law of an agent who follows `policy` from the initial distribution."""
        origin = start(self.game)
        if self.is_small:
            return self.matrix(policy).law(origin)
        # Steps overlook moves rarer than rounding. If those matter, another start leads elsewhere.
        tilted = normalise(origin + jnp.arange(origin.shape[-1]) / origin.shape[-1] ** 2, -1)
        law, other = self._laws_by_steps(policy, jnp.stack([origin, tilted]))
        if not self.fits_matrix:
            return law
        doubtful = jnp.abs(law - other).sum(-1).max() > jnp.finfo(law.dtype).eps ** 0.5
        return jax.lax.fori_loop(0, doubtful.astype(int), lambda *_: self.matrix(policy).law(origin), law)

    def _laws_by_steps(self, policy: Array, origins: Array) -> Array:
        def by_all_actions() -> Array:
            # Give up when the matrix would have been as quick.
            longest = self.game.num_states**2 // (10 * self.game.num_actions) if self.fits_matrix else LONGEST
            return jax.lax.map(partial(Steps(self.kernel, policy).law, longest=longest), origins)

        if self.game.num_actions < 10:
            return by_all_actions()
        # Equilibria among many actions mostly mix two at most.
        first, last = (first_best(jnp.sign(ordered), -2) for ordered in (policy, policy[:, ::-1]))
        actions = jnp.stack([first, self.game.num_actions - 1 - last], 1)
        chain = self._short_steps(actions, normalise(jnp.take_along_axis(policy, actions, 1), 1))
        few = jnp.all(jnp.sum(policy != 0, -2) <= 2)
        return jax.lax.cond(few, lambda: jax.lax.map(chain.law, origins), by_all_actions)
