"""How much is at stake in a game, leaving out actions that a penalty forbids.

An action's gap is V* − Q*. A penalty shows as a break in the sizes of the gaps: a wide range that none has.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.games import Game
from mfjax.meanfield import exact
from mfjax.numerics import largest, mask, normalise

_OCTAVES = 250  # About as many as float32 has.
_BREAK = 4  # Empty octaves.


class Stakes(NamedTuple):
    uniform: Array
    """The uniform policy's exploitability, without the penalties."""
    greedy: Array
    """The exploitability of a best response to that policy."""
    ordinary: Array
    """No gap in either crowd is larger, but for penalties."""
    gaps: Any
    """[T, P, A, S]: those in the uniform policy's crowd."""


def gaps(game: Game, flow: Array, policy: Array) -> Array:
    """[T, P, A, S]: V* − Q* in this crowd. 0 for illegal actions, and where it may be only rounding."""
    legal = game.legal_table()

    def top(value: Array, mu: Array) -> Array:
        """Of the values [..., S] where the crowd is. Unlike their mean, it is safe from penalties."""
        return value.max(-1, where=mu > 0, initial=-jnp.inf, keepdims=True)

    def value_of(q: Array, mu: Array) -> Array:
        best = largest(mask(q, legal), -2)
        return best - top(best, mu)

    q = mask(exact.backward(game, flow, policy, value_of, flow[:-1]), legal)
    best = largest(q, -2)
    noise = 32 * jnp.finfo(q.dtype).eps * (jnp.abs(best) + jnp.abs(top(best, flow[:-1])).max(0))
    gap = best[:, :, None] - q
    return jnp.where(legal & (gap > noise[:, :, None]), gap, 0)


def survey(game: Game) -> Stakes:
    """Compare the uniform policy's crowd with the crowd of a best response to it."""
    legal = game.legal_table()

    def respond(policy: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        flow = exact.forward(game, policy)
        gap = gaps(game, flow, policy)
        first_best = jax.nn.one_hot(mask(-gap, legal).argmax(-2), game.num_actions, axis=-2)
        weight = game.discount ** jnp.arange(game.horizon)[:, None, None, None] * flow[:-1, :, None] * policy
        return first_best, (gap, weight)

    _, (gap, weight) = jax.lax.scan(respond, exact.uniform_policy(game), length=2)
    ordinary = _below_the_break(gap, reached=(gap > 0) & (weight[0] > 0))
    losses = weight * gap
    return Stakes(losses[0].sum(where=gap[0] <= ordinary), losses[1].sum(), ordinary, gap[0])


def _below_the_break(gap: Array, reached: Array) -> Array:
    """The size at which the first break begins, given the gaps [2, T, P, A, S] in two crowds."""
    octave = jnp.clip(jnp.frexp(gap)[1] + _OCTAVES // 2, 0, _OCTAVES - 1)
    # Counts [octave, crowd, whether the action is best in the other crowd].
    crowd, regretted = jnp.arange(2).reshape(2, 1, 1, 1, 1), gap[::-1] == 0
    bins = 4 * octave + 2 * crowd + regretted
    counts = jnp.bincount(bins.ravel(), reached.ravel().astype(float), length=4 * _OCTAVES).reshape(-1, 2, 2)

    def quantile(counts: Array, share: float) -> Array:
        """The octave below which lies this share of `counts` [octave, ...], or the last if there are none."""
        return jnp.sum(~(normalise(counts, 0).cumsum(0) >= share), 0)

    # Near ties also leave breaks, so start above a few gaps, and above what changing crowds costs.
    found, regret = counts.sum((1, 2)), quantile(counts[..., 1], 0.25).min()
    start = jnp.maximum(quantile(found, 0.05), jnp.where(regret < _OCTAVES, regret, 0))
    above = jnp.arange(_OCTAVES) - jnp.arange(_OCTAVES)[:, None]
    last = (above[0] >= start) & ~((above > 0) & (above <= _BREAK) & (found > 0)).any(1)
    return jnp.where(found.any(), 2.0 ** (last.argmax() - _OCTAVES // 2), 1)
