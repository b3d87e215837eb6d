"""Every solver on a small and a large game, through each interface, cold and warm, beside its floor.

python -m bench.interfaces [SOLVER ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import tyro

import mfjax
from bench import floors
from bench.safe_speed import forecaster_of, gradient_step
from bench.timing import OUT, Row, cold_and_warm, isolated, report, timed, with_peak
from bench.workloads import Workload
from mfjax.catalog import SOLVERS
from mfjax.runs.program import size_of

RUNS = 4


def _floor(work: Workload, config: Any, key: jax.Array) -> float:
    """Seconds a step: for its matrix products, or to rewrite its state once, whichever is longer."""
    config = config.on_device()
    state = jax.eval_shape(config.init, key)
    if work.is_safe:
        updates = config.updates * getattr(config, "rounds", 1)

        def step(state: Any) -> Any:
            return gradient_step(config, forecaster_of(config, state), state.search, 0.0)

        def set_up(state: Any) -> None:
            forecaster_of(config, state)

        once = floors.product_operations(set_up, state)
        operations = once + updates * (floors.product_operations(step, state) - once)
    else:
        operations = floors.product_operations(config.update, state, 1)
    # A reservoir or a history is not rewritten, so only exact solvers are held to their state.
    rewriting = floors.rewrite_seconds(size_of(state)) if work.is_exact else 0
    return max(operations / floors.matrix_rate(), rewriting)


def _in_python(work: Workload) -> Row:
    config, key = work.config(), jax.random.key(0)
    row: Row = {"solver": type(config).__name__, "game": work.game}
    interfaces = {
        "train": (1, lambda: mfjax.train(config, key)),
        "vmap": (RUNS, lambda: work.vmap(config, RUNS)),
        "sweep": (RUNS, lambda: work.sweep(config, RUNS)),
    }
    for name, (runs, call) in interfaces.items():
        cold, warm = cold_and_warm(call, repeats=3 if runs == 1 else 1)
        row |= {f"{name}: compile s": cold - warm, f"{name}: ms a step": 1e3 * warm / runs / work.steps}
        jax.clear_caches()
    return row | {"floor, ms a step": 1e3 * _floor(work, config, key)}


def _by_command(work: Workload) -> Row:
    """Elapsed seconds from the shell to saved results, with an empty compilation cache and a full one."""
    with tempfile.TemporaryDirectory() as folder:

        def run(name: str) -> None:
            command = [sys.executable, "-m", "mfjax", *work.command(RUNS), "--out", f"{folder}/{name}"]
            subprocess.run(
                command, env=os.environ | {"XDG_CACHE_HOME": folder}, check=True, capture_output=True
            )

        return {
            f"command: {name} s": timed(run, name, clock=time.perf_counter)[0] for name in ("cold", "warm")
        }


def _row(work: Workload) -> Row:
    return isolated(with_peak, _in_python, work) | isolated(_by_command, work)


def main(solvers: tyro.conf.Positional[tuple[str, ...]] = tuple(SOLVERS), out: Path = OUT) -> None:
    works = (Workload.of(solver, large) for large in (False, True) for solver in solvers)
    report("interfaces", map(_row, works), out)


if __name__ == "__main__":
    tyro.cli(main)
