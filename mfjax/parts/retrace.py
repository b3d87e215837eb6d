"""Regression targets from sampled episodes."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.sampling import Episodes
from mfjax.numerics import sum_backwards, total
from mfjax.parts.targets import Munchausen


class Visit(NamedTuple):
    """What is recorded at a visited state, each [A]."""

    q: Array
    """By the target network θ⁻."""
    log_policy: Array
    """The policy whose values are being learnt."""
    behaviour: Array
    """The probabilities that the action was drawn from."""


def retrace(equation: Munchausen, episodes: Episodes, discount: Array | float, decay: Array | float) -> Array:
    """[T, P, N]: Retrace(λ) targets (Munos et al., NeurIPS 2016), with c = λ min(1, π/behaviour).

    G_t = r_t + bonus_t + γ [value_{t+1} + c_{t+1} (G_{t+1} − Q_{t+1})]; at λ = 0, the paper's target.
    """
    chex.assert_equal_shape_prefix([episodes.rewards, episodes.actions, *episodes.notes], 3)
    q, log_policy = (pick(column, episodes.actions) for column in episodes.notes[:2])
    value = equation.value(episodes.notes.q, episodes.notes.log_policy, -1)
    trace = decay * importance(episodes)

    def following(array: Array) -> Array:
        return discount * jnp.concatenate([array[1:], jnp.zeros_like(array[:1])])

    one_step = episodes.rewards + equation.bonus(log_policy) + following(value)
    return sum_backwards(one_step - following(trace * q), following(trace))


def endless_retrace(
    equation: Munchausen, episodes: Episodes, discount: Array | float, decay: Array | float, relative: Array
) -> Array:
    """[T − 1, P, N]: the same targets for episodes that were cut off. The last step only lends its value.

    Q has a constant part of the size 1 / (1 − γ), which is slow to learn and on which no choice depends. If
    `relative`, every reward loses the mean error of a step, and every target the mean value, as in relative
    value iteration. What remains is Q less a constant, which is finite even at γ = 1.
    """
    q, log_policy = (pick(column, episodes.actions)[:-1] for column in episodes.notes[:2])
    value, weights = equation.value(episodes.notes.q, episodes.notes.log_policy, -1), importance(episodes)
    errors = episodes.rewards[:-1] + equation.bonus(log_policy) + discount * value[1:] - q
    gain = relative * jnp.average(errors, (0, 2), weights[:-1] + 1e-20, keepdims=True)
    level = relative * value.mean((0, 2), keepdims=True)
    return q - level + sum_backwards(errors - gain, discount * decay * weights[1:])


def importance(episodes: Episodes) -> Array:
    """[T, P, N]: min(1, π/behaviour) of each action taken. It is near 0 for one that only explores."""
    log_policy, behaviour = (pick(column, episodes.actions) for column in episodes.notes[1:])
    return jnp.minimum(1, jnp.exp(log_policy) / behaviour)


def pick(scores: Array, actions: Array, axis: int = -1) -> Array:
    """The entry along `axis` at each action. Unlike a gather, its gradient needs no scatter."""
    taken = jax.nn.one_hot(actions, scores.shape[axis], dtype=bool, axis=axis)
    return total(jnp.where(taken, scores, 0), axis)
