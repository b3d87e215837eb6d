"""Reward, violations, margin coverage and time of the safe solvers: the tables of docs/safe.md.

python -m bench.safe_quality planner swarm city nonlinear ablations fleet --trips taxi-traffic-test.csv
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import tyro

from bench import safe_tasks
from bench.timing import OUT, Row, compiled_training, report, timed
from examples.safe_ask_tell import steer
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL

Study = Literal["planner", "swarm", "city", "nonlinear", "ablations", "fleet"]
Case = tuple[str, SafePlanner | SafeUCRL, int]
"""A label, a config and a number of seeds."""


def cases(study: Study, trips: Path | None) -> Iterator[Case]:
    names = "saturating_motor", "speed_limit", "stampede", "corridor", "herd", "jam", "plaza"
    nonlinear = {name: getattr(safe_tasks, name)() for name in names}
    swarm = SafeUCRL(*safe_tasks.swarm())
    match study:
        case "planner":
            for name, task in (
                {"swarm": safe_tasks.swarm(), "city": safe_tasks.city(trips)} | nonlinear
            ).items():
                yield f"{name}, known dynamics", SafePlanner(*task), 3
        case "swarm":
            yield "swarm", swarm, 10
        case "city":
            for agents in (10, 1):
                yield (
                    f"city, agents={agents}",
                    SafeUCRL(*safe_tasks.city(trips), episodes=40, agents=agents),
                    4,
                )
        case "nonlinear":
            for name, task in nonlinear.items():
                yield name, SafeUCRL(*task, agents=5 if name == "corridor" else 1), 10
        case "ablations":
            yield "swarm, no constraint", swarm.replace(constraint=None), 4
            yield "jam, no caution", SafeUCRL(*nonlinear["jam"], caution=0.0), 10
            yield "jam, no probing", SafeUCRL(*nonlinear["jam"], probing=0.0), 10
            yield "jam, planning draws", SafeUCRL(*nonlinear["jam"], planning_draws=2), 10
            yield "jam, ensemble", SafeUCRL(*nonlinear["jam"], model=Ensemble()), 4


def real_fleet(trips: Path | None, seeds: range) -> Row:
    """The NumPy fleet of the example, through `ask` and `tell`."""
    demand = safe_tasks.city(trips)[0].demand
    metrics = jax.tree.map(lambda *rows: np.array(rows), *(steer(demand, seed) for seed in seeds))
    first = {"first reward": float(np.median(metrics["reward"][:, 0]))}
    return outcome("NumPy fleet", metrics["reward"][:, -1], metrics["slack"]) | first


def outcome(label: str, final: np.ndarray, slack: np.ndarray) -> Row:
    return {
        "task": label,
        "seeds": len(final),
        "final reward": f"{np.median(final):.4g} ({final.min():.4g} to {final.max():.4g})",
        "violations": f"{np.sum(~(slack >= 0))} of {slack.size}",
        "least slack": f"{slack.min():.2g}",
    }


def measure(label: str, config: SafePlanner | SafeUCRL, seeds: range) -> Row:
    compiling, run = compiled_training(config)
    seconds, results = zip(*(timed(run, seed) for seed in seeds), strict=True)
    metrics = jax.tree.map(lambda *leaves: np.array(leaves), *(result.metrics for result in results))
    final, slack = metrics["reward"][:, -1], metrics["slack"]
    if config.constraint is None:  # Judge the final policy by the constraint that it was not given.
        slack = np.array([jax.vmap(safe_tasks.swarm()[1])(result.flow[0]).min() for result in results])
    coverage = f"{metrics['coverage'].mean():.2%}" if "coverage" in metrics and config.constraint else ""
    return outcome(label, final, slack) | {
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
        if study == "fleet":
            report("safe_fleet", [real_fleet(trips, range(first_seed, first_seed + 20))], out)
            continue
        rows = (
            measure(label, config, range(first_seed, first_seed + seeds))
            for label, config, seeds in cases(study, trips)
        )
        report(f"safe_{study}", rows, out)


if __name__ == "__main__":
    tyro.cli(main)
