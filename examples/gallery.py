"""Solve one small game of each family, and draw the pictures of docs/gallery.md."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from matplotlib import colormaps
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from PIL import Image

import mfjax
from mfjax.solvers.base import Result

MAZE = """
    ###############
    #SS...#.......#
    #SS...#.......#
    #.............#
    #.....#...#...#
    #.....#...#...#
    #.........#..G#
    ###############
"""


def panels(columns: int, height: float = 2.6, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, height), layout="constrained")
    return figure, figure.subplots(1, columns, **options)


def equilibrium(game: mfjax.Game, quick: bool) -> Result:
    """A picture needs no more than a loose tolerance."""
    if quick:
        return mfjax.train(mfjax.OMD(game, iterations=2), jax.random.key(0))
    result = mfjax.solve(game, tolerance=1e-3)
    print(f"{type(game).__name__}: {result.verdict}")
    return result


def crowd(quick: bool) -> Figure:
    game = mfjax.make("congestion", maze=MAZE, horizon=24, attraction=0.5)
    flow = np.asarray(equilibrium(game, quick).flow).reshape(-1, *game.layout)
    figure, row = panels(4, height=1.5)
    colours = colormaps["Blues"].with_extremes(bad="0.35")
    for axes, t in zip(row, (2, 7, 12, 22), strict=True):
        axes.imshow(np.where(game.walls(), np.nan, flow[t]), cmap=colours, norm=PowerNorm(0.5, 0, 0.2))
        axes.set(title=f"t = {t}", xticks=[], yticks=[])
    return figure


def epidemic(quick: bool) -> Figure:
    game = mfjax.make("sir")
    result = equilibrium(game, quick)
    flow, table = np.asarray(result.flow), np.asarray(mfjax.tabulate(game, result.policy))
    figure, (infected, careful) = panels(2)
    for group, name in enumerate(("young", "adults", "old")):
        infected.plot(flow[group, :, 1], label=name)
        careful.plot(table[group, :, 0, 1])
    infected.set(xlabel="day", ylabel="share infected")
    infected.legend()
    careful.set(xlabel="day", ylabel="share of the susceptible\nwho keep a distance")
    return figure


def populations(quick: bool) -> Figure:
    game = mfjax.make("chasing", size=9, horizon=16, aversion=0.1, noise=0.3)
    flow = np.asarray(equilibrium(game, quick).flow).reshape(3, -1, *game.layout)
    inks = 1 - np.array([[0.85, 0.2, 0.1], [0.1, 0.65, 0.3], [0.1, 0.35, 0.85]])
    figure, row = panels(4, height=2.3)
    for axes, t in zip(row, (1, 3, 5, 6), strict=True):
        density = np.moveaxis(flow[:, t], 0, -1) / flow[:, t].max()
        axes.imshow(np.prod(1 - 0.75 * density[..., None] * inks, axis=-2))
        axes.set(title=f"t = {t}", xticks=[], yticks=[])
    return figure


def roads(quick: bool) -> Figure:
    """Braess's network, without and with its short cut."""
    places = {"A": (0, 0), "B": (1, 0.6), "C": (1, -0.6), "D": (2, 0)}
    links = [("A", "B"), ("A", "C"), ("B", "D"), ("C", "D"), ("B", "C")]
    figure, row = panels(2)
    for axes, short_cut, title in zip(row, (3.0, 0.25), ("Slow", "Fast"), strict=True):
        times = {"free_time": [1, 2, 2, 1, short_cut], "slope": [1, 0, 0, 1, 0]}
        game = mfjax.make("routing", links=links, dt=0.25, horizon=24, interpolate=True, **times)
        result = equilibrium(game, quick)
        for (start, end), load in zip(links, np.asarray(game.loads(result.flow)).max(axis=0), strict=True):
            ends = np.array([places[start], places[end]])
            axes.plot(*ends.T, color="C0", linewidth=0.5 + 10 * load)
            axes.text(*ends.mean(axis=0), f"{load:.0%}", ha="center", va="center", backgroundcolor="white")
        for name, place in places.items():
            axes.text(*place, name, ha="center", va="center", bbox={"boxstyle": "circle", "fc": "white"})
        axes.set(title=f"{title} road from B to C: a trip takes {-mfjax.welfare(game, result.policy):.2f}")
        axes.margins(0.12)
        axes.set_axis_off()
    return figure


