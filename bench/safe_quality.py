"""Reward, violations, margin coverage and time of the safe solvers: the tables of docs/safe.md.

python -m bench.safe_quality swarm ablations nonlinear city --trips taxi-traffic-test.csv
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import tyro

from bench import safe_tasks
from bench.timing import OUT, Row, compiled_training, report, timed
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL

Study = Literal["planner", "swarm", "city", "nonlinear", "ablations"]
Case = tuple[str, SafePlanner | SafeUCRL, int]
"""A label, a config and a number of seeds."""


def cases(study: Study, trips: Path | None) -> Iterator[Case]:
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


def measure(label: str, config: SafePlanner | SafeUCRL, seeds: range) -> Row:
    compiling, run = compiled_training(config)
    seconds, results = zip(*(timed(run, seed) for seed in seeds), strict=True)
    metrics = jax.tree.map(lambda *leaves: np.array(leaves), *(result.metrics for result in results))
    final, slack = metrics["reward"][:, -1], metrics["slack"]
    if config.constraint is None:  # Judge the final policy by the constraint that it was not given.
        slack = np.array([jax.vmap(safe_tasks.swarm()[1])(result.flow[0]).min() for result in results])
    coverage = f"{metrics['coverage'].mean():.2%}" if "coverage" in metrics and config.constraint else ""
    return {
        "task": label,
        "seeds": len(seeds),
        "final reward": f"{np.median(final):.4g} ({final.min():.4g} to {final.max():.4g})",
        "violations": f"{np.sum(~(slack >= 0))} of {slack.size}",
        "least slack": f"{slack.min():.2g}",
        "coverage": coverage,
        "compile + run, s": f"{compiling:.0f} + {np.median(seconds):.0f}",
    }


def main(
    studies: tyro.conf.Positional[list[Study]],
    trips: Path | None = None,
    first_seed: int = 0,
    out: Path = OUT,
) -> None:
    """
    Args:
        studies: Which rows to measure.
        trips: The New York file. Without it, the city is the synthetic one.
        first_seed: Seeds count up from this one.
    """
    for study in studies:
        rows = (
            measure(label, config, range(first_seed, first_seed + seeds))
            for label, config, seeds in cases(study, trips)
        )
        report(f"safe_{study}", rows, out)


if __name__ == "__main__":
    tyro.cli(main)
