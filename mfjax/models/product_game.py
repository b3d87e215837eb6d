"""Games whose state has named coordinates, such as assets and income."""

import abc
import functools
import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import require_known
from mfjax.indexing import strictly
from mfjax.models.game import Game, MeanField, ramps_and_bumps
from mfjax.operators.kernels import Kernel, Sparse, distribution_or_nan
from mfjax.operators.products import Choice, Shocked, lottery

type Odds = tuple[Array, Array]
"""The places [K] that a coordinate may go to, and their probabilities [K]."""


class ProductGame(Game):
    """A game whose state has named coordinates, such as assets and income.

    The action moves some coordinates, and then independent shocks move some. The rest stay. A subclass gives
    `coordinates`, `reward`, `shocks` if there are any, and `chosen` or `moves` or both.
    """

    chosen: ClassVar[str | None] = None
    """A coordinate that agents pick outright: action a gives it its a-th value."""

    @abc.abstractmethod
    def coordinates(self) -> Mapping[str, Any]:
        """Return the values [n] of each coordinate by its name. In the list of states, the last changes
        fastest."""

    def moves(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> Mapping[str, Any]:
        """Say where an action takes one agent.

        Args:
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.
            action: The agent's action.
            field: The crowd at this time, whose `mu` [P, S] is its distribution over states.

        Returns:
            The next value of some coordinates, by name. A value between two grid points is split between
            them.
        """
        return {}

    def shocks(self, t: Array, population: Array, field: MeanField) -> Mapping[str, Any]:
        """Say how chance moves an agent after its action.

        Args:
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            field: The crowd at this time, whose `mu` [P, S] is its distribution over states.

        Returns:
            For some coordinates, by name, a matrix [n, n] of the chances to go from one value to another.
        """
        return {}

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        shapes = jax.eval_shape(lambda: [jnp.asarray(grid) for grid in self.coordinates().values()])
        for name, grid in zip(self.coordinates(), shapes, strict=True):
            self.require(
                grid.ndim == 1 and grid.size, f"the values of {name} must have shape [n], got {grid.shape}"
            )
        return dict(zip(self.coordinates(), map(len, shapes), strict=True))

    @property
    def layout(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def num_states(self) -> int:
        return math.prod(self.layout)

    @property
    def num_actions(self) -> int:
        self.require(
            self.chosen, "give `num_actions`, or name the coordinate that an action sets as `chosen`"
        )
        return self.layout[self._axis(str(self.chosen))]

    def require_sound(self) -> None:
        if not self.overrides(ProductGame, "moves"):
            return
        zero, game = jnp.zeros((), int), self.on_device().with_some_noise()
        joint = jnp.ones((self.num_populations, self.num_states, self.num_actions))
        for name in jax.eval_shape(game.moves, zero, zero, zero, zero, MeanField(joint[..., 0], joint)):
            rising = np.all(np.diff(self.grid(name)) > 0)
            self.require(rising, f"the values of {name} must increase, since `moves` sets it")

    def grid(self, name: str) -> Array:
        """Look up one coordinate.

        Args:
            name: The coordinate's name.

        Returns:
            Its values, [n].
        """
        self._axis(name)
        return jnp.asarray(self.coordinates()[name])

    def at(self, state: Any) -> SimpleNamespace:
        """Read the coordinates of a state, as in `game.at(state).assets`.

        Args:
            state: The index of a state, or an array of them.

        Returns:
            An object with an attribute for each coordinate, which has the shape of `state`.
        """
        return SimpleNamespace(
            **{name: self.grid(name).at[i].get(mode="clip") for name, i in self._places(state).items()}
        )

    def mean(self, name: str, mu: Any) -> Array:
        """Average a coordinate over the agents of all populations.

        Args:
            name: The coordinate's name.
            mu: A distribution [P, S], or several of them [P, ..., S], such as a flow.

        Returns:
            The mean, with the axes of `mu` that lie between the first and the last.
        """
        sizes, shape = (self.num_populations, self.num_states), jnp.shape(mu)
        fits = len(shape) > 1 and (shape[0], shape[-1]) == sizes
        self.require(fits, f"mu must have shape [P, ..., S] with P, S = {sizes}, got {shape}")
        means = jnp.sum(mu * getattr(self.at(jnp.arange(self.num_states)), name), -1)
        return self.weigh(means).sum(0) / self.weigh(jnp.ones(1)).sum()

    @property
    def state_coordinates(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.coordinates()

    def observe(self, state: Array) -> Array:
        return jnp.concatenate([ramps_and_bumps(i, self.sizes[x]) for x, i in self._places(state).items()])

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        odds = self._after_action(t, population, state, action, field)
        for name, matrix in self._matrices(t, population, field).items():
            places, chances = odds[name]
            odds[name] = (
                jnp.arange(len(matrix)),
                jnp.sum(chances[:, None] * matrix.at[places].get(mode="clip"), 0),
            )
        return self._combined(odds)

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        if self.overrides(ProductGame, "outcomes"):
            return super().kernel(t, field)
        move: Kernel
        if self.chosen and not self.overrides(ProductGame, "moves", "num_actions"):
            move = Choice(self.layout, self._axis(self.chosen))
        else:
            table = self.over_agents(
                lambda t, p, x, a: self._combined(self._after_action(t, p, x, a, field)), t
            )
            move = Sparse.of(table[0], table[1], self.legal_table())
        rule: Callable = self._matrices
        rule = rule if self.is_built_in else strictly(rule, (self.periods, self.num_populations))
        matrices = jax.vmap(rule, (None, 0, None))(t, jnp.arange(self.num_populations), field)
        shocks = {self._axis(name): distribution_or_nan(matrix, -1) for name, matrix in matrices.items()}
        return Shocked(move, shocks, self.layout)

    def _axis(self, name: str) -> int:
        require_known(f"coordinate of {type(self).__name__}", name, self.sizes)
        return list(self.sizes).index(name)

    def _places(self, state: Any) -> dict[str, Array]:
        return {
            x: state // math.prod(self.layout[i + 1 :]) % n for i, (x, n) in enumerate(self.sizes.items())
        }

    def _matrices(self, t: Array, population: Array, field: MeanField) -> dict[str, Array]:
        matrices = {name: jnp.asarray(m, float) for name, m in self.shocks(t, population, field).items()}
        for name, matrix in matrices.items():
            shape = (self.layout[self._axis(name)],) * 2
            self.require(
                matrix.shape == shape, f"the shock to {name} must have shape {shape}, got {matrix.shape}"
            )
        return matrices

    def _after_action(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> dict[str, Odds]:
        places = self._places(state) | ({self.chosen: action} if self.chosen else {})
        odds = {name: (jnp.asarray(place)[None], jnp.ones(1)) for name, place in places.items()}
        moves = self.moves(t, population, state, action, field)
        self.require(self.chosen not in moves, f"{self.chosen} is `chosen`, so `moves` cannot also set it")
        return odds | {name: lottery(self.grid(name), value) for name, value in moves.items()}

    def _combined(self, odds: dict[str, Odds]) -> Odds:
        """Next states, from the independent moves of all coordinates."""
        states, chances = jnp.zeros(1, int), jnp.ones(1)
        for name, size in self.sizes.items():
            states = (states[:, None] * size + odds[name][0]).ravel()
            chances = (chances[:, None] * odds[name][1]).ravel()
        return states, chances
