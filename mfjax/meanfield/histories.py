"""The histories of a finite chain, laid out in blocks of equal width. All of it is NumPy."""

import math
from typing import NamedTuple

import numpy as np

from mfjax.models import MarkovNoise


class Histories(NamedTuple):
    """Each z_0..z_t with t < T is a node. A block holds B nodes of one time, padded with copies of its last.

    Node n is entry n % B of block n // B. It has up to K branches, padded with copies of its first.
    """

    time: np.ndarray
    """[blocks]."""
    z: np.ndarray
    """[blocks, B]."""
    is_real: np.ndarray
    parent: np.ndarray
    """[blocks, B], with 0 at time 0."""
    branch: np.ndarray
    """[blocks, B]: which of its parent's."""
    next_z: np.ndarray
    """[blocks, B, K]."""
    is_branch: np.ndarray
    child: np.ndarray
    """[blocks, B, K], with 0 at the last time."""


def nodes_by_time(noise: MarkovNoise, horizon: int) -> np.ndarray:
    """[T], as floats, since there may be very many."""
    first, later = noise.possible(horizon)
    counts = [first.astype(float)]
    for moves in later[:-1]:
        counts.append(np.minimum(counts[-1] @ moves, 1e100))
    return np.sum(counts, 1)


def branches(noise: MarkovNoise, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """[T, Z, K]: the states that can follow, padded with the first, and which of them are not padding."""
    later = noise.possible(horizon)[1]
    order = np.argsort(~later, -1, stable=True)[..., : later.sum(-1).max()]
    real = np.take_along_axis(later, order, -1)
    return np.where(real, order, order[..., :1]), real


def histories(noise: MarkovNoise, horizon: int) -> Histories:
    following, real = branches(noise, horizon)
    width = math.ceil(nodes_by_time(noise, horizon).sum() / (4 * horizon))  # A fifth at most is padding.
    z = np.flatnonzero(noise.possible(horizon)[0])
    parent, branch, first, levels = 0 * z, 0 * z, 0, []
    for t in range(horizon):
        places = np.arange(math.ceil(len(z) / width) * width)
        node, is_branch = np.minimum(places, len(z) - 1), real[t, z]
        rank = np.cumsum(is_branch).reshape(is_branch.shape) - 1
        child = (first + len(places) + rank) * (t < horizon - 1)
        own = (z[node], places < len(z), parent[node], branch[node])
        levels.append((t + 0 * places, *own, following[t, z][node], is_branch[node], child[node]))
        parent, branch = np.nonzero(is_branch)
        z, parent, first = following[t, z[parent], branch], first + parent, first + len(places)
    time, *rest = (
        np.concatenate(column).reshape(-1, width, *column[0].shape[1:])
        for column in zip(*levels, strict=True)
    )
    return Histories(time[:, 0], *rest)
