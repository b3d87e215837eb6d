"""Games whose states can be listed, so that flows and values are exact."""

import abc
import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, is_traced, saved
from mfjax.indexing import strictly
from mfjax.memory import require_memory
from mfjax.models.simulator import Simulator
from mfjax.numerics import draw
from mfjax.operators.kernels import TOLERANCE, Kernel, kernel_of


@saved
class MeanField(NamedTuple):
    """The crowd at one time, as the rules of a `Game` see it."""

    mu: Array
    """The share of each population in each state, [P, S]."""
    joint: Array
    """The share in each state that takes each action, [P, S, A]. Terminal rewards must not read it."""


class Game(Simulator):
    """A game whose states can be listed as 0..S−1, so that flows and values are exact.

    A subclass gives `num_states`, `num_actions`, `outcomes` and `reward`, each stated for one agent. Exact
    flows, values and sampling all derive from these. Declare its parameters with the field makers of
    `mfjax.config`.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mfjax
        >>> class TwoRooms(mfjax.Game):
        ...     aversion: float = mfjax.config.real(default=1.0)
        ...     num_states = num_actions = 2
        ...
        ...     def outcomes(self, t, population, state, action, field):
        ...         return jnp.array([action]), jnp.ones(1)
        ...
        ...     def reward(self, t, population, state, action, field):
        ...         return -self.aversion * field.mu[population, state]
        >>> game = TwoRooms(horizon=4, aversion=2.0)
        >>> mfjax.value(game, mfjax.uniform_policy(game)).tolist()
        [-4.0]
    """

    def __post_init__(self) -> None:
        sources = {"step": "outcomes", "reset": "initial_distribution", "summarise": "the rules that read it"}
        for name, source in sources.items():
            self.require(
                not self.overrides(Game, name),
                f"exact flows would ignore your `{name}`, which a Game derives; override {source} instead",
            )
        self.require(self.action_bounds is None, "a Game lists its actions; action_bounds is for a Simulator")
        super().__post_init__()

    @property
    @abc.abstractmethod
    def num_actions(self) -> int:
        """A, the number of actions, which are numbered from 0."""

    @property
    @abc.abstractmethod
    def num_states(self) -> int:
        """S, the number of states, which are numbered from 0."""

    @property
    def layout(self) -> tuple[int, ...]:
        """The shape that an axis of states reshapes to in a picture."""
        return tuple(map(len, (self.state_coordinates or {}).values())) or (self.num_states,)

    @functools.cached_property
    def state_coordinates(self) -> Any:
        """For pictures: the values [n] of each coordinate by its name. The last changes fastest."""
        return None

    def scene(self) -> dict[str, Any]:
        if not self.state_coordinates:
            return super().scene()
        fits = np.prod(self.layout) == self.num_states
        self.require(fits, f"coordinates of the sizes {self.layout} do not make {self.num_states} states")
        # A list, as JAX would sort the names in one dictionary.
        return super().scene() | {
            "coordinates": [{x: jnp.asarray(grid)} for x, grid in self.state_coordinates.items()]
        }

    def initial_distribution(self) -> Array:
        """Return the share of each population in each state at time 0, [P, S]. By default it is uniform."""
        return jnp.full((self.num_populations, self.num_states), 1 / self.num_states)

    @abc.abstractmethod
    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        """Say where one agent may go next.

        Args:
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.
            action: The agent's action.
            field: The crowd at this time, whose `mu` [P, S] is its distribution over states.

        Returns:
            The K possible next states [K], which may repeat, and their probabilities [K].
        """

    def observe(self, state: Array) -> Array:
        return jax.nn.one_hot(state, self.num_states)

    def describe_crowd(self, crowd: Array) -> Array:
        """From μ [P, S]. A root lets a thin crowd show, and is 1 where the crowd is uniform."""
        return jnp.sqrt(self.num_states * crowd.ravel() + 1e-6) - 1

    def without_jumps(self) -> Self:
        """A like game whose rules do not round what the crowd does. `SocialOptimum` steers by it."""
        return self

    # The rest derives from the rules above. Tables are [P, A, S], as states last is what vectorises.

    def first_law(self) -> Array:
        """[P, S]: μ_0, in the circumstances."""
        start = self.circumstances.start
        law = jnp.asarray(self.before(0).initial_distribution() if start is None else start, float)
        shape = (self.num_populations, self.num_states)
        self.require(law.shape == shape, f"initial_distribution must give shape {shape}, got {law.shape}")
        return law

    def over_agents(self, rule: Callable[[Array, Array, Array, Array], Any], t: Any = 0) -> Any:
        """`rule(t, population, state, action)` for every agent, as [..., P, A, S]."""
        sizes = self.num_populations, self.num_states, self.num_actions
        rule = rule if self.is_built_in else strictly(rule, (self.periods, *sizes))
        over_actions = jax.vmap(jax.vmap(partial(rule, t), (None, 0, None), -1), (None, None, 0), -2)
        populations, states, actions = map(jnp.arange, sizes)
        if self.num_populations == 1:
            return jax.tree.map(lambda table: table[..., None, :, :], over_actions(0, states, actions))
        return jax.vmap(over_actions, (0, None, None), -3)(populations, states, actions)

    def legal_table(self) -> Array:
        """[A, S]."""
        legal = self.legal if self.is_built_in else strictly(self.legal, (self.num_states,))
        return jax.vmap(lambda state: jnp.asarray(legal(state)) != 0, out_axes=-1)(
            jnp.arange(self.num_states)
        )

    def reward_table(self, t: Array, field: MeanField) -> Array:
        """[P, A, S]."""
        return self.over_agents(lambda t, p, x, a: jnp.asarray(self.reward(t, p, x, a, field), float), t)

    def terminal_table(self, field: MeanField) -> Array:
        """[P, S]."""
        return self.over_agents(lambda t, p, x, a: jnp.asarray(self.terminal_reward(p, x, field), float))[
            :, 0
        ]

    def outcome_table(self, t: Array, field: MeanField) -> tuple[Array, Array]:
        """Next states and probabilities, each [K, P, A, S]."""
        return self.over_agents(
            lambda t, p, x, a: tuple(map(jnp.asarray, self.outcomes(t, p, x, a, field))), t
        )

    def kernel(self, t: Array, field: MeanField) -> Kernel:
        """The transitions of time t. A family of games with more structure returns a faster kernel."""
        return kernel_of(*self.outcome_table(t, field), self.legal_table())

    def reset(self, key: Array, population: Array) -> Array:
        return draw(jax.random.uniform(key), self.first_law()[population])

    def step(
        self, key: Array, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> Array:
        successors, probabilities = map(jnp.asarray, self.outcomes(t, population, state, action, field))
        return successors[draw(jax.random.uniform(key), probabilities)].astype(state.dtype)

    def summarise(self, states: Array, actions: Array) -> MeanField:
        cells, size = states * self.num_actions + actions, self.num_states * self.num_actions
        counts = jax.vmap(lambda cells: jnp.bincount(cells, length=size))(cells)
        joint = counts.reshape(-1, self.num_states, self.num_actions) / states.shape[1]
        return MeanField(joint.sum(-1), joint)

    def require_memory(self) -> None:
        """Raise unless the fewest tables that any exact computation needs can fit."""
        entries = self.periods * self.num_populations * self.num_actions * self.num_states
        size = f"{type(self).__name__} with {self.num_states:,} states"
        size += "" if self.is_stationary else f" and horizon {self.horizon:,}"
        require_memory(3 * entries * jnp.result_type(float).itemsize, size)

    def require_shape(self, name: str, *shapes: tuple[int, ...]) -> None:
        """Raise unless the optional array parameter `name` has one of these shapes."""
        if (value := getattr(self, name)) is not None:
            wanted = " or ".join(map(str, shapes))
            self.require(np.shape(value) in shapes, f"{name} must have shape {wanted}, got {np.shape(value)}")

    def require_distribution(self, name: str, masses: Any, shape: tuple[int, ...]) -> None:
        """Raise unless `masses` has this shape and is a distribution along its last axis."""
        self.require(np.shape(masses) == shape, f"{name} must have shape {shape}, got {np.shape(masses)}")
        if not is_traced(masses):
            lowest, totals = np.min(masses), np.sum(masses, -1)
            valid = lowest >= 0 and np.all(np.abs(totals - 1) <= TOLERANCE)
            self.require(
                valid, f"{name} must be >= 0 and sum to 1; its least is {lowest:g}, its sum {totals}"
            )


class FreeStart(Game):
    """A game of one population whose initial distribution is a parameter."""

    initial: Array | None = array(default=None)
    """The share of the crowd in each state at time 0, [S]. By default it is uniform."""

    def validate(self) -> None:
        if self.initial is not None:
            self.require_distribution("initial", self.initial, (self.num_states,))

    def initial_distribution(self) -> Array:
        return super().initial_distribution() if self.initial is None else jnp.asarray(self.initial)[None]


def given_or(given: Any, default: Any) -> Array:
    """An optional array parameter, or its default."""
    return jnp.asarray(default if given is None else given)


def surprisal(mass: Array, epsilon: float = 1e-25) -> Array:
    """−log(mass + ε): the reward for being where few others are, finite where nobody is."""
    return -jnp.log(mass + epsilon)


def ramps(position: Array, size: int, most: int = 32) -> Array:
    """A thermometer code of a position in [0, size − 1]: near positions look alike, and all differ."""
    knots = max(1, min(size - 1, most))
    return jnp.clip(position * knots / max(size - 1, 1) - jnp.arange(knots), 0, 1) - 0.5


def ramps_and_bumps(position: Array, size: int) -> Array:
    """`ramps`, and a bump at each knot, with which a network can single a place out."""
    code = ramps(position, size)
    return jnp.concatenate([code, -jnp.diff(code, prepend=0.5, append=-0.5)])
