"""The base of every game and solver: an immutable pytree that checks its fields when it is built.

Sizes and switches are static. Real numbers are leaves, so they can be vmapped and differentiated, and
changing one never recompiles. Unlike `flax.struct`, JAX rebuilds these objects without calling the
constructor, so the checks see only what a user passed.
"""

import copy
import dataclasses
import inspect
import math
import numbers
import reprlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import MISSING
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from mfjax.snapshot import Snapshot, is_users, snapshot

SAVED: dict[str, type] = {}
"""The classes that a run directory may name: all of mfjax's configs, and the records in its results."""


def saved[Record: type](cls: Record) -> Record:
    SAVED[cls.__name__] = cls
    return cls


def is_traced(*values: Any) -> bool:
    """Whether any leaf is abstract, so that its value cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def with_own_arrays(tree: Any) -> Any:
    """`tree`, with a copy of each NumPy array."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def require_known(kind: str, name: str, valid: Iterable[str]) -> None:
    """Raise a `ValueError` that lists the valid names, unless `name` is one of them."""
    valid = list(valid)
    if name not in valid:
        raise ValueError(f"unknown {kind} {name!r}; valid names: {', '.join(valid)}")


def checked_field(
    default: Any, kind: str, valid: str, clean: Callable, kw_only: bool = False, optional: bool = False
) -> Any:
    """`clean` returns the value in its one canonical form, or None if it is not `valid`."""
    metadata = {"kind": kind, "valid": valid, "clean": clean, "optional": optional or default is None}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def floats(value: Any) -> Any:
    """`value` as an array of floats, or None if it holds anything but numbers."""
    if is_traced(value):
        return jnp.asarray(value, float)
    try:
        values = np.asarray(value)
    except ValueError:
        return None
    return values.astype(float) if values.dtype.kind in "biuf" else None


def real(
    *,
    default: Any = MISSING,
    above: float = -math.inf,
    low: float = -math.inf,
    high: float = math.inf,
    kw_only: bool = False,
) -> Any:
    """Declare a field that holds a finite real number. It is a leaf, so it can be vmapped.

    Args:
        default: The value if none is given. Without one, the field is required.
        above: A number that the value must exceed.
        low: The least value that is allowed.
        high: The greatest value that is allowed.
        kw_only: Whether the field must be passed by its name.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> Any:
        values = floats(value)
        if values is None or is_traced(values):
            return values
        if not np.all(np.isfinite(values) & (values > above) & (values >= low) & (values <= high)):
            return None
        return values if values.ndim else float(values)

    limits = [f"{sign} {at:g}" for sign, at in ((">", above), (">=", low), ("<=", high)) if math.isfinite(at)]
    return checked_field(default, "real", f"a finite number {' and '.join(limits)}".strip(), clean, kw_only)


def array(*, default: Any = MISSING, kw_only: bool = False) -> Any:
    """Declare a field that holds an array of finite real numbers, of any shape. It is a leaf.

    Args:
        default: The value if none is given. Without one, the field is required.
        kw_only: Whether the field must be passed by its name.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> Any:
        values = floats(value)
        return values if values is None or is_traced(values) or np.isfinite(values).all() else None

    return checked_field(default, "array", "an array of finite numbers", clean, kw_only)


def count(*, default: Any = MISSING, low: int = 1, kw_only: bool = False, optional: bool = False) -> Any:
    """Declare a field that holds an integer, such as a size or the length of a loop. It is static.

    Args:
        default: The value if none is given. Without one, the field is required.
        low: The least value that is allowed.
        kw_only: Whether the field must be passed by its name.
        optional: Whether None is allowed too.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> int | None:
        whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        return int(value) if whole and low <= value < 2**31 else None

    return checked_field(
        default,
        "static",
        f"an integer >= {low} and below 2^31 (static, so it cannot be vmapped)",
        clean,
        kw_only,
        optional,
    )


def choice(*options: Any, default: Any = MISSING, kw_only: bool = False) -> Any:
    """Declare a field that holds one of a few options. It is static.

    Args:
        *options: The values that are allowed.
        default: The value if none is given. Without one, the field is required.
        kw_only: Whether the field must be passed by its name.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> Any:
        return options[options.index(value)] if not is_traced(value) and value in options else None

    return checked_field(default, "static", f"one of {', '.join(map(repr, options))}", clean, kw_only)


