"""How close the deep solvers come to an equilibrium of stationary games at their defaults.

python -m bench.deep_stationary bench_mfg generated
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
from mfjax.catalog import SOLVERS
from tests.helpers import reference

DISCOUNTS = (0.9, 0.99, 0.999, 0.999, 0.999, 1.0)


def _averse(base: Array, logarithmic: Array, linear: Array, t: Array, mu: Array) -> Array:
    return base - (logarithmic * jnp.log(mu + 1e-10) + linear * len(mu) * mu)[:, None]


def monotone_game(seed: int, discount: float, states: int = 20, actions: int = 4) -> mfjax.Game:
    """Random rewards on any scale. The seed also picks one of two aversions and one of three kinds of moves.

    Moves go to a few random states, or do so only one time in ten, or else go a short way along a line.
    """
    random, here = np.random.default_rng(seed), np.arange(states)
    moves = random.dirichlet(np.full(states, 0.1), (states, actions))
    if seed % 3 == 1:
        moves = 0.1 * moves + 0.9 * np.eye(states)[:, None]
    if seed % 3 == 2:
        near = np.eye(states)[np.clip(here[:, None] + [-1, 0, 1], 0, states - 1)]
        moves = random.dirichlet(np.full(3, 0.5), (states, actions)) @ near
    scale, aversion = 10 ** random.uniform(-2, 2), np.roll([random.uniform(0.3, 1.5), 0], seed)
    weights = scale * random.uniform(size=(states, actions)), *(scale * aversion)
    return mfjax.tabular_game(
        initial=random.dirichlet(np.ones(states)),
        horizon=None,
        discount=discount,
        transition=moves,
        reward=jax.tree_util.Partial(_averse, *map(jnp.asarray, weights)),
    )


def tilted(game: mfjax.Game) -> np.ndarray:
    """π(a|x) ∝ 1 + (x + 2a) mod (A + 1): the yardstick where the uniform policy is an equilibrium."""
    states, actions = np.indices((game.num_states, game.num_actions))
    weights = 1 + (states + 2 * actions) % (game.num_actions + 1)
    return (weights / weights.sum(1, keepdims=True))[None, None]


def measure(solver: str, games: dict[str, mfjax.Game], seeds: int) -> Iterator[Row]:
    for name, game in games.items():
        config = SOLVERS[solver](game)
        config = config.replace(eval_every=config.iterations)
        # Unlike `sweep`, `train` compiles once for all generated games of one shape.
        seconds, runs = timed(lambda c: [mfjax.train(c, jax.random.key(s)) for s in range(seeds)], config)
        first, last = np.array([run.metrics["exploitability"] for run in runs], float).T
        start, policy = first[0], "uniform"
        if start < 1e-4:
            start, policy = float(mfjax.exploitability(game, tilted(game))), "tilted"
        yield {
            "game": name,
            "against": policy,
            "its exploitability": start,
            "median": np.median(last),
            "median, %": 100 * np.median(last) / start,
            "worst, %": 100 * last.max() / start,
            "s, with compilation": seconds,
        }


def main(
    parts: tyro.conf.Positional[tuple[Literal["bench_mfg", "generated"], ...]],
    solver: Literal["dmomd", "dafp", "dfp", "dpi", "dbi"] = "dmomd",
    games: tuple[str, ...] = (),
    seeds: int = 3,
    out: Path = OUT,
) -> None:
    """`games` picks some by name. The defaults were chosen on generated games with seeds below 100."""
    families = {
        "bench_mfg": {case["game"]: mfjax.make(case["game"]) for case in reference("bench_mfg").values()},
        "generated": {
            f"{seed}/{discount:g}": monotone_game(seed, discount)
            for seed, discount in enumerate(DISCOUNTS, 100)
        },
    }
    for part in parts:
        chosen = {name: game for name, game in families[part].items() if not games or name in games}
        report(f"stationary_{solver}_{part}", measure(solver, chosen, seeds), out)


if __name__ == "__main__":
    tyro.cli(main)
