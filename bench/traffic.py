"""The kernels and bytes of one step of 1,024 seeds, as compiled for an H100. No GPU is needed, or timed.

pip install "jax[cuda13]"; python -m bench.traffic
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import jax
import tyro
from jax.experimental import topologies

from bench.released import RELEASE, at_release, default_config
from bench.timing import OUT, Row, isolated, report

_H100 = """platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info { major: 9 }
gpu_device_info { cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 l2_cache_size: 52428800
shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
registers_per_core_limit: 65536 registers_per_block_limit: 65536
memory_bandwidth: 3352320000000 device_memory_size: 84978434048 }"""
_INSTRUCTION = re.compile(r"%(?P<name>\S+) = (?P<shapes>.*?) (?P<kind>[a-z-]+)\((?P<rest>.*)")


def compiled_step(part: str, seeds: int) -> str:
    config = default_config(part).on_device()
    [device] = topologies.get_topology_desc("H100", "cuda", target_config=_H100, topology="1x1x1").devices
    where = jax.sharding.make_single_device_sharding(device)
    step = jax.vmap(type(config).step, (None, 0, None))
    with mock.patch("jax.default_backend", lambda: "gpu"):
        states = jax.eval_shape(jax.vmap(config.init), jax.random.split(jax.random.key(0), seeds))
        given = jax.eval_shape(lambda *given: given, config, states, 1)
        placed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where), given)
        lowered = jax.jit(step).lower(*placed)
    return str(lowered.compile({"xla_gpu_deterministic_ops": True}).as_text())


def launches(program: str) -> Iterator[tuple[str, int, float]]:
    """Each kernel's line, how often it runs, and the bytes that it writes each time.

    A loop of unknown length counts once, and so does every branch.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\n(.*?)^}", program, re.M | re.S))

    def walk(name: str, times: int, trips: int) -> Iterator[tuple[str, int, float]]:
        for line in _INSTRUCTION.finditer(bodies[name]):
            if line["kind"] in ("fusion", "custom-call", "copy", "sort"):
                shapes = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", line["shapes"])
                sizes = [
                    int(bits or 8) / 8 * math.prod(map(int, re.findall(r"\d+", x))) for bits, x in shapes
                ]
                written = sum(sizes[:1] if line["kind"] == "custom-call" else sizes)  # Less its workspace.
                yield line[0], times, written / trips if "update_slice" in line["name"] else written
            elif line["kind"] in ("while", "conditional", "call"):
                length = int((re.findall(r'"known_trip_count":\{"n":"(\d+)"', line["rest"]) or [1])[0])
                for inner in re.findall(r"%([\w.-]+)", line["rest"]):
                    yield from walk(inner, times * length, length) if inner in bodies else ()

    return walk(re.findall(r"^ENTRY %(\S+)", program, re.M)[0], 1, 1)


def _counted(part: str, seeds: int) -> Row:
    totals: Counter = Counter()
    for _, times, written in launches(compiled_step(part, seeds)):
        totals.update({"kernels": times, "GB written": times * written / 1e9})
    return dict(totals)


def rows(seeds: int) -> Iterator[Row]:
    for part in ("dmomd", "dafp", "safe"):
        yield {"work": part, "code": RELEASE} | at_release(_counted, part, seeds)
        yield {"work": part, "code": "this checkout"} | isolated(_counted, part, seeds)


def main(seeds: int = 1024, out: Path = OUT) -> None:
    report("traffic", rows(seeds), out)


if __name__ == "__main__":
    tyro.cli(main)
