"""From a trips file to pictures: learn to place a fleet while it stays spread over the city.

python examples/safe_fleet.py --trips yellow_tripdata_2015-06.csv
"""

from pathlib import Path

import jax
import numpy as np
import tyro
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from mfjax import Result, train
from mfjax.control import MinEntropy, Vehicles, propagate, synthetic_city
from mfjax.solvers.safe import SafeUCRL
from mfjax.trips import read_trips


def draw(city: Vehicles, result: Result) -> Figure:
    figure = Figure(figsize=(11, 7), layout="constrained")
    top, bottom = figure.subfigures(2)
    standing = propagate(city, lambda t, mu: jax.numpy.zeros((len(mu), 2)))
    # The last state that earns a reward is μ_{T−1}; μ_T only has to keep the constraint.
    maps = {
        "Demand": city.demand.pickups,
        "Fleet before learning": standing.flow[-2],
        "Fleet after learning": result.flow[0, -2],
    }
    colours = PowerNorm(0.5, 0, max(shares.max() for shares in maps.values()))
    for axes, (title, shares) in zip(top.subplots(1, 3), maps.items(), strict=True):
        image = axes.imshow(shares.reshape(city.layout), origin="lower", norm=colours, cmap="magma")
        axes.set(title=title, xticks=[], yticks=[])
    top.colorbar(image, ax=top.axes, label="share in a cell")

    metrics = result.metrics
    reward, slack = bottom.subplots(1, 2)
    reward.plot(metrics["reward"])
    reward.set(xlabel="episode", ylabel="reward")
    slack.plot(metrics["slack"], label="true")
    promised = np.where(metrics["accepted"], metrics["predicted_slack"] - metrics["margin"], np.nan)
    slack.plot(promised, ".", label="predicted, less the margin")
    slack.axhline(0, color="black", linewidth=1)
    slack.set(xlabel="episode", ylabel="least slack of the constraint")
    slack.legend()
    return figure


def main(
    trips: Path | None = None,
    columns: tuple[int, int, int, int] | None = None,
    bounds: tuple[float, float, float, float] | None = None,
    entropy: float = 0.85,
    out: Path = Path("runs/safe_fleet.png"),
    quick: bool = False,
) -> None:
    """Train SafeUCRL on a city and draw what it learnt.

    Args:
        trips: A CSV or Parquet file. Without it, the city is the synthetic one.
        columns: Positions of the pickup's and the drop-off's longitude and latitude, if there is no header.
        bounds: West, south, east and north.
        entropy: The share of the largest entropy that the fleet must keep.
        out: Where the picture goes.
        quick: A coarse grid and a few episodes.
    """
    size = 8 if quick else 25
    if trips is None:
        city = Vehicles(synthetic_city(size))
    else:
        city = Vehicles(read_trips(trips, size, bounds, columns))
        print(f"kept {city.demand.kept} trips; dropped {city.demand.dropped}")
    config = SafeUCRL(city, MinEntropy(entropy), episodes=6 if quick else 40, agents=10)
    result = train(config, jax.random.key(0))

    reward, slack = result.metrics["reward"], result.metrics["slack"]
    print(f"reward {reward[0]:.2f} -> {reward[-1]:.2f}; least slack in any episode {slack.min():.3f}")
    out.parent.mkdir(parents=True, exist_ok=True)
    draw(city, result).savefig(out)
    print(f"wrote {out}")


if __name__ == "__main__":
    tyro.cli(main)
