"""What `sweep` costs beside bare `train`: `python -m bench.sweep`. Run it on an idle Linux machine.

Each measurement is a fresh process, held to one core unless stated, with no compilation cache.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import tyro

import mfjax
from bench.timing import report
from mfjax.catalog import SOLVERS
from mfjax.runs import use_all_cores

SEEDS = 64


class Cost(NamedTuple):
    wall: float
    cpu: float


def timed(work: Callable[[], Any]) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    jax.block_until_ready(work())
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def apart(measure: Callable[..., Any], *arguments: Any, cores: int = 1) -> Any:
    """`measure(*arguments)` in a fresh process on this many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])  # Inherited from the start, by all its threads.
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def solver(name: str, steps: int) -> Any:
    """The solver `name` with its defaults, cut to `steps` iterations or episodes."""
    if name.startswith("safe"):
        length = "episodes" if name == "safeucrl" else "iterations"
        options = {"constraint": mfjax.MinEntropy(0.95), "updates": 5, length: steps}
        return SOLVERS[name](mfjax.make("swarm"), **options)
    return SOLVERS[name](mfjax.make("four_rooms"), iterations=steps)


def many(config: Any, runs: int) -> dict[str, Any]:
    """Arguments for this many distinct runs. OMD ignores its seed, so its runs differ in their step."""
    if isinstance(config, mfjax.OMD):
        return {"grid": {"learning_rate": [0.05 + run / runs / 20 for run in range(runs)]}}
    return {"seeds": runs}


def full_sweep(config: Any, runs: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        mfjax.sweep(config, directory=directory, **many(config, runs))


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def cold_run(bare: bool, steps: int) -> Cost:
    """Eight seeds of D-MOMD, from the call to the results: compilation and checks included."""
    config, keys = solver("dmomd", steps), jax.random.split(jax.random.key(0), 8)
    sys.stderr = Terminal()  # So that the progress bar is drawn.
    return timed(lambda: jax.vmap(mfjax.train, (None, 0))(config, keys) if bare else full_sweep(config, 8))


def peak_memory(steps: int) -> float:
    """MiB, of a sweep of eight settings of OMD."""
    full_sweep(solver("omd", steps), 8)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def cost_of_a_run(name: str, steps: int, runs: int) -> tuple[float, float]:
    """Warm CPU seconds a run: of `train` alone, and in a sweep of many."""
    config = solver(name, steps)

    def alone() -> float:
        return timed(lambda: [mfjax.train(config, jax.random.key(seed)) for seed in range(4)]).cpu / 4

    timed(lambda: mfjax.train(config, jax.random.key(0)))
    warm_up(config, runs)
    before, swept, after = (
        alone(),
        timed(lambda: mfjax.sweep(config, **many(config, runs))).cpu / runs,
        alone(),
    )
    return (before + after) / 2, swept


def warm_up(config: Any, runs: int) -> None:
    """Compile a sweep, and leave it after its first chunk."""

    def leave(_: Any) -> None:
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        mfjax.sweep(config, callback=leave, **many(config, runs))


def runs_a_second(name: str, steps: int, runs: int) -> float:
    """Warm, on all the cores that this process has."""
    use_all_cores()
    config = solver(name, steps)
    warm_up(config, runs)
    return runs / timed(lambda: mfjax.sweep(config, **many(config, runs))).wall


def main(quick: bool = False, out: Path = Path("runs/bench")) -> None:
    """
    Args:
        quick: Tiny runs, which show only that the benchmark works.
        out: Where the table and its JSON file go.
    """
    rows: list[dict[str, Any]] = []

    def compare(name: str, first: float, second: float, unit: str, goal: str) -> None:
        print(f"{name}: {second / first:.2f}x", file=sys.stderr, flush=True)
        rows.append(
            {
                "work": name,
                "first": first,
                "second": second,
                "unit": unit,
                "ratio": second / first,
                "goal": goal,
            }
        )

    steps = 3 if quick else 1200
    bare, swept = apart(cold_run, True, steps), apart(cold_run, False, steps)
    compare("vmap(train), then sweep with checkpoints", bare.wall, swept.wall, "s", "at most 1.05x")

    short, long = (10, 100) if quick else (500, 5000)
    compare(
        f"peak memory at {short} and {long} iterations",
        apart(peak_memory, short),
        apart(peak_memory, long),
        "MiB",
        "",
    )

    lengths = {"omd": 400, "dmomd": 20, "dafp": 5, "safeplanner": 10, "safeucrl": 2}
    for name, steps in ({"omd": 10} if quick else lengths).items():
        alone, among = apart(cost_of_a_run, name, steps, SEEDS)
        compare(f"{name}: one run alone, then among {SEEDS}", alone, among, "CPU s a run", "at most 1.1x")

    if len(os.sched_getaffinity(0)) > 1:
        for name, steps in ({"omd": 10} if quick else {"omd": 1000, "dmomd": 50}).items():
            one, two = (apart(runs_a_second, name, steps, 16, cores=cores) for cores in (1, 2))
            compare(f"{name}: 1 core, then 2", one, two, "runs a second", "at least 1.7x")
    report("sweep", rows, out)


if __name__ == "__main__":
    tyro.cli(main)
