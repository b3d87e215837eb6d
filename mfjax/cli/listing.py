"""`mfjax list`."""

import inspect
import textwrap

from mfjax.catalog import GAMES, SOLVERS
from mfjax.cli.fields import brief, explanations, parameters
from mfjax.config import require_known


def listing(name: str = "") -> str:
    """Every game and solver, or the one called `name` with each of its parameters explained."""
    known: dict[str, type] = {**GAMES, **SOLVERS}
    if name:
        require_known("game or solver", name, known)
        return _entry(name, known[name], explain=True)
    games, solvers = (
        [_entry(name, known[name], explain=False) for name in names] for names in (GAMES, SOLVERS)
    )
    return "\n\n".join(["GAMES", *games, "SOLVERS", *solvers, "`mfjax list NAME` explains the parameters."])


def _entry(name: str, cls: type, explain: bool) -> str:
    defaults = {field.name: f"{field.name}={brief(field.default)}" for field in parameters(cls)}
    if explain:
        notes = explanations(cls)
        lines = [f"{default:<26}  {notes.get(field, '')}".rstrip() for field, default in defaults.items()]
    else:
        lines = ["Defaults: " + ", ".join(defaults.values())]
    wrapped = [textwrap.fill(line, 106, subsequent_indent=" " * (28 if explain else 10)) for line in lines]
    return f"{name}\n" + textwrap.indent("\n".join([inspect.getdoc(cls) or "", "", *wrapped]), "    ")