def economy(quick: bool) -> Figure:
    game = mfjax.make("aiyagari", assets=10 if quick else 100)
    result = equilibrium(game, quick)
    assets, law = np.asarray(game.grid("assets")), np.asarray(result.flow).reshape(game.layout)
    saved = (np.asarray(mfjax.tabulate(game, result.policy)) @ assets).reshape(game.layout)
    figure, (wealth, saving) = panels(2)
    for income, name in enumerate(("low income", "high income")):
        wealth.plot(assets, law[:, income].cumsum() / law[:, income].sum(), label=name)
        saving.plot(assets, saved[:, income] - assets)
    wealth.set(xlabel="assets", ylabel="share of households\nwith at most these assets")
    wealth.legend()
    saving.axhline(0, color="0.7", linewidth=1)
    saving.set(xlabel="assets", ylabel="change in assets")
    return figure


def weather(quick: bool) -> Figure:
    """Walk along a promenade, whose left end is best in the sun and whose right end is best in the rain."""
    places, steps = np.arange(15), np.arange(-2, 3)
    distance = jnp.abs(places - jnp.array([[2], [12]]))
    game = mfjax.tabular_game(
        initial=np.full(15, 1 / 15),
        horizon=3 if quick else 8,
        common=mfjax.MarkovNoise(initial=[0.5, 0.5], transition=[[0.8, 0.2], [0.2, 0.8]]),
        transition=np.eye(15)[np.clip(places[:, None] + steps, 0, 14)],
        reward=lambda t, mu, z: (-0.2 * distance[z] - 4 * mu)[:, None] - 0.02 * steps**2,
    )
    policy, times = equilibrium(game, quick).policy, np.arange(game.periods + 1)
    paths = {
        "Sun throughout": 0 * times,
        "Rain from t = 3": 1 * (times >= 3),
        "Rain throughout": 0 * times + 1,
    }
    figure, row = panels(3, sharey=True)
    for axes, (title, path) in zip(row, paths.items(), strict=True):
        flow = np.asarray(mfjax.flow(game, policy, common=path))[0]
        axes.imshow(flow.T, cmap="Blues", origin="lower", aspect="auto", vmin=0, vmax=0.3)
        axes.set(title=title, xlabel="time")
    row[0].set_yticks([2, 12], ["beach", "museum"])
    return figure


def traders(quick: bool) -> Figure:
    game = mfjax.make("optimal_execution", horizon=3 if quick else 20, dt=0.1, volatility=0.5)
    result = mfjax.train(mfjax.PolicyGradient(game, iterations=2 if quick else 300), jax.random.key(0))
    played = mfjax.play(game, result.policy, jax.random.key(1), agents=1000)
    figure, row = panels(2)
    for axes, paths, name in zip(row, played[:2], ("inventory", "rate of trading"), strict=True):
        axes.plot(paths[0, :, :25], color="C0", alpha=0.4, linewidth=0.8)
        axes.plot(paths[0].mean(axis=1), color="black", linewidth=2)
        axes.set(xlabel="time", ylabel=name, xticks=range(0, 20, 5))
    return figure


def swarm(quick: bool) -> Figure:
    game = mfjax.make("swarm", cells=10 if quick else 50, horizon=5 if quick else 50)
    config = mfjax.SafeUCRL(game, mfjax.MinEntropy(0.95), episodes=3 if quick else 60)
    result = mfjax.train(config, jax.random.key(0))
    figure, (reward, slack, spread) = panels(3)
    reward.plot(result.metrics["reward"])
    reward.set(xlabel="episode", ylabel="reward")
    slack.plot(result.metrics["slack"])
    slack.axhline(0, color="firebrick", linestyle="--")
    slack.set(xlabel="episode", ylabel="entropy above the limit")
    spread.plot(game.grid.centres, result.flow[0, 0], color="0.6")
    spread.plot(game.grid.centres, result.flow[0, -2])
    spread.set(xlabel="position on the circle", ylabel="share of the swarm", ylim=(0, None))
    return figure


PICTURES: dict[str, Callable[[bool], Figure]] = {
    draw.__name__: draw for draw in (crowd, epidemic, populations, roads, economy, weather, traders, swarm)
}


def main(out: Path = Path("runs/gallery"), only: tuple[str, ...] = (), quick: bool = False) -> None:
    """
    Args:
        out: The folder for the pictures.
        only: The names of the pictures to draw, such as `crowd roads`. By default all are drawn.
        quick: A few iterations only, in a folder of their own.
    """
    if unknown := sorted(set(only) - set(PICTURES)):
        raise ValueError(f"no picture is named {unknown[0]!r}: choose from {', '.join(PICTURES)}")
    folder = out.with_name(f"{out.name}-quick") if quick else out
    folder.mkdir(parents=True, exist_ok=True)
    for name in only or PICTURES:
        PICTURES[name](quick).savefig(path := folder / f"{name}.png", dpi=100)
        Image.open(path).convert("RGB").quantize().save(path, optimize=True)  # A palette keeps it small.
        print(path, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
