"""Flags derived from the typed fields of a config."""

import dataclasses
import inspect
import json
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import flax.linen as nn
import numpy as np
import optax
import tyro
from tyro.constructors import PrimitiveConstructorSpec

from mfjax.cli.fields import brief, explanations, parameters
from mfjax.config import Config, require_known

OPTIMIZERS = ("adam", "adamw", "rmsprop", "sgd")
_PLAIN = (int, float, bool, str, tuple[int, ...], tuple[float, ...])
_ENDLESS = object()
"""Stands for `horizon=None`, as None itself marks a flag that is not given."""


def flags_of(cls: type, several: bool) -> type:
    """A dataclass with a flag for each field of `cls` that can be typed. A flag that is not given is None.

    With `several`, a flag of one word takes a list of values.
    """
    hints, notes, flags = typing.get_type_hints(cls), explanations(cls), []
    for field in parameters(cls):
        if isinstance(field.default, nn.Module):
            group = flags_of(type(field.default), several)
            flags.append((field.name, group, dataclasses.field(default_factory=group)))
        elif kind := _flag_type(field, hints[field.name]):
            if several and typing.get_origin(kind) is not tuple:
                kind = list[kind]  # type: ignore[valid-type]
            hint = f"(default: {brief(field.default)})"
            about = tyro.conf.arg(help=notes.get(field.name, ""), help_behavior_hint=hint)
            flags.append((field.name, Annotated[tyro.conf.DisallowNone[kind | None], about], None))  # type: ignore[arg-type, misc, valid-type]
    summary = (inspect.getdoc(cls) or "").partition("\n")[0]
    return dataclasses.make_dataclass(cls.__name__, flags, namespace={"__doc__": summary, "is_group": True})


def group(name: str, flags: type, prefix: str) -> tuple[str, Any, Any]:
    """The field of a dataclass that holds `flags`, each typed as --prefix.flag."""
    return name, Annotated[flags, tyro.conf.arg(name=prefix)], dataclasses.field(default_factory=flags)


def given(flags: Any, prefix: str = "") -> dict[str, list]:
    """The values of each flag that was given, by its dotted name."""
    found: dict[str, list] = {}
    for name, value in vars(flags).items():
        if hasattr(value, "is_group"):
            found |= given(value, f"{prefix}{name}.")
        elif value is not None:
            values = value if isinstance(value, list) else [value]
            found[prefix + name] = [None if each is _ENDLESS else each for each in values]
    if empty := [name for name, values in found.items() if not values]:
        raise ValueError(f"--{empty[0].replace('_', '-')} needs at least one value")
    return found


def _flag_type(field: dataclasses.Field, hint: Any) -> Any:
    """The type that tyro parses, or None for a field that only Python can set."""
    kind = field.metadata.get("kind")
    if kind == "real":
        return float
    if kind == "array":
        return _word("JSON|FILE.npy", _read_array)
    if field.name == "horizon":
        return _word("INT|None", lambda text: _ENDLESS if text.lower() == "none" else int(text))
    if field.name == "optimizer":
        return _one_of("optimizer", {name: getattr(optax, name) for name in OPTIMIZERS})
    if isinstance(field.default, Config) and inspect.isabstract(hint):
        return _one_of(field.name, {option.__name__.lower(): option() for option in hint.__subclasses__()})
    if typing.get_origin(hint) is Literal:
        return hint
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    plain = next((option for option in options if option in _PLAIN), None)
    return plain or (
        _word("JSON", lambda text: _as_tuples(json.loads(text))) if "clean" in field.metadata else None
    )


def _word(metavar: str, read: Callable[[str], Any]) -> Any:
    spec = PrimitiveConstructorSpec(1, metavar, lambda words: read(words[0]), lambda _: True, lambda _: [""])
    return Annotated[object, spec]


def _one_of(kind: str, options: dict[str, Any]) -> Any:
    def choose(name: str) -> Any:
        require_known(kind, name, options)
        return options[name]

    return _word("{" + ",".join(options) + "}", choose)


def _read_array(text: str) -> np.ndarray:
    return np.load(text) if Path(text).suffix == ".npy" else np.asarray(json.loads(text))


def _as_tuples(value: Any) -> Any:
    """A list is kept for a flag's several values."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
