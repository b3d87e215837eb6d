"""How much is at stake in a game, leaving out actions that a penalty forbids.

An action's gap is V* − Q*. A penalty shows as a break in the sizes of the gaps: a wide range that none has.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.meanfield import exact, rules, stationary
from mfjax.meanfield.frozen import Frozen
from mfjax.meanfield.stationary import Values
from mfjax.models import Game
from mfjax.numerics import largest, mask, total

_OCTAVES = 250  # About as many as float32 has.
_BREAK = 3  # Empty octaves.


class Stakes(NamedTuple):
    uniform: Array
    """The uniform policy's exploitability, without the penalties."""
    elsewhere: Array
    """What other policies lose: the exploitability of a best response to that one, plus an ordinary gap."""
    ordinary: Array
    """No gap in either crowd is larger, but for penalties."""
    gaps: Any
    """[T, P, A, S]: those in the uniform policy's crowd."""

    def is_penalty(self, gap: Array) -> Array:
        """Whether a search should leave an action with this gap out from the start."""
        return gap > 100 * self.ordinary


def gaps(game: Game, flow: Array, policy: Array, values: Values | None = None) -> Array:
    """[T, P, A, S]: V* − Q* in this crowd. 0 for illegal actions, and where it may be only rounding.

    `values` are a stationary game's optimal ones, if they are known.
    """
    legal = game.legal_table()

    def top(value: Array, mu: Array) -> Array:
        """The highest of the values [..., S] where the crowd is. Unlike their mean, it ignores penalties."""
        return value.max(-1, where=mu > 0, initial=-jnp.inf, keepdims=True)

    def value_of(q: Array, mu: Array) -> Array:
        best = largest(mask(q, legal), -2)
        return best - top(best, mu)

    if game.is_stationary:  # There, values are already relative to that one.
        problem = Frozen.at(game, rules.mean_field(flow[0], policy[0]))
        q = mask(stationary.finite_q(problem, values or stationary.optimal_values(problem))[None], legal)
    else:
        q = mask(exact.backward(game, flow, policy, value_of, flow[:-1]), legal)
    best = largest(q, -2)
    noise = 32 * jnp.finfo(q.dtype).eps * (jnp.abs(best) + jnp.abs(top(best, flow[:-1])).max(0))
    gap = best[:, :, None] - q
    return jnp.where(legal & (gap > noise[:, :, None]), gap, 0)


def survey(game: Game) -> Stakes:
    """Compare the uniform policy's crowd with the crowd of a best response to it."""

    def respond(policy: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        return _respond(game, exact.forward(game, policy), policy)

    return _compared(game, *jax.lax.scan(respond, rules.uniform_policy(game), length=2)[1])


def examine(game: Game, policy: Array, stakes: Stakes, due: Array) -> tuple[Array, Values, Stakes]:
    """In a stationary game: the flow of `policy`, the optimal values there, and `stakes`, or if it is `due` a
    new `survey`. One loop finds all three laws and their values, so that is compiled only once."""

    def turn(index: Array, carry: tuple) -> tuple:
        trial, seen, *_ = carry
        trial = jnp.where(index == 2, policy, trial)
        flow = exact.forward(game, trial)
        values = stationary.optimal_values(Frozen.at(game, rules.mean_field(flow[0], trial[0])))
        response, found = _respond(game, flow, trial, values)
        return response, seen.at[:, index].set(jnp.stack(found), mode="drop"), flow, values

    seen, flow = jnp.zeros((2, 2, *policy.shape)), jnp.zeros((2, game.num_populations, game.num_states))
    first = rules.uniform_policy(game), seen, flow, Values.zero(game)
    _, seen, flow, values = jax.lax.fori_loop(jnp.where(due, 0, 2), 3, turn, first)
    return flow, values, jax.lax.cond(due, lambda: _compared(game, *seen)._replace(gaps=None), lambda: stakes)


def _respond(
    game: Game, flow: Array, policy: Array, values: Values | None = None
) -> tuple[Array, tuple[Array, Array]]:
    """A best response, the gaps, and what each gap counts for, all [T, P, A, S]."""
    gap = gaps(game, flow, policy, values)
    response = jax.nn.one_hot(mask(-gap, game.legal_table()).argmax(-2), game.num_actions, axis=-2)
    return response, (gap, exact.time_weights(game)[..., None, None] * flow[:-1, :, None] * policy)


def _compared(game: Game, gap: Array, weight: Array) -> Stakes:
    """From those of two crowds, [2, T, P, A, S]."""
    ordinary = _below_the_break(gap, reached=(gap > 0) & (gap < rules.INFINITE_LOSS) & (weight[0] > 0))
    losses = game.weigh(weight * gap, 2)
    uniform, elsewhere = (
        losses[0].sum(where=gap[0] <= ordinary),
        losses[1].sum() + game.weigh(ordinary).mean(),
    )
    return Stakes(uniform, elsewhere, jnp.where(ordinary > 0, ordinary, 1), gap[0])


def _below_the_break(gap: Array, reached: Array) -> Array:
    """The size at which the first break begins, given the gaps [2, T, P, A, S] in two crowds. 0 if none."""
    octave = jnp.clip(jnp.frexp(gap)[1] + _OCTAVES // 2, 0, _OCTAVES - 1)
    # A regret is the gap of an action that is best in the other crowd. Kind 0 is any other gap.
    kind = jnp.stack([gap[1] == 0, 2 * (gap[0] == 0)])
    counts = jnp.zeros((3, _OCTAVES)).at[kind, octave].add(reached)
    # Products with fixed matrices compile far sooner than running sums do.
    distance = np.arange(_OCTAVES)[:, None] - np.arange(_OCTAVES)
    so_far, just_above = (
        jnp.matmul(counts, band, precision="highest")
        for band in (distance <= 0, (distance > 0) & (distance <= _BREAK))
    )
    # Near ties also leave breaks. So pass a twentieth of all gaps, and a quarter of either crowd's regrets.
    found, regrets = total(so_far, 0), so_far[1:]
    past_regrets = total(1 * (4 * regrets > regrets[:, -1:]), 0) > 0
    passed = (20 * found >= found[-1]) & (past_regrets | (total(regrets[:, -1], 0) == 0))
    level = jnp.asarray(2.0 ** (np.arange(_OCTAVES) - _OCTAVES // 2))
    return (found[-1] > 0) * level.min(where=passed & (total(just_above, 0) == 0), initial=level[-1])