def flag(*, default: bool, kw_only: bool = False) -> Any:
    """Declare a field that is True or False. It is static.

    Args:
        default: The value if none is given.
        kw_only: Whether the field must be passed by its name.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """
    return choice(False, True, default=default, kw_only=kw_only)


def sizes(*, default: Any = MISSING) -> Any:
    """Declare a field that holds one or more positive integers, such as the widths of layers. It is static.

    Args:
        default: The value if none is given. Without one, the field is required.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> tuple | None:
        found = np.atleast_1d(value)
        return (
            tuple(found.tolist()) if found.ndim == 1 and found.dtype.kind == "i" and found.min() > 0 else None
        )

    return checked_field(default, "static", "one or more positive integers", clean)


def pairs(*, default: Any = MISSING) -> Any:
    """Declare a field that holds a list of pairs, such as cells (x, y) or links (from, to). It is static.

    Args:
        default: The value if none is given. Without one, the field is required.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> tuple | None:
        table = np.array(value, object)
        return tuple(map(tuple, table.tolist())) if table.shape[1:] == (2,) or table.shape == (0,) else None

    return checked_field(default, "static", "a list of pairs", clean)


def rule(*, default: Any = MISSING, optional: bool = False) -> Any:
    """Declare a field that holds a function. It is static.

    The function keeps the values that it read when the config was built, even if they change later.

    Args:
        default: The value if none is given. Without one, the field is required.
        optional: Whether None is allowed too.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """

    def clean(value: Any) -> Snapshot | None:
        return snapshot(value) if callable(value) else None

    return checked_field(default, "static", "a function", clean, optional=optional)


def static(*, default: Any = MISSING) -> Any:
    """Declare a field that holds any other hashable part of the compiled program, such as a network.

    Args:
        default: The value if none is given. Without one, the field is required.

    Returns:
        The field, to be assigned to an annotated name in the body of a `Config`.
    """
    return dataclasses.field(default=default, metadata={"kind": "static"})


def is_static(field: dataclasses.Field) -> bool:
    """Whether changing this field recompiles."""
    return field.metadata.get("kind") == "static"


def summary(value: Any) -> str:
    """A few words for any value, such as "float32[3, 4]" for an array."""
    if isinstance(value, Config):
        return repr(value)
    if getattr(value, "shape", ()):
        return f"{value.dtype}{list(value.shape)}"
    named = inspect.unwrap(getattr(value, "func", value))
    if callable(named) or dataclasses.is_dataclass(value):
        return getattr(named, "__name__", type(named).__name__)
    return reprlib.repr(value)


def _is_default(value: Any, default: Any) -> bool:
    if value is default or is_traced(value) or default is MISSING:
        return value is default
    return np.array_equal(value, default) if isinstance(value, np.ndarray) else (value == default) is True


def _restate_fields(cls: type) -> None:
    """`horizon = 3` in a subclass's body gives the inherited field a new default, and keeps its checks."""
    annotations = dict(inspect.get_annotations(cls))
    bases = filter(dataclasses.is_dataclass, reversed(cls.__mro__[1:]))
    for name, field in {field.name: field for base in bases for field in dataclasses.fields(base)}.items():
        owner = next((owner for owner in cls.__mro__ if name in vars(owner)), None)
        if owner is None or "__dataclass_fields__" in vars(owner):
            continue
        if isinstance(value := vars(owner)[name], dataclasses.Field):
            annotations.setdefault(name, field.type)
            continue
        if isinstance(value, property):
            raise TypeError(f"{name} is a parameter of {cls.__name__}: give it a value, and not a property")
        default: Any = (
            {"default": value}
            if isinstance(value, Hashable)
            else {"default_factory": partial(copy.copy, value)}
        )
        setattr(cls, name, dataclasses.field(**default, kw_only=field.kw_only, metadata=field.metadata))
        annotations[name] = field.type
    cls.__annotations__ = annotations


