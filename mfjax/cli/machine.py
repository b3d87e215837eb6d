"""The global JAX settings that the command makes, and that importing mfjax never does."""

import dataclasses
import os
from pathlib import Path

import jax

from mfjax.runs import use_all_cores


@dataclasses.dataclass
class Machine:
    """Where the runs go."""

    float64: bool = False
    """Compute in double precision."""
    distributed: bool = False
    """Join the other processes of this Slurm job or TPU pod."""
    coordinator: tuple[str, int, int] | None = None
    """Join other processes by hand: HOST:PORT of process 0, the number of processes, and this one's index."""

    def set_up(self, spare_thread: bool = False) -> None:
        """Must run before the first computation. JAX's environment variables take precedence."""
        if jax.config.values["jax_compilation_cache_dir"] is None:
            jax.config.update("jax_compilation_cache_dir", str(_cache() / "mfjax"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        use_all_cores(spare_thread)
        if self.float64:
            jax.config.update("jax_enable_x64", True)
        if self.coordinator:
            address, count, index = self.coordinator
            if not 0 <= index < count:
                raise ValueError(f"--coordinator: the index must be from 0 to {count - 1}, got {index}")
            jax.distributed.initialize(
                address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
            )
        elif self.distributed:
            jax.distributed.initialize()


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
