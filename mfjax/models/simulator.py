"""The least that a game can be: one agent's sampler."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.models.environment import Environment


class Circumstances(NamedTuple):
    """What a copy of a game holds fixed."""

    path: Any = None
    """[T + 1, ...]: z_0..z_T."""
    z: Any = None
    next_z: Any = None
    start: Any = None
    """[P, S]: μ_0, in place of a listed game's own."""


class Simulator(Environment):
    """A game that is known only through samples, so that its states need not be listed.

    A subclass gives `reset`, `step`, `reward`, `observe` and `summarise`, and either `num_actions` or
    `action_bounds`. The rules are stated for one agent, and `vmap` adds the rest. A state is any pytree.
    """

    _carried: ClassVar[tuple[str, ...]] = ("circumstances",)
    circumstances: ClassVar[Circumstances] = Circumstances()

    horizon: int | None = count(default=10, optional=True)
    """T, the number of decisions. None makes the game stationary."""
    discount: float = real(default=1.0, above=0, high=1)
    """The reward of time t is weighted by discount^t. At 1, a stationary game pays the average reward."""

    @property
    def num_actions(self) -> int:
        """A, the number of actions, which are numbered from 0. Give this or `action_bounds`."""
        cause = "has action_bounds, and only PolicyGradient and PPO take those"
        raise ValueError(f"{type(self).__name__} {cause}, as the rest need a list of actions")

    # Unlike a property, a cached one lets a subclass make it a parameter.
    @functools.cached_property
    def action_bounds(self) -> Any:
        """(low, high), for continuous actions. Numbers give a scalar action, and arrays a vector."""
        return None

    @functools.cached_property
    def common(self) -> Any:
        """The `CommonNoise` that strikes everyone, if there is any."""
        return None

    @functools.cached_property
    def z(self) -> Any:
        """The present value z_t of the common noise, which everyone has seen when they act."""
        cause = "z is known only to rewards, moves, starts and policies, and only if the game has `common`"
        self.require(self.circumstances.z is not None, cause)
        return self.circumstances.z

    @functools.cached_property
    def next_z(self) -> Any:
        """The next value z_{t+1} of the common noise, which strikes after they have acted."""
        cause = "next_z is not known yet: only the reward and the move of a step may read it"
        self.require(self.circumstances.next_z is not None, cause)
        return self.circumstances.next_z

    def __post_init__(self) -> None:
        ways = "num_actions", "action_bounds"
        if not (self.overrides(Simulator, *ways) or vars(self).keys() & ways):
            raise TypeError(f"{type(self).__name__} must give num_actions or action_bounds")
        super().__post_init__()

    @abc.abstractmethod
    def reset(self, key: Array, population: Array) -> Any:
        """Draw one agent's state at time 0.

        Args:
            key: A JAX random key.
            population: The index of the agent's population.

        Returns:
            The state, which is any pytree.
        """

    @abc.abstractmethod
    def step(self, key: Array, t: Array, population: Array, state: Any, action: Array, field: Any) -> Any:
        """Draw one agent's next state.

        Args:
            key: A JAX random key.
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.
            action: The agent's action.
            field: The crowd at this time, as `summarise` describes it. In a `Game` it is a `MeanField`.

        Returns:
            The state at time t + 1, with the same shapes as `state`.
        """

    @abc.abstractmethod
    def reward(self, t: Array, population: Array, state: Any, action: Array, field: Any) -> Array:
        """Say what one agent earns in one step.

        Args:
            t: The time, from 0 to T − 1.
            population: The index of the agent's population.
            state: The agent's state.
            action: The agent's action.
            field: The crowd at this time, as `summarise` describes it. In a `Game` it is a `MeanField`.

        Returns:
            A scalar.
        """

    def terminal_reward(self, population: Array, state: Any, field: Any) -> Array:
        """Say what one agent earns at time T, when nobody acts.

        Args:
            population: The index of the agent's population.
            state: The agent's state.
            field: The crowd at this time, as `summarise` describes it. In a `Game` it is a `MeanField`.

        Returns:
            A scalar, which is 0 by default.
        """
        return jnp.zeros(())

    def legal(self, state: Any) -> Array:
        """Say which actions an agent may take.

        Args:
            state: The agent's state.

        Returns:
            A mask [A] that is true for the allowed actions. By default all are allowed.
        """
        return jnp.ones(self.num_actions, bool)

    @abc.abstractmethod
    def observe(self, state: Any) -> Array:
        """Describe a state to a network. The solvers add the time and the population.

        Args:
            state: The agent's state.

        Returns:
            A vector of features, each of order 1.
        """

    @abc.abstractmethod
    def summarise(self, states: Any, actions: Array) -> Any:
        """Reduce a crowd of N agents in each population to the statistics that the rules read.

        Args:
            states: The agents' states, [P, N, ...].
            actions: The agents' actions, [P, N].

        Returns:
            Any pytree, which the rules are given as `field`.
        """

    def view(self, crowd: Any) -> Array:
        """Say what policies see of the crowd and the common noise. Override it to hide some of that.

        Args:
            crowd: The distribution [P, S] where states are listed, or else the agents' states [P, N, ...].

        Returns:
            A vector of features, each of order 1.
        """
        noise = [] if self.common is None else [self.common.observe(self.z)]
        return jnp.concatenate([self.describe_crowd(crowd), *noise])

    def describe_crowd(self, crowd: Any) -> Array:
        """[features]: the mean and the deviation of what each population observes."""
        features = jax.vmap(jax.vmap(self.observe))(crowd).astype(float)
        return jnp.concatenate([features.mean(1), jnp.sqrt(features.var(1) + 1e-30)], None)

    # The rest derives from the rules above.

    @property
    def hides(self) -> bool:
        return self.overrides(Simulator, "view")

    def overrides(self, parent: type, *rules: str) -> bool:
        """Whether one of `rules` is not `parent`'s, so that a faster table of `parent`'s does not hold."""
        return any(getattr(type(self), rule, None) is not getattr(parent, rule) for rule in rules)

    def action_range(self) -> tuple[Array, Array]:
        """The bounds, as arrays of an action's shape."""
        low, high = jnp.broadcast_arrays(*(jnp.asarray(bound, float) for bound in self.action_bounds))
        return low, high

    def along(self, path: Any) -> Self:
        """Fix the common noise to one path.

        Args:
            path: The values z_0..z_T, [T + 1, ...].

        Returns:
            A copy of this game that leaves no common noise to chance, and is a game like any other.
        """
        return self if path is None else self._in(path=jax.tree.map(jnp.asarray, path))

    def starting(self, law: Array | None) -> Self:
        """This listed game from another μ_0 [P, S]."""
        return self if law is None else self._in(start=law)

    def within(self, history: Circumstances) -> Self:
        """This game with the noise and the start of one drawn `history`."""
        return self.along(history.path).starting(history.start)

    def given(self, z: Any, next_z: Any = None) -> Self:
        """The rules of one step, with its noise."""
        return self._in(path=None, z=z, next_z=next_z)

    def with_some_noise(self) -> Self:
        """The rules of a step, for a look at their shapes or at what they read."""
        return self if self.common is None else self.given(*[self.common.reset(jax.random.key(0))] * 2)

    def before(self, t: Any) -> Self:
        """The game as policies know it at time t, and as it starts and ends."""
        return self if self.circumstances.path is None else self.given(self._noise_at(t))

    def during(self, t: Any) -> Self:
        """The rules of the step from t to t + 1."""
        if self.circumstances.path is None:
            return self
        return self.given(self._noise_at(t), self._noise_at(t + 1))

    def _noise_at(self, t: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[t], self.circumstances.path)

    def _in(self, **changes: Any) -> Self:
        copy = jax.tree.map(lambda leaf: leaf, self)  # This leaves cached values behind.
        vars(copy)["circumstances"] = self.circumstances._replace(**changes)
        return copy
