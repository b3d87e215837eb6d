"""Clocks, isolation and reports that the benchmarks share."""

import json
import multiprocessing
import os
import platform
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mfjax


def clock() -> float:
    """CPU seconds on a CPU; elapsed seconds on an accelerator, where the host only waits."""
    return time.process_time() if jax.default_backend() == "cpu" else time.perf_counter()


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = clock()
    result = jax.block_until_ready(function(*arguments))
    return clock() - start, result


def time_training(config: Any, repeats: int = 3) -> dict[str, Any]:
    """Seconds to trace and compile, the best of `repeats` warm runs, and the metric that ranks runs."""
    key = jax.random.key(0)
    compiling, program = timed(lambda: mfjax.train.lower(config, key).compile())
    runs = [timed(program, config, key) for _ in range(repeats)]
    curve = np.asarray(runs[0][1].metrics[config.objective]).tolist()
    return {"compile_s": compiling, "warm_s": min(seconds for seconds, _ in runs), "curve": curve}


def isolated(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    """`function` in a process of its own on one core, with the peak memory of that process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_on_one_core, function, *arguments).result()


def _on_one_core(function: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return function(*arguments) | {"peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def _hardware() -> dict[str, Any]:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    cpu = models[0].partition(": ")[2] if models else platform.machine()
    return {"cpu": cpu, "device": jax.devices()[0].device_kind, "jax": version("jax")}


def report(name: str, rows: list[dict[str, Any]], out: Path) -> None:
    """Print `rows` as a table, and write it and a JSON file into `out`."""
    columns = list(dict.fromkeys(column for row in rows for column in row))

    def cell(value: Any) -> str:
        return (
            (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}")
            if isinstance(value, float)
            else str(value)
        )

    lines = [columns, ["---"] * len(columns), *([cell(row.get(c, "")) for c in columns] for row in rows)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    hardware = isolated(_hardware)  # So that this process never holds an accelerator.
    del hardware["peak_mib"]
    print(f"{table}\n{hardware}\n", flush=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(f"{table}\n")
    (out / f"{name}.json").write_text(json.dumps({"hardware": hardware, "rows": rows}, indent=1))
