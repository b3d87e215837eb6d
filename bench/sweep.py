"""What `sweep` costs beside bare `train`.

python -m bench.sweep overhead memory seeds cores
"""

import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import tyro

import mfjax
from bench.timing import OUT, Row, isolated, on_host, report, timed, with_peak
from bench.workloads import Workload
from mfjax.catalog import SOLVERS
from mfjax.runs import use_all_cores

SEEDS = 64


def _compare(work: str, first: float, second: float, unit: str) -> Row:
    return {"work": work, "first": first, "second": second, "unit": unit, "ratio": second / first}


class _Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def _cold(work: Workload, bare: bool) -> Row:
    """Eight runs, from the call to the results: checks, compilation, progress and checkpoints included."""
    config, sys.stderr = work.config(), _Terminal()
    with tempfile.TemporaryDirectory() as directory:
        call = (
            (lambda: work.vmap(config, 8)) if bare else (lambda: work.sweep(config, 8, directory=directory))
        )
        return {"seconds": timed(call, clock=time.perf_counter)[0]}


def _in_turns(measure: Callable[[Any], float], first: Any, second: Any) -> tuple[float, float]:
    """The lower of two timings for each side, in an order that cancels a drift in the machine's speed."""
    seconds = [measure(side) for side in (first, second, second, first)]
    return min(seconds[::3]), min(seconds[1:3])


def overhead() -> Iterator[Row]:
    work = Workload.of("dmomd")._replace(steps=1300)
    bare, swept = _in_turns(lambda bare: isolated(_cold, work, bare)["seconds"], True, False)
    yield _compare("vmap(train), then sweep", bare, swept, "s")


def memory() -> Iterator[Row]:
    short, long = (
        isolated(with_peak, _cold, Workload.of("omd")._replace(steps=steps), False) for steps in (500, 5000)
    )
    yield _compare("peak at 500 iterations, then 5,000", short["peak_mib"], long["peak_mib"], "MiB")


def _warm_up(work: Workload, config: Any, runs: int) -> None:
    """Compile a sweep, and leave it after its first chunk."""

    def leave(_: Any) -> None:
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        work.sweep(config, runs, callback=leave)


def _alone_and_among(work: Workload) -> Row:
    config = work.config()

    def seconds_a_run(swept: bool) -> float:
        if swept:
            return timed(work.sweep, config, SEEDS)[0] / SEEDS
        return timed(lambda: [mfjax.train(config, jax.random.key(seed)) for seed in range(8)])[0] / 8

    seconds_a_run(False)
    _warm_up(work, config, SEEDS)
    alone, among = _in_turns(seconds_a_run, False, True)
    return _compare(f"{work.solver}: a run alone, then among {SEEDS}", alone, among, "CPU s")


def seeds() -> Iterator[Row]:
    return (isolated(_alone_and_among, Workload.of(solver)) for solver in SOLVERS)


def _throughput(work: Workload) -> Row:
    use_all_cores()
    config = work.config()
    _warm_up(work, config, 16)
    return {"seconds": min(timed(work.sweep, config, 16, clock=time.perf_counter)[0] for _ in range(2))}


def _speed_up(work: Workload) -> Row:
    one, two = _in_turns(lambda count: on_host(_throughput, work, cores=count)["seconds"], 1, 2)
    return _compare(f"{work.solver}: 1 core, then 2", 16 / one, 16 / two, "runs a second")


def cores() -> Iterator[Row]:
    lengths = {"omd": 1500, "dmomd": 40}
    return (_speed_up(Workload.of(solver)._replace(steps=steps)) for solver, steps in lengths.items())


def main(
    parts: tyro.conf.Positional[tuple[Literal["overhead", "memory", "seeds", "cores"], ...]], out: Path = OUT
) -> None:
    studies = {"overhead": overhead, "memory": memory, "seeds": seeds, "cores": cores}
    for part in parts:
        report(f"sweep_{part}", studies[part](), out)


if __name__ == "__main__":
    tyro.cli(main)
