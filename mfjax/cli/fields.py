"""What a config class says about its fields, for help and for `mfjax list`."""

import dataclasses
from typing import Any

import docstring_parser

from mfjax.runs.description import field_names
from mfjax.snapshot import is_users


def parameters(cls: type) -> list[dataclasses.Field]:
    """The fields that a user sets."""
    return [field for field in dataclasses.fields(cls) if field.name in set(field_names(cls)) - {"game"}]


def explanations(cls: type) -> dict[str, str]:
    """The docstring under each field. One that is declared again without a docstring keeps its parent's."""
    return {
        entry.arg_name: " ".join(entry.description.split())
        for ancestor in reversed(cls.__mro__)
        if dataclasses.is_dataclass(ancestor)
        and (ancestor.__module__.startswith("mfjax.") or is_users(ancestor))
        for entry in docstring_parser.parse_from_object(ancestor).params
        if entry.description
    }


def brief(default: Any) -> str:
    """A default value in a word or two."""
    if default is dataclasses.MISSING:
        return "required"
    if dataclasses.is_dataclass(default):
        return type(default).__name__
    text = getattr(default, "__name__", str(default))
    return text if len(text) <= 40 and "\n" not in text else "built in"
