"""Violations and rewards of `SafeUCRL` on generated tasks: the tables of docs/safe.md.

python -m bench.safe_generated held-out tipping
"""

import itertools
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import tyro

from bench.safe_generator import CONSTRAINTS, HELD_OUT, SPACES, TIPPING, TUNING, generate
from bench.timing import OUT, Row, report
from mfjax import SafePlanner, SafeUCRL, train
from mfjax.compiling import TunedJit
from mfjax.control import propagate

Study = Literal["tuning", "held-out", "tipping"]
STUDIES = {"tuning": TUNING, "held-out": HELD_OUT, "tipping": TIPPING}
TASKS = {"line": 4, "ring": 4, "square": 2}
"""For each kind of drift and of constraint, which makes 50 runs of a kind."""


@TunedJit
def _least_slack(config: SafeUCRL, policy: object) -> jax.Array:
    """Of the returned policy, run afresh under the true drift."""
    return config.slack(propagate(config.game, config.controller(policy)).flow).min()


def run(kind: str, space: str, constraint: str, seed: int) -> Row:
    task, key = generate(kind, space, constraint, seed), jax.random.key(seed)
    learner = SafeUCRL(*task)
    result, planned = train(learner, key), train(SafePlanner(*task), key).metrics["reward"][-1]
    rewards, slack = np.asarray(result.metrics["reward"]), np.asarray(result.metrics["slack"])
    return {
        "kind": kind,
        "space": space,
        "constraint": constraint,
        "seed": seed,
        "violations": int(np.sum(~(slack >= 0))),
        "unsafe result": not _least_slack(learner, result.policy) >= 0,
        "share": float((rewards[-1] - rewards[0]) / (planned - rewards[0] + 1e-9)),
    }


def runs_of(kinds: list[str], space: str, constraint: str, first_seed: int) -> list[Row]:
    """All runs that share one compilation."""
    seeds = range(first_seed, first_seed + TASKS[space])
    return [run(kind, space, constraint, seed) for kind in kinds for seed in seeds]


def summary(label: str, runs: list[Row]) -> Row:
    violations, shares = (np.array([run[name] for run in runs]) for name in ("violations", "share"))
    return {
        "kind": label,
        "runs": len(runs),
        "with a violation": int(np.count_nonzero(violations)),
        "most in a run": int(violations.max()),
        "unsafe results": sum(run["unsafe result"] for run in runs),
        "median share": float(np.median(shares)),
        "tenth percentile": float(np.percentile(shares, 10)),
    }


def summaries(study: Study, runs: list[Row]) -> Iterator[Row]:
    yield from (summary(kind, [run for run in runs if run["kind"] == kind]) for kind in STUDIES[study])
    yield summary("all", [run for run in runs if run["kind"] in STUDIES[study]])


def _take_a_core(cores: "multiprocessing.Queue[int]") -> None:
    os.sched_setaffinity(0, [cores.get()])


def main(studies: tyro.conf.Positional[list[Study]], first_seed: int = 0, out: Path = OUT) -> None:
    """
    Args:
        studies: Which kinds of drift.
        first_seed: The seeds of the tasks and of the runs count up from this one.
    """
    kinds, context = (
        [kind for study in studies for kind in STUDIES[study]],
        multiprocessing.get_context("spawn"),
    )
    cores, allowed = context.Queue(), os.sched_getaffinity(0)
    for core in allowed:
        cores.put(core)
    with ProcessPoolExecutor(len(allowed), context, _take_a_core, (cores,)) as pool:
        batches = itertools.product(reversed(SPACES), CONSTRAINTS)
        jobs = [pool.submit(runs_of, kinds, *batch, first_seed) for batch in batches]
        report("safe_generated_runs", (run for job in jobs for run in job.result()), out)
    runs = [run for job in jobs for run in job.result()]
    for study in studies:
        report(f"safe_generated_{study}", summaries(study, runs), out)


if __name__ == "__main__":
    tyro.cli(main)
