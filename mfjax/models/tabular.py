"""A game from a user's own tables."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from mfjax.config import array, flag, is_traced, static, summary, with_own_arrays
from mfjax.indexing import Limits, strictly
from mfjax.models.game import Game, MeanField
from mfjax.models.noise import CommonNoise
from mfjax.operators.kernels import Dense
from mfjax.snapshot import snapshot

Table = Callable[..., ArrayLike] | ArrayLike


class TabularGame(Game):
    """One population, with rules given as arrays or as functions that return them. See `tabular_game`."""

    initial: Array = array(default=None)
    transition: Any = None
    rewards: Any = None
    terminal: Any = None
    allowed: Array | None = array(default=None)
    joint: bool = flag(default=False)
    common: Any = None
    noise_arguments: tuple[int, ...] = static(default=(0, 0, 0))
    """How many of z and next_z the transition, the reward and the terminal reward each take."""
    state_names: tuple[str, ...] | None = static(default=None)
    action_names: tuple[str, ...] | None = static(default=None)
    axes: tuple = static(default=())
    """The name and the values of each coordinate."""

    def validate(self) -> None:
        shape = np.shape(self.initial)
        self.require(len(shape) == 1 and shape[0], f"initial must have shape [S], got {shape}")
        self.require_distribution("initial", self.initial, shape)
        valid = self.common is None or isinstance(self.common, CommonNoise)
        self.require(valid, "common must be a MarkovNoise or a CommonNoise, got {!r:.60}", self.common)
        states, actions = self.num_states, self.num_actions
        field = MeanField(jnp.ones((1, states)), jnp.ones((1, states, actions)))
        expected = {
            "transition": (lambda game: game._transition(0, field), (states, actions, states)),
            "reward": (lambda game: game._reward(0, field), (states, actions)),
            "terminal_reward": (lambda game: game.terminal_table(field)[0], (states,)),
            "legal": (lambda game: game.legal_table().T, (states, actions)),
        }
        for name, (table, shape) in expected.items():
            found = self._shape_of(table).shape
            self.require(found == shape, f"{name} must have shape {shape}, got {found}")
        self.scene()
        paid = self.terminal is None or not self.is_stationary
        self.require(paid, "a game with horizon=None never ends, so it cannot have a terminal_reward")
        if self.allowed is not None and not is_traced(self.allowed):
            stuck = np.flatnonzero(~np.any(self.allowed, 1))
            self.require(not stuck.size, f"state {stuck[:1].sum()} has no legal action")

    @property
    def state_coordinates(self) -> dict[str, tuple]:  # type: ignore[override]
        return dict(self.axes)

    def __repr__(self) -> str:
        sizes = f"{self.num_states} states, {self.num_actions} actions, horizon={self.horizon}"
        noise = ", common noise" * (self.common is not None)
        return f"TabularGame({sizes}, discount={summary(self.discount)}{noise})"

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @functools.cached_property
    def num_actions(self) -> int:
        """By the transition if possible, since a reward may have been laid out [A, S]."""
        for name, table in {
            "transition": self.transition,
            "legal": self.allowed,
            "reward": self.rewards,
        }.items():
            if callable(table) and not self.joint:
                rule = TabularGame._transition if name == "transition" else TabularGame._reward
                table = self._shape_of(
                    lambda game, rule=rule: rule(game, 0, MeanField(*[game.initial[None]] * 2))
                )
            if hasattr(table, "shape"):
                wanted = "[S, A, S]" if name == "transition" else "[S, A]"
                fits = (
                    table.ndim == len(wanted.split())
                    and table.shape[1]
                    and set(table.shape[::2]) == {self.num_states}
                )
                self.require(
                    fits, f"{name} must have shape {wanted} with S = {self.num_states}, got {table.shape}"
                )
                return table.shape[1]
        raise ValueError("TabularGame: with joint=True, give `legal` [S, A] so that A is known")

    def _shape_of(self, table: Callable) -> Any:
        return jax.eval_shape(lambda game: table(game.with_some_noise()), self)

    def _noise(self, rule: int) -> list[Any]:
        return [getattr(self, name) for name in ("z", "next_z")[: self.noise_arguments[rule]]]

    def _law(self, field: MeanField) -> Array:
        return field.joint[0] if self.joint else field.mu[0]

    def _transition(self, t: Array, field: MeanField) -> Array:
        return _call(self.transition, (self.periods,), t, self._law(field), *self._noise(0))

    def _reward(self, t: Array, field: MeanField) -> Array:
        return _call(self.rewards, (self.periods,), t, self._law(field), *self._noise(1))

    def initial_distribution(self) -> Array:
        return jnp.asarray(self.initial)[None]

    def legal_table(self) -> Array:
        if self.allowed is None:
            return jnp.ones((self.num_actions, self.num_states), bool)
        return jnp.asarray(self.allowed).T != 0

    def reward_table(self, t: Array, field: MeanField) -> Array:
        return self._reward(t, field).T[None]

    def terminal_table(self, field: MeanField) -> Array:
        if self.terminal is None:
            return jnp.zeros((1, self.num_states))
        return _call(self.terminal, (), field.mu[0], *self._noise(2))[None]

    def kernel(self, t: Array, field: MeanField) -> Dense:
        return Dense.of(self._transition(t, field), self.legal_table())

    def legal(self, state: Array) -> Array:
        return TabularGame.legal_table(self)[:, state]

    def reward(self, t: Array, population: Array, state: Array, action: Array, field: MeanField) -> Array:
        return self._reward(t, field)[state, action]

    def terminal_reward(self, population: Array, state: Array, field: MeanField) -> Array:
        return TabularGame.terminal_table(self, field)[0, state]

    def outcomes(
        self, t: Array, population: Array, state: Array, action: Array, field: MeanField
    ) -> tuple[Array, Array]:
        return jnp.arange(self.num_states), self._transition(t, field)[state, action]


def _call(table: Table, limits: Limits, *arguments: Any) -> Array:
    if not callable(table):
        return jnp.asarray(table, float)
    rule = jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, table)
    return strictly(lambda *given: jnp.asarray(rule(*given), float), limits)(*arguments)


def _as_subtree(table: Table | None) -> Any:
    """A copy of `table` as a pytree, so that later changes to the caller's values leave the game alone."""
    if isinstance(table, Partial):
        arguments, named = with_own_arrays((table.args, table.keywords))
        return Partial(snapshot(table.func), *arguments, **named)
    if callable(table):
        return Partial(snapshot(table))
    if is_traced(table):
        return jnp.asarray(table, float)
    return None if table is None else np.array(table, float)