@dataclass_transform(
    frozen_default=True, field_specifiers=(real, array, count, choice, flag, pairs, sizes, rule, static)
)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Config:
    """The base of every game and solver: an immutable pytree that checks its fields when it is built.

    Declare fields with `real`, `array`, `count`, `choice`, `static` and the like. A field that is only
    annotated is a subtree. A field whose default is None also accepts None. The methods of your own subclass
    run with the values that they read when the config was built.
    """

    _carried: ClassVar[tuple[str, ...]] = ()
    """Attributes that are subtrees, but no parameters."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _restate_fields(cls)
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))
        statics = [field.name for field in fields if is_static(field)] + ["_members", "_code", "_completed"]
        children = [field.name for field in fields if not is_static(field)] + list(cls._carried)

        def flatten(self: Config) -> tuple[list, tuple]:
            keyed = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in children]
            return keyed, tuple(getattr(self, name) for name in statics)

        def unflatten(fixed: tuple, values: Iterable) -> Config:
            self = object.__new__(cls)
            vars(self).update(zip(statics + children, (*fixed, *values), strict=True))
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
        if cls.__module__.startswith("mfjax."):
            saved(cls)

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        for name in parameters:
            require_known(f"{cls.__name__} parameter", name, (f.name for f in dataclasses.fields(cls)))
        return super().__new__(cls)

    def __getattribute__(self, name: str) -> Any:
        members: Snapshot | None = object.__getattribute__(self, "__dict__").get("_members")
        if members is None or name not in members.copy:
            return object.__getattribute__(self, name)
        member = members.copy[name]
        return member.__get__(self, type(self)) if hasattr(member, "__get__") else member

    def __post_init__(self) -> None:
        vars(self)["_members"] = snapshot(type(self)) if is_users(type(self)) else None
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "clean" in field.metadata and not (value is None and field.metadata["optional"]):
                cleaned = field.metadata["clean"](value)
                self.require(
                    cleaned is not None, f"{field.name} must be {field.metadata['valid']}, got {{!r}}", value
                )
                vars(self)[field.name] = cleaned
        # A network or the like is left as it is, but compiles again if what its code reads has changed.
        held = [getattr(self, field.name) for field in dataclasses.fields(self) if is_static(field)]
        code = [value if inspect.isfunction(value) else type(value) for value in held]
        vars(self)["_code"] = tuple(map(snapshot, filter(is_users, code)))
        completions = self.completions()
        vars(self).update(completions, _completed=tuple(x for x in completions if getattr(self, x) is None))
        self.validate()

    def __repr__(self) -> str:
        """The fields that are not at their defaults."""
        held = {f.name: (getattr(self, f.name), f.default) for f in dataclasses.fields(self) if f.repr}
        shown = (
            f"{name}={summary(value)}"
            for name, (value, default) in held.items()
            if name not in vars(self).get("_completed", ()) and not _is_default(value, default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("mfjax.")

    def completions(self) -> dict[str, Any]:
        """Override to give the fields that follow from others. One that was None does so after `replace`."""
        return {}

    def validate(self) -> None:
        """Override this to check the fields against one another. Under `jit` or `vmap`, leaves are traced."""

    def require(self, condition: Any, message: str, *values: Any) -> None:
        """Refuse a config unless a condition holds.

        Args:
            condition: What must be true.
            message: The error's text, which may hold a `{}` for each of `values`.
            *values: What to fill into the message.

        Raises:
            ValueError: If the condition is false.
        """
        if not condition:
            raise ValueError(f"{type(self).__name__}: {message.format(*values) if values else message}")

    def replace(self, **changes: Any) -> Self:
        """Copy the config with some fields changed, and check the copy.

        Args:
            **changes: The new values, by field name.

        Returns:
            A config of the same class.
        """
        changed = dataclasses.replace(self, **dict.fromkeys(vars(self)["_completed"]) | changes)
        vars(changed).update({name: getattr(self, name) for name in ("_members", *self._carried)})
        return changed

    def on_device(self) -> Self:
        """A copy for use inside one run: leaves are JAX arrays, with floats in the default precision."""
        self.require_scalars()
        arrays = jax.tree.map(jnp.asarray, self)
        return jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, arrays)

    def copied(self) -> Self:
        """For use in another precision, as JAX goes on reading a NumPy array in the one that it first did."""
        return with_own_arrays(self)

    def require_scalars(self) -> None:
        """Refuse a batch of settings: it is valid input to `vmap`, but in one run it would broadcast."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Config):
                value.require_scalars()
            elif field.metadata.get("kind") == "real" and value is not None:
                message = "{} must be one number, got shape {}; use jax.vmap or sweep for several"
                self.require(jnp.ndim(value) == 0, message, field.name, jnp.shape(value))
