"""From a grid of values to one config for each combination."""

import dataclasses
import functools
import hashlib
import itertools
import json
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mfjax.config import Config, require_known
from mfjax.runs.description import describe, field_names, label

_MOST = {"settings": 100_000, "runs": 1_000_000}
"""Each setting is built and checked in Python, and each run is listed."""

LENGTHS = ("iterations", "episodes")
"""The fields that say how long a run is."""

type Grid = Mapping[str, Iterable] | Sequence[Mapping[str, Any]]


class Axis(NamedTuple):
    """One entry of the grid."""

    name: str
    """As the user wrote it."""
    field: str
    """Its dotted path from the solver, such as "game.horizon", or "" for the whole solver."""
    values: Sequence
    paired: bool = False
    """Paired axes take their values together, as a list of settings does."""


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


def axes_of(solvers: Sequence[Any], grid: Grid) -> list[Axis]:
    """The grid with its names resolved, and its values in the form that the config keeps them."""
    config, several = solvers[0], [Axis("solver", "", solvers)] * (len(solvers) > 1)
    if isinstance(grid, Mapping):
        axes = [Axis(name, _resolve(config, name), _listed(name, values)) for name, values in grid.items()]
    elif isinstance(grid, Sequence) and grid and all(isinstance(setting, Mapping) for setting in grid):
        axes = _paired(solvers, grid)
    else:
        forms = "{'tau': [5, 10]}, or be a list of settings, as in [{'tau': 5}, {'tau': 10}]"
        raise ValueError(f"grid must map names to lists of values, as in {forms}, got {grid!r}")
    require_at_most("settings", num_settings(several + axes))
    for first, second in itertools.combinations(axes, 2):
        if first.field == second.field:
            raise ValueError(f"grid names {first.field} twice, as {first.name!r} and {second.name!r}")

    def kept(axis: Axis, index: int) -> Any:
        changes = {x.field: x.values[index if x is axis or x.paired else 0] for x in axes}
        return _at(with_changes(config, changes), axis.field)

    return several + [x._replace(values=[kept(x, i) for i in range(len(x.values))]) for x in axes]


def _paired(solvers: Sequence[Any], settings: Sequence[Mapping[str, Any]]) -> list[Axis]:
    """Where a setting leaves a name out, the config's own value holds."""
    names = dict.fromkeys(name for setting in settings for name in setting)
    if len(solvers) > 1 and any(len(setting) < len(names) for setting in settings):
        raise ValueError(f"with several solvers, every setting must give all of {', '.join(names)}")
    fields = {name: _resolve(solvers[0], name) for name in names}
    return [
        Axis(name, field, [setting.get(name, _at(solvers[0], field)) for setting in settings], paired=True)
        for name, field in fields.items()
    ]


def _at(config: Any, field: str) -> Any:
    return functools.reduce(getattr, field.split("."), config)


def saved_axes(experiment: dict[str, Any], read: Callable[[Any], Any]) -> list[Axis]:
    """From an experiment's description, with `read` applied to that of each value."""
    return [
        Axis(name, axis["field"], [read(value) for value in axis["values"]], axis.get("paired", False))
        for name, axis in experiment["grid"].items()
    ]


def _choices(axes: Sequence[Axis]) -> list[list[tuple]]:
    """Paired axes come last, as one."""
    paired = list(zip(*(axis.values for axis in axes if axis.paired), strict=True))
    return [[(value,) for value in axis.values] for axis in axes if not axis.paired] + [paired] * bool(paired)


def num_settings(axes: Sequence[Axis]) -> int:
    return math.prod(map(len, _choices(axes)))


def value_rows(axes: Sequence[Axis]) -> Iterator[tuple]:
    """The values of each setting. The last axis varies fastest."""
    return (sum(row, ()) for row in itertools.product(*_choices(axes)))


def lengths(experiment: dict[str, Any]) -> list[tuple[str, int]]:
    """For each setting of a description, a digest of all but its length, and that length."""

    def split(changes: dict[str, Any]) -> tuple[str, int]:
        config = changes.pop("", experiment["config"])
        rest = {name: value for name, value in config.items() if name not in (*LENGTHS, *changes)}
        text = json.dumps([rest, changes], sort_keys=True)
        length = next((changes.get(name, config[name]) for name in LENGTHS if name in config), 0)
        return hashlib.sha256(text.encode()).hexdigest()[:24], length

    axes = saved_axes(experiment, lambda value: value)
    return [
        split({axis.field: value for axis, value in zip(axes, row, strict=True)}) for row in value_rows(axes)
    ]


def combinations(axes: Sequence[Axis]) -> list[dict[str, Any]]:
    """The values of each setting by name, with a short text for a whole solver."""
    axes = [axis if axis.field else axis._replace(values=_solver_names(axis.values)) for axis in axes]
    return [dict(zip((axis.name for axis in axes), row, strict=True)) for row in value_rows(axes)]


def _solver_names(solvers: Sequence[Any]) -> list[str]:
    """The class of each config or description, and the fields that tell it from others of that class."""
    described = [each if isinstance(each, dict) else describe(each, {}) for each in solvers]

    def name(own: dict[str, Any]) -> str:
        kin = [other for other in described if other["class"] == own["class"]]
        differing = {field: x for field, x in own.items() if any(other[field] != x for other in kin)}
        return label({"class": own["class"], **differing}).removesuffix("()")

    return list(map(name, described))


def configs_of(config: Any, axes: Sequence[Axis]) -> list:
    """The config of each setting."""
    rows = (dict(zip((axis.field for axis in axes), row, strict=True)) for row in value_rows(axes))
    return [with_changes(changes.pop("", config), changes) for changes in rows]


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