def _noise_arguments(name: str, rule: Table | None, noisy: bool) -> int:
    """How many of z and next_z `rule` takes."""
    own = ("mu",) if name == "terminal_reward" else ("t", "mu")
    if not (isinstance(rule, FunctionType) or (noisy and callable(rule))):
        return 0
    for taken in (1, 0, len(own)) if noisy else (0,):
        with contextlib.suppress(TypeError):
            inspect.signature(rule).bind(*own, *range(taken))
            return taken
    wanted = ", ".join(own + ("z",) * noisy)
    raise ValueError(f"{name} must be a function of ({wanted}), but it takes {inspect.signature(rule)}")


def tabular_game(
    *,
    initial: ArrayLike,
    horizon: int | None,
    transition: Table,
    reward: Table,
    terminal_reward: Table | None = None,
    legal: ArrayLike | None = None,
    discount: float = 1.0,
    joint: bool = False,
    common: CommonNoise | None = None,
    state_names: Iterable[str] | None = None,
    action_names: Iterable[str] | None = None,
    state_coordinates: Mapping[str, ArrayLike] | None = None,
) -> TabularGame:
    """Build a game of one population from tables. Each rule is an array, or a JAX function that returns it.

    In those functions, `t` is the time and `mu` [S] is the share of the crowd in each state.

    Args:
        initial: The share of the crowd in each state at time 0, [S].
        horizon: The number of decisions, or None for a stationary game, whose rules get t = 0.
        transition: The probabilities [S, A, S], whose last axis is the next state, or a function `(t, mu)`
            that returns them.
        reward: The rewards [S, A], or a function `(t, mu)` that returns them.
        terminal_reward: The rewards [S] at time `horizon`, or a function of `mu` that returns them. By
            default they are 0.
        legal: A table [S, A] that is true where an action is allowed. By default all are.
        discount: The reward of time t is weighted by discount^t.
        joint: Whether `transition` and `reward` get the crowd's distribution over states and actions [S, A]
            in place of `mu`.
        common: Noise that strikes everyone. Each function may then also take its present value z_t, as in
            `(t, mu, z)`. `transition` and `reward` may take z_{t+1} after that, which nobody has seen when
            they act.
        state_names: A name for each state, for pictures.
        action_names: A name for each action, for pictures.
        state_coordinates: The values [n] of each coordinate of the state by its name, for pictures. The last
            coordinate changes fastest.

    Returns:
        A `Game`.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mfjax
        >>> game = mfjax.tabular_game(
        ...     initial=[1.0, 0.0],
        ...     horizon=2,
        ...     transition=jnp.stack([jnp.eye(2)] * 2),  # Action a leads to state a.
        ...     reward=lambda t, mu: -mu[:, None] * jnp.ones((2, 2)),  # A crowded state costs more.
        ... )
        >>> mfjax.value(game, mfjax.uniform_policy(game)).tolist()
        [-1.5]
    """
    named = {"transition": transition, "reward": reward, "terminal_reward": terminal_reward}
    taken = tuple(_noise_arguments(name, rule, common is not None) for name, rule in named.items())
    parameters: dict[str, Any] = {"initial": initial, "allowed": legal}
    rules = {"transition": transition, "rewards": reward, "terminal": terminal_reward}
    parameters |= {name: _as_subtree(rule) for name, rule in rules.items()}
    labels = {"state_names": state_names, "action_names": action_names}
    parameters |= {field: tuple(map(str, names)) for field, names in labels.items() if names is not None}
    parameters["axes"] = tuple(
        (x, tuple(np.ravel(grid).tolist())) for x, grid in (state_coordinates or {}).items()
    )
    return TabularGame(
        horizon=horizon, discount=discount, joint=joint, common=common, noise_arguments=taken, **parameters
    )
