"""The unit interval or square, cut into cells, and the law of a noisy move on it."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats
from jax.typing import ArrayLike

from mfjax.barriers import materialised
from mfjax.config import saved
from mfjax.operators.precision import full_precision, matmul

# On a torus, noise at least this wide is a short Fourier series, and narrower noise reaches only the
# nearest image of a cell. Either way, what is left out is below 1e-9.
_WIDE_NOISE = 0.08
_HARMONICS = 12


@saved
@dataclasses.dataclass(frozen=True)
class Grid:
    """The unit interval or the unit square, cut into equal cells. Cell (x, y) has the index x + size · y."""

    size: int
    """The number of cells along each axis."""
    dimensions: int = 1
    """D, the number of axes, which is 1 or 2."""
    periodic: bool = False
    """Whether the grid wraps around. If not, it has walls: a move is clipped to them, and its Gaussian noise
    is truncated to them."""

    def __post_init__(self) -> None:
        if not isinstance(self.size, numbers.Integral) or self.size < 2:
            raise ValueError(f"Grid: size must be an integer >= 2, got {self.size!r}")
        if self.dimensions not in (1, 2):
            raise ValueError(f"Grid: dimensions must be 1 or 2, got {self.dimensions!r}")

    @property
    def layout(self) -> tuple[int, ...]:
        """The shape that an [S] array reshapes to: (x,) or (y, x)."""
        return (self.size,) * self.dimensions

    @property
    def cells(self) -> int:
        """S, the number of cells."""
        return self.size**self.dimensions

    @property
    def centres(self) -> np.ndarray:
        """The position of each cell's centre, [S, D]."""
        return (np.indices(self.layout).reshape(self.dimensions, -1)[::-1].T + 0.5) / self.size

    def cell(self, position: ArrayLike) -> Array:
        """Find the cell that holds a position.

        Args:
            position: One position [D], or an array of them [..., D].

        Returns:
            The index of each one's cell, [...].
        """
        index = jnp.floor(jnp.asarray(position) * self.size).astype(int)
        index = index % self.size if self.periodic else index.clip(0, self.size - 1)
        return index @ self.size ** np.arange(self.dimensions)

    def district(self, low: ArrayLike, high: ArrayLike) -> np.ndarray:
        """Mark the cells in a box, as `MaxShare` and `MinShare` need.

        Args:
            low: The box's lowest corner, [D], or one number for all axes.
            high: Its highest corner, in the same form.

        Returns:
            A mask [S] that is true where a cell's centre lies in the box.
        """
        return np.all((self.centres >= np.asarray(low)) & (self.centres <= np.asarray(high)), axis=1)

    def landing_law(self, mass: Array, targets: Array, noise: ArrayLike) -> Array:
        """[S]: where `mass` [S] lands when each cell's aims at `targets` [S, D] and misses by N(0, noise²).

        The kernel is a product over the axes, so no S × S matrix is formed.
        """

        def normalised(rule: Callable) -> Callable:
            return lambda *given: (landed := rule(*given).ravel()) / landed.sum()

        given = mass, targets.T, noise
        if not self.periodic:
            return normalised(self._law_by_edges)(*given)
        # Without the checkpoints, the branch not taken would still fill its large residuals with zeros.
        rules = (
            jax.checkpoint(normalised(rule), prevent_cse=False)
            for rule in (self._law_by_harmonics, self._law_by_edges)
        )
        return jax.lax.cond(jnp.asarray(noise) >= _WIDE_NOISE, *rules, *given)

    def land(self, key: Array, targets: Array, noise: ArrayLike) -> Array:
        """[..., D]: a sample of the move that `landing_law` averages. On a torus it is not yet wrapped."""
        if self.periodic:
            return targets + noise * jax.random.normal(key, targets.shape)
        targets = targets.clip(0, 1)
        return targets + noise * jax.random.truncated_normal(key, -targets / noise, (1 - targets) / noise)

    def landing_moments(self, targets: Array, noise: ArrayLike) -> tuple[Array, Array]:
        """The mean and the variance of `land`, each shaped like `targets`."""
        if self.periodic:
            return targets, jnp.full_like(targets, noise**2)
        targets = targets.clip(0, 1)
        low, high = -targets / noise, (1 - targets) / noise
        inside = stats.norm.cdf(high) - stats.norm.cdf(low)
        at_low, at_high = stats.norm.pdf(low) / inside, stats.norm.pdf(high) / inside
        shift = at_low - at_high
        return targets + noise * shift, noise**2 * (1 + low * at_low - high * at_high - shift**2)

    def _law_by_edges(self, mass: Array, targets: Array, noise: ArrayLike) -> Array:
        """q_i(y) ∝ G(((i + 1)/n − y)/σ) − G((i/n − y)/σ) on each axis, for `targets` [D, S]."""
        scale = math.sqrt(0.5) / jnp.asarray(noise, targets.dtype)
        kernels = []
        for target in targets:
            if not self.periodic:
                target = jnp.where(jnp.isinf(target), jnp.nan, target.clip(0, 1))  # A wall must not hide it.
                mass = mass / _between_edges(1, False, target, scale)[0]
            kernels.append(_between_edges(self.size, self.periodic, target, scale))
        return jnp.maximum(_sum_over_sources(kernels, mass), 0)

    def _law_by_harmonics(self, mass: Array, targets: Array, noise: ArrayLike) -> Array:
        """The same on a torus: q_i(y) = (1 + 2 Σ_j exp(−2π²j²σ²) sinc(j/n) cos 2πj(c_i − y)) / n."""
        j = np.r_[0 : _HARMONICS + 1, 1 : _HARMONICS + 1][:, None]
        phase = np.where(np.arange(len(j)) > _HARMONICS, 0.25, 0)[:, None]  # cosines, then sines
        centres = (np.arange(self.size) + 0.5) / self.size
        at_cells = np.cos(2 * np.pi * (j * centres - phase)) * np.sinc(j / self.size) * np.where(j, 2, 1)
        synthesis = jnp.exp(-2 * (np.pi * j * noise) ** 2) * at_cells
        landed = _sum_over_sources([_cosine(j * target - phase) for target in targets], mass)
        for _ in range(self.dimensions):
            landed = jnp.tensordot(landed, synthesis, (0, 0), precision=full_precision())
        return jnp.maximum(landed, 0)


