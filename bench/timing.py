"""Clocks, isolation and reports that the benchmarks share."""

import functools
import json
import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mfjax
from mfjax.compiling import on_cpu

Row = dict[str, Any]
OUT = Path("runs/bench")


def work_clock() -> float:
    """CPU seconds on a CPU; elapsed seconds on an accelerator, where the host only waits."""
    return time.process_time() if on_cpu() else time.perf_counter()


def timed(
    function: Callable[..., Any], *arguments: Any, clock: Callable[[], float] = work_clock
) -> tuple[float, Any]:
    start = clock()
    result = jax.block_until_ready(function(*arguments))
    return clock() - start, result


def cold_and_warm(function: Callable[..., Any], *arguments: Any, repeats: int = 3) -> tuple[float, float]:
    """The seconds of the first call, and of the best of `repeats` more."""
    cold, *warm = (timed(function, *arguments)[0] for _ in range(1 + repeats))
    return cold, min(warm)


def compiled_training(config: Any) -> tuple[float, Callable[[int], mfjax.Result]]:
    """The seconds to trace and compile `train`, and the program as a function of the seed."""
    seconds, program = timed(lambda key: mfjax.train.lower(config, key).compile(), jax.random.key(0))
    return seconds, lambda seed: program(config, jax.random.key(seed))


def time_training(config: Any, repeats: int = 3) -> Row:
    """Seconds to trace and compile, the best of `repeats` warm runs, and the metric that ranks runs."""
    compiling, run = compiled_training(config)
    runs = [timed(lambda: run(0).metrics[config.objective]) for _ in range(repeats)]
    return {
        "compile_s": compiling,
        "warm_s": min(seconds for seconds, _ in runs),
        "curve": np.asarray(runs[0][1]).tolist(),
    }


def isolated[Answer](function: Callable[..., Answer], *arguments: Any) -> Answer:
    """`function` in a fresh process. It gets one core, or all beside an accelerator."""
    return _spawn(1 if hardware()["device"] == "cpu" else None, function, *arguments)


def _spawn[Answer](cores: int | None, function: Callable[..., Answer], *arguments: Any) -> Answer:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])  # The process inherits this, in all its threads.
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def on_host[Answer](function: Callable[..., Answer], *arguments: Any, cores: int = 1) -> Answer:
    """`isolated`, and on the CPU even if there is an accelerator."""
    return _spawn(cores, _without_accelerator, function, *arguments)


def _without_accelerator[Answer](function: Callable[..., Answer], *arguments: Any) -> Answer:
    jax.config.update("jax_platforms", "cpu")
    return function(*arguments)


def with_peak(function: Callable[..., Row], *arguments: Any) -> Row:
    """The row of `function`, with the peak memory of this process or of its accelerator."""
    row = function(*arguments)
    if not on_cpu():
        return row | {"peak_mib": jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20}
    # `getrusage` would count the parent's peak too.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return row | {"peak_mib": int(kibibytes) / 1024}


@functools.cache
def hardware() -> Row:
    """Asked in another process, so that this one never holds an accelerator."""
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    cpu = models[0].partition(": ")[2] if models else platform.machine()
    return {"cpu": cpu, "device": _spawn(1, _device_kind), "jax": version("jax")}


def _device_kind() -> str:
    return jax.devices()[0].device_kind


def _line(cells: Iterable) -> str:
    def text(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    return f"| {' | '.join(map(text, cells))} |"


def report(name: str, measurements: Iterable[Row], out: Path) -> None:
    """Print each row as it is measured. Then write them all into `out`, as a table and as JSON."""
    rows: list[Row] = []
    for row in measurements:
        if not rows:
            print(_line(row))
        print(_line(row.values()), flush=True)
        rows.append(row)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    print(f"{hardware()}\n", flush=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text("".join(f"{_line(cells)}\n" for cells in lines))
    (out / f"{name}.json").write_text(json.dumps({"hardware": hardware(), "rows": rows}, indent=1))
