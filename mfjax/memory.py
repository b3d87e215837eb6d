"""Refuse at once what could only end in running out of memory."""

import functools
import os
from pathlib import Path

import jax
import psutil


def host_bytes() -> int:
    """What this process may use, which `ulimit -v` may hold below the machine's memory."""
    cap = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return min(machine_bytes(), cap) if cap > 0 else machine_bytes()


@functools.cache
def machine_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the less that a container or a Slurm job is allowed by its Linux cgroups."""
    limits, membership = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # Versions 1 and 2.
        for level in (own := Path(group.lstrip("/")), *own.parents):
            path = root / "sys/fs/cgroup" / controller / level / name
            if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def device_bytes() -> int:
    """The memory of one device, which on a CPU is the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_bytes()


def require_memory(needed: int, what: str, devices: int = 1) -> None:
    """Raise a `ValueError` with both sizes if `needed` bytes exceed those of so many `devices`."""
    _require(
        needed, what, devices * device_bytes(), f"{devices} devices have" if devices > 1 else "device has"
    )


def require_host_memory(needed: int, what: str) -> None:
    _require(needed, what, host_bytes(), "host has")


def _require(needed: int, what: str, available: int, owner: str) -> None:
    if needed > available:
        raise ValueError(
            f"{what} needs {needed / 2**30:,.1f} GiB or more; the {owner} {available / 2**30:.1f} GiB"
        )
