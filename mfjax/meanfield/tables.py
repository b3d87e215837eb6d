"""Any policy as an exact table: along one path of noise, or on the tree of all of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit
from mfjax.config import is_traced, saved
from mfjax.meanfield.paths import course, table_of
from mfjax.meanfield.policies import (
    CrowdPolicy,
    Policy,
    along,
    as_policy,
    checked_table,
    plain_table,
    require_enumerable,
    to_public,
)
from mfjax.meanfield.tree import Tree
from mfjax.models import Game, MarkovNoise, Simulator


@saved
class TreePolicy(CrowdPolicy):
    """A table for each history of a chain. Its memory is the history's number, or −1 if impossible."""

    table: Array
    """[nodes, P, S, A]."""
    roots: Array
    """[Z]: the node of each z_0."""
    next_z: Array
    children: Array
    """[nodes, K]: the node that each of those leads to."""
    times: Array
    """[T], for its length."""

    @classmethod
    def of(cls, tree: Tree, policy: Array) -> "TreePolicy":
        nodes = tree.nodes
        roots, first = np.full(tree.game.common.size, -1), np.flatnonzero(nodes.time == 0)
        roots[nodes.z[first]] = first * tree.width
        arrays = (
            tree.by_node(policy).swapaxes(-1, -2),
            np.broadcast_to(nodes.next_z[:, None], nodes.child.shape),
            nodes.child,
        )
        table, next_z, children = (jax.lax.collapse(jnp.asarray(array), 0, 2) for array in arrays)
        return cls(table, jnp.asarray(roots), next_z, children, jnp.arange(tree.game.periods))

    def require_fit(self, game: Any) -> None:
        game.require(isinstance(game.common, MarkovNoise), "this policy is for a game with a MarkovNoise")
        sizes = (game.periods, game.num_populations, game.num_states, game.num_actions, game.common.size)
        own = (len(self.times), *self.table.shape[1:], len(self.roots))
        game.require(own == sizes, f"T, P, S, A and Z are {sizes}, but the policy's are {own}")

    def first_memory(self, game: Simulator) -> Array:
        self.require_fit(game)
        return jnp.zeros((), int)

    def remember(self, game: Simulator, memory: Array, t: Array, crowd: Any) -> Array:
        return self._after(memory, t, game.z)

    def _after(self, node: Array, t: Array, z: Array) -> Array:
        follows = jnp.asarray(self.next_z)[node] == z
        child = jnp.where(follows.any() & (node >= 0), jnp.asarray(self.children)[node, follows.argmax()], -1)
        return jnp.where(t == 0, jnp.asarray(self.roots)[z], child).astype(int)

    @jax.jit
    def _nodes(self, path: Array) -> Array:
        steps = self.times, path[:-1]
        return jax.lax.scan(lambda node, now: (self._after(node, *now),) * 2, jnp.zeros((), int), steps)[1]

    def rows(self, path: Array) -> Array:
        """[T, P, S, A]: the tables along `path`."""
        nodes = self._nodes(path)
        if not is_traced(nodes) and nodes.min() < 0:
            raise ValueError(f"the noise cannot take the path {path}")
        return jnp.where(nodes[:, None, None, None] >= 0, jnp.asarray(self.table)[nodes], jnp.nan)

    def respond(self, game: Simulator, memory: Array, t: Array, population: Array, state: Any) -> Array:
        return jnp.where(memory >= 0, jnp.asarray(self.table, float)[memory, population, state], jnp.nan)


def tabulate(game: Game, policy: Policy | ArrayLike, *, common: Any = None) -> Array:
    """Turn any policy, such as a trained network, into a table.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A `Policy` in a game with such
            noise needs it.

    Returns:
        The probability of each action for each population, time and state, [P, T, S, A].

    Raises:
        ValueError: If a row is not a distribution over the legal actions. Under `jit` it is NaN instead.

    Examples:
        >>> import mfjax
        >>> class AlwaysLeft(mfjax.Policy):
        ...     def probabilities(self, game, t, population, state):
        ...         return [1.0, 0.0]
        >>> mfjax.tabulate(mfjax.make("left_right"), AlwaysLeft()).shape
        (1, 1, 3, 2)
    """
    require_enumerable(game, "tabulate")
    game = along(game, common)
    if not isinstance(policy, Policy) or (game.common is None and not policy.watches):
        return plain_table(game, policy)
    game.require_horizon("A policy that reads the crowd")
    game.require(not is_unknown(game), "with common noise, tabulate needs its path: give common=z_0..z_T")
    if isinstance(policy, TreePolicy):
        policy.require_fit(game)
        return checked_table(game, policy.rows(game.circumstances.path).swapaxes(0, 1), is_computed=True)
    table = _along(game, as_policy(game, policy))
    return checked_table(game, table, is_computed=True)


def is_unknown(game: Game) -> bool:
    """Whether the game has noise that is still to be drawn."""
    return game.common is not None and game.circumstances.path is None


def without_noise(game: Any, policy: Any, user: str, common: Any = None) -> tuple[Game, Array]:
    """A game that leaves nothing to chance, be it on a path or a tree, and the table [P, T, S, A] in it."""
    require_enumerable(game, user)
    game = along(game, common)
    if not is_unknown(game):
        return game, tabulate(game, policy)
    tree = Tree.of(game, user)
    return tree, on_tree(tree, as_policy(game, policy))


@TunedJit
def _along(game: Game, policy: Policy) -> Array:
    return to_public(game, course(game.on_device(), policy).policy)


@TunedJit
def on_tree(tree: Tree, policy: Policy) -> Array:
    """[B·P, blocks, S, A]."""
    return to_public(tree, walk(tree.on_device(), policy)[1])


@jax.jit
def walk(tree: Tree, policy: Policy) -> tuple[Array, Array]:
    """The flow of `policy` on the tree, and its table [blocks, B·P, A, S]."""

    def decide(game: Game, t: Array, mu: Array, memory: Any, _: None) -> tuple[Array, Any]:
        known = policy.remember(game, memory, t, mu)
        return table_of(game, policy, t, known), None if memory is None else known

    return tree.descend(decide, policy.first_memory)
