"""What `solve` reaches on stationary games: `python -m bench.stationary bench_mfg generated economies`.

`first_calls` times its compilation, and `many` a `vmap` of it. Both include games with a horizon.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import tyro

import mfjax
from bench.timing import OUT, Row, cold_and_warm, isolated, report, timed
from bench.tree import held_out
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


def _first_call(name: str) -> Row:
    game = held_out(0)[1] if name == "tree" else mfjax.make(name)
    first, warm = cold_and_warm(mfjax.solve, game)
    return {"game": name, "first_s": first, "warm_s": warm, "converged": bool(mfjax.solve(game).converged)}


def first_calls() -> Iterator[Row]:
    games = "aiyagari", "lasry_lions_chain", "kinetic_congestion", "four_rooms", "tree"
    return (isolated(_first_call, name) for name in games)


def _many(name: str, sizes: dict, field: str, values: np.ndarray) -> Row:
    converged = jax.vmap(lambda x: mfjax.solve(mfjax.make(name, **sizes, **{field: x})).converged)
    (first, found), (warm, _) = (timed(converged, values) for _ in range(2))
    return {
        "game": name,
        "values": len(values),
        "first_s": first,
        "warm_s": warm,
        "converged": int(found.sum()),
    }


def many(count: int) -> Iterator[Row]:
    yield isolated(_many, "four_rooms", {}, "aversion", np.linspace(0.5, 2, count))
    yield isolated(_many, "aiyagari", {"assets": 50}, "discount", np.linspace(0.9, 0.96, count))


def main(parts: list[str], /, count: int = 64, out: Path = OUT) -> None:
    """`count` is the number of values in `many`."""
    tables = {table.__name__: table for table in (bench_mfg, generated, economies, first_calls)}
    tables["many"] = lambda: many(count)
    for name in parts:
        report(f"stationary_{name}", tables[name](), out)


if __name__ == "__main__":
    tyro.cli(main)
