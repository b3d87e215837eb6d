import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

WORKER = Path(__file__).with_name("worker.py")


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """For child processes, which share one compilation cache."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    cache = str(tmp_path_factory.mktemp("cache"))
    # Compiling is most of their time.
    quick = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    return inherited | quick | {"XDG_CACHE_HOME": cache, "MPLCONFIGDIR": cache}


@pytest.fixture
def start(environment):
    """Starts Python in a child process that does not outlive the test."""
    children = []

    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        children.append(subprocess.Popen(command, env=environment, **(pipes | options)))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()


@pytest.fixture
def worker(start):
    return lambda *arguments: start(WORKER, *arguments)


@pytest.fixture
def assert_same():
    """Compares two `Runs`, bit for bit unless given tolerances."""

    def assert_same(first, second, rtol=0.0, atol=0.0):
        assert first.settings == second.settings
        assert first.seeds == second.seeds
        for name in ("steps", "metrics", "flow", "policy", "network", "actions"):
            pair = getattr(first, name), getattr(second, name)
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol, atol, strict=True), *pair)

    return assert_same


@pytest.fixture
def contents():
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
