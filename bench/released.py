"""This checkout beside the first release, on the runs that users wait longest for.

python -m bench.released dmomd dafp safe
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

import mfjax
from bench.timing import OUT, Row, compiled_training, isolated, report, timed, with_peak

RELEASE = "54ca9a6"

WORKS: dict[str, list[tuple[str, dict[str, int], dict[str, int]]]] = {
    "dmomd": [
        ("D-MOMD on four rooms, to exploitability 1", {"iterations": 1000}, {"iterations": 400}),
        ("D-MOMD on four rooms, defaults", {}, {}),
    ],
    "dafp": [("D-AFP on four rooms, defaults", {}, {})],
    "safe": [("SafeUCRL on the swarm, defaults", {}, {})],
}
"""Each with the release's settings and this checkout's."""


def default_config(part: str, **settings: int) -> Any:
    if part == "safe":
        return mfjax.SafeUCRL(mfjax.make("swarm"), constraint=mfjax.MinEntropy(0.95), **settings)
    return {"dmomd": mfjax.DMOMD, "dafp": mfjax.DAFP}[part](mfjax.make("four_rooms"), **settings)


def _measure(part: str, settings: dict[str, int], seeds: int) -> Row:
    config = default_config(part, **settings)
    compiling, run = compiled_training(config)
    seconds, results = zip(*(timed(run, seed) for seed in range(seeds)), strict=True)
    last = [float(result.metrics[config.objective][-1]) for result in results]
    return {
        "compile s": compiling,
        "run s": min(seconds),
        "final: median": np.median(last),
        "worst": min(last) if config.maximise else max(last),
        "unsafe episodes": sum(int(np.sum(x.metrics.get("slack", 0) < 0)) for x in results),
    }


def at_release(function: Callable[..., Row], *arguments: Any) -> Row:
    """`isolated`, in a process that imports the release's mfjax."""
    archive = subprocess.run(["git", "archive", RELEASE, "mfjax"], check=True, capture_output=True).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        sys.path.insert(0, folder)
        try:
            return isolated(function, *arguments)
        finally:
            sys.path.remove(folder)


def rows(parts: tuple[str, ...], seeds: int) -> Iterator[Row]:
    for part in parts:
        for work, then, now in WORKS[part]:
            yield {"work": work, "code": RELEASE} | at_release(with_peak, _measure, part, then, seeds)
            yield {"work": work, "code": "this checkout"} | isolated(with_peak, _measure, part, now, seeds)


def main(
    parts: tyro.conf.Positional[tuple[Literal["dmomd", "dafp", "safe"], ...]], seeds: int = 3, out: Path = OUT
) -> None:
    # The release predates a leak in JAX on one core, which would slow it unfairly.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_experimental_ynn_fusion_type="
    report("released", rows(parts, seeds), out)


if __name__ == "__main__":
    tyro.cli(main)
