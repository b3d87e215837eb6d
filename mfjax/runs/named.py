"""Pytrees as flat dicts of named arrays, which is how files hold them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mfjax.runs.description import Arrays


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves in their order, under names such as "search/policy/unit"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def prefixed(prefix: int | str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in named.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def matching(saved: Arrays, expected: Mapping[str, Any], leading: int = 0) -> Arrays:
    """The `expected` arrays among `saved`, writable. Saved keys have one more axis."""
    for name, like in expected.items():
        if name not in saved or saved[name].shape[leading:][: like.ndim] != like.shape:
            raise ValueError(f"another version wrote it, with no {name} of shape {like.shape}")
    return {name: np.require(saved[name], requirements="W") for name in expected}
