"""`PolicyGradient` and `PPO` against exact answers: `python -m bench.continuous {closed,listed}`."""

import time

import jax
import numpy as np
import tyro

import mfjax
from tests.continuous import closed_forms


def drawn(name: str, seed: int) -> dict[str, float]:
    """Parameters that no default was chosen on. States have size 10⁻², 10⁴ and 1 in turn."""
    uniform, size = np.random.default_rng(seed).uniform, 10.0 ** (-2, 4, 0)[(seed - 1) % 3]
    shared = {"initial_mean": size, "initial_deviation": size * uniform(0.05, 0.4)}
    if name == "systemic_risk":
        return shared | {
            "volatility": size * uniform(0.1, 0.6),
            "correlation": uniform(0.2, 0.9),
            "mean_reversion": uniform(0, 2),
            "cross_weight": uniform(0, 1),
            "gap_cost": uniform(1, 10),
            "terminal_cost": uniform(0, 3),
            "max_control": 20 * max(size, 1),
        }
    return shared | {
        "permanent_impact": uniform(0.1, 0.6),
        "temporary_impact": uniform(0.1, 0.5),
        "risk_aversion": uniform(0, 0.3),
        "terminal_cost": uniform(0.5, 3),
        "volatility": size * uniform(0, 0.1) * (seed % 2),
        "min_rate": -15 * max(size, 1),
        "max_rate": 5 * max(size, 1),
    }


def closed(
    games: tuple[str, ...] = ("systemic_risk", "optimal_execution"),
    solvers: tuple[str, ...] = ("PolicyGradient", "PPO"),
    draws: int = 3,
) -> None:
    """Draw 0 is the game's defaults, and its time includes compiling. Errors are the worst over time."""
    print("| Game | Solver | Draw | Mean, of its start | Variance | Processor seconds |")
    print("|---" * 6 + "|")
    for name in games:
        for solver in solvers:
            for seed in range(draws + 1):
                game, start = mfjax.make(name, **(drawn(name, seed) if seed else {})), time.process_time()
                flow = jax.device_get(mfjax.train(getattr(mfjax, solver)(game), jax.random.key(seed)).flow)
                seconds = time.process_time() - start
                if name == "systemic_risk":
                    mean, variance = game.initial_mean, closed_forms.systemic_risk(game)[1]
                else:
                    mean, variance = closed_forms.optimal_execution(game)
                errors = (
                    abs(flow.mean - mean).max() / game.initial_mean,
                    abs(flow.variance / variance - 1).max(),
                )
                row = name, solver, seed, *(f"{error:.2%}" for error in errors), f"{seconds:.0f}"
                print("|", " | ".join(map(str, row)), "|", flush=True)


def listed() -> None:
    """`PPO` on listed games, against exact scores."""
    key = jax.random.key(0)
    curve = mfjax.train(mfjax.PPO(mfjax.make("four_rooms")), key).metrics["exploitability"]
    print(f"four_rooms: exploitability {curve[-1] / curve[0]:.1%} of the uniform policy's", flush=True)
    for horizon in (10, 50):
        game = mfjax.make("sis", horizon=horizon)
        runs = (
            mfjax.solve(game),
            *(mfjax.train(x, key) for x in (mfjax.PPO(game, social=True), mfjax.SocialOptimum(game))),
        )
        welfares = ", ".join(f"{mfjax.welfare(game, run.policy):.3f}" for run in runs)
        print(
            f"sis, horizon {horizon}: welfare of the equilibrium, PPO and the optimum: {welfares}", flush=True
        )


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"closed": closed, "listed": listed})
