"""Reward, violations, margin coverage and time of the safe solvers: the tables of docs/safe.md.

python -m bench.safe_quality swarm ablations nonlinear city --trips taxi-traffic-test.csv
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import tyro

from bench import safe_tasks
from mfjax import train
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL

Study = Literal["planner", "swarm", "city", "nonlinear", "ablations"]
Row = tuple[str, SafePlanner | SafeUCRL, int]
"""A label, a config and a number of seeds."""


def rows(study: Study, trips: Path | None) -> Iterator[Row]:
    nonlinear = {task.__name__: task() for task in (safe_tasks.herd, safe_tasks.jam, safe_tasks.plaza)}
    swarm = SafeUCRL(*safe_tasks.swarm())
    match study:
        case "planner":
            for name, task in (
                {"swarm": safe_tasks.swarm(), "city": safe_tasks.city(trips)} | nonlinear
            ).items():
                yield f"{name}, known dynamics", SafePlanner(*task), 3
        case "swarm":
            yield "swarm", swarm, 20
        case "city":
            for agents in (10, 5, 1):
                yield (
                    f"city, agents={agents}",
                    SafeUCRL(*safe_tasks.city(trips), episodes=40, agents=agents),
                    8,
                )
        case "nonlinear":
            for name, task in nonlinear.items():
                yield name, SafeUCRL(*task), 10
        case "ablations":
            yield "swarm, no constraint", swarm.replace(constraint=None), 4
            yield "swarm, zero margin", swarm.replace(lipschitz=0.0), 4
            yield "jam, zero margin", SafeUCRL(*nonlinear["jam"], lipschitz=0.0), 10
            yield "swarm, no probing", swarm.replace(probing=0.0), 4
            yield "swarm, ensemble", swarm.replace(model=Ensemble()), 4
            yield "swarm, ensemble, L_h = 1e-6", swarm.replace(model=Ensemble(), lipschitz=1e-6), 4


def measure(label: str, config: SafePlanner | SafeUCRL, seeds: range) -> str:
    """One line of the table. Times are process CPU seconds."""
    start = time.process_time()
    run = train.lower(config, jax.random.key(0)).compile()
    compiled = time.process_time()
    results = [jax.block_until_ready(run(config, jax.random.key(seed))) for seed in seeds]
    seconds = (time.process_time() - compiled) / len(seeds)
    metrics = jax.tree.map(lambda *leaves: np.array(leaves), *(result.metrics for result in results))
    final, slack = metrics["reward"][:, -1], metrics["slack"]
    if config.constraint is None:  # Judge the final policy by the constraint that it was not given.
        slack = np.array([jax.vmap(safe_tasks.swarm()[1])(result.flow[0]).min() for result in results])
    coverage = f"{metrics['coverage'].mean():.2%}" if "coverage" in metrics and config.constraint else ""
    cells = (
        label,
        len(seeds),
        f"{np.median(final):.4g} ({final.min():.4g} to {final.max():.4g})",
        f"{np.sum(~(slack >= 0))} of {slack.size}",
        f"{slack.min():.2g}",
        coverage,
        f"{compiled - start:.0f} + {seconds:.0f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main(studies: tyro.conf.Positional[list[Study]], trips: Path | None = None, first_seed: int = 0) -> None:
    """Print a Markdown table.

    Args:
        studies: Which rows to measure.
        trips: The New York file. Without it, the city is the synthetic one.
        first_seed: Seeds count up from this one.
    """
    print("| Task | Seeds | Final reward | Violations | Least slack | Coverage | Compile + run, s |")
    print("|---" * 7 + "|")
    for study in studies:
        for label, config, seeds in rows(study, trips):
            print(measure(label, config, range(first_seed, first_seed + seeds)), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
