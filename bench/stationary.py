"""What `solve` reaches on stationary games: `python -m bench.stationary bench_mfg generated economies`."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tyro

import mfjax
from bench.timing import OUT, Row, report
from tests.helpers import reference
from tests.stationary import brute
from tests.stationary.generated import calibration, monotone


def bench_mfg() -> Iterator[Row]:
    for case in reference("bench_mfg").values():
        start = time.perf_counter()
        result = mfjax.solve(mfjax.make(case["game"]))
        first, last = (float(result.metrics["exploitability"][row]) for row in (0, -1))
        row = {"game": case["game"], "uniform": first, "solve": last, "converged": bool(result.converged)}
        yield row | {"seconds": time.perf_counter() - start}


def generated() -> Iterator[Row]:
    """Scored in NumPy. The solvers were developed on seeds below 24."""
    for discount in (0.5, 0.9, 0.99, 0.999):
        shares = []
        for model in (monotone(seed, discount, states=30) for seed in range(100, 160)):
            policies = mfjax.solve(model.game).policy, mfjax.uniform_policy(model.game)
            shares.append(np.divide(*map(model.exploitability, policies)))
        yield {
            "discount": discount,
            "games": len(shares),
            "median": np.median(shares),
            "worst": np.max(shares),
        }


def economies() -> Iterator[Row]:
    """Other calibrations of `aiyagari`, against bisection in NumPy."""
    for seed in range(100, 130):
        parameters = calibration(seed, 100, 3)
        game = mfjax.make("aiyagari", **parameters)
        result = mfjax.solve(game)
        error = float(game.mean("assets", result.flow)[0]) / brute.aiyagari_capital(**parameters) - 1
        yield {"seed": seed, "converged": bool(result.converged), "error_of_K": error}


def main(parts: list[str], /, out: Path = OUT) -> None:
    tables = {table.__name__: table for table in (bench_mfg, generated, economies)}
    for name in parts:
        report(f"stationary_{name}", tables[name](), out)


if __name__ == "__main__":
    tyro.cli(main)
