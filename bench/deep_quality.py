"""How close the deep solvers come to an equilibrium at their defaults.

python -m bench.deep_quality dmomd dafp
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array

import mfjax
from bench.timing import OUT, Row, report, timed
from mfjax.games import GAMES


def antisymmetric(seed: int, size: int) -> np.ndarray:
    """Payoffs [size, size] under which each choice beats some others by as much as they lose to it."""
    random = np.random.default_rng(seed)
    while True:
        entries = random.normal(size=(size, size))
        payoffs = entries - entries.T
        if (payoffs < 0).any(1).all():  # A choice that nothing beats would end all cycling.
            return payoffs


def _chase(payoffs: Array, costs: Array, t: Array, mu: Array) -> Array:
    return (payoffs @ mu)[:, None] - costs


def cyclic_game(seed: int, states: int, actions: int, horizon: int) -> mfjax.Game:
    """Random moves and costs, and antisymmetric payoffs between the states."""
    random = np.random.default_rng(seed)
    costs = 0.1 * random.uniform(size=(states, actions))
    return mfjax.tabular_game(
        initial=random.dirichlet(np.ones(states)),
        horizon=horizon,
        transition=random.dirichlet(np.full(states, 0.1), (states, actions)),
        reward=jax.tree_util.Partial(_chase, jnp.asarray(antisymmetric(seed, states)), jnp.asarray(costs)),
    )


def all_games() -> dict[str, mfjax.Game]:
    games = {
        name: mfjax.make(name)
        for name, kind in GAMES.items()
        if issubclass(kind, mfjax.Game) and kind.horizon
    }
    games = {name: game for name, game in games.items() if not game.is_stationary}
    for size in (3, 5, 7, 10):
        games[f"antisymmetric_{size}"] = mfjax.make("normal_form", matrix=antisymmetric(size, size))
    for states, actions, horizon in ((4, 3, 5), (6, 4, 10), (10, 3, 20)):
        games[f"cyclic_{states}"] = cyclic_game(states, states, actions, horizon)
    return games


def measure(solver: type, names: tuple[str, ...], seeds: int) -> Iterator[Row]:
    games = all_games()
    for name in names or games:
        config = solver(games[name])
        seconds, runs = timed(mfjax.sweep, config.replace(eval_every=config.iterations), seeds)
        first, last = runs.metrics["exploitability"][0].astype(float).T
        yield {
            "game": name,
            "uniform": first[0],
            "median": np.median(last),
            "median, % of uniform": 100 * np.median(last) / first[0],
            "worst, % of uniform": 100 * last.max() / first[0],
            "s, with compilation": seconds,
        }


def main(
    solvers: tyro.conf.Positional[tuple[Literal["dmomd", "dafp"], ...]],
    games: tuple[str, ...] = (),
    seeds: int = 3,
    out: Path = OUT,
) -> None:
    """By default, on every game with a horizon and listed states, and on generated cyclic ones."""
    for name in solvers:
        report(name, measure({"dmomd": mfjax.DMOMD, "dafp": mfjax.DAFP}[name], games, seeds), out)


if __name__ == "__main__":
    tyro.cli(main)
