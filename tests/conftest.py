import gc
import os

import jax
import pytest

# Or the first of pytest's workers takes most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Most of the tests' time goes to tracing and compiling.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000, 20, 100)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def quick_compilation():
    """Halves the time of a test that compiles much and computes little."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Or they use up the process's memory maps."""
    yield
    jax.clear_caches()
