import gc
import os

import jax
import pytest

from mfjax import compiling

# Or the first of pytest's workers takes most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Most of the tests' time goes to tracing and compiling. `XLA_FLAGS= pytest` leaves XLA as users have it.
HAS_OLD_EMITTERS = jax.__version_info__ < (0, 11)
QUICK_FLAGS = HAS_OLD_EMITTERS * (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_optimization_level=1 --xla_backend_extra_options="
    "xla_cpu_optimize_for_size,xla_cpu_disable_slp_vectorizer,xla_cpu_disable_loop_unrolling"
)
os.environ.setdefault("XLA_FLAGS", QUICK_FLAGS)
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session")
def quick_flags():
    """The above, if they are in use."""
    return QUICK_FLAGS if os.environ["XLA_FLAGS"] == QUICK_FLAGS else ""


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


@pytest.fixture
def users_emitters(monkeypatch):
    """`train`, `solve` and the like keep the code generator that users get."""
    if HAS_OLD_EMITTERS:
        options = compiling.compiler_options() | {"xla_cpu_use_fusion_emitters": True}
        monkeypatch.setattr(compiling, "compiler_options", lambda: options)


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Or they use up the process's memory maps."""
    yield
    jax.clear_caches()
