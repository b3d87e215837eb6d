"""`SafePlanner` on generated epidemics under a cap on infections, beside SciPy's SLSQP.

python -m bench.safe_epidemic
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from scipy import optimize

import mfjax
from bench.timing import OUT, Row, report


def epidemic(seed: int, horizon: int) -> tuple[Any, float]:
    """A game, and a cap a little above its start."""
    random = np.random.default_rng(seed)
    ranges = {
        "initial_infected": (0.02, 0.3),
        "infection_cost": (0.1, 1.5),
        "distancing_cost": (0.2, 1.5),
        "infection_rate": (0.5, 0.95),
        "recovery_rate": (0.1, 0.4),
    }
    game = mfjax.make(
        "sis", horizon=horizon, **{name: random.uniform(*ends) for name, ends in ranges.items()}
    )
    return game, game.initial_infected + random.uniform(0.01, 0.25)


def course(game: Any, distancing: np.ndarray) -> tuple[float, np.ndarray]:
    """Welfare and prevalence [T] when these shares [T] of the healthy keep a distance."""
    infected, welfare, prevalence = game.initial_infected, 0.0, []
    for share in distancing:
        welfare -= game.infection_cost * infected + game.distancing_cost * (1 - infected) * share
        infected *= 1 - game.recovery_rate + game.infection_rate * (1 - infected) * (1 - share)
        prevalence.append(infected)
    return welfare, np.array(prevalence)


def optimisers_welfare(game: Any, cap: float) -> float:
    """The best of four starts, as the problem is not convex."""
    problem = {
        "bounds": [(0, 1)] * game.horizon,
        "constraints": {"type": "ineq", "fun": lambda shares: cap - course(game, shares)[1]},
        "options": {"maxiter": 500},
    }
    starts = (np.full(game.horizon, share) for share in (1.0, 0.7, 0.3, 0.0))
    ends = [course(game, optimize.minimize(lambda x: -course(game, x)[0], x, **problem).x) for x in starts]
    return max(welfare for welfare, prevalence in ends if prevalence.max() <= cap + 1e-6)


def keep_a_distance(t: Any, s: Any, mu: Any) -> int:
    return 1


def compare(game: Any, cap: float) -> Row:
    """The plan is scored by `course`, and not by mfjax."""
    plan = mfjax.train(
        mfjax.SafePlanner(game, mfjax.MaxShare([0, 1], cap), keep_a_distance), jax.random.key(0)
    )
    welfare, prevalence = course(game, np.array(mfjax.tabulate(game, plan.policy)[0, :, 0, 1], float))
    best = optimisers_welfare(game, cap)
    return {"welfare": welfare, "% short": 100 * (best - welfare) / -best, "slack": cap - prevalence.max()}


def measure(seeds: range) -> Iterator[Row]:
    for horizon in (20, 50):
        yield from ({"horizon": horizon, "seed": seed} | compare(*epidemic(seed, horizon)) for seed in seeds)


def main(first_seed: int = 400, seeds: int = 20, out: Path = OUT) -> None:
    report("safe_epidemic", measure(range(first_seed, first_seed + seeds)), out)


if __name__ == "__main__":
    tyro.cli(main)
