"""The one loop forwards in time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.models import Environment, Simulator


class Crowd(Protocol):
    """A way to represent everyone: by their exact law, by sampled agents, or by a learnt model's law."""

    def start(self, key: Any) -> tuple[Any, Any]:
        """The crowd at time 0, and what each step is given [T, ...], such as its random numbers."""

    def advance(self, state: Any, t: Array, decide: Callable, given: Any) -> tuple[Any, Any]:
        """The crowd at t + 1 and a record of the step. `decide(*view)` is the policy at time t."""


class Watched(NamedTuple):
    """A crowd whose `policy` sees it before each step. Decisions and records gain what is remembered."""

    game: Simulator
    crowd: Crowd
    policy: Any
    as_seen: Callable = lambda state: state

    def start(self, key: Any) -> tuple[Any, Any]:
        state, given = self.crowd.start(key)
        return (state, self.policy.first_memory(self.game.before(0))), given

    def advance(self, state: Any, t: Array, decide: Callable, given: Any) -> tuple[Any, Any]:
        memory = self.policy.remember(self.game.before(t), state[1], t, self.as_seen(state[0]))
        moved, record = self.crowd.advance(state[0], t, functools.partial(decide, memory), given)
        return (moved, None if state[1] is None else memory), (record, memory)


def times(game: Environment, steps: int | None = None) -> Array:
    """The time that the rules are given at each step. In a stationary game it stays 0 for `steps` steps."""
    return jnp.zeros(steps or 1, int) if game.is_stationary else jnp.arange(game.periods)


def unroll(
    game: Environment, crowd: Crowd, policy: Callable | Array, key: Any = None, steps: int | None = None
) -> tuple[Any, Any]:
    """The last crowd and the records [T, ...]. `policy` is a function of (t, *view), or a table [T, ...]."""

    def step(state: Any, now: tuple[Array, Array | None, Any]) -> tuple[Any, Any]:
        t, row, given = now
        decide = functools.partial(policy, t) if callable(policy) else lambda *_: row
        return crowd.advance(state, t, decide, given)

    first, given = crowd.start(key)
    # A gradient works each step out again, which is faster than storing its tables for every time.
    step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    return jax.lax.scan(step, first, (times(game, steps), None if callable(policy) else policy, given))
