"""From a grid of values to one config for each combination."""

import dataclasses
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mfjax.config import Config, require_known
from mfjax.runs.description import field_names

_MOST = {"settings": 100_000, "runs": 1_000_000}
"""Each setting is built and checked in Python, and each run is listed."""


class Axis(NamedTuple):
    """One entry of the grid."""

    name: str
    """As the user wrote it."""
    field: str
    """Its dotted path from the solver, such as "game.horizon"."""
    values: Sequence


def require_at_most(kind: str, number: int) -> None:
    if number > _MOST[kind]:
        raise ValueError(
            f"a sweep takes at most {_MOST[kind]:,} {kind}, got {number:,}; split it into several"
        )


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    """0..seeds − 1, or the seeds given."""
    require_at_most(
        "runs", int(seeds) if isinstance(seeds, numbers.Integral) else operator.length_hint(seeds)
    )
    values = np.arange(int(seeds)) if isinstance(seeds, numbers.Integral) else np.array(seeds, object)
    listed = values.tolist() if values.ndim == 1 else []
    valid = all(isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32 for seed in listed)
    if not (listed and valid and len(set(listed)) == len(listed)):
        raise ValueError(f"seeds must be a count >= 1 or a list of different integers >= 0, got {seeds!r}")
    return [int(seed) for seed in listed]


def axes_of(config: Any, grid: Mapping[str, Iterable]) -> list[Axis]:
    """The grid with its names resolved, and its values in the form that the config keeps them."""
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must map names to lists of values, as in {{'tau': [5, 10]}}, got {grid!r}")
    axes = [Axis(name, _resolve(config, name), _listed(name, values)) for name, values in grid.items()]
    require_at_most("settings", math.prod(len(axis.values) for axis in axes))
    for first, second in itertools.combinations(axes, 2):
        if first.field == second.field:
            raise ValueError(f"grid names {first.field} twice, as {first.name!r} and {second.name!r}")
    starts = {axis.field: axis.values[0] for axis in axes}

    def kept(field: str, value: Any) -> Any:
        return functools.reduce(getattr, field.split("."), with_changes(config, starts | {field: value}))

    return [axis._replace(values=[kept(axis.field, value) for value in axis.values]) for axis in axes]


def combinations(axes: Sequence[Axis]) -> list[dict[str, Any]]:
    """The values of each setting by name. The last axis varies fastest."""
    names = [axis.name for axis in axes]
    return [dict(zip(names, row, strict=True)) for row in itertools.product(*(axis.values for axis in axes))]


def configs_of(config: Any, axes: Sequence[Axis]) -> list:
    """The config of each setting."""
    return [with_changes(config, {axis.field: row[axis.name] for axis in axes}) for row in combinations(axes)]


def with_changes(config: Any, changes: Mapping[str, Any]) -> Any:
    """A checked copy with the fields at these dotted paths changed."""
    direct = {path: value for path, value in changes.items() if "." not in path}
    nested: dict[str, dict[str, Any]] = {}
    for path in changes:
        head, _, rest = path.partition(".")
        if rest:
            nested.setdefault(head, {})[rest] = changes[path]
    for head, inner in nested.items():
        direct[head] = with_changes(direct.get(head, getattr(config, head)), inner)
    if not direct:
        return config
    return config.replace(**direct) if isinstance(config, Config) else dataclasses.replace(config, **direct)


def _paths(config: Any) -> Iterator[str]:
    for name in field_names(type(config)):
        yield name
        if dataclasses.is_dataclass(value := getattr(config, name)):
            yield from (f"{name}.{path}" for path in _paths(value))


def _resolve(config: Any, name: str) -> str:
    """A name is a path, or the end of only one."""
    paths = list(_paths(config))
    endings = [path for path in paths if path.endswith(f".{name}")]
    if name in paths or not endings:
        require_known("grid name", name, paths)
        return name
    if len(endings) > 1:
        raise ValueError(f"grid name {name!r} is ambiguous: write {' or '.join(endings)}")
    return endings[0]


def _listed(name: str, values: Iterable) -> list:
    require_at_most("settings", operator.length_hint(values))
    several = (
        isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "shape", None) != ()
    )
    if not (several and (listed := values.tolist() if hasattr(values, "tolist") else list(values))):
        raise ValueError(f"grid[{name!r}] must be a list of at least one value, got {values!r}")
    return listed
