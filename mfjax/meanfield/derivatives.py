"""Refuse the derivatives of a game that would silently be 0."""

from typing import Any

import jax
from jax import Array

from mfjax.dependence import only_jumps
from mfjax.meanfield import rules
from mfjax.meanfield.tree import Tree
from mfjax.models import Game


def why_no_derivative(game: Game, index: int) -> str | None:
    """A message if the rules read leaf `index` of `game` only through rounding or comparisons."""
    leaves, structure = jax.tree.flatten(game)

    def tables(leaf: Array) -> Any:
        game = jax.tree.unflatten(structure, [*leaves[:index], leaf, *leaves[index + 1 :]])
        game = (game.game if isinstance(game, Tree) else game).with_some_noise()
        t, field = rules.first_situation(game)
        return game.reward_table(t, field), game.kernel(t, field), game.terminal_table(field)

    if not only_jumps(tables, leaves[index]):
        return None
    name = jax.tree_util.keystr(jax.tree.leaves_with_path(game)[index][0]).lstrip(".")
    return (
        f"{type(game).__name__} reads `{name}` only through rounding or comparisons, so its derivative is 0 "
        "between jumps. Compare a grid of its values with jax.vmap or mfjax.sweep, or smooth the rule"
    )
