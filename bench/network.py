"""Solve a road network from its TNTP files: `python -m bench.network NET TRIPS`."""

import resource
import time
from pathlib import Path

import numpy as np
import tyro

import mfjax


def main(
    net: Path,
    trips: Path,
    /,
    tolerance: float | None = None,
    dt: float | None = None,
    horizon: int | None = None,
) -> None:
    """The time and the memory include reading, compiling and checking."""
    start = time.perf_counter()
    game = mfjax.read_network(net, trips, dt=dt, horizon=horizon)
    result = mfjax.solve(game, tolerance=tolerance)
    gaps = np.asarray(result.metrics["exploitability"])
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    last = np.asarray(result.flow[:, -1], float).reshape(-1, *game.layout)
    size = " × ".join(map(str, result.policy.shape))
    print(f"policy {size}, dt {game.dt:g}: {len(gaps) - 1} iterations, {seconds:.0f} s, {peak:.2f} GiB")
    print(f"exploitability {gaps[-1]:.3g}, which is {gaps[-1] / gaps[0]:.2g} of the uniform policy's")
    print(f"share that never arrives {np.asarray(game.masses) @ last[:, :-1].sum((1, 2)):.2g}")
    print(f"mean trip {-mfjax.welfare(game, result.policy):.4f}")


if __name__ == "__main__":
    tyro.cli(main)
