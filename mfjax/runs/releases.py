"""How the directories of earlier releases carry over to this one."""

import dataclasses
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from mfjax.parts.networks import decayed_muon, muon
from mfjax.runs.description import Arrays, class_name, describe, field_names, our_classes
from mfjax.runs.settings import with_changes

_DEFAULTS_OF: dict[str, dict[str, dict[str, Any]]] = {
    "0.1.0": {
        "Routing": {"dt": 0.05, "by_destination": False, "weighted": False},
        "SocialOptimum": {"iterations": 1000},
        "MFOMO": {"learning_rate": 0.1},
        "DeepSettings": {"pool": False, "samples": 8192, "updates": 8, "batch_size": 1024},
        "DMOMD": {
            "optimizer": muon,
            "epsilon": 0.05,
            "trace_decay": 0.9,
            "density_floor": 0.001,
            "anneal_power": 1.0,
            "weigh_by_policy": False,
            "optimism": 0.0,
            "anchor_pull": 0.0,
        },
        "DAFP": {
            "optimizer": decayed_muon,
            "dueling": False,
            "iterations": 1200,
            "rounds": 3,
            "learning_rate": 0.002,
            "response_samples": 2048,
            "average_updates": 12,
            "average_learning_rate": 0.0004,
            "anticipation": 0.0,
        },
        "SafeUCRL": {"planning_draws": 2, "test_draws": 32},
        "BayesianRegression": {"positions": 15},
    }
}
"""The defaults that have changed since. For a field that a release lacked, the value that acts as it did."""


def release_of(manifest: dict[str, Any]) -> str:
    """The first release is known by what it did not write, as a checkout may bear another's number."""
    return manifest["versions"]["mfjax"] if "source" in manifest else "0.1.0"


def completed(description: Any, version: str, classes: Iterable[type] = ()) -> Any:
    """`description`, which `version` wrote, with the fields that our classes and `classes` have gained."""
    by_name = {class_name(cls): cls for cls in (*our_classes(), *classes)}

    def complete(part: Any) -> Any:
        if isinstance(part, list):
            return [complete(item) for item in part]
        if not isinstance(part, dict):
            return part
        cls = by_name.get(str(part.get("class")))
        defaults = _defaults(cls) | _earlier_defaults(cls, version) if cls else {}
        gained = {name: describe(value, {}) for name, value in defaults.items() if name not in part}
        return {name: complete(item) for name, item in part.items()} | gained

    return complete(description)


def as_begun[Config](config: Config, saved: Any, version: str) -> Config:
    """`config` with the defaults of `version`, where it has today's and the `saved` description had those."""

    def changes(part: Any, saved: Any, path: str) -> Iterator[tuple[str, Any]]:
        if not (dataclasses.is_dataclass(part) and isinstance(saved, dict)):
            return
        for name, earlier in _earlier_defaults(type(part), version).items():
            then, now = describe(earlier, {}), describe(getattr(part, name), {})
            as_default = name in vars(part)["_completed"] or now == describe(_defaults(type(part))[name], {})
            if saved.get(name, then) == then and as_default and now != then:
                yield path + name, earlier
        for name in field_names(type(part)):
            yield from changes(getattr(part, name), saved.get(name), f"{path}{name}.")

    if found := dict(changes(config, saved, "")):
        warnings.warn(f"mfjax {version} began this directory, so its defaults hold: {found}", stacklevel=3)
    return with_changes(config, found)


def migrated_index(text: str) -> dict[str, Any]:
    """0.1.0 had another name for the safe solvers' policy, and took for granted which metric is theirs."""
    index = json.loads(text.replace('"class": "Policy"', '"class": "SafePolicy"'))
    return {"safety": "slack" if '/metrics/slack"' in text else None} | index


def with_gained_state(arrays: Arrays) -> Arrays:
    """In 0.1.0 D-MOMD had no past, which starts from the present, and D-AFP's average had another name."""
    origins = {"past/anchor": "learner/params", "average": "memory"}
    origins |= dict.fromkeys(["past/earlier", "past/before"], "crowd/fields")
    gained = {
        f"{found[1]}{part}{found[2]}": array
        for name, array in arrays.items()
        for part, origin in origins.items()
        if (found := re.fullmatch(rf"(cohort/\d+/state/){origin}(.*)", name))
    }
    return gained | arrays


def _defaults(cls: type) -> dict[str, Any]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = field_names(cls)
    return {f.name: f.default for f in fields if f.name in names and f.default is not dataclasses.MISSING}


def _earlier_defaults(cls: type, version: str) -> dict[str, Any]:
    tables = (_DEFAULTS_OF.get(version, {}).get(base.__name__, {}) for base in reversed(cls.__mro__))
    return {name: value for table in tables for name, value in table.items()}
