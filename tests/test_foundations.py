"""The bottom layer, and the direction of imports."""

import ast
import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import mfjax
from mfjax import numerics
from mfjax.compiling import _is_known, compiler_options
from mfjax.meanfield import exact, rules
from mfjax.meanfield.policies import over_situations
from mfjax.memory import machine_bytes
from mfjax.operators import precision
from tests.helpers import KEY

LAYERS = [
    "snapshot indexing dependence barriers compiling splitting",
    "config memory numerics",
    "operators",
    "models",
    "games",
    "meanfield",
    "parts control",
    "solvers",
    "trips tntp",
    "catalog",
    "runs",
    "analysis live",
    "plots",
    "cli",
    "__init__ __main__",
]


def test_imports_point_down():
    rank = {name: number for number, layer in enumerate(LAYERS) for name in layer.split()}
    package = Path(mfjax.__file__).parent
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        imports = [
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Import | ast.ImportFrom)
        ]
        names = [
            f"{getattr(node, 'module', '')}.{alias.name}".strip(".")
            for node in imports
            for alias in node.names
        ]
        for used in {name.split(".")[1] for name in names if name.startswith("mfjax.")} - {own}:
            assert rank[used] < rank[own], f"{path} imports {used}"


def test_train_works_under_every_transformation():
    def score(cost):
        config = mfjax.OMD(mfjax.make("sis", horizon=3, infection_cost=cost), iterations=2)
        return mfjax.train(config, KEY).metrics["exploitability"][-1]

    assert pickle.loads(pickle.dumps(mfjax.train)) is mfjax.train
    costs, plain = jnp.ones(2), score(1.0)
    nested = jax.jit(score)(1.0), jax.jit(lambda: score(1.0))(), jax.vmap(score)(costs)[0]
    np.testing.assert_allclose(nested, plain, rtol=1e-5)
    assert jax.grad(score)(1.0) == pytest.approx(float(score(1.01) - score(0.99)) / 0.02, rel=1e-2)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_users_flags_outrank_the_compiler_options(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setenv("XLA_FLAGS", "")
    first, *others = compiler_options()
    monkeypatch.setenv("XLA_FLAGS", f"--{first}=0")
    assert list(compiler_options()) == others


def test_a_compiler_option_that_jax_lacks_is_left_out():
    assert _is_known("xla_backend_optimization_level", 1)
    assert not _is_known("xla_an_option_that_was_dropped", True)


def uniform_flow(game):
    return exact.forward(game, rules.uniform_policy(game))


TWINS = {
    "operators/stencil.py": lambda: uniform_flow(mfjax.make("four_rooms", size=7, horizon=5)),
    "operators/kernels.py": lambda: uniform_flow(mfjax.make("building_evacuation", floors=2)),
    "meanfield/policies.py": lambda: over_situations(mfjax.make("sis", horizon=3), lambda t, p, x: 2 * t + x),
    "numerics.py": lambda: numerics.sums_by_bin(
        jnp.arange(45) % 7, numerics.sum_backwards(jnp.arange(45.0), jnp.full(45, 0.9)), 9
    ),
    "operators/precision.py": lambda: precision.matmul(jnp.arange(6.0).reshape(2, 3), jnp.ones(3)),
}


def sources():
    package = Path(mfjax.__file__).parent
    return {path.relative_to(package).as_posix(): path.read_text() for path in package.rglob("*.py")}


@pytest.mark.parametrize("twin", TWINS)
def test_the_forms_for_a_cpu_and_for_an_accelerator_differ_and_compute_the_same(twin, monkeypatch):
    def program_and_answer(backend):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: backend)
            jax.clear_caches()
            program = jax.jit(TWINS[twin]).lower()
        jax.clear_caches()
        return program.as_text(), program.compile()()

    (cpu_program, cpu_answer), (gpu_program, gpu_answer) = map(program_and_answer, ("cpu", "gpu"))
    assert gpu_program != cpu_program
    np.testing.assert_allclose(gpu_answer, cpu_answer, rtol=1e-5)


def test_every_twin_is_compared():
    asking = {name for name, text in sources().items() if "on_cpu()" in text}
    assert asking == {*TWINS, "compiling.py", "runs/devices.py", "runs/turns.py"}


def test_rules_and_updates_know_nothing_of_the_compiler():
    for name, text in sources().items():
        assert "Primitive(" not in text, name
        if name.startswith(("models/", "games/", "parts/", "solvers/")):
            assert not re.search("XLA|on_cpu|mfjax.barriers|optimization_barrier", text), name


def test_wrapping_train_leaves_the_devices_open():
    code = "import jax, mfjax; jax.jit(jax.vmap(mfjax.train)); jax.config.update('jax_num_cpu_devices', 3)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("actions", [1, 5, 20])
def test_largest_is_the_maximum_in_value_and_gradient(actions):
    tied = jnp.asarray(np.random.default_rng(0).integers(-2, 3, (actions, 30)) * 1e20)
    np.testing.assert_array_equal(numerics.largest(tied, 0), tied.max(0))
    np.testing.assert_allclose(
        jax.grad(lambda x: numerics.largest(x, 0).sum())(tied), jax.grad(lambda x: x.max(0).sum())(tied)
    )


@pytest.mark.parametrize("actions", [1, 5, 20])
def test_total_has_the_derivative_of_a_sum(actions):
    def ours(x):
        return x * numerics.total(x**2, -2)

    x = jax.random.normal(KEY, (actions, 3))
    expected = jax.jit(jax.jacrev(lambda x: x * (x**2).sum(-2)))(x)
    for derivative in (jax.jacrev, jax.jacfwd):
        np.testing.assert_allclose(jax.jit(derivative(ours))(x), expected, atol=1e-5)


@pytest.mark.parametrize("actions", [1, 5, 20])
def test_softmax_has_the_derivative_of_jaxs(actions):
    scores = jax.random.normal(KEY, (actions, 3))
    ours, theirs = (jax.jit(jax.jacrev(f), static_argnums=1) for f in (numerics.softmax, jax.nn.softmax))
    np.testing.assert_allclose(ours(scores, -2), theirs(scores, -2), atol=1e-6)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max"}, 2000),
        ("3:cpu:/\n2:memory:/job", {"memory/job/memory.limit_in_bytes": "3000"}, 3000),
        ("0::/", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_a_container_or_a_job_limits_memory(tmp_path, membership, files, expected):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": files[name] for name in files}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine_bytes(tmp_path) == expected
