"""What remembers a stream of examples, and samples from it uniformly."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array


class Reservoir(NamedTuple):
    """Algorithm R (Vitter, 1985), a batch at a time: every item seen so far is equally likely to be held."""

    items: Any
    """[capacity, ...]."""
    seen: Array

    @classmethod
    def empty(cls, batch: Any, capacity: int) -> Self:
        """For batches shaped like `batch` [n, ...]."""
        items = jax.tree.map(lambda column: jnp.zeros((capacity, *column.shape[1:]), column.dtype), batch)
        return cls(items, jnp.zeros((), int))

    def add(self, key: Array, batch: Any) -> Self:
        capacity, order = _length(self.items), jnp.arange(_length(batch))
        rank = self.seen + order
        slots = jnp.where(rank < capacity, rank, jax.random.randint(key, rank.shape, 0, rank + 1))
        # Where several items draw one slot, the last must win, as it would one by one.
        winners = jnp.full(capacity + 1, -1).at[jnp.minimum(slots, capacity)].max(order)
        slots = jnp.where(winners[jnp.minimum(slots, capacity)] == order, slots, capacity)
        items = jax.tree.map(lambda held, new: held.at[slots].set(new, mode="drop"), self.items, batch)
        return type(self)(items, self.seen + len(order))

    def sample(self, key: Array, shape: tuple[int, ...]) -> Any:
        """[*shape, ...], with replacement."""
        slots = jax.random.randint(key, shape, 0, jnp.minimum(self.seen, _length(self.items)))
        return jax.tree.map(lambda column: column[slots], self.items)


class Tally(NamedTuple):
    """A reservoir that loses nothing, for examples ((t, population, state), action) that can be counted."""

    counts: Array
    """[T, P, S, A]."""

    def add(self, key: Array, batch: Any) -> Self:
        situations, actions = batch
        return type(self)(self.counts.at[*situations, actions].add(1))

    def sample(self, key: Array, shape: tuple[int, ...]) -> Any:
        """Situations [*shape], each with the shares [*shape, A] of all the actions that were taken there."""
        visits = self.counts.sum(-1)
        ends = jnp.cumsum(visits)
        drawn = jnp.searchsorted(ends, jax.random.randint(key, shape, 0, ends[-1]), side="right")
        situations = jnp.unravel_index(drawn.astype(int), visits.shape)
        return situations, self.counts[situations] / visits[situations][..., None]


def _length(columns: Any) -> int:
    return len(jax.tree.leaves(columns)[0])
