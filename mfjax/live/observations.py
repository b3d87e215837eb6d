"""Checks on what a user observed of a real system. Each error names the argument."""

import operator
from typing import Any

import numpy as np

from mfjax.models.control import ControlEnvironment
from mfjax.parts.dynamics.model import Observation

_ROUNDING = 1e-6
"""How far past a bound a value may lie, as a share of the range. It is moved onto the bound."""
_LOST_MASS = 1e-4
"""How far from 1 the sum of a distribution may be."""
_LARGEST_FLEET = 10**5
"""Single precision cannot tell the shares of a much larger fleet from smooth ones."""


def checked_observation(
    game: ControlEnvironment, flow: Any, positions: Any, actions: Any, landings: Any
) -> Observation:
    """One episode, as NumPy arrays in the shapes that `Observation` states."""
    steps, axes, limit = game.horizon, game.grid.dimensions, np.asarray(game.action_limit, float)
    flow = checked_shares(game, "flow", flow, steps + 1)
    moves = {
        "positions": _moves("positions", positions, steps, axes),
        "actions": _moves("actions", actions, steps, len(limit)),
        "landings": _moves("landings", landings, steps, axes),
    }
    if len({array.shape[1] for array in moves.values()}) > 1:
        counts = ", ".join(f"{array.shape[1]} in {name}" for name, array in moves.items())
        raise ValueError(f"the moves must be those of the same N agents, got {counts}")
    positions, actions, landings = moves.values()
    positions = _within("positions", positions, 0, 1, "[0, 1]")
    actions = _within("actions", actions, -limit, limit, f"the action limit ±{np.array2string(limit)}")
    if game.grid.periodic:
        landings = _within("landings", landings, -1, 2, "one turn of [0, 1]")
    else:
        landings = _within("landings", landings, 0, 1, "the walls at 0 and 1")
    return Observation(flow, positions, actions, landings)


def checked_shares(game: ControlEnvironment, name: str, value: Any, *leading: int) -> np.ndarray:
    """[*leading, S]: distributions over the cells, which may come in the grid's layout."""
    shares, flat = _numbers(name, value), (*leading, game.grid.cells)
    shapes = dict.fromkeys([flat, (*leading, *game.layout)])
    if shares.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, got {shares.shape}")
    _require(name, "hold no negative share", shares, shares >= -_ROUNDING)
    shares = shares.reshape(flat).clip(0)
    totals = shares.sum(axis=-1)
    rule = f"hold shares, not counts, and sum to 1{' in every row' if leading else ''}"
    _require(name, rule, totals, abs(totals - 1) <= _LOST_MASS)
    return shares


def checked_step(game: ControlEnvironment, t: Any) -> int:
    try:
        if not isinstance(t, bool) and 0 <= (step := operator.index(t)) < game.horizon:
            return step
    except TypeError:
        pass
    raise ValueError(f"t must be an integer from 0 to {game.horizon - 1}, got {t!r}")


def evident_fleet(flow: Any) -> int | None:
    """The least n whose counts give the shares after μ_0. None if they are smooth, or too few differ."""
    shares = np.unique(flow[1:][flow[1:] > 1e-9])[-64:]
    if len(shares) < 3:
        return None
    # A few shares fit some large n by chance.
    sizes = np.arange(1, min(10 ** len(shares), _LARGEST_FLEET) + 1)
    for share in shares:
        counts = share * sizes
        sizes = sizes[abs(counts - counts.round()) <= 2e-7 * counts]
    return int(sizes[0]) if len(sizes) else None


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be an array of real numbers, got {value!r:.80}")
    array = np.where(np.ma.getmask(value), np.nan, array.astype(float))
    _require(name, "be finite", array, abs(array) <= np.finfo(np.float32).max)
    return array


def _moves(name: str, value: Any, steps: int, width: int) -> np.ndarray:
    """[T, N, width]. A last axis of 1 may be left out."""
    given = _numbers(name, value)
    array = given[..., None] if given.ndim == 2 else given
    if array.ndim != 3 or array.shape[::2] != (steps, width) or not array.size:
        raise ValueError(f"{name} must have shape ({steps}, N, {width}) for N >= 1 agents, got {given.shape}")
    return array


def _within(name: str, array: np.ndarray, low: Any, high: Any, bounds: str) -> np.ndarray:
    clipped = array.clip(low, high)
    _require(name, f"lie within {bounds}", array, abs(array - clipped) <= _ROUNDING * (high - low))
    return clipped


def _require(name: str, rule: str, values: np.ndarray, valid: np.ndarray) -> None:
    if not valid.all():
        index = np.argwhere(~valid)[0].tolist()
        raise ValueError(f"{name} must {rule}, got {values[*index]:.7g}{f' at {index}' if index else ''}")
