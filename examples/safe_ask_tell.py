"""Steer a fleet that mfjax cannot simulate, through `ask` and `tell`. The fleet is plain NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import mfjax

VEHICLES = 3000
PROBES = 20
"""Vehicles that add noise to their actions and report their moves."""


class City(mfjax.control.Vehicles):
    """All that mfjax is given: the demand, the reward, and the level of noise."""

    drift = None  # type: ignore[assignment]


class Fleet:
    """Stands for the real system: vehicles at continuous positions in the unit square."""

    def __init__(self, city: City, seed: int) -> None:
        self.size, self.horizon, self.noise = city.grid.size, city.horizon, city.noise
        self.pickups, self.routes = city.demand.pickups, city.demand.destinations.cumsum(axis=1)
        self.random = np.random.default_rng(seed)

    def episode(self, controller: Callable[[int, np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
        """Run one day, and return the arguments of `tell`."""
        x = self.random.random((VEHICLES, 2))
        flow, moves = [self.shares(x)], []
        for t in range(self.horizon):
            # The controller sees the fleet after its trips, while `flow` holds it before them.
            x = self.take_trips(x)
            actions = controller(t, self.shares(x))[self.cells(x)]
            actions[:PROBES] = (actions[:PROBES] + self.random.normal(0, 0.5, (PROBES, 2))).clip(-1, 1)
            landings = self.reposition(x, actions)
            moves.append((x[:PROBES], actions[:PROBES], landings[:PROBES]))  # A trip is not a move.
            x = landings
            flow.append(self.shares(x))
        positions, actions, landings = np.stack(moves, axis=1)
        return {"flow": np.array(flow), "positions": positions, "actions": actions, "landings": landings}

    def take_trips(self, x: np.ndarray) -> np.ndarray:
        """Each cell's demand hails as many of its vehicles as it can."""
        cells = self.cells(x)
        hailed = self.random.random(len(x)) * self.shares(x)[cells] < self.pickups[cells]
        targets = (self.routes[cells] > self.random.random((len(x), 1))).argmax(axis=1)
        corners = np.stack([targets % self.size, targets // self.size], axis=1)
        return np.where(hailed[:, None], (corners + self.random.random(x.shape)) / self.size, x)

    def reposition(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What mfjax is not told: motors saturate, crowds are slow, a current pulls, and walls reflect."""
        density = self.shares(x)[self.cells(x), None] * self.size**2
        drift = 0.4 * np.tanh(2 * actions) / (1 + 0.05 * density) + [0.004, -0.002]
        aim = x + drift + self.random.normal(0, self.noise, x.shape)
        return 1 - abs(1 - abs(aim))

    def cells(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(x * self.size, self.size - 1).astype(int) @ [1, self.size]

    def shares(self, x: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells(x), minlength=self.size**2) / len(x)


def steer(
    demand: mfjax.Demand, seed: int = 0, entropy: float = 0.85, episodes: int = 60, **options: Any
) -> dict[str, np.ndarray]:
    """The metrics of one run, each [episodes]. `options` go to `SafeUCRL`."""
    city = City(demand)
    config = mfjax.SafeUCRL(city, mfjax.MinEntropy(entropy), episodes=episodes, fleet=VEHICLES, **options)
    learner, fleet = mfjax.SafeLearner(config, seed), Fleet(city, seed)
    while learner.episodes < episodes:
        controller = learner.ask()
        learner.tell(**fleet.episode(controller))
    return learner.metrics


def main(
    trips: Path | None = None,
    columns: tuple[int, int, int, int] | None = None,
    bounds: tuple[float, float, float, float] | None = None,
    entropy: float = 0.85,
    seed: int = 0,
    quick: bool = False,
) -> None:
    """Learn to reposition 3,000 vehicles, and print the reward and the slack of each episode.

    Args:
        trips: A CSV or Parquet file. Without it, the city is the synthetic one.
        columns: Positions of the pickup's and the drop-off's longitude and latitude, if there is no header.
        bounds: West, south, east and north.
        entropy: The share of the largest entropy that the fleet must keep.
        seed: Of the learner and of the fleet.
        quick: A coarse grid and a few episodes.
    """
    size = 4 if quick else 25
    demand = mfjax.read_trips(trips, size, bounds, columns) if trips else mfjax.control.synthetic_city(size)
    metrics = steer(demand, seed, entropy, episodes=3 if quick else 60)
    for episode, (reward, slack) in enumerate(zip(metrics["reward"], metrics["slack"], strict=True)):
        print(f"episode {episode}: reward {reward:.2f}, slack {slack:.3f}")
    print(f"{np.sum(~(metrics['slack'] >= 0))} episodes broke the constraint")


if __name__ == "__main__":
    tyro.cli(main)
