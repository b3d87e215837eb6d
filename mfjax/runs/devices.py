"""Which devices a sweep uses, and how many runs go through them at once."""

import math
import os
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
import psutil
from jax.sharding import Mesh

from mfjax.compiling import on_cpu
from mfjax.memory import device_bytes, require_memory
from mfjax.runs.batch import Batch
from mfjax.runs.hosts import largest
from mfjax.runs.program import Program, size_of
from mfjax.splitting import AXES

type Build = Callable[[Program, Sequence, int], Batch]
"""(program, devices, runs on each) → a compiled batch."""

_USABLE = 0.8
_CORE_CACHE = 2**19
"""A CPU gains from vmap while the runs fit in a core's cache, and loses beyond that. Half of a
typical cache, since a footprint is a lower bound."""


def use_all_cores() -> None:
    """Make each CPU core a device, so that sweeps spread over them. Call it before any computation.

    It does nothing if you have set the number of CPU devices yourself.
    """
    chosen_by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen_by_flag:
        jax.config.update("jax_num_cpu_devices", _cores())


def require_room(program: Program) -> None:
    """Raise unless one run may fit, on one device or split over all."""
    splits = program.footprint > device_bytes() and any(_splits(program))
    require_memory(program.footprint, "one run", _memories() if splits else 1)


def fitted(build: Build, program: Program, runs: int, widest: int | None, mesh: Mesh | None) -> Batch:
    """As many runs as fit, and at most `widest` on a device. One that does not fit is split over all of them,
    and any run is if the user's `mesh` says how.

    It goes by the memory in all, not by what is free now, as a rerun must split alike to get the same bits.
    """
    room, tried = int(-largest(-device_bytes())[0]), []
    if mesh is None and program.footprint <= room:
        tried.append(_side_by_side(build, program, runs, widest, room))
        if _needs(tried[0]) <= _USABLE * room:
            return tried[0]
    for split in _splits(program) if mesh is None else [Program(program.config, mesh)]:
        tried.append(build(split, jax.devices()[:1], 1))
        if _needs(tried[-1]) <= _USABLE * room:
            break
    batch = min(tried or [build(program, jax.devices(), 1)], key=_needs)
    what = f"each of the {batch.mesh.size} parts of one run" if batch.program.mesh else "one run"
    require_memory(_needs(batch), what)
    return batch


def _side_by_side(build: Build, program: Program, runs: int, widest: int | None, room: int) -> Batch:
    """The widest batch of whole runs that fits in `room`, or else the narrowest."""
    devices, processes = jax.devices(), jax.process_count()
    # The compiler's buffers come to a few footprints, and the loop below corrects a wrong guess.
    widest = widest or max(1, (_CORE_CACHE if on_cpu() else room // 4) // max(program.footprint, 1))
    most = widest * len(devices)
    if processes > 1:  # A checkpoint gathers the states of all runs in one place.
        most = min(most, room // 4 // max(size_of(program.state), 1))
    while True:
        used = devices[: min(most, runs)] if processes == 1 else devices
        turns = math.ceil(runs / (max(most // len(used), 1) * len(used)))
        width = math.ceil(runs / (turns * len(used)))
        batch = build(program, used, width)
        needed = _needs(batch)
        if needed <= _USABLE * room or batch.size == 1 or (width == 1 and processes > 1):
            return batch
        most = max(1, min(batch.size - 1, int(batch.size * _USABLE * room / needed)))


def _memories() -> int:
    """The CPU devices of a host share theirs."""
    return jax.process_count() if on_cpu() else jax.device_count()


def _needs(batch: Batch) -> int:
    """Bytes of each memory."""
    return batch.memory * (len(batch.mesh.local_devices) if on_cpu() else 1)


def _splits(program: Program) -> Iterator[Program]:
    """The ways to lay one run over all devices, if that gives it more memory."""
    if _memories() > 1:
        for name in AXES:
            split = Program(program.config, Mesh(np.array(jax.devices()), (name,)))
            if split.is_split:
                yield split


def _cores() -> int:
    """Those that this process may use. macOS has no affinity."""
    return psutil.cpu_count() if psutil.MACOS else len(psutil.Process().cpu_affinity())
