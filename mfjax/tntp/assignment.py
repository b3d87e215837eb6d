"""The static equilibrium of a network, from which to guess how long its trips take."""

import numpy as np
from scipy.optimize import brentq

from mfjax.games import Routing


def static_loads(game: Routing, iterations: int = 60) -> np.ndarray:
    """[links]: Wardrop's equilibrium, by Frank–Wolfe, if vehicles loaded all links of their route at once."""
    loads = _all_or_nothing(game, game.travel_times(0.0))
    for _ in range(iterations):
        change = _all_or_nothing(game, game.travel_times(loads)) - loads
        line = game, loads, change
        if _slope(0, *line) >= 0:
            break
        loads = loads + change * (1 if _slope(1, *line) <= 0 else brentq(_slope, 0, 1, line))
    return loads


def _slope(step: float, game: Routing, loads: np.ndarray, change: np.ndarray) -> float:
    """The slope of Beckmann's potential along `change`."""
    return change @ game.travel_times(loads + step * change)


def _all_or_nothing(game: Routing, times: np.ndarray) -> np.ndarray:
    """[links]: the loads when everyone takes the quickest route at these times [links]."""
    roads, loads = game.roads, np.zeros(len(times))
    times = times + 1e-9 * (times.max() or 1)  # Otherwise a route could circle on links that take no time.
    choices = roads.via_exits(times, roads.distances(times)).argmin(-1)
    at, bound_for, shares = roads.origins, roads.bound_for, np.asarray(game.shares)
    while len(at):
        links = roads.exits[at, choices[bound_for, at]]
        np.add.at(loads, links, shares)
        going = roads.heads[links] != roads.destinations[bound_for]
        at, bound_for, shares = roads.heads[links][going], bound_for[going], shares[going]
    return loads
