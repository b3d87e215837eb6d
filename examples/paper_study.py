"""The study of Laurière et al. (ICML 2022): five deep solvers on five games, beside their exact twins.

Every solver samples the same number of transitions and tries three settings on a seed of its own. The best
is then run on fresh seeds. Runs are saved, so the same command resumes. `--quick` makes short runs on
the first two games.
"""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mfjax

GAMES = ("sis", "linear_quadratic", "four_rooms", "congestion", "chasing")
SOLVERS = ("D-MOMD", "D-AFP", "D-FP", "D-PI", "D-BI")
SAMPLES = 8192
SEARCH_SEED = 1000


def exact_curve(config: Any) -> np.ndarray:
    return np.asarray(mfjax.train(config, jax.random.key(0)).metrics["exploitability"])


def contenders(game: mfjax.Game, rounds: int) -> dict[str, tuple[Any, dict[str, list]]]:
    """Each solver's config, with `rounds` × `SAMPLES` transitions in all, and its three settings."""
    # Good temperatures span orders of magnitude, so D-BI tries its exact twin's best and two below.
    twins = [mfjax.BoltzmannIteration(game, math.ceil(rounds / 10), 2.0**power) for power in range(-5, 8)]
    best = min(twins, key=lambda twin: exact_curve(twin)[-1]).temperature
    temperatures = {"temperature": [best / 16, best / 4, best]}
    rates = {"learning_rate": [7e-4, 2e-3, 6e-3]}
    slow = {"iterations": math.ceil(rounds / 10), "rounds": 10}
    # D-AFP's budget includes what it samples for its reservoir.
    dafp = mfjax.DAFP(game, rounds // 2, rounds=2, samples=SAMPLES - 512, response_samples=1024)
    return {
        "D-MOMD": (mfjax.DMOMD(game, rounds), rates),
        "D-AFP": (dafp, rates),
        "D-FP": (mfjax.DFP(game, **slow), rates),
        "D-PI": (mfjax.DPI(game, **slow), rates),
        "D-BI": (mfjax.DBI(game, **slow), temperatures),
    }


def twin_curve(config: Any) -> np.ndarray:
    """The exact twin over as many iterations. D-MOMD adapts its τ, so its twin takes the best of a few."""
    game, iterations = config.game, config.iterations
    if isinstance(config, mfjax.DMOMD):
        twins = [mfjax.MunchausenOMD(game, iterations, tau) for tau in (1, 3, 10, 30)]
    elif isinstance(config, mfjax.DBI):
        twins = [mfjax.BoltzmannIteration(game, iterations, config.temperature)]
    else:
        kinds = {
            mfjax.DAFP: mfjax.FictitiousPlay,
            mfjax.DFP: mfjax.FixedPoint,
            mfjax.DPI: mfjax.PolicyIteration,
        }
        twins = [kinds[type(config)](game, iterations)]
    return min(map(exact_curve, twins), key=lambda curve: curve[-1])


def draw(axes: Axes, curves: np.ndarray, label: str, colour: str, transitions: int) -> None:
    """The median and range of `curves` [seeds, iterations + 1]."""
    samples = np.linspace(0, transitions / 1e6, curves.shape[1])
    axes.plot(samples, np.median(curves, 0), color=colour, label=label, linewidth=1)
    axes.fill_between(samples, curves.min(0), curves.max(0), color=colour, alpha=0.2, linewidth=0)


def main(
    out: Path = Path("runs/study"),
    games: tuple[str, ...] = GAMES,
    solvers: tuple[str, ...] = SOLVERS,
    seeds: int = 5,
    rounds: int = 400,
    quick: bool = False,
) -> None:
    if quick:
        out, games, seeds, rounds = out / "quick", games[:2], 2, 20
    figure = Figure(figsize=(3.2 * len(games), 5.6), layout="constrained")
    panels = figure.subplots(2, len(games), sharey="col", squeeze=False)
    table = ["| Game | Solver | Setting | Median | Range | Exact twin |", "|---|---|---|---|---|---|"]
    for name, (deep_axes, exact_axes) in zip(games, panels.T, strict=True):
        game = mfjax.make(name)
        entries = contenders(game, rounds)
        for index, solver in enumerate(solvers):
            config, grid = entries[solver]
            setting = mfjax.sweep(config, [SEARCH_SEED], grid, out / name / solver / "search").best
            best = config.replace(**setting)
            runs = mfjax.sweep(best, seeds, directory=out / name / solver / "final")
            curves, twin = runs.metrics["exploitability"][0], twin_curve(best)
            draw(deep_axes, curves, solver, f"C{index}", rounds * SAMPLES)
            draw(exact_axes, twin[None], solver, f"C{index}", rounds * SAMPLES)
            last, ((field, value),) = curves[:, -1], setting.items()
            spread = f"{np.median(last):.3g} | {last.min():.3g}–{last.max():.3g}"
            table.append(f"| {name} | {solver} | {field} {value:.2g} | {spread} | {twin[-1]:.3g} |")
            print(table[-1], flush=True)
            if solver == "D-MOMD":
                mfjax.plots.population(runs).savefig(out / f"{name}.png")
        deep_axes.set(title=name, yscale="log", ylim=(3e-4 * twin[0], 60 * twin[0]))
        exact_axes.set(xlabel="million transitions")
    panels[0, 0].set_ylabel("exploitability: deep solvers")
    panels[1, 0].set_ylabel("exact twins, at the same iteration")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(out / "study.png", dpi=90)
    (out / "study.md").write_text("\n".join(table) + "\n")


if __name__ == "__main__":
    mfjax.runs.use_all_cores()
    tyro.cli(main)
