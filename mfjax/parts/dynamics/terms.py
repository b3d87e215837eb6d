"""The features ψ_j(t, μ, a) φ_b(s) that `BayesianRegression` weighs, and the prior on their weights."""

import copy
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.operators.cells import Grid
from mfjax.parts.dynamics.features import crowd_features, lowest_orders

_ACTION_KNOTS = np.array([0, 0.04, 0.08, 0.13, 0.19, 0.26, 0.34, 0.43, 0.53, 0.65, 0.8, 1])
"""In units of the limit. They are closest where policies spend most of their time."""
_DENSITIES = np.array([0, 0.25, 0.5, 0.75, 1, 1.2, 1.4, 1.65, 2, 2.4, 3, 4, 6, 12])
"""The knots in a cell's density, relative to an even spread."""
_TIME_WAVES = 12
_COARSE = 6
"""The functions of position by which an effect of the crowd or of time may vary."""


class Block(NamedTuple):
    """Terms that share a prior scale."""

    kind: str
    """Such as "action" or "crowd × action"."""
    terms: Array
    """[J, M]: ψ."""
    positions: int
    """How many functions of position each term is multiplied by."""
    decay: np.ndarray | None = None
    """[J]: each term's relative prior deviation. By default they are equal."""


class Prior(NamedTuple):
    """The features are listed block by block, and within a block term by term."""

    shapes: list[tuple[int, int]]
    """Each block's numbers of terms and of waves."""
    decay: np.ndarray
    """[F]: a weight's prior deviation, relative to its group's scale."""
    groups: np.ndarray
    """[G, F]: which group a feature is in. A block has one with and one without a dependence on position."""
    kinds: np.ndarray
    """[G]."""


class Terms(NamedTuple):
    grid: Grid
    horizon: int
    action_axes: int
    positions: int
    degree: int

    def blocks(self, t: Array, crowd: Array, a: Array) -> list[Block]:
        """For `t` [] or [M], `crowd` [C, M] and `a` [A, M] in units of the limit.

        Smooth terms extrapolate, and ramps bend: a saturation, a dead zone or a threshold is a few ramps.
        """
        one, fine, coarse = jnp.ones_like(a[:1]), self.positions, min(_COARSE, self.positions)
        legendre = [jnp.ones_like(a), a]
        for n in range(1, max(self.degree, 1)):
            legendre.append(((2 * n + 1) * a * legendre[n] - n * legendre[n - 1]) / (n + 1))
        curves = [*legendre[2:], *((x * y)[None] for x, y in itertools.combinations(a, 2))]
        curves += [a * jnp.sum(a**2, axis=0)]
        bends = ramps(a, _ACTION_KNOTS), ramps(-a, _ACTION_KNOTS)
        thresholds = ramps(crowd[:1], 2 * (_DENSITIES - 1) / (_DENSITIES + 1))
        thresholds -= (_DENSITIES[1:] <= 1)[:, None]  # Like the other crowd terms, 0 for an even spread.
        beats = np.arange(1, min(_TIME_WAVES, self.horizon) + 1)
        hours, slower = jnp.cos(np.pi * beats[:, None] * (t + 0.5) / self.horizon) * one, 1 / beats
        return [
            Block("push", one, fine),
            Block("action", a, fine),
            Block("bend", jnp.tanh(4 * a), fine // self.grid.dimensions),
            Block("bend", jnp.concatenate(curves), 1),
            Block("bend", bends[0] - bends[1], 1),
            Block("bend", bends[0] + bends[1], 1),
            Block("crowd", crowd, coarse),
            Block("crowd", thresholds, coarse),
            Block("crowd × action", products(crowd, a), 1),
            Block("crowd × action", products(thresholds, a), 1),
            Block("push", hours, 1, slower),
            Block("push", hours[:4], min(3, fine), slower[:4]),
            Block("bend", products(hours[:6], a), 1, slower[:6].repeat(len(a))),
        ]


def ramps(x: Array, knots: np.ndarray) -> Array:
    """[K·A, M]: steps in each row of `x` [A, M], which rise from 0 at one knot to 1 at the next."""
    low, width = knots[:-1, None, None], np.diff(knots)[:, None, None]
    return jax.lax.collapse(jnp.clip((x - low) / width, 0, 1), 0, 2)


def products(x: Array, y: Array) -> Array:
    """[I·J, M]: each row of `x` [I, M] times each row of `y` [J, M]."""
    return jax.lax.collapse(x[:, None] * y, 0, 2)


def prior_of(terms: Terms) -> Prior:
    """A copy, as JAX remembers the precision in which it first read an array, even if that then changes."""
    return copy.deepcopy(_prior_of(terms))


@functools.cache
def _prior_of(terms: Terms) -> Prior:
    """Each group's features add up to a function whose prior deviation is about the group's scale."""
    grid, shapes = terms.grid, []
    decays: list[float] = []
    labels: list[tuple[int, bool, str]] = []

    def sketch() -> None:
        crowd, still = crowd_features(grid, jnp.zeros(grid.cells)), jnp.zeros((terms.action_axes, grid.cells))
        for number, block in enumerate(terms.blocks(jnp.zeros(()), crowd, still)):
            decay = np.ones(len(block.terms)) if block.decay is None else block.decay
            degrees = lowest_orders(grid, max(block.positions, 1))[1]
            shapes.append((len(decay), len(degrees)))
            decays.extend(np.outer(decay, np.maximum(degrees, 1) ** (-0.25 - 0.5 * grid.dimensions)).ravel())
            labels.extend([(number, degree > 0, block.kind) for degree in degrees] * len(decay))

    jax.eval_shape(sketch)
    names = list(dict.fromkeys(labels))
    groups = np.array([[label == name for label in labels] for name in names], float)
    norms = np.sqrt(groups @ np.square(decays))
    return Prior(shapes, decays / (norms @ groups), groups, np.array([kind for *_, kind in names]))
