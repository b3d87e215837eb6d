"""A user's code together with the values that it reads, as they are now.

JAX reuses a compiled program for the same function, even when a global or a closure's variable has changed.
A snapshot holds a copy of those values, and equals another only if code and values both do.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import io
import operator
import pickle
import sys
import sysconfig
import weakref
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), f"{Path(__file__).parent}/")
_JITTED = type(jax.jit(id))
_taken: weakref.WeakValueDictionary[tuple, "Snapshot"] = weakref.WeakValueDictionary()


class Snapshot:
    """See `snapshot`. That of a function is called like the function."""

    def __init__(self, source: Any, written: bytes, shared: dict[int, Any]) -> None:
        self.__wrapped__ = source
        self._copies = functools.cache(lambda precision: _Reader(io.BytesIO(written), shared).load())

    @property
    def copy(self) -> Any:
        """One for each precision, as JAX goes on reading a NumPy array in the one that it first did."""
        return self._copies(jax.config.read("jax_enable_x64"))

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.copy(*arguments, **named)

    def __reduce__(self) -> tuple:
        return snapshot, (self.__wrapped__,)


def snapshot(source: Any) -> Snapshot:
    """A copy of a function, or of a class's `own_members`. The same code and values give the same object."""
    if isinstance(source, Snapshot):
        return source
    file = io.BytesIO()
    writer = _Writer(file)
    writer.dump(own_members(source) if inspect.isclass(source) else source)
    shared = [source] * inspect.isclass(source) + list(writer.shared.values())
    # The snapshot keeps these alive, so their addresses tell them apart.
    key = (hashlib.sha256(file.getbuffer()).digest(), *map(id, shared))
    if (taken := _taken.get(key)) is None:
        taken = _taken[key] = Snapshot(source, file.getvalue(), writer.shared)
    return taken


def is_users(code: Any) -> bool:
    """Whether this function, class or module was written by the user, and not installed."""
    if isinstance(code, FunctionType):
        return not code.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
    name = code.__name__ if isinstance(code, ModuleType) else code.__module__
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] not in sys.stdlib_module_names and not path.startswith(_LIBRARIES)


def own_members(cls: type) -> dict[str, Any]:
    """The methods, properties and constants of `cls` that come from the user's classes, less its fields."""
    owners = {name: owner for owner in reversed(cls.__mro__) for name in vars(owner)}
    users, fields = set(filter(is_users, cls.__mro__)), getattr(cls, "__dataclass_fields__", ())
    return {
        name: vars(owner)[name]
        for name, owner in owners.items()
        if owner in users
        and name not in fields
        and (name == "__call__" or not name.startswith(("__", "_abc_")))
    }


class _Globals(dict):
    """The copied globals, and behind them the module's own, for names that are defined later."""

    def __init__(self, live: dict[str, Any]) -> None:
        super().__init__(__name__=live.get("__name__"), __package__=live.get("__package__"))
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


class _Writer(pickle.Pickler):
    """Pickling finds all that a value refers to. The bytes never leave this module."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        """What is not copied is named by its address. The user's code inside it still counts in the bytes."""
        if id(value) in self.shared:
            return id(value), None
        if _is_copied(value):
            return None
        self.shared[id(value)] = value
        if inspect.isclass(value):
            return id(value), own_members(value)
        return id(value), getattr(value, "__wrapped__", None) if isinstance(value, FunctionType) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, property):
            return property, (value.fget,)
        if isinstance(value, staticmethod | classmethod):
            return type(value), (value.__func__,)
        if isinstance(value, _JITTED):  # It has a cache of its own, which would be stale.
            return operator.getitem, ([value.__wrapped__], 0)  # type: ignore[attr-defined]
        if not isinstance(value, FunctionType):
            return NotImplemented
        live, (global_names, all_names) = value.__globals__, names_in(value.__code__)
        self.shared[id(live)] = live
        read = {name: live[name] for name in global_names if name in live}
        cells: list = []
        for cell in value.__closure__ or ():
            try:
                cells.append([cell.cell_contents])
            except ValueError:  # The variable has no value yet.
                cells.append(cell)
        modules = [vars(x) for x in read.values() if isinstance(x, ModuleType) and is_users(x)]
        attributes = [module[name] for module in modules for name in all_names if name in module]
        state = read, cells, value.__defaults__, value.__kwdefaults__, attributes
        # The state comes second, so that a function can refer to itself.
        unset = [None if isinstance(cell, list) else cell for cell in cells]
        return _blank_function, (value.__code__, live, unset), state, None, None, _fill_function


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: dict[int, Any]) -> None:
        super().__init__(file)
        self.shared = shared

    def persistent_load(self, name: tuple[int, Any]) -> Any:
        return self.shared[name[0]]


def _is_copied(value: Any) -> bool:
    """Data and the user's functions are. Libraries' code, JAX's immutable arrays and open files are not."""
    if value is None or type(value) in (bool, int, float, str, bytes, tuple, pickle.PickleBuffer):
        return True
    if isinstance(value, FunctionType):
        return is_users(value)
    if isinstance(value, _JITTED):
        return _is_copied(value.__wrapped__)  # type: ignore[attr-defined]
    if isinstance(value, property | staticmethod | classmethod | functools.partial | MethodType):
        return True
    if isinstance(value, type | jax.Array) or (callable(value) and not is_users(type(value))):
        return False
    with contextlib.suppress(Exception):  # Each class refuses to be pickled in its own way.
        return not isinstance(value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), str)
    return False


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals that `code` or the functions inside it read, and all their names, attributes included."""
    global_names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return (
        sorted(global_names.union(*(names for names, _ in inner))),
        sorted(set(code.co_names).union(*(names for _, names in inner))),
    )


def _blank_function(code: CodeType, live: dict[str, Any], unset: list[CellType | None]) -> FunctionType:
    return FunctionType(code, _Globals(live), closure=tuple(CellType() if x is None else x for x in unset))


def _fill_function(function: FunctionType, state: tuple) -> None:
    read, cells, function.__defaults__, function.__kwdefaults__, _ = state
    function.__globals__.update(read)
    for cell, contents in zip(function.__closure__ or (), cells, strict=True):
        if contents is not cell:
            (cell.cell_contents,) = contents
