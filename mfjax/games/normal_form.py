import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, choice
from mfjax.models.game import Game, MeanField


class OneShot(Game):
    """From state 0, action a leads to state a + 1, which pays by the shares that chose each action.

    With `horizon=None` the choice is made for ever. There is then no start, and action a leads to state a.
    """

    horizon = 1

    @abc.abstractmethod
    def payoffs(self, shares: Array) -> Array:
        """[A] from [A]."""

    @property
    def _starts(self) -> int:
        return 0 if self.is_stationary else 1

    @property
    def num_states(self) -> int:
        return self._starts + self.num_actions

    def initial_distribution(self) -> Array:
        if self.is_stationary:
            return super().initial_distribution()
        return jax.nn.one_hot(0, self.num_states)[None]

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return jnp.array([self._starts + action]), jnp.ones(1)

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self.terminal_reward(population, state, field)

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return jnp.pad(self.payoffs(field.mu[0, self._starts :]), (self._starts, 0))[state]


class NormalForm(OneShot):
    """One choice, paid by the shares (α, β, γ) of the crowd's choices, or by your own matrix.

    coop: 10α − (200/9)(α − γ)γ − 20β, 20(α − β) − 2380γ, (2000/9)(α − γ)γ.
    dom: α + γ, β, α + γ − 1/4.
    biased_indirect_rps: 0.5β − 0.3γ, 0.3γ − 0.7α, 0.7α − 0.5β.

    Source: OpenSpiel's `mean_field_nfg`.
    """

    payoff: str = choice("coop", "dom", "biased_indirect_rps", default="coop")
    """Which of the three built-in payoffs to use."""
    matrix: Array | None = array(default=None)
    """[A, A]: pay matrix @ shares instead."""

    def validate(self) -> None:
        self.require_shape("matrix", (self.num_actions,) * 2)

    @property
    def num_actions(self) -> int:
        return 3 if self.matrix is None else np.shape(self.matrix)[-1]

    def payoffs(self, shares: Array) -> Array:
        if self.matrix is not None:
            return jnp.sum(self.matrix * shares, 1)
        a, b, c = shares
        named = {
            "coop": [
                10 * a - 200 / 9 * (a - c) * c - 20 * b,
                20 * (a - b) - 2380 * c,
                2000 / 9 * (a - c) * c,
            ],
            "dom": [a + c, b, a + c - 0.25],
            "biased_indirect_rps": [0.5 * b - 0.3 * c, 0.3 * c - 0.7 * a, 0.7 * a - 0.5 * b],
        }
        return jnp.stack(named[self.payoff])


class LeftRight(OneShot):
    """Go left and pay the share that did, or go right and pay twice theirs. At equilibrium 2/3 go left.

    Source: Cui and Koeppl (AISTATS 2021), as in MFGLib's `left_right`.
    """

    num_actions = 2

    def payoffs(self, shares: Array) -> Array:
        return -jnp.array([1, 2]) * shares


class RockPaperScissors(OneShot):
    """Rock earns 2S − P, paper 4R − 2S and scissors 6P − 3R, for shares R, P and S.

    Source: Cui and Koeppl (AISTATS 2021), as in MFGLib's `rock_paper_scissors`.
    """

    num_actions = 3

    def payoffs(self, shares: Array) -> Array:
        rock, paper, scissors = shares
        return jnp.stack([2 * scissors - paper, 4 * rock - 2 * scissors, 6 * paper - 3 * rock])


class RockPaperScissorsBenchMFG(OneShot):
    """Choose the next state x of three for ever, and earn μ(x − 1) − μ(x + 1), with indices mod 3.

    Source: Bench-MFG's `rock_paper_scissors`.
    """

    horizon = None
    discount = 0.9

    num_actions = 3

    def payoffs(self, shares: Array) -> Array:
        return jnp.roll(shares, 1) - jnp.roll(shares, -1)
