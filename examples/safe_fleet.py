"""From a trips file to pictures: demand, the fleet before and after, and reward and slack by episode."""

from pathlib import Path

import tyro

import mfjax


def main(
    trips: Path | None = None,
    columns: tuple[int, int, int, int] | None = None,
    bounds: tuple[float, float, float, float] | None = None,
    entropy: float = 0.85,
    out: Path = Path("runs/fleet"),
    quick: bool = False,
) -> None:
    """Train SafeUCRL on a city and draw what it learnt.

    Args:
        trips: A CSV or Parquet file. Without it, the city is the synthetic one.
        columns: Positions of the pickup's and the drop-off's longitude and latitude, if there is no header.
        bounds: West, south, east and north.
        entropy: The share of the largest entropy that the fleet must keep.
        out: Where the pictures go.
        quick: A coarse grid and a few episodes.
    """
    size = 8 if quick else 25
    if trips is None:
        demand = mfjax.control.synthetic_city(size)
    else:
        demand = mfjax.read_trips(trips, size, bounds, columns)
        print(f"kept {demand.kept} trips; dropped {demand.dropped}")
    city = mfjax.make("vehicles", demand=demand)
    runs = mfjax.sweep(
        mfjax.SafeUCRL(city, mfjax.MinEntropy(entropy), episodes=6 if quick else 40, agents=10)
    )

    reward, slack = runs.metrics["reward"][0, 0], runs.metrics["slack"]
    print(f"reward {reward[0]:.2f} -> {reward[-1]:.2f}; least slack in any episode {slack.min():.3f}")
    print(*mfjax.plots.save_all(runs, out), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
