"""Which devices a sweep uses, and how many runs go through them at once."""

import math
import os
from collections.abc import Callable, Sequence

import jax
import psutil

from mfjax.compiling import on_cpu
from mfjax.memory import device_bytes, require_memory
from mfjax.runs.batch import Batch
from mfjax.runs.hosts import largest
from mfjax.runs.program import Program, size_of

_USABLE = 0.8
_CORE_CACHE = 2**19
"""A CPU gains from vmap while the runs fit in a core's cache, and loses beyond that. Half of a
typical cache, since a footprint is a lower bound."""


def use_all_cores() -> None:
    """Make each CPU core a device, so that sweeps spread over them. Call it before any computation."""
    chosen_by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen_by_flag:
        jax.config.update("jax_num_cpu_devices", _cores())


def fitted(build: Callable[[Sequence, int], Batch], program: Program, runs: int, widest: int | None) -> Batch:
    """`build(devices, width)` with the best width that fits, and at most `widest`.

    It goes by the memory in all, not by what is free now, as a rerun must split alike to get the same bits.
    """
    devices, processes = jax.devices(), jax.process_count()
    room = int(-largest(-device_bytes())[0])
    # The compiler's buffers come to a few footprints, and the loop below corrects a wrong guess.
    widest = widest or max(1, (_CORE_CACHE if on_cpu() else room // 4) // max(program.footprint, 1))
    most = widest * len(devices)
    if processes > 1:  # A checkpoint gathers the states of all runs in one place.
        most = min(most, room // 4 // max(size_of(program.state), 1))
    while True:
        used = devices[: min(most, runs)] if processes == 1 else devices
        turns = math.ceil(runs / (max(most // len(used), 1) * len(used)))
        width = math.ceil(runs / (turns * len(used)))
        batch = build(used, width)
        needed = batch.memory * (len(used) // processes if on_cpu() else 1)  # CPU devices share their memory.
        if needed <= _USABLE * room:
            return batch
        if batch.size == 1 or (width == 1 and processes > 1):
            require_memory(needed, "one run")
            return batch
        most = max(1, min(batch.size - 1, int(batch.size * _USABLE * room / needed)))


def _cores() -> int:
    """Those that this process may use. macOS has no affinity."""
    return psutil.cpu_count() if psutil.MACOS else len(psutil.Process().cpu_affinity())
