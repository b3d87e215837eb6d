"""How good the solutions are at the default settings.

python -m bench.quality solve simulators crowds
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import mfjax
from bench.timing import OUT, Row, compiled_training, report, timed
from mfjax.games import GAMES
from tests.helpers import reference, riccati


def runs_of(config: Any, seeds: int) -> tuple[float, list[mfjax.Result]]:
    """The warm seconds of one run, and the result of each seed."""
    _, run = compiled_training(config)
    seconds, results = zip(*(timed(run, seed) for seed in range(seeds)), strict=True)
    return float(np.median(seconds)), list(results)


def solve() -> Iterator[Row]:
    peers = {case["game"]: case for case in reference("mfglib").values() if "best_of_1000" in case}
    for name in (name for name, kind in GAMES.items() if issubclass(kind, mfjax.Game) and kind.horizon):
        peer = peers.get(name, {})
        seconds, result = timed(mfjax.solve, mfjax.make(name, **peer.get("params", {})))
        curve = np.asarray(result.metrics["exploitability"], float)
        yield {
            "game": name,
            "exploitability": curve[-1],
            "share of uniform": curve[-1] / curve[0],
            "MFGLib's best": peer.get("best_of_1000", ""),
            "converged": bool(result.converged),
            "iterations": len(curve) - 1,
            "s, with check and compilation": seconds,
        }


def optimum() -> Iterator[Row]:
    """`SocialOptimum`, and `MFOMO`, on every enumerable game."""
    for name in (name for name, kind in GAMES.items() if issubclass(kind, mfjax.Game) and kind.horizon):
        game, key = mfjax.make(name), jax.random.key(0)
        seconds, result = timed(mfjax.train, mfjax.SocialOptimum(game), key)
        curve = np.asarray(mfjax.train(mfjax.MFOMO(game), key).metrics["exploitability"], float)
        yield {
            "game": name,
            "welfare": float(result.metrics["welfare"][-1]),
            "converged": bool(result.converged),
            "s, with compilation": seconds,
            "MFOMO's share of uniform": curve[-1] / curve[0],
        }


def simulators(seeds: int) -> Iterator[Row]:
    key = jax.random.key(100)

    def row(measure: str, values: list) -> Row:
        return {"measure": measure, "by seed": ", ".join(f"{float(value):.3g}" for value in values)}

    game = mfjax.make("continuous_linear_quadratic")
    variances = riccati(game, game.initial_deviation**2)[1]
    flows = [
        mfjax.play(game, run.policy, key, agents=200_000).flow
        for run in runs_of(mfjax.DMOMD(game, alpha=0.995, epsilon=0.5, trace_decay=0.3), seeds)[1]
    ]
    yield row(
        "linear-quadratic: worst % error of the mean",
        [100 * abs(f.mean / game.initial_mean - 1).max() for f in flows],
    )
    yield row("and of the variance", [100 * abs(flow.variance / variances - 1).max() for flow in flows])

    metrics = [run.metrics for run in runs_of(mfjax.DMOMD(mfjax.make("flocking")), seeds)[1]]
    yield row(
        "flocking: first approximate exploitability", [m["approximate_exploitability"][0] for m in metrics]
    )
    yield row("last", [m["approximate_exploitability"][-1] for m in metrics])
    yield row("its standard error", [m["standard_error"][-1] for m in metrics])

    game = mfjax.make("four_rooms")
    runs = runs_of(mfjax.DMOMD(game, particles=10_000, eval_every=500), seeds)[1]
    yield row(
        "four rooms, 10,000 particles: true exploitability",
        [run.metrics["exploitability"][-1] for run in runs],
    )


def crowds() -> Iterator[Row]:
    game = mfjax.make("chasing")
    policy = mfjax.solve(game).policy
    for agents in 10 ** np.arange(2, 7):
        flows = [mfjax.play(game, policy, jax.random.key(seed), agents=int(agents)).flow for seed in range(4)]
        error = float(jnp.abs(jnp.array(flows) - mfjax.flow(game, policy)).sum(-1).mean())
        yield {"agents": f"{agents:,}", "mean L1 distance to the flow": error, "× √N": error * agents**0.5}


def main(
    parts: tyro.conf.Positional[tuple[Literal["solve", "optimum", "simulators", "crowds"], ...]],
    seeds: int = 3,
    out: Path = OUT,
) -> None:
    studies = {
        "solve": solve,
        "optimum": optimum,
        "simulators": lambda: simulators(seeds),
        "crowds": crowds,
    }
    for part in parts:
        report(part, studies[part](), out)


if __name__ == "__main__":
    tyro.cli(main)
