"""What a continuous-state environment states, and one made from a user's functions."""

import abc
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.config import array, count, is_traced, real, rule, static
from mfjax.indexing import Limits, strictly
from mfjax.memory import require_memory
from mfjax.models.environment import Environment
from mfjax.operators.cells import Grid

EMPTY = 1e-12
"""A rule reads every cell as holding at least this much, so that √μ and log μ have finite slopes."""


class ControlEnvironment(Environment):
    """A population on a line or a square, which one planner steers by bounded, continuous actions.

    Agents stand at the centres of cells. One at position s that plays the action a, in a crowd whose
    distribution is μ, moves to s + drift(s, μ, a) plus Gaussian noise. A step pays the reward, then applies
    `carry` (a move that nobody controls), and then makes the policy's move. A learner may read everything
    here but `drift`.

    A subclass gives `grid`, `horizon`, `action_limit`, `initial`, `noise`, `drift` and `agent_rewards`.
    `CustomEnvironment` builds one from plain functions.
    """

    if TYPE_CHECKING:  # A subclass gives each of these as a field, a property or a method.

        @property
        def grid(self) -> Grid:
            """The state space."""

        @property
        def action_limit(self) -> Any:
            """[A]: each component of an action lies within plus or minus this."""

        @property
        def initial(self) -> Any:
            """[S]: μ_0, or None for the uniform distribution."""

        @property
        def noise(self) -> Any:
            """The noise level."""

        @property
        def drift(self) -> Any:
            """(s [D], μ [S], a [A]) or (t, s, μ, a) ↦ one agent's mean displacement [D]. None if unknown."""

    @abc.abstractmethod
    def agent_rewards(self, t: Array, mu: Array, actions: Array) -> Array:
        """Say what an agent in each cell earns in one step.

        Args:
            t: The time, from 0 to T − 1.
            mu: The distribution [S], before `carry`.
            actions: The action in each cell, [S, A].

        Returns:
            The reward in each cell [S], or one number that all share.
        """

    def agent_terminal_rewards(self, mu: Array) -> ArrayLike:
        """Say what an agent in each cell earns after the last step.

        Args:
            mu: The last distribution, [S].

        Returns:
            The reward in each cell [S], or one number that all share. By default it is 0.
        """
        return 0.0

    def cell_rewards(self, flow: Array, actions: Array) -> Array:
        """[T + 1, S]: what an agent earns in each cell, for `flow` [T + 1, S] and `actions` [T, S, A]."""
        flow = jnp.maximum(flow, EMPTY)
        # Each agent's reward may read all of μ, so on a large grid the steps take turns.
        together = self.horizon if self.horizon * self.grid.cells**2 < 10**8 else None
        steps, ones = (jnp.arange(self.horizon), flow[:-1], actions), jnp.ones_like(flow[0])
        rule = self._strictly(self.agent_rewards, (self.horizon,))
        reward = jax.checkpoint(lambda step: ones * rule(*step), prevent_cse=False)
        paid = jax.lax.map(reward, steps, batch_size=together)
        return jnp.vstack([paid, ones * self.agent_terminal_rewards(flow[-1])])

    def rewards(self, flow: Array, actions: Array) -> Array:
        """[T]: the population's. The last one includes the terminal reward."""
        paid = jnp.sum(jnp.maximum(flow, EMPTY) * self.cell_rewards(flow, actions), 1)
        return paid[:-1].at[-1].add(paid[-1])

    @property
    def step_noise(self) -> ArrayLike:
        """The deviation of one step's noise on each axis."""
        return self.noise

    @property
    def layout(self) -> tuple[int, ...]:
        """The shape that a flow's S axis reshapes to: (x,) or (y, x)."""
        return self.grid.layout

    def start(self) -> Array:
        """[S]: μ_0."""
        cells = self.grid.cells
        return jnp.full(cells, 1 / cells, float) if self.initial is None else jnp.asarray(self.initial, float)

    def carry(self, t: Array, mu: Array) -> Array:
        """Apply a move that nobody controls, such as passengers' trips. By default nobody moves.

        Args:
            t: The time, from 0 to T − 1.
            mu: The distribution [S] at the start of the step.

        Returns:
            The distribution [S] that the policy then finds.
        """
        return mu

    def carrier(self) -> Callable[[Array, Array], Array]:
        """`carry`, with whatever all steps of a rollout share worked out beforehand."""
        return self.carry

    def carry_agents(self, key: Array, t: Array, mu: Array, cells: Array) -> Array:
        """[N]: a sample of `carry` for agents in `cells` [N]."""
        return cells

    def displacements(self, t: Array, mu: Array, actions: Array, positions: Array | None = None) -> Array:
        """[N, D]: the true drift for `actions` [N, A] at `positions` [N, D], by default the centres."""
        self.require(
            self.drift is not None,
            "drift is None, so nothing can be simulated; state a drift, or steer the system with SafeLearner",
        )
        when = (t,) if _reads_time(self.drift) else ()
        mu = jnp.maximum(mu, EMPTY)
        positions = jnp.asarray(self.grid.centres) if positions is None else positions
        drift = self._strictly(self.drift, (self.horizon,) * len(when))
        return jax.vmap(lambda s, a: drift(*when, s, mu, a))(positions, actions)

    def _strictly(self, rule: Callable[..., Array], limits: Limits) -> Callable[..., Array]:
        """A user's rule gives NaN where it reads past the end of an array."""
        return (
            rule if self.is_built_in and not isinstance(self, CustomEnvironment) else strictly(rule, limits)
        )

    def validate(self) -> None:
        size = f"{type(self).__name__} with {self.grid.cells:,} cells and horizon {self.horizon:,}"
        require_memory(3 * self.horizon * self.grid.cells * jnp.result_type(float).itemsize, size)
        if self.initial is None or is_traced(self.initial):
            return
        cells, total = self.grid.cells, self.initial.sum()
        self.require(self.initial.shape == (cells,), f"initial must be [{cells}], got {self.initial.shape}")
        self.require(
            self.initial.min() >= 0 and abs(total - 1) < 1e-5,
            f"initial must be non-negative and sum to 1, got minimum {self.initial.min():g}, sum {total:g}",
        )


