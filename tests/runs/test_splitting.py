"""One run on four devices, each test in a process of its own."""

import pytest

PRELUDE = """if True:
    import sys, jax, numpy as np, pytest
    jax.config.update("jax_num_cpu_devices", 4)
    import mfjax
    from mfjax import DAFP, DMOMD, OMD, PPO, PolicyGradient, make
    from mfjax.runs import devices

    FEW, MANY = {"samples": 64, "batch_size": 32, "updates": 2}, 2**16
    road, bar = make("crowd_1d", horizon=4), make("beach_bar_mfax", size=41, horizon=4, bar=20)
    banks, key = make("systemic_risk", horizon=3), jax.random.key(0)

    def agree(found, expected):
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=5e-3, atol=1e-3), found, expected)
"""

RUNS = [
    ("particles", "DMOMD(road, 2, particles=MANY, **FEW)"),
    ("particles", "DAFP(road, 2, particles=MANY + 1, **FEW)"),
    ("particles", "PolicyGradient(banks, 2, particles=MANY // 4, paths=2)"),
    ("paths", "DMOMD(bar, 2, paths=256, **FEW)"),
    ("paths", "DAFP(bar, 2, paths=30, particles=2048, **FEW)"),
    ("paths", "PolicyGradient(bar, 2, paths=1024)"),
    ("paths", "PPO(bar, 2, paths=128)"),
]


@pytest.fixture
def run(start):
    def run(code, *arguments):
        child = start("-c", PRELUDE + code, *arguments)
        errors = child.communicate(timeout=900)[1]
        assert child.returncode == 0, errors

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "config"), RUNS)
def test_a_split_run_gives_the_same_result_in_a_quarter_of_the_memory(axis, config, run):
    code = f"""
    def measured():
        program = mfjax.train.lower({config}, key).compile()
        result = program({config}, key)
        return (result.metrics, result.flow), program.memory_analysis().temp_size_in_bytes

    expected, whole = measured()
    with jax.set_mesh(jax.make_mesh((4,), ({axis!r},))):
        found, part = measured()
    agree(found, expected)
    assert part < whole / 3.3, (part, whole)
    """
    run(code)


@pytest.mark.slow
def test_seeds_and_particles_share_a_mesh(run):
    code = """
    config, keys = DMOMD(road, 1, particles=MANY, **FEW), jax.random.split(key, 2)
    flows = jax.jit(jax.vmap(lambda key: mfjax.train(config, key).flow))
    expected, whole = flows(keys), flows.lower(keys).compile().memory_analysis().temp_size_in_bytes
    for kind in (jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto):
        with jax.set_mesh(jax.make_mesh((2, 2), ("runs", "particles"), (kind, kind))):
            placed = jax.device_put(keys, jax.P("runs"))
            program = flows.lower(placed).compile()
            agree(program(placed), expected)
            assert program.memory_analysis().temp_size_in_bytes < whole / 3.3
    """
    run(code)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", ["DMOMD(road, 3, particles=8 * MANY, **FEW)", "DMOMD(bar, 3, paths=256, eval_every=1, **FEW)"]
)
def test_a_sweep_splits_a_run_that_fits_no_device_and_resumes_it(config, run, tmp_path):
    code = f"""
    config, built, fitted = {config}, [], devices.fitted
    mfjax.runs.experiment.fitted = lambda *given: built.append(fitted(*given)) or built[-1]
    expected = mfjax.sweep(config, 2)
    # As if each device had a memory of its own, which holds half of a run.
    devices.on_cpu = lambda: False
    devices.device_bytes = mfjax.memory.device_bytes = lambda: built[0].memory // 2

    def interrupt(rows):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        mfjax.sweep(config, 2, directory=sys.argv[1], callback=interrupt)
    found = mfjax.sweep(config, 2, directory=sys.argv[1])
    agree((found.metrics, found.flow), (expected.metrics, expected.flow))
    assert built[-1].size == 1 and built[-1].mesh.size == 4
    """
    run(code, tmp_path / "split")


@pytest.mark.slow
def test_a_sweep_follows_the_users_mesh_and_counts_the_devices_that_can_help(run):
    code = """
    config = DMOMD(road, 1, particles=1001, **FEW)
    with jax.set_mesh(jax.make_mesh((4,), ("particles",))):
        found = mfjax.sweep(config, grid={"tau": [1.0, 2.0]})
    agree(found.flow, mfjax.sweep(config, grid={"tau": [1.0, 2.0]}).flow)

    devices.on_cpu = lambda: False
    devices.device_bytes = mfjax.memory.device_bytes = lambda: 2**28
    with pytest.raises(ValueError, match="one run needs .* the 4 devices have 1.0 GiB"):
        mfjax.sweep(config.replace(particles=2**28))
    with pytest.raises(ValueError, match="one run needs .* the device has 0.2 GiB"):
        mfjax.sweep(DAFP(road, 10**5, capacity=10**8))
    """
    run(code)
