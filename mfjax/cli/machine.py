"""The global JAX settings that the command makes, and that importing mfjax never does."""

import dataclasses
import os
import re

import jax

from mfjax.cli.cache import use_cache
from mfjax.runs import use_all_cores


@dataclasses.dataclass
class Machine:
    """Where the runs go."""

    float64: bool = False
    """Compute in double precision."""
    distributed: bool = False
    """Join the other processes of this Slurm job, with one task for each GPU, or of this TPU pod."""
    coordinator: tuple[str, int, int] | None = None
    """Join other processes by hand: HOST:PORT of process 0, the number of processes, and this one's index."""

    def set_up(self) -> None:
        """Must run before the first computation. JAX's environment variables take precedence."""
        use_cache()
        use_all_cores()
        if self.float64:
            jax.config.update("jax_enable_x64", True)
        if self.coordinator:
            address, count, index = self.coordinator
            if not 0 <= index < count:
                raise ValueError(f"--coordinator: the index must be from 0 to {count - 1}, got {index}")
            # A host's own name may resolve to loopback, so JAX's default, all interfaces, holds for a name.
            is_local = re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", address)
            bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address if is_local else None)
            jax.distributed.initialize(
                address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=bind
            )
        elif self.distributed:
            jax.distributed.initialize()
