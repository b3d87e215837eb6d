"""The graph of a road network, and its shortest routes."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mfjax.config import is_traced

Junction = str | int
Links = tuple[tuple[Junction, Junction], ...]


class Roads(NamedTuple):
    """Links and trips, with their junctions numbered 0..J−1."""

    heads: np.ndarray
    """[links]: the junction at which each link ends."""
    exits: np.ndarray
    """[J, A]: the links that leave each junction, padded with −1."""
    through: np.ndarray
    """[J]: whether traffic may pass through."""
    origins: np.ndarray
    """[trips]."""
    destinations: np.ndarray
    """[D]: the distinct ones, in the order in which the trips first name them."""
    bound_for: np.ndarray
    """[trips]: an index into `destinations`."""

    def via_exits(self, lengths: Any, distances: Any) -> Any:
        """[D, J, A]: how far each destination is by each exit, given `distances` [D, J] from the next end."""
        xp: Any = jnp if is_traced(lengths, distances) else np
        ends = self.heads[self.exits]
        usable = (self.exits >= 0) & (self.through[ends] | (ends == self.destinations[:, None, None]))
        return xp.where(usable, lengths[self.exits] + distances[:, ends], np.inf)

    def distances(self, lengths: Any) -> Any:
        """[D, J]: how far each destination is, by Bellman–Ford. `lengths` [links] may be traced."""
        found = np.where(self.destinations[:, None] == np.arange(len(self.exits)), 0, np.inf)
        for _ in self.exits:
            before, found = found, self.via_exits(lengths, found).min(-1).clip(max=found)
            if not is_traced(found) and np.array_equal(before, found):
                break
        return found

    def shortest(self, lengths: Any) -> Any:
        """[trips]: the length of each trip's shortest route."""
        return self.distances(lengths)[self.bound_for, self.origins]


@functools.lru_cache(maxsize=16)
def roads_of(links: Links, trips: Links, zones: tuple[Junction, ...]) -> Roads:
    """Kept, as rules ask for it often. Its integers are int32, which JAX reads alike in either precision."""
    names, ends = numbered([name for pair in links + trips for name in pair])
    (tails, heads), (origins, goals) = (part.T for part in np.split(ends.reshape(-1, 2), [len(links)]))
    exits = np.full((len(names), np.bincount(tails).max()), -1, np.int32)
    for link, tail in enumerate(tails):
        exits[tail, exits[tail].argmin()] = link
    through = np.array([name not in zones for name in names])
    destinations, bound_for = numbered(goals.tolist())
    return Roads(heads, exits, through, origins, np.array(destinations, np.int32), bound_for)


def numbered(items: list) -> tuple[list, np.ndarray]:
    """The distinct items in the order of first appearance, and each item's index among them."""
    numbers = {item: number for number, item in enumerate(dict.fromkeys(items))}
    return list(numbers), np.array([numbers[item] for item in items], np.int32)
