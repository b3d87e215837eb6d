"""Configs and results as plain JSON, and back.

Reading builds only mfjax's own dataclasses and looks up only listed functions, so a description cannot run
code. Anything else is described by a name that starts with "user:" and cannot be rebuilt.
"""

import dataclasses
import functools
import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from mfjax.config import SAVED
from mfjax.parts.networks import decayed_muon, muon
from mfjax.parts.whitening import decayed_whitened, whitened
from mfjax.snapshot import Snapshot

Arrays = dict[str, np.ndarray]
_USER = "user:"
_LARGEST_INLINE = 64


@dataclasses.dataclass(frozen=True)
class Stored:
    """Stands for the array that is kept under `name`."""

    name: str


def describe(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON data. Large arrays go into `arrays`, named by their content."""

    def each(items: Mapping) -> dict:
        return {str(name): describe(item, arrays) for name, item in items.items()}

    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _describe_array(value, arrays)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Snapshot):
        return describe(value.__wrapped__, arrays)
    if isinstance(value, Stored):
        return {"stored": value.name}
    if names := field_names(type(value)):
        fields = {name: getattr(value, name) for name in names}
        return {"class": class_name(type(value)), **each(fields)}
    if isinstance(value, tuple | list):
        return [describe(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"dict": each(value)}
    if isinstance(value, functools.partial):
        return {"class": f"{_USER}partial", **each({"of": value.func, "args": value.args, **value.keywords})}
    if callable(value) and jax.tree_util.all_leaves([value]):
        listed = [name for name, function in _functions().items() if function is value]
        return {"function": min(listed, default=_USER + getattr(value, "__name__", type(value).__name__))}
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(value) if path}
    return {"class": _USER + type(value).__name__, **each(leaves)}


def class_name(cls: type) -> str:
    return ("" if cls in our_classes() else _USER) + cls.__name__


def is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def plain(array: Any) -> Any:
    """Random keys as their integers, and any other array as it is."""
    return jax.random.key_data(array) if is_key(array) else array


def holds_user_code(description: Any) -> bool:
    return f'"{_USER}' in json.dumps(description)


def known_parts(code: Any) -> dict[str, Any]:
    """The parts of a user's `code` by their descriptions, less those that a description cannot tell apart."""

    def parts(value: Any) -> Iterator[Any]:
        yield value.__wrapped__ if isinstance(value, Snapshot) else value
        fields = [getattr(value, name) for name in field_names(type(value))]
        for part in fields or (value if isinstance(value, tuple | list) else ()):
            yield from parts(part)

    found: dict[str, dict[int, Any]] = {}
    for part in parts(code):
        if holds_user_code(description := describe(part, {})):
            found.setdefault(json.dumps(description, sort_keys=True), {})[id(part)] = part
    return {text: alike.popitem()[1] for text, alike in found.items() if len(alike) == 1}


def rebuild(description: Any, arrays: Mapping[str, Any]) -> Any:
    """The value that was described. A `ValueError` names the part that cannot be rebuilt.

    Beside the stored arrays, `arrays` may hold `known_parts`.
    """
    if isinstance(description, dict) and (text := json.dumps(description, sort_keys=True)) in arrays:
        return arrays[text]
    match description:
        case list():
            return tuple(rebuild(item, arrays) for item in description)
        case {"class": name, **fields}:
            for cls in our_classes():
                if cls.__name__ == name and set(fields) <= set(field_names(cls)):
                    return cls(**rebuild({"dict": fields}, arrays))
            raise _unknown("class", name)
        case {"dict": items}:
            return {name: rebuild(item, arrays) for name, item in items.items()}
        case {"stored": name}:
            return arrays[name]
        case {"array": entries, "dtype": dtype}:
            return np.array(entries, dtype)
        case {"function": name}:
            if name not in _functions():
                raise _unknown("function", name)
            return _functions()[name]
    return description


def _unknown(kind: str, name: str) -> ValueError:
    if not name.startswith(_USER):
        return ValueError(f"the {kind} {name!r} is not part of this version of mfjax")
    part = "a rule of the game" if name.lower() == f"{_USER}partial" else f"the {kind} {name!r}"
    return ValueError(f"{part} is your own code")


def salvage(description: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """As `rebuild`, but a part that cannot be rebuilt becomes a dict of the arrays in it."""
    try:
        return rebuild(description, arrays)
    except (ValueError, TypeError):
        parts = _parts(description).items()
        return {name: salvage(part, arrays) for name, part in parts if '"stored"' in json.dumps(part)}


def label(description: Any) -> str:
    """A short text for a table or a legend."""
    match description:
        case list():
            return f"({', '.join(map(label, description))})"
        case {"class": name, **fields}:
            inside = ", ".join(f"{field}={label(part)}" for field, part in fields.items())
            return f"{name.removeprefix(_USER)}({inside})"
        case {"function": name}:
            return name.removeprefix(_USER)
        case {"field": _, "values": values}:
            return label(values)
        case {"stored": digest}:
            return f"array {digest[:8]}"
        case {"array": entries} | {"dict": entries}:
            return str(entries)
    return str(description)


def differences(saved: Any, given: Any, path: str = "") -> Iterator[str]:
    """Each place where two descriptions differ."""
    if saved == given:
        return
    nested = all(
        isinstance(side, dict) and not {"stored", "array", "function"} & set(side) for side in (saved, given)
    )
    if nested and saved.get("class") == given.get("class"):
        saved, given = _parts(saved), _parts(given)
        for name in saved | given:
            yield from differences(saved.get(name, "absent"), given.get(name, "absent"), f"{path}.{name}")
    else:
        there, here = (label(side) if not nested else side.get("class") for side in (saved, given))
        yield f"{path.lstrip('.')} is {there:.100} there and {here:.100} here"


def _parts(description: Any) -> dict:
    if isinstance(description, list):
        return dict(enumerate(description))
    return description if "class" in description else description.get("dict", description)


def _describe_array(value: Any, arrays: Arrays) -> Any:
    array = np.asarray(plain(value))
    if array.ndim == 0:
        return array.item()
    if 0 < array.size <= _LARGEST_INLINE:
        return {"array": array.tolist(), "dtype": array.dtype.name}
    digest = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode() + array.tobytes()).hexdigest()[:32]
    arrays[digest] = array
    return {"stored": digest}


def field_names(cls: type) -> list[str]:
    """The fields of a dataclass or a named tuple. Any other class has none."""
    if not dataclasses.is_dataclass(cls):
        return list(getattr(cls, "_fields", ()))
    hidden = ("parent", "name") if issubclass(cls, nn.Module) else ()
    return [field.name for field in dataclasses.fields(cls) if field.name not in hidden]


def our_classes() -> list[type]:
    import mfjax.catalog  # noqa: F401  Importing a class registers it.

    return list(SAVED.values())


@functools.cache
def _functions() -> dict[str, Any]:
    """Activations, optimisers, and the functions that are defaults of our own fields."""
    fields = [
        field for cls in our_classes() if dataclasses.is_dataclass(cls) for field in dataclasses.fields(cls)
    ]
    defaults = [field.default for field in fields if inspect.isfunction(field.default)]
    completed: list = [muon, decayed_muon, whitened, decayed_whitened]
    optimisers = [
        f for f in vars(optax).values() if inspect.isfunction(f) and f.__module__.endswith(".alias")
    ]
    return (
        {f"mfjax.{function.__name__}": function for function in (*defaults, *completed)}
        | {f"optax.{function.__name__}": function for function in optimisers}
        | {f"jax.nn.{name}": f for name, f in vars(jax.nn).items() if callable(f) and name[0] != "_"}
    )
