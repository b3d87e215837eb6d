"""The time of one policy-gradient step at the authors' sizes, and the cost of large cities and files.

python -m bench.safe_speed
"""

import functools
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from pyarrow import csv

from bench import safe_tasks
from bench.timing import timed
from mfjax.control import MinEntropy, Vehicles
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL
from mfjax.trips import read_trips

AUTHORS_MATRIX_RATE = 275e9
"""FLOP/s of a float32 1024³ product on the core that timed the authors' code."""
AUTHORS_SECONDS = {
    ("swarm", "known"): 0.099,
    ("swarm", "learnt"): 0.530,
    ("vehicles", "known"): 0.148,
    ("vehicles", "learnt"): 0.337,
}
"""One step of mjusup1501/safe-m3-ucrl (commit bce5e66, PyTorch), recorded on that core."""


def authors_config(environment: str, dynamics: str) -> SafePlanner | SafeUCRL:
    """The authors' work: their widths and, for learnt dynamics, their ensemble and their margin."""
    task, widths = (
        (safe_tasks.swarm(), (16, 16)) if environment == "swarm" else (safe_tasks.city(), (256, 256))
    )
    if dynamics == "known":
        return SafePlanner(*task, widths=widths)
    return SafeUCRL(*task, widths=widths, model=Ensemble(), lipschitz=0.1)


def warm_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """The best of three calls, after one that compiles."""
    timed(function, *arguments)
    return min(timed(function, *arguments)[0] for _ in range(3))


def step_seconds(config: SafePlanner | SafeUCRL, steps: int = 20) -> float:
    """CPU seconds of one policy-gradient step: the rollout, its gradient and Adam."""
    config, key = config.on_device(), jax.random.key(0)

    @jax.jit
    def run(config: Any, state: Any) -> Any:
        forecaster = config.forecast
        if isinstance(config, SafeUCRL):
            forecaster = functools.partial(forecaster, belief=state.belief, draws=config.planning_draws)

        def update(step: jax.Array, search: Any) -> Any:
            return config.update(search, forecaster, jax.random.fold_in(key, step), step / steps)

        return jax.lax.fori_loop(0, steps, update, state.search)

    return warm_seconds(run, config, jax.jit(type(config).init)(config, key)) / steps


def matrix_rate() -> float:
    """FLOP per CPU second of a float32 1024³ product here."""
    matrix = jax.numpy.ones((1024, 1024), "float32")
    return 2 * 1024**3 / warm_seconds(jax.jit(jax.numpy.matmul), matrix, matrix)


def write_trips(path: Path, rows: int) -> None:
    """Short random trips around one centre."""
    rng = np.random.default_rng(0)
    pickups = rng.normal((-73.98, 40.75), 0.02, (rows, 2))
    points = np.hstack([pickups, pickups + rng.normal(0, 0.003, (rows, 2))]).round(6)
    names = ["pickup_longitude", "pickup_latitude", "dropoff_longitude", "dropoff_latitude"]
    csv.write_csv(pa.table(list(points.T), names), path)


def main() -> None:
    slowdown = AUTHORS_MATRIX_RATE / matrix_rate()
    print(f"The authors' recorded times are scaled by {slowdown:.2f}, the ratio of matrix rates.")
    for case, recorded in AUTHORS_SECONDS.items():
        seconds = step_seconds(authors_config(*case))
        print(
            f"{', '.join(case)}: {1e3 * seconds:.1f} ms a step, speed-up {recorded * slowdown / seconds:.1f}"
        )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trips.csv")
        for rows in (10**6, 10**7):
            write_trips(path, rows)
            start = time.process_time()
            trips = read_trips(path, grid=100)
            print(f"{rows:,} rows: read in {time.process_time() - start:.1f} s, {trips.shares.size:,} routes")
    for solver in (SafePlanner, SafeUCRL):
        seconds = step_seconds(solver(Vehicles(trips), MinEntropy(0.5)), steps=2)
        print(f"{solver.__name__} on these at 100 x 100 cells: {1e3 * seconds:.0f} ms a step")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main()
