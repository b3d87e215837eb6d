"""From a network and its trips to a game."""

import math
import os
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np

from mfjax.games import Routing
from mfjax.games.roads import Roads, roads_of
from mfjax.games.routing import ROUND_NUMBERS
from mfjax.memory import require_memory
from mfjax.tntp.assignment import static_loads
from mfjax.tntp.files import Network, read_demand, read_links

_FEWEST_STEPS = 16  # Of the longest trip.
_MOST_STEPS, _MOST_ENTRIES = 200, 2**24  # The step is not refined beyond this horizon or size of a policy.
_TABLES = 16  # About as many as `solve` holds.


def read_network(
    net: str | os.PathLike,
    trips: str | os.PathLike,
    *,
    demand: float = 1.0,
    dt: float | None = None,
    horizon: int | None = None,
) -> Routing:
    """Build a routing game from a road network in TNTP files, in their unit of time.

    All vehicles leave at time 0. A link takes free flow time · (1 + b · (v / capacity)^power) on average,
    where v is the number of vehicles on it and the rest come from the file of links.

    Args:
        net: The file of links.
        trips: The file of origins, destinations and flows.
        demand: A factor that multiplies every flow.
        dt: The length of a step. By default it is a round number that is short beside the links' times.
        horizon: The number of steps. By default there are enough for the longest trip in heavy traffic.

    Returns:
        The game "routing" on this network, with a population for each destination.
    """
    if not 0 < demand < math.inf:
        raise ValueError(f"demand must be a number > 0, got {demand}")
    network, flows = read_links(net), read_demand(trips)
    if unknown := set().union(*flows).difference(*network.links):
        raise ValueError(f"{trips} has trips at node {min(unknown)}, which is on no link of {net}")
    # Routes take long to find in a large network, so refuse first what no choice of step could make fit.
    _require_room(
        roads_of(network.links, tuple(flows), network.zones), min(horizon or math.inf, _FEWEST_STEPS)
    )
    vehicles = np.array(list(flows.values()))
    parameters = _delays(network, demand * vehicles.sum())
    parameters["shares"] = vehicles / vehicles.sum()
    # Until `_timed` has chosen them, any step and horizon will do.
    parameters |= {"dt": 1 if dt is None else dt, "horizon": 1 if horizon is None else horizon}
    game = Routing(
        links=network.links, zones=network.zones, trips=tuple(flows), interpolate=True, **parameters
    )
    game = _timed(game, dt, horizon)
    game.require_sound()
    _require_room(game.roads, game.horizon)
    return game


def _delays(network: Network, vehicles: float) -> dict[str, Any]:
    """The parameters of `Routing.travel_times`."""
    _, capacity, free_time, b, power, _ = network
    fixed = free_time * b * power == 0
    free_time, b = free_time * np.where(fixed, 1 + b, 1), np.where(fixed, 0, b)
    capacity, power = np.where(fixed, vehicles, capacity), np.where(fixed, 1, power)
    # Some files give a capacity of 1 and fold the true one into b, which is then too small for float32.
    folded = np.where(~fixed & (b < 1e-9), b, 1)
    capacity = capacity / folded ** (1 / power) / vehicles
    return {"free_time": free_time, "slope": free_time * b / folded, "power": power, "capacity": capacity}


def _timed(game: Routing, dt: float | None, horizon: int | None) -> Routing:
    """`game` with the step and the horizon that were not given."""
    loads = static_loads(game)
    times = game.travel_times(loads)

    def needed(dt: float) -> int:
        """One step to set out, and some to spare because each stay is rounded at random."""
        steps = game.roads.shortest(np.maximum(times / dt, 1)).max()
        return math.ceil(1 + steps + steps**0.5)

    def stretch(dt: float, least_times: np.ndarray) -> float:
        """What the mean trip gains in length, as a share, because a link takes at least one step."""
        return loads @ np.maximum(dt - least_times, 0) / (loads @ times)

    longest = game.roads.shortest(times).max()
    if not _FEWEST_STEPS * ROUND_NUMBERS[0] <= longest <= ROUND_NUMBERS[-1]:
        raise ValueError(f"the longest trip takes {longest:g}; check the times, capacities and flows")
    if dt is None and horizon is not None:
        dt = next((step for step in ROUND_NUMBERS if needed(step) <= horizon), None)
        game.require(dt, "a horizon of {} is too short for the number of links on a route", horizon)
    if dt is None:
        dt, *finer = ROUND_NUMBERS[longest / ROUND_NUMBERS >= _FEWEST_STEPS][::-1]
        for step in finer:
            affordable = needed(step) <= _MOST_STEPS and _entries(game.roads, needed(step)) <= _MOST_ENTRIES
            if stretch(dt, game.travel_times(0.0)) <= 0.01 or not affordable:
                break
            dt = step
    if (longer := stretch(dt, times)) > 0.05:
        message = f"a link takes at least one step of {dt:g}, which makes trips {longer:.0%} longer"
        warnings.warn(f"{message}; pass a smaller dt", stacklevel=3)
    return game.replace(dt=dt, horizon=horizon or needed(dt))


def _entries(roads: Roads, horizon: float) -> float:
    """The number of entries in a policy's table."""
    places = len(roads.heads) + len(np.unique(roads.origins)) + 1
    return len(roads.destinations) * horizon * places * (horizon + 1) * roads.exits.shape[1]


def _require_room(roads: Roads, horizon: float) -> None:
    size = f"{len(roads.heads):,} links and {len(roads.destinations):,} destinations over {horizon:,} steps"
    needed = _TABLES * _entries(roads, horizon) * jnp.result_type(float).itemsize
    require_memory(int(needed), f"solving a network of {size}")
