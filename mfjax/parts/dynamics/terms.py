"""The features ψ_j(t, μ, a) φ_b(s) that `BayesianRegression` weighs, and the prior on their weights."""

import copy
import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.operators.cells import Grid
from mfjax.operators.precision import matmul
from mfjax.parts.dynamics.features import crowd_features, lowest_orders, waves

_ACTION_KNOTS = np.array([0, 0.04, 0.08, 0.13, 0.19, 0.26, 0.34, 0.43, 0.53, 0.65, 0.8, 1])
"""In units of the limit. They are closest where policies spend most of their time."""
_DENSITIES = np.array([0, 0.25, 0.5, 0.75, 1, 1.2, 1.4, 1.65, 2, 2.4, 3, 4, 6, 12])
"""The knots in a cell's density, relative to an even spread."""
_TIME_WAVES = 12
_COARSE = 6
"""The functions of position by which an effect of the crowd or of time may vary."""
_SHEETS = (
    (("waves",), ("one", "action", "saturation")),
    (("crowd", "thresholds", "hours", "first hours"), ("coarse waves", "action")),
    (("curves",), ("one",)),
    (("odd bends",), ("one",)),
    (("even bends",), ("one",)),
)
"""Every feature is a piece on the left of one of these pairs times a piece on its right. So a drift is
a few matrix products, and its features are never formed."""

Pieces = dict[str, Array]
"""Named rows [·, M]."""


class Block(NamedTuple):
    """Features that share a prior scale: each row of the piece `terms` times each row of `factors`."""

    kind: str
    """Such as "action" or "crowd × action"."""
    terms: str
    factors: str = "one"
    positions: int | None = None
    """If the factors are waves, at most this many of them."""
    decay: np.ndarray | None = None
    """The relative prior deviations of the first terms, which alone are used. By default all are equal."""


