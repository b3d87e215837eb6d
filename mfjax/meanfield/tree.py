"""Exact flows and values on the tree of the histories of common noise."""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.barriers import opaque
from mfjax.compiling import traced_once
from mfjax.dependence import reads
from mfjax.meanfield import rules
from mfjax.meanfield.histories import Histories, histories, node_counts
from mfjax.memory import require_memory
from mfjax.models import Game, MarkovNoise, MeanField
from mfjax.numerics import total
from mfjax.operators.kernels import distribution_or_nan


def chain_of(game: Game) -> MarkovNoise | None:
    """The shape of the game's noise, as a compiled program sees it. None unless that is a finite chain."""
    noise = jax.eval_shape(lambda game: game.common, game)
    return noise if isinstance(noise, MarkovNoise) else None


def entries(game: Game) -> float:
    """The size of a policy on the game's tree."""
    if (chain := chain_of(game)) is None:
        return np.inf
    return node_counts(chain, game.periods).sum() * game.num_populations * game.num_states * game.num_actions


class Tree(Game):
    """A game with common noise, as the exact solvers see it.

    Its times are blocks of `Histories`, and its populations are those of `game` in each node of a block. So a
    table has one row for each history, and no policy can depend on the future.
    """

    game: Game = None  # type: ignore[assignment]

    @classmethod
    def of(cls, game: Game, user: str) -> Self:
        game.require_horizon("Common noise")
        others = (
            "Train with DMOMD or PolicyGradient, and score with approximate_exploitability or common=path"
        )
        if (size := entries(game)) == np.inf:
            raise ValueError(f"{user} needs noise that is a MarkovNoise, whose histories it lists. {others}")
        try:
            require_memory(int(32 * size), f"{user} on the tree of the noise's histories")
        except ValueError as error:
            raise ValueError(f"{error}. {others}") from None
        return cls(game=game, discount=game.discount)

    @functools.cached_property
    def nodes(self) -> Histories:
        return histories(chain_of(self.game), self.game.periods)  # type: ignore[arg-type]

    @property
    def periods(self) -> int:
        return len(self.nodes.time)

    @property
    def width(self) -> int:
        return self.nodes.parent.shape[1]

    @property
    def num_populations(self) -> int:
        return self.width * self.game.num_populations

    @property
    def masses(self) -> Array:  # type: ignore[override]
        return jnp.tile(jnp.asarray(self.game.masses), self.width)

    @property
    def num_states(self) -> int:
        return self.game.num_states

    @property
    def num_actions(self) -> int:
        return self.game.num_actions

    def legal_table(self) -> Array:
        return self.game.legal_table()

    def scene(self) -> dict[str, Any]:
        return self.game.scene()

    def reward(self, *_: Any) -> Any:
        raise ValueError("on a tree of histories, the rules are those of `game.given(z, next_z)`")

    def outcomes(self, *_: Any) -> Any:
        return self.reward()

    def by_node(self, table: Array) -> Array:
        """[blocks, B·P, ...] → [blocks, B, P, ...]."""
        return table.reshape(len(table), self.width, -1, *table.shape[2:])

    def odds(self) -> Array:
        """[blocks, K]: the chance of each branch."""
        nodes, table = self.nodes, jnp.asarray(self.game.common.transition)
        time = (nodes.time[:, None],) * (table.ndim == 3)
        return distribution_or_nan(table[*time, nodes.z[..., None], nodes.next_z] * nodes.is_branch, -1)

    def chances(self) -> Array:
        """[blocks, B]: the chance of each history, and 0 for padding."""
        nodes, odds = opaque(self.nodes), self.odds()
        first = (
            jnp.asarray(self.game.common.initial)[nodes.z, None] * nodes.is_real * (nodes.time == 0)[:, None]
        )
        first = distribution_or_nan(first.ravel(), 0).reshape(first.shape)
        step = odds[nodes.parent // self.width, nodes.branch] * nodes.is_real

        def descend(block: Array, found: Array) -> Array:
            later = found.ravel()[nodes.parent[block]] * step[block]
            return found.at[block].set(jnp.where(nodes.time[block] == 0, first[block], later))

        return jax.lax.fori_loop(0, self.periods, descend, jnp.zeros_like(first))

    def weights(self) -> Array:
        """[blocks, B·P]: what a reward in each history counts for."""
        weights = self.chances() * self.discount ** self.nodes.time[:, None]
        return jnp.repeat(weights, self.game.num_populations, 1)

    def is_first(self) -> np.ndarray:
        """[blocks, B·P]: whether a node is a history of time 0."""
        return np.repeat(self.nodes.is_real & (self.nodes.time == 0)[:, None], self.game.num_populations, 1)

    def mean_by_time(self, table: Array) -> Array:
        """[blocks, B·P, ...] → [T, P, ...]: the mean over the histories of each time."""
        chances = jnp.expand_dims(self.chances(), range(2, table.ndim + 1))
        terms = jnp.where(chances == 0, 0, chances * self.by_node(table))
        return jax.ops.segment_sum(terms.sum(1), self.nodes.time, self.game.periods)

    def mean_flow(self, flow: Array) -> Array:
        """[T + 1, P, S]: the mean over the noise."""
        return jnp.concatenate([self.mean_by_time(flow[:-1]), self.by_node(flow[-1:])[:, 0]])

    def descend(self, decide: Callable, memory: Any = None, given: Any = None) -> tuple[Array, Array]:
        """The flow [blocks + 1, B·P, S] and the policy. The flow's last block holds the mean of μ_T.

        `decide(game, t, mu, memory, given)` gives π_t [P, A, S] and the memory, at first `memory(game)`.
        """
        game, nodes = self.game, opaque(self.nodes)

        def step(t: Array, z: Array, next_z: Array, before: tuple[Array, Any], given: Any) -> Any:
            now = game.given(z)
            first = rules.start(now), None if memory is None else memory(now)
            mu, known = jax.tree.map(functools.partial(jnp.where, t == 0), first, before)
            pi, known = decide(now, t, mu, known, given)
            return (landings(game, t, z, next_z, mu, pi), known), (mu, pi)

        def one_block(passed: Any, block: Any) -> tuple[Any, tuple[Array, Array]]:
            index, node, given = block
            laws, known = passed
            place = divmod(node.parent, self.width)
            before = laws[*place, node.branch % laws.shape[2]], jax.tree.map(itemgetter(place), known)
            over_nodes = jax.vmap(step, (None, None, None, 0, 0))
            found, record = over_nodes(node.time, node.z, node.next_z, before, given)
            return jax.tree.map(lambda whole, part: whole.at[index].set(part), passed, found), record

        sample = game.given(nodes.z[0])
        fan = nodes.next_z.shape[-1] if moves_read_next_z(game) else 1
        shapes = jax.eval_shape(lambda: (jnp.stack([rules.start(sample)] * fan), memory and memory(sample)))
        empty = jax.tree.map(lambda x: jnp.zeros(nodes.parent.shape + x.shape, x.dtype), shapes)
        (laws, _), (flow, policy) = jax.lax.scan(one_block, empty, (jnp.arange(self.periods), nodes, given))
        ending = self.nodes.time == game.periods - 1
        last = (self.chances()[..., None] * self.odds()[:, None])[ending][..., None, None] * laws[ending]
        flow = jnp.concatenate([flow, jnp.broadcast_to(last.sum((0, 1, 2)), flow[:1].shape)])
        return jax.lax.collapse(flow, 1, 3), jax.lax.collapse(policy, 1, 3)

    def forward(self, policy: Array) -> Array:
        return self.descend(lambda game, t, mu, _, pi: (pi, None), given=self.by_node(policy))[0]

    def backward(self, flow: Array, policy: Array, value_of: Callable, given: Any = None) -> Array:
        """Q(n, x, a) = Σ_n' p(n'|n) [r + γ Σ_x' P V(n', x')], with V = value_of(Q, given) after that sum."""
        game, nodes = self.game, opaque(self.nodes)

        def final_values(t: Array, z: Array, next_z: Array, mu: Array, pi: Array) -> Array:
            laws = jnp.broadcast_to(landings(game, t, z, next_z, mu, pi), (len(next_z), *mu.shape))
            return jax.vmap(lambda z, mu: game.given(z).terminal_table(rules.mean_field(mu, pi)))(
                next_z, laws
            )

        def one_block(values: Array, block: Any) -> tuple[Array, Array]:
            index, node, odds, mu, pi, given = block
            t = node.time
            ahead = jax.lax.cond(
                t == game.periods - 1,
                lambda: jax.vmap(functools.partial(final_values, t, node.z, node.next_z))(mu, pi),
                lambda: values[divmod(node.child, self.width)],
            )
            q_values = functools.partial(expected_q, game, t, node.z, node.next_z, odds)
            q = jax.vmap(q_values)(rules.mean_field(mu, pi), ahead)
            q = jax.lax.collapse(q, 0, 2)
            return values.at[index].set(value_of(q, given).reshape(mu.shape)), q

        laws = self.by_node(flow[:-1])
        blocks = jnp.arange(self.periods), nodes, self.odds(), laws, self.by_node(policy), given
        return jax.lax.scan(one_block, jnp.zeros_like(laws), blocks, reverse=True)[1]


def moves_read_next_z(game: Game) -> bool:
    """If not, all the branches of a history share one kernel."""
    sample = game.with_some_noise()
    t, field = rules.first_situation(sample)
    return reads(lambda next_z: rules.kernel_at(game.given(sample.z, next_z), t, field), sample.z)


@traced_once
def landings(game: Game, t: Array, z: Any, next_z: Any, mu: Array, pi: Array) -> Array:
    """μ_{t+1} after each of K values of `next_z`: [K, P, S], or [1, P, S] where they cannot differ."""
    next_z = next_z if moves_read_next_z(game) else jax.tree.map(lambda leaf: leaf[:1], next_z)
    field = rules.mean_field(mu, pi)
    return jax.vmap(lambda later: rules.kernel_at(game.given(z, later), t, field).push(mu[:, None] * pi))(
        next_z
    )


def expected_q(
    game: Game,
    t: Array,
    z: Any,
    next_z: Any,
    odds: Array,
    field: MeanField,
    ahead: Array,
    values_of: Callable[[Array], Array] = lambda ahead: ahead,
) -> Array:
    """[P, A, S]: the mean of r + γ P V over K values of `next_z`, where V = values_of(ahead[k]) is linear."""

    def mean(terms: Array) -> Array:
        return total(odds.reshape(-1, *[1] * (terms.ndim - 1)) * terms, 0)

    def pull(later: Any, ahead: Array) -> Array:
        return rules.kernel_at(game.given(z, later), t, field).pull(game.discount * values_of(ahead))

    def reward(later: Any) -> Array:
        return rules.finite_rewards(game.given(z, later), t, field)

    first = jax.tree.map(itemgetter(0), next_z)
    paid = mean(jax.vmap(reward)(next_z)) if reads(reward, first) else reward(first)
    later = mean(jax.vmap(pull)(next_z, ahead)) if moves_read_next_z(game) else pull(first, mean(ahead))
    return jnp.where(game.legal_table(), paid + later, 0)
