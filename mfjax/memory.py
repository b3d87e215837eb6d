"""Refuse at once what could only end in running out of memory."""

import jax
import psutil


def device_bytes() -> int:
    """The memory of one device, which on a CPU is the machine's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total


def require_memory(needed: int, what: str) -> None:
    """Raise a `ValueError` with both sizes if `needed` bytes exceed a device's."""
    if needed > (available := device_bytes()):
        raise ValueError(
            f"{what} needs {needed / 2**30:,.1f} GiB or more; the device has {available / 2**30:.1f} GiB"
        )
