"""The histories of a finite chain, laid out in blocks of equal width. All of it is NumPy."""

import math
from typing import NamedTuple

import numpy as np

from mfjax.models import MarkovNoise


class Histories(NamedTuple):
    """Each z_0..z_t with t < T is a node. Node n is entry n % B of block n // B.

    A block's nodes share t and z_t, and so their rules. It is padded with copies of its last node, and its K
    branches with copies of the first.
    """

    time: np.ndarray
    z: np.ndarray
    """[blocks]."""
    next_z: np.ndarray
    is_branch: np.ndarray
    """[blocks, K]."""
    is_real: np.ndarray
    parent: np.ndarray
    branch: np.ndarray
    """[blocks, B]: which of its parent's. Both are 0 at time 0."""
    child: np.ndarray
    """[blocks, B, K], with 0 at the last time."""


def node_counts(noise: MarkovNoise, horizon: int) -> np.ndarray:
    """[T, Z]: the histories that end in each z_t, as floats, since there may be very many."""
    first, later = noise.possible(horizon)
    counts = [first.astype(float)]
    for moves in later[:-1]:
        counts.append(np.minimum(counts[-1] @ moves, 1e100))
    return np.array(counts)


def branches(noise: MarkovNoise, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """[T, Z, K]: the states that can follow, padded with the first, and which of them are not padding."""
    later = noise.possible(horizon)[1]
    order = np.argsort(~later, -1, stable=True)[..., : later.sum(-1).max()]
    real = np.take_along_axis(later, order, -1)
    return np.where(real, order, order[..., :1]), real


def histories(noise: MarkovNoise, horizon: int) -> Histories:
    (following, real), counts = branches(noise, horizon), node_counts(noise, horizon).astype(int)
    width = math.ceil(counts.sum() / (4 * np.count_nonzero(counts)))  # A fifth at most is padding.
    blocks = -(-counts // width)
    time, z = np.indices(counts.shape).reshape(2, -1).repeat(blocks.ravel(), 1)
    first = width * (np.cumsum(blocks).reshape(blocks.shape) - blocks)
    parent, branch = np.zeros((2, len(z) * width), int)
    child = np.zeros((len(z) * width, real.shape[-1]), int)
    filled = first.copy()
    for t, state, k in np.argwhere(real[:-1] & (counts[:-1, :, None] > 0)):
        nodes, ahead = np.arange(counts[t, state]), (t + 1, following[t, state, k])
        here, there = first[t, state] + nodes, filled[ahead] + nodes
        parent[there], branch[there], child[here, k] = here, k, there
        filled[ahead] += len(nodes)
    places = np.arange(len(parent)).reshape(-1, width)
    node = np.minimum(places, (first + counts - 1)[time, z, None])
    child = np.where(real[time, z, None], child[node], child[node][..., :1])
    own = node == places, parent[node], branch[node], child
    return Histories(time, z, following[time, z], real[time, z], *own)
