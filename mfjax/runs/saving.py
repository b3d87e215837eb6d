"""A result that is already there, as a run directory."""

import os
from typing import Any

import jax
import numpy as np

from mfjax.models import Game
from mfjax.runs.description import Stored, describe, plain
from mfjax.runs.directory import Directory
from mfjax.runs.experiment import identity_of, ranking_of
from mfjax.runs.named import by_name, prefixed
from mfjax.runs.program import kept_of
from mfjax.runs.results import Runs
from mfjax.solvers.base import Result, Solver
from mfjax.solvers.exact import Extragradient


def save(directory: str | os.PathLike, config: Solver | Game, result: Result) -> None:
    """Write a result that you already have as a new run directory, which `load` opens.

    Args:
        directory: Where to write it. It must not hold a run already.
        config: The solver's config or, for a result of `solve`, the game.
        result: The result of one run, or of a `vmap` over keys, whose runs are numbered as seeds from 0.
    """
    solver = "solve" if isinstance(config, Game) else type(config).__name__
    config = Extragradient(config) if isinstance(config, Game) else config
    if not (isinstance(config, Solver) and isinstance(result, Result)):
        kinds = f"{type(config).__name__} and {type(result).__name__}"
        raise TypeError(
            f"save needs a solver's config, or the game of solve, and then its Result; got {kinds}"
        )
    config.require_scalars()
    rows = result.metrics.get(config.objective)
    config.require(
        rows is not None, f"this is not its result, which would have the metric {config.objective}"
    )
    shape = np.shape(rows)  # type: ignore[arg-type]
    config.require(len(shape) <= 2, f"save takes one run, or one axis of runs, got the axes {shape[:-1]}")
    stacked = result if len(shape) == 2 else jax.tree.map(lambda leaf: np.asarray(plain(leaf))[None], result)
    outcome: Any = jax.jit(jax.vmap(lambda run: kept_of(getattr(config.on_device(), "game", None), run)))(
        stacked
    )
    outcome = jax.tree.map(lambda leaf: np.asarray(plain(leaf))[None], outcome)
    arrays, seeds = prefixed(0, by_name(outcome)), list(range(np.prod(shape[:-1], dtype=int)))
    steps = np.full((1, len(seeds)), shape[-1])
    runs = Runs([{}], seeds, *ranking_of(config), steps, [([0], outcome)], lambda: [config], solver)
    store, identity = Directory(directory), identity_of(config, [], seeds, lambda: [])
    # It has no state and perhaps other keys, so no sweep may go on from it.
    identity.description["saved"] = True
    store.require_empty()  # Also before the claim, which would take a longer run for an extension.
    with store.claimed(identity):
        store.require_empty()
        names = jax.tree.unflatten(jax.tree.structure(outcome), map(Stored, arrays))
        store.publish(runs, describe([names], {}), {"steps": steps, **arrays})
