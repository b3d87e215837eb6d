"""The time of one policy-gradient step at the authors' sizes, and the cost of large cities and files."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from pyarrow import csv

from bench import safe_tasks
from bench.timing import Row, cold_and_warm, isolated, timed, with_peak
from mfjax.compiling import TunedJit
from mfjax.control import MinEntropy, Vehicles
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL
from mfjax.solvers.safe.outlook import Outlook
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


def forecaster_of(config: Any, state: Any) -> Any:
    return (
        Outlook(config, state, state.key).forecaster()
        if isinstance(config, SafeUCRL)
        else config.plans.forecast
    )


def gradient_step(config: Any, forecaster: Any, search: Any, progress: Any) -> Any:
    """One policy-gradient step: the rollout, its gradient and Adam."""
    return config.update(search, forecaster, jax.random.key(jnp.uint32(1000 * progress)), progress)


def step_seconds(config: SafePlanner | SafeUCRL, steps: int = 20) -> float:
    """Warm seconds of one `gradient_step`, compiled as `train` compiles it."""

    @TunedJit
    def run(config: Any, state: Any) -> Any:
        forecaster = forecaster_of(config, state)

        def update(step: jax.Array, search: Any) -> Any:
            return gradient_step(config, forecaster, search, step / steps)

        return jax.lax.fori_loop(0, steps, update, state.search)

    config = config.on_device()
    state = jax.jit(type(config).init)(config, jax.random.key(0))
    return cold_and_warm(run, config, state, repeats=5)[1] / steps


def write_trips(path: Path, rows: int) -> None:
    """Short random trips around one centre."""
    rng = np.random.default_rng(0)
    pickups = rng.normal((-73.98, 40.75), 0.02, (rows, 2))
    points = np.hstack([pickups, pickups + rng.normal(0, 0.003, (rows, 2))]).round(6)
    names = ["pickup_longitude", "pickup_latitude", "dropoff_longitude", "dropoff_latitude"]
    csv.write_csv(pa.table(list(points.T), names), path)


def _large_city(path: Path, solver: type) -> Row:
    seconds, trips = timed(lambda: read_trips(path, grid=100))
    return {
        "trips": f"{trips.kept:,}",
        "read, s": seconds,
        "routes": f"{trips.shares.size:,}",
        "solver": solver.__name__,
        "s a step": step_seconds(solver(Vehicles(trips), MinEntropy(0.5)), steps=2),
    }


def large_cities() -> Iterator[Row]:
    """Vehicles at 100 × 100 cells, from files of a million and ten million rows."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trips.csv")
        for rows in (10**6, 10**7):
            write_trips(path, rows)
            yield from (isolated(with_peak, _large_city, path, solver) for solver in (SafePlanner, SafeUCRL))