class Prior(NamedTuple):
    """The features are listed block by block, and within a block term by term."""

    pairs: np.ndarray
    """[2, F]: the two rows that a feature multiplies, among all pieces in the order of their names."""
    sheets: list[np.ndarray]
    """For each of `_SHEETS`, the feature [right, left] that two rows make. F where they make none."""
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

    def pieces(self, t: Array, crowd: Array, a: Array, positions: Array | None = None) -> Pieces:
        """For `t` [] or [M], `crowd` [C, M] and `a` [A, M] in units of the limit, at `positions` [M, D].

        Smooth terms extrapolate, and ramps bend: a saturation, a dead zone or a threshold is a few ramps.
        """
        one, basis = jnp.ones_like(a[:1]), jnp.asarray(waves(self.grid, self.positions, positions))
        legendre = [jnp.ones_like(a), a]
        for n in range(1, max(self.degree, 1)):
            legendre.append(((2 * n + 1) * a * legendre[n] - n * legendre[n - 1]) / (n + 1))
        curves = [*legendre[2:], *((x * y)[None] for x, y in itertools.combinations(a, 2))]
        curves += [a * jnp.sum(a**2, axis=0)]
        bends = ramps(jnp.abs(a), _ACTION_KNOTS)
        thresholds = ramps(crowd[:1], 2 * (_DENSITIES - 1) / (_DENSITIES + 1))[:, 0]
        thresholds -= (_DENSITIES[1:] <= 1)[:, None]  # Like the other crowd terms, 0 for an even spread.
        clock = np.cos(np.pi * np.outer(np.arange(self.horizon) + 0.5, self._beats) / self.horizon)
        hours = jnp.atleast_2d(jnp.asarray(clock)[t]).T * np.ones((1, a.shape[1]))
        return {
            "one": one,
            "waves": basis,
            "coarse waves": basis[:_COARSE],
            "action": a,
            "saturation": jnp.tanh(4 * a),
            "curves": jnp.concatenate(curves),
            "odd bends": jax.lax.collapse(bends * jnp.sign(a), 0, 2),
            "even bends": jax.lax.collapse(bends, 0, 2),
            "crowd": crowd,
            "thresholds": thresholds,
            "hours": hours,
            "first hours": hours[:4],
        }

    def blocks(self) -> list[Block]:
        fine, coarse, slower = self.positions, min(_COARSE, self.positions), 1 / self._beats
        return [
            Block("push", "one", "waves", fine),
            Block("action", "action", "waves", fine),
            Block("bend", "saturation", "waves", fine // self.grid.dimensions),
            Block("bend", "curves"),
            Block("bend", "odd bends"),
            Block("bend", "even bends"),
            Block("crowd", "crowd", "coarse waves", coarse),
            Block("crowd", "thresholds", "coarse waves", coarse),
            Block("crowd × action", "crowd", "action"),
            Block("crowd × action", "thresholds", "action"),
            Block("push", "hours", "coarse waves", 1, slower),
            Block("push", "first hours", "coarse waves", min(3, fine), slower[:4]),
            Block("bend", "hours", "action", decay=slower[:6]),
        ]

    def features(self, pieces: Pieces) -> Array:
        """[F, M]."""
        rows, (terms, factors) = _stacked(pieces, sorted(pieces)), prior_of(self).pairs
        return rows[terms] * rows[factors]

    def arranged(self, weights: Array) -> list[Array]:
        """`weights` [..., F] as a matrix for each of `_SHEETS`."""
        return [jnp.take(weights, sheet, axis=-1, fill_value=0) for sheet in prior_of(self).sheets]

    @property
    def _beats(self) -> np.ndarray:
        return np.arange(1, min(_TIME_WAVES, self.horizon) + 1)


def weighed(matrices: list[Array], pieces: Pieces) -> Array:
    """[..., M]: weights @ features, for the `arranged` weights."""
    parts = (
        jnp.sum(matmul(matrix, _stacked(pieces, left)) * _stacked(pieces, right), -2)
        for matrix, (left, right) in zip(matrices, _SHEETS, strict=True)
    )
    return functools.reduce(jnp.add, parts)


def ramps(x: Array, knots: np.ndarray) -> Array:
    """[K, A, M]: steps in each row of `x` [A, M], which rise from 0 at one knot to 1 at the next."""
    low, width = knots[:-1, None, None], np.diff(knots)[:, None, None]
    return jnp.clip((x - low) * (1 / width), 0, 1)


def _stacked(pieces: Pieces, names: Iterable[str]) -> Array:
    return jnp.concatenate([pieces[name] for name in names])


def prior_of(terms: Terms) -> Prior:
    """A copy, as JAX remembers the precision in which it first read an array, even if that then changes."""
    return copy.deepcopy(_prior_of(terms))


@functools.cache
def _prior_of(terms: Terms) -> Prior:
    """Each group's features add up to a function whose prior deviation is about the group's scale."""
    grid = terms.grid
    pairs: list[tuple[int, int]] = []
    decays: list[float] = []
    labels: list[tuple[int, bool, str]] = []

    def sketch() -> Pieces:
        crowd, still = crowd_features(grid, jnp.zeros(grid.cells)), jnp.zeros((terms.action_axes, grid.cells))
        return terms.pieces(jnp.zeros((), int), crowd, still)

    counter, shapes = itertools.count(), jax.eval_shape(sketch)
    rows = {name: list(itertools.islice(counter, len(shapes[name]))) for name in sorted(shapes)}
    for number, block in enumerate(terms.blocks()):
        decay = np.ones(len(rows[block.terms])) if block.decay is None else block.decay
        degrees = np.zeros(len(rows[block.factors]))
        if block.positions is not None:
            degrees = lowest_orders(grid, max(block.positions, 1))[1]
        pairs.extend(itertools.product(rows[block.terms][: len(decay)], rows[block.factors][: len(degrees)]))
        decays.extend(np.outer(decay, np.maximum(degrees, 1) ** (-0.25 - 0.5 * grid.dimensions)).ravel())
        labels.extend([(number, bool(degree), block.kind) for degree in degrees] * len(decay))

    feature = {frozenset(pair): number for number, pair in enumerate(pairs)}
    sides = [[[row for name in side for row in rows[name]] for side in sheet] for sheet in _SHEETS]
    sheets = [
        np.array([[feature.get(frozenset((j, k)), len(pairs)) for j in left] for k in right])
        for left, right in sides
    ]
    names = list(dict.fromkeys(labels))
    groups = np.array([[label == name for label in labels] for name in names], float)
    norms, kinds = np.sqrt(groups @ np.square(decays)), np.array([kind for *_, kind in names])
    return Prior(np.transpose(pairs), sheets, decays / (norms @ groups), groups, kinds)
