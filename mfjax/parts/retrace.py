"""Regression targets from sampled episodes.

Targets belong to *sites*. Where agents are pooled, a site is a state, and all who pass through it share their
luck. Otherwise each agent is a site of its own.
"""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.sampling import Episodes
from mfjax.numerics import sums_by_bin, total
from mfjax.parts.targets import Munchausen


class Visit(NamedTuple):
    """What is known at the M sites of each time and population, each [T, P, M, A]."""

    q: Array
    """By the target network θ⁻."""
    log_policy: Array
    """The policy whose values are being learnt."""
    behaviour: Array
    """The probabilities that actions were drawn from."""

    @property
    def importance(self) -> Array:
        """min(1, π/behaviour). It is near 0 for an action that only explores."""
        return jnp.where(self.behaviour == 0, 0, jnp.minimum(1, jnp.exp(self.log_policy) / self.behaviour))


class Targets(NamedTuple):
    """Each [T, P, M, A]."""

    values: Array
    shares: Array
    """The share of a site's agents who took each action. Where it is 0, the value means nothing."""


class Sites(NamedTuple):
    """Episodes whose `notes` are a `Visit`, and where their agents were."""

    episodes: Episodes
    pooled: bool

    @property
    def places(self) -> Array:
        """[T, P, N]: each agent's site."""
        return self.episodes.states if self.pooled else jnp.indices(self.episodes.actions.shape)[-1]

    @property
    def cells(self) -> Array:
        """[T, P, N]: each agent's site and action, as an index into a flat table [M · A]."""
        return self.places * self.episodes.notes.q.shape[-1] + self.episodes.actions

    def taken(self, table: Array) -> Array:
        """[T, P, N]: each agent's entry of `table` [T, P, M, A]."""
        return jnp.take_along_axis(jax.lax.collapse(table, 2), self.cells, -1, mode="clip")

    def tally(self, cells: Array, values: Array) -> Array:
        """[P, M, A]: the sums of one time's `values` [P, N]."""
        _, populations, sites, actions = self.episodes.notes.q.shape
        sums = jax.vmap(partial(sums_by_bin, size=sites * actions, distinct=not self.pooled))(cells, values)
        return sums.reshape(populations, sites, actions)

    def until_last(self) -> Self:
        return self._replace(episodes=jax.tree.map(lambda steps: steps[:-1], self.episodes))


def retrace(
    equation: Munchausen,
    sites: Sites,
    discount: Array | float,
    decay: Array | float,
    last: Array | float = 0.0,
) -> Targets:
    """Retrace(λ) targets (Munos et al., NeurIPS 2016), with c = λ min(1, π/behaviour).

    G_t = r_t + bonus_t + γ [value_{t+1} + c_{t+1} (G_{t+1} − Q_{t+1})]; at λ = 0, the paper's target. Each
    term is a mean over the agents at its site. `last` [P, N] is what follows the last step.
    """
    rewards, visit, cells = sites.episodes.rewards, sites.episodes.notes, sites.cells
    counts = jax.vmap(sites.tally)(cells, jnp.ones_like(cells))
    shares = counts / jnp.maximum(total(counts, -1), 1)[..., None]
    values, bonuses = equation.value(visit.q, visit.log_policy, -1), equation.bonus(visit.log_policy)

    def back(ahead: Array, now: tuple) -> tuple[Array, Array]:
        reward, site, cells, count, q, value, bonus, trace = now
        target = jnp.where(count > 0, bonus + sites.tally(cells, reward + discount * ahead) / count, q)
        worth = value + total(trace * (target - q), -1)
        return jnp.take_along_axis(worth, site, -1, mode="clip"), target

    steps = rewards, sites.places, cells, counts, visit.q, values, bonuses, decay * shares * visit.importance
    return Targets(jax.lax.scan(back, last + jnp.zeros_like(rewards[0]), steps, reverse=True)[1], shares)


def endless_retrace(
    equation: Munchausen, sites: Sites, discount: Array | float, decay: Array | float, relative: Array
) -> Targets:
    """The same for episodes that were cut off. The last step only lends its value, and gets no target.

    Q has a constant part of the size 1 / (1 − γ), which is slow to learn and on which no choice depends. If
    `relative`, every reward loses the mean error of a step, and every target the mean value, as in relative
    value iteration. What remains is Q less a constant, which is finite even at γ = 1.
    """
    visit, early = sites.episodes.notes, sites.until_last()
    value = jnp.take_along_axis(equation.value(visit.q, visit.log_policy, -1), sites.places, -1)
    rewards, weights = early.episodes.rewards, sites.taken(visit.importance)[:-1]
    errors = rewards + discount * value[1:] + sites.taken(equation.bonus(visit.log_policy) - visit.q)[:-1]
    gain = relative * jnp.average(errors, (0, 2), weights + 1e-20, keepdims=True)
    early = early._replace(episodes=early.episodes._replace(rewards=rewards - gain))
    targets, shares = retrace(equation, early, discount, decay, value[-1])
    return Targets(targets - relative * value.mean((0, 2), keepdims=True)[..., None], shares)
