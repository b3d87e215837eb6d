"""A Griffe extension that lists a config's fields, its own and those that it inherits, as its parameters."""

import dataclasses
import pkgutil
import re
from pathlib import Path
from typing import Any

import griffe

import mfjax
from mfjax.cli.fields import brief, explanations
from mfjax.config import Config
from mfjax.control import Grid
from mfjax.runs.description import field_names

PAGES = "".join(page.read_text() for page in Path("docs/reference").glob("*.md"))
LISTED = set(re.findall(r"^::: .*\.(\w+)$", PAGES, re.MULTILINE))


def takes_fields(cls: type) -> bool:
    """Whether users build this class from its fields, unlike a record such as `Result`."""
    return issubclass(cls, Config | Grid | mfjax.MLP)


class Fields(griffe.Extension):
    """The source alone does not show which fields a config ends up with, so this asks the class."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.name in LISTED and cls.docstring and takes_fields(_imported(cls)):
            # Markdown would take the text between two of Q* for italics.
            cls.docstring.value = re.sub(r"(?<=[QV])\*", r"\\*", cls.docstring.value)
            if parameters := _parameters(_imported(cls)):
                cls.docstring.parsed.insert(1, griffe.DocstringSectionParameters(parameters))


def _imported(cls: griffe.Class) -> type:
    return pkgutil.resolve_name(f"{cls.module.path}:{cls.name}")


def _parameters(cls: type) -> list[griffe.DocstringParameter]:
    notes, fields = explanations(cls), {field.name: field for field in dataclasses.fields(cls)}
    return [
        griffe.DocstringParameter(name, description=notes.get(name, ""), **_type_and_default(fields[name]))
        for name in sorted(field_names(cls), key=lambda name: fields[name].kw_only)
    ]


def _type_and_default(field: dataclasses.Field) -> dict[str, str | None]:
    kind = field.type.__name__ if isinstance(field.type, type) else str(field.type)
    default = None if field.default is dataclasses.MISSING else brief(field.default)
    return {"annotation": re.sub(r"(\w+\.)+(?=\w)", "", kind), "value": default}