def _to_edges(size: int, periodic: bool, targets: Array, scale: Array) -> tuple[Array, ArrayLike]:
    """[n + 1, S]: `scale` times the way to the nearest image of each edge, and the turns to that image."""
    gap = jnp.asarray(np.linspace(0, 1, size + 1)[:, None]) - materialised(targets)
    turns = jnp.round(gap) if periodic else 0
    return (gap - turns) * scale, turns


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _between_edges(size: int, periodic: bool, targets: Array, scale: Array) -> Array:
    """[n, S]: what a Gaussian around `targets` [S] puts in each cell of an axis. `scale` is 1/σ√2."""
    z, turns = _to_edges(size, periodic, targets, scale)
    # G is a step plus a tail. Differencing them apart keeps far cells accurate in float32.
    side = jnp.where(z > 0, 1.0, -1.0)
    return jnp.diff(turns + side / 2, axis=0) - jnp.diff(side * special.erfc(side * z), axis=0) / 2


@_between_edges.defjvp
def _by_densities(
    size: int, periodic: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple:
    """The derivative needs only the density at the edges, which is far cheaper than that of erfc."""
    (z, _), scale, (moved, rescaled) = _to_edges(size, periodic, *primals), primals[1], tangents
    density = materialised(jnp.exp(-(z**2)) / math.sqrt(math.pi))
    by_target = -jnp.diff(density, axis=0) * (scale * moved)
    by_scale = jnp.diff(density * z, axis=0) * (rescaled / scale)
    return _between_edges(size, periodic, *primals), by_target + by_scale


@jax.custom_jvp
def _cosine(turns: Array) -> Array:
    """cos(2π · turns) to the last digit or so. Whole turns drop out exactly, so a short series does."""
    angle = 2 * np.pi * (0.25 - jnp.abs(turns - jnp.round(turns)))
    series: ArrayLike = 0.0
    for n in reversed(range(11 if turns.dtype == np.float64 else 7)):
        series = series * angle**2 + (-1) ** n / math.factorial(2 * n + 1)
    return angle * series


_cosine.defjvps(lambda change, _, turns: 2 * np.pi * _cosine(turns + 0.25) * change)


def _sum_over_sources(factors: list[Array], mass: Array) -> Array:
    """Σ_k mass_k Π_axes factor[:, k], for one [n, S] factor an axis. [x] or [y, x]."""
    if len(factors) == 1:
        return matmul(factors[0], mass)
    x, y = factors
    return matmul(y * mass, x.T)
