"""A digest of the text of a user's code and of the values that it reads.

Unlike a digest of the traced program, it is the same on any device and under any version of JAX or Python.
"""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from mfjax.runs.description import field_names, plain
from mfjax.snapshot import Snapshot, is_users, names_in, own_members

_TRUSTED = {"mfjax", "jax", "jaxlib", "flax", "optax", "chex", "distrax", "numpy", "scipy", "ml_dtypes"}
"""A name means the same in every version of these. Any other package may hold a user's model."""


class _Empty(nn.Module):
    """It has the members that flax adds to every module."""


def source_digest(value: Any) -> str:
    digest, seen = hashlib.sha256(), dict[int, Any]()
    for code in code_in(value):
        for word in _words(code, seen):
            digest.update(word if isinstance(word, bytes) else f"{word}\0".encode())
    return digest.hexdigest()[:32]


def code_in(value: Any) -> Iterator[Any]:
    """The functions in a config, and the classes that are not ours. Its description holds the rest."""
    if fields := field_names(type(value)):
        if _package(type(value)) != "mfjax":
            yield type(value)
            yield getattr(value, "_members", None)
        yield from code_in([getattr(value, name) for name in fields])
    elif isinstance(value, tuple | list):
        for item in value:
            yield from code_in(item)
    elif callable(value) and (isinstance(value, Snapshot) or _package(value) != "mfjax"):
        yield value


def _words(value: Any, seen: dict[int, Any]) -> Iterator[str | bytes]:
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
        array = np.asarray(plain(value))
        yield from (f"{array.dtype.name}{array.shape}", array.tobytes())
    elif value is None or isinstance(value, int | float | complex | str | bytes):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield str(sorted(map(repr, value)))
    elif isinstance(value, tuple):  # Python shares equal tuples or not, as it likes.
        yield f"({len(value)}"
        for item in value:
            yield from _words(item, seen)
    elif id(value) not in seen:
        seen[id(value)] = len(seen), value  # Kept alive, or its address could be used again.
        yield from _words(_contents(value), seen)
    else:
        yield f"#{seen[id(value)][0]}"


def _contents(value: Any) -> tuple:
    """What `value` consists of, less all that differs between versions and processes."""
    if isinstance(value, Snapshot):
        return (value.copy,)
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, Mapping):
        return tuple(value.items())
    if isinstance(value, property | staticmethod | classmethod):
        return (value.fget if isinstance(value, property) else value.__func__,)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType) and is_users(value):
        return _text(value.__code__), _read_by(value), _closure(value)
    if inspect.isclass(value):
        added = vars(_Empty) if issubclass(value, nn.Module) else ()
        return *_name(value), *(item for item in own_members(value).items() if item[0] not in added)
    if callable(wrapped := inspect.getattr_static(value, "__wrapped__", None)) and is_users(wrapped):
        return wrapped, tuple(cell for cell in _closure(value) if not callable(cell))
    if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:  # Such as an optimiser's parts.
        return *_name(value), _closure(value)
    if isinstance(value, ModuleType) or (callable(value) and hasattr(value, "__name__")):
        return _name(value)
    if dataclasses.is_dataclass(value):  # A later version may have more fields, at their defaults.
        fields = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        return type(value), *((field.name, held) for field, held in fields if held is not field.default)
    with contextlib.suppress(Exception):  # Each class refuses to be pickled in its own way.
        return type(value), *(tuple(x) if isinstance(x, Iterator) else x for x in value.__reduce_ex__(2)[1:])
    return (type(value),)


def _text(code: CodeType) -> tuple:
    """The lines that `code` spans. Code that was typed at a prompt may have none."""
    linecache.checkcache(code.co_filename)
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    inner = tuple(_text(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return ("".join(lines), *names_in(code)[0]) if lines else (code.co_code, code.co_names, inner)


def _read_by(function: FunctionType) -> tuple:
    """Its globals, what it takes from the user's other modules, and its arguments' defaults."""
    global_names, all_names = names_in(function.__code__)
    read = tuple(function.__globals__.get(name) for name in global_names)
    imported = map(sys.modules.get, all_names)
    modules = [vars(each) for each in (*read, *imported) if isinstance(each, ModuleType) and is_users(each)]
    taken = tuple(module[name] for module in modules for name in all_names if name in module)
    return read, taken, function.__defaults__, function.__kwdefaults__, vars(function)


def _closure(function: Any) -> tuple:
    contents = []
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            contents.append(cell.cell_contents)
    return tuple(contents)


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return (name or "builtins").partition(".")[0]


def _name(value: Any) -> tuple:
    if (package := _package(value)) not in _TRUSTED | sys.stdlib_module_names and not is_users(value):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return value.__name__, importlib.metadata.version(package)
    return (value.__name__,)
