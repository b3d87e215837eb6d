"""The time of one policy-gradient step at the authors' sizes, and the cost of large cities and files.

python -m bench.safe_speed
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from pyarrow import csv

from bench import floors, safe_tasks
from bench.timing import OUT, Row, cold_and_warm, isolated, report, timed, with_peak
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


def authors_config(environment: str, dynamics: str, **changes: Any) -> SafePlanner | SafeUCRL:
    """The authors' grid, horizon and widths. The model and the margin are our defaults."""
    task, widths = (
        (safe_tasks.swarm(), (16, 16)) if environment == "swarm" else (safe_tasks.city(), (256, 256))
    )
    if dynamics == "known":
        return SafePlanner(*task, widths=widths, **changes)
    return SafeUCRL(*task, widths=widths, **changes)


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
    """Warm seconds of one `gradient_step`, compiled as `train` compiles it.

    It includes its share of what an episode sets up for its steps, but for the draws of the acceptance test.
    """
    config = config.replace(test_draws=1) if isinstance(config, SafeUCRL) else config

    @TunedJit
    def run(config: Any, state: Any) -> Any:
        forecaster = forecaster_of(config, state)

        def update(step: jax.Array, search: Any) -> Any:
            return gradient_step(config, forecaster, search, step / steps)

        return jax.lax.fori_loop(0, steps, update, state.search)

    config = config.on_device()
    state = jax.jit(type(config).init)(config, jax.random.key(0))
    return cold_and_warm(run, config, state, repeats=5)[1] / steps


def _beside_the_authors(case: tuple[str, str], changes: dict[str, Any]) -> Row:
    rates, ours = [floors.matrix_rate()], step_seconds(authors_config(*case, **changes))
    # The higher rate favours the authors, should the machine's speed change meanwhile.
    theirs = AUTHORS_SECONDS[case] * AUTHORS_MATRIX_RATE / max(*rates, floors.matrix_rate())
    return {"authors ms": 1e3 * theirs, "mfjax ms": 1e3 * ours, "ratio": theirs / ours}


def gradient_steps() -> Iterator[Row]:
    """With the defaults and, where the dynamics are learnt, with an ensemble of the authors' size too."""
    for case in AUTHORS_SECONDS:
        for changes in ({}, {"model": Ensemble()}) if case[1] == "learnt" else ({},):
            work = ", ".join(case) + ", ensemble" * bool(changes)
            yield {"work": work} | isolated(_beside_the_authors, case, changes)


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


if __name__ == "__main__":
    report("safe_speed", gradient_steps(), OUT)
