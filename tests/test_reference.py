"""Every public name is in the API reference, says what it takes and gives, and has examples that run."""

import dataclasses
import doctest
import inspect
import re
from operator import attrgetter
from pathlib import Path

import docstring_parser
import pytest

import mfjax
from mfjax.catalog import GAMES
from mfjax.cli.fields import explanations
from mfjax.config import Config
from mfjax.runs.description import field_names

PAGES = "".join(page.read_text() for page in sorted(Path(__file__).parents[1].glob("docs/reference/*.md")))
ENTRIES = re.findall(r"^::: mfjax\.(\S+)(?:\n +options:\n +members: \[(.*)\])?", PAGES, re.MULTILINE)
LISTED = {name: attrgetter(name)(mfjax) for name, _ in ENTRIES}
MEMBERS = {name: members.split(", ") for name, members in ENTRIES if members}


def public_objects():
    modules = mfjax, mfjax.control, mfjax.plots, mfjax.runs
    names = [(module, name) for module in modules for name in dir(module) if not name.startswith("_")]
    return [found for module, name in names if not inspect.ismodule(found := getattr(module, name))]


def faults_of(function, docstring):
    if not docstring:
        yield "has no docstring"
        return
    parsed = docstring_parser.parse(docstring, docstring_parser.DocstringStyle.GOOGLE)
    described = [entry.arg_name.lstrip("*") for entry in parsed.params if entry.description]
    signature = inspect.signature(function)
    taken = [name for name in signature.parameters if name not in ("self", "cls")]
    if described != taken:
        yield f"takes {taken}, but describes {described}"
    if signature.return_annotation not in (None, "None") and not (
        parsed.returns or docstring.startswith("Return ")
    ):
        yield "does not say what it returns"


def faults_of_class(cls, members):
    if not cls.__doc__ or cls.__doc__.startswith(f"{cls.__name__}("):  # A dataclass makes one up.
        yield "has no docstring"
    if issubclass(cls, Config | mfjax.control.Grid | mfjax.MLP):
        notes = explanations(cls)
        yield from (f"does not explain {name}" for name in field_names(cls) if name not in notes)
    elif "__init__" in vars(cls) and not dataclasses.is_dataclass(cls):
        yield from faults_of(cls.__init__, cls.__doc__)
    for name in members:
        if inspect.isfunction(member := getattr(cls, name, None)) or inspect.ismethod(member):
            yield from (f"{name} {fault}" for fault in faults_of(member, member.__doc__))


def test_the_reference_lists_every_public_name():
    assert [found for found in public_objects() if found not in LISTED.values()] == []


def test_public_names_describe_their_arguments_and_results():
    faults = {
        name: list(
            faults_of_class(found, MEMBERS.get(name, ()))
            if inspect.isclass(found)
            else faults_of(found, found.__doc__)
        )
        for name, found in (LISTED | GAMES).items()
    }
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, found in LISTED.items() if ">>>" in (found.__doc__ or "")])
def test_the_example_in_a_docstring_runs(name, quick_compilation):
    example = doctest.DocTestParser().get_doctest(LISTED[name].__doc__, {"__name__": __name__}, name, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(example).failed