class CustomEnvironment(ControlEnvironment):
    """A control environment from a drift, a noise level and a reward, each stated for one agent.

    In its functions, `t` is the time, `s` [D] is the agent's position, `mu` [S] is the share of the
    population in each cell, and `a` [A] is the agent's action. The share of agents in the agent's own cell is
    `mu[grid.cell(s)]`.
    """

    grid: Grid = static()
    """The cells that the agents move among."""
    drift: Callable[..., Array] | None = rule(optional=True)
    """A function `(s, mu, a)` that gives the mean displacement [D] in one step. It is `(t, s, mu, a)` if it
    changes with time, and None if nobody knows it."""
    reward: Callable[[Array, Array, Array, Array], Array] = rule()
    """A function `(t, s, mu, a)` that gives an agent's reward for one step."""
    noise: float = real(above=0)
    """The standard deviation of one step's noise on each axis."""
    horizon: int = count()
    """T, the number of steps in an episode."""
    action_limit: Any = array(default=1.0)
    """The largest size of each component of an action, [A]. One number gives an action with one component for
    each axis."""
    initial: Any = array(default=None)
    """The share of the population in each cell at time 0, [S]. By default it is uniform."""
    terminal_reward: Callable[[Array, Array], Array] | None = rule(default=None)
    """A function `(s, mu)` that gives what an agent earns after the last step."""

    def agent_rewards(self, t: Array, mu: Array, actions: Array) -> Array:
        rewards = jax.vmap(self.reward, (None, 0, None, 0))(t, jnp.asarray(self.grid.centres), mu, actions)
        return rewards.reshape(mu.shape)

    def agent_terminal_rewards(self, mu: Array) -> ArrayLike:
        if self.terminal_reward is None:
            return 0.0
        rewards = jax.vmap(self.terminal_reward, (0, None))(jnp.asarray(self.grid.centres), mu)
        return rewards.reshape(mu.shape)

    def completions(self) -> dict[str, Any]:
        self.require(isinstance(self.grid, Grid), "grid must be a Grid, got {!r}", self.grid)
        limit = self.action_limit
        return {"action_limit": limit * np.ones(self.grid.dimensions)} if limit.ndim == 0 else {}

    def validate(self) -> None:
        super().validate()
        axes, limit = self.grid.dimensions, self.action_limit
        self.require(
            limit.ndim == 1 and limit.size and (is_traced(limit) or limit.min() > 0),
            "action_limit must be one positive number or a list of them, got {!r}",
            limit,
        )
        s, mu, a = (
            jax.ShapeDtypeStruct((n,), jnp.result_type(float)) for n in (axes, self.grid.cells, len(limit))
        )
        if self.drift is not None:
            shape = jax.eval_shape(self.drift, *(0,) * _reads_time(self.drift), s, mu, a).shape
            self.require(shape == (axes,), f"drift(s, mu, a) must return [{axes}], got {shape}")
        self._require_whole_action(s, mu)
        reward = jax.eval_shape(self.reward, 0, s, mu, a)
        self.require(reward.size == 1, f"reward(t, s, mu, a) must return one number, got {reward.shape}")
        if self.terminal_reward is not None:
            last = jax.eval_shape(self.terminal_reward, s, mu)
            self.require(last.size == 1, f"terminal_reward(s, mu) must return one number, got {last.shape}")

    def _require_whole_action(self, s: Any, mu: Any) -> None:
        """JAX reads a[1] of a one-component action as a[0], where NumPy objects."""
        a: Any = np.zeros(len(self.action_limit))
        rules = [(self.reward, (0,))] + ([(self.drift, (0,) * _reads_time(self.drift))] if self.drift else [])
        for function, when in rules:
            try:
                jax.eval_shape(lambda *z, function=function: function(*z, a), *when, s, mu)
            except IndexError as error:
                advice = "give action_limit one entry for each component"
                self.require(False, "an action has {} component(s), but {}: {}", len(a), error, advice)
            except (AttributeError, TypeError):  # A rule that needs a JAX array cannot be checked this way.
                pass


def _reads_time(drift: Callable[..., Array]) -> bool:
    """Whether `drift` is a function of (t, s, mu, a) and not of (s, mu, a)."""
    parameters = inspect.signature(drift).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(needed) > 4 or (len(needed) == 4 and {"t", "time"} & set(needed[1:])):
        raise ValueError(f"drift must take (s, mu, a) or (t, s, mu, a), got ({', '.join(needed)})")
    return len(needed) == 4
