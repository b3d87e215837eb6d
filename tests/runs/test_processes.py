"""Sweeps that are killed, and sweeps on several devices and processes."""

import random
import signal
import socket
import time
from pathlib import Path

import pytest

import mfjax

PATIENCE = 300


def finish(child, status=0):
    output, errors = child.communicate(timeout=PATIENCE)
    assert child.returncode == status, errors
    return output.splitlines()


@pytest.mark.parametrize(
    "kind", ["exact", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("deep", "safe"))]
)
@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_bits(kind, worker, tmp_path, assert_same):
    width = ("--width", 3)  # Five runs then take two turns, the second padded.
    whole = finish(worker(kind, tmp_path / "whole", *width))
    killed = tmp_path / "killed"

    finish(worker(kind, killed, *width, "--die-in-save", 2), -signal.SIGKILL)
    assert [path.name for path in killed.glob("checkpoints/*.*")] == ["2.orbax-checkpoint-tmp"]

    child = worker(kind, killed, *width)
    assert child.stdout.readline().startswith("chunk 1 ")
    child.stdout.readline()
    time.sleep(random.Random(kind).uniform(0, 0.05))
    child.kill()
    child.wait()

    assert len(finish(worker(kind, killed, *width))) < len(whole)
    assert_same(mfjax.load(killed), mfjax.load(tmp_path / "whole"))
    assert (killed / "metrics.csv").read_bytes() == (tmp_path / "whole/metrics.csv").read_bytes()
    assert not list(killed.glob("checkpoints/*.*"))


def pair(worker, kind, directory, *flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [worker(kind, directory, "--process", port, index, *flags) for index in (0, 1)]


@pytest.mark.slow
def test_five_runs_agree_on_one_device_four_devices_and_two_processes(worker, tmp_path, assert_same):
    finish(worker("exact", tmp_path / "one"))
    assert finish(worker("exact", tmp_path / "four", "--devices", 4))[-1].startswith("done 4 ")
    leader, follower = map(finish, pair(worker, "exact", tmp_path / "two"))
    assert leader[-1].startswith("done 2 ")
    assert follower[-1] == leader[-1]
    for other in ("four", "two"):
        assert_same(mfjax.load(tmp_path / other), mfjax.load(tmp_path / "one"), rtol=1e-4, atol=1e-5)

    for child in pair(worker, "deep", tmp_path / "two"):
        assert "holds a different experiment" in child.communicate(timeout=PATIENCE)[1]


@pytest.mark.slow
def test_a_checkpoint_resumes_on_other_layouts(worker, tmp_path, assert_same):
    """Five runs go from four devices to two processes, and then to one device that takes three at a time."""
    mixed = tmp_path / "mixed"
    finish(worker("deep", mixed, "--devices", 4, "--stop-at", 2), -signal.SIGTERM)
    assert (mfjax.load(mixed).steps == 2).all()
    # Only the leader has the signal, and both stop.
    leader, _ = (finish(child, -signal.SIGTERM) for child in pair(worker, "deep", mixed, "--stop-at", 2))
    assert "chunk 2 5" in leader
    assert finish(worker("deep", mixed, "--width", 3))[0] == "chunk 4 3"

    finish(worker("deep", tmp_path / "whole", "--width", 3))
    assert_same(mfjax.load(mixed), mfjax.load(tmp_path / "whole"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["exact", pytest.param("safe", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_users_may_shard_train_themselves(kind, start):
    """Two runs on each of two devices, which is when a batched factorisation could block XLA's threads."""
    code = """if True:
        import sys, jax, numpy as np, mfjax
        from jax.sharding import NamedSharding, PartitionSpec
        jax.config.update("jax_num_cpu_devices", 2)
        mesh, spec = jax.make_mesh((2,), ("runs",)), PartitionSpec("runs")
        keys, costs = jax.random.split(jax.random.key(0), 4), np.linspace(1, 2, 4, dtype="f")

        def safe(key):
            game = mfjax.make("swarm", cells=6, horizon=2)
            return mfjax.train(mfjax.SafeUCRL(game, episodes=3, updates=1), key).flow

        def exact(cost):
            game = mfjax.make("sis", horizon=3, infection_cost=cost)
            return mfjax.train(mfjax.OMD(game, 2), keys[0]).metrics["exploitability"][-1]

        def agree(sharded, many, inputs):
            found = jax.jit(sharded)(jax.device_put(inputs, NamedSharding(mesh, spec)))
            assert len(found.sharding.device_set) == 2
            np.testing.assert_allclose(found, many(inputs), rtol=1e-3, atol=1e-4)

        many, inputs = (jax.vmap(safe), keys) if sys.argv[1] == "safe" else (jax.vmap(exact), costs)
        agree(many, many, inputs)
        agree(jax.shard_map(many, mesh=mesh, in_specs=spec, out_specs=spec), many, inputs)
        with jax.set_mesh(mesh):
            slope = jax.jit(jax.grad(exact))(jax.device_put(1.0, NamedSharding(mesh, PartitionSpec())))
        np.testing.assert_allclose(slope, jax.jit(jax.grad(exact))(1.0), rtol=1e-4)
    """
    finish(start("-c", code, kind))


@pytest.mark.slow
def test_the_digest_of_source_is_the_same_in_another_process(start):
    code = """if True:
        import flax.linen as nn, mfjax, optax
        from mfjax.runs.sources import source_digest
        names = {"a", "b", "c"}
        class Torso(nn.Module):
            @nn.compact
            def __call__(self, features):
                return nn.Dense(len(names))(features)
        class Mine(mfjax.games.SIS):
            def terminal_reward(self, population, state, field):
                return super().terminal_reward(population, state, field) + 1
        print(source_digest(mfjax.DMOMD(Mine(), network=Torso(), optimizer=optax.adam(0.1))))
    """
    first, second = map(finish, [start("-c", code) for _ in range(2)])
    assert first == second


@pytest.mark.slow
def test_a_damaged_entry_in_the_commands_cache_is_written_anew(start, environment):
    def warnings():
        child = start("-m", "mfjax", "train", "omd", "left_right", "--iterations", 1)
        return child.communicate(timeout=PATIENCE)[1]

    warnings()
    entries = list(Path(environment["XDG_CACHE_HOME"], "mfjax").glob("*-cache"))
    for path in entries:
        path.write_bytes(b"cut")
    assert "warning" not in warnings()
    assert any(path.exists() and path.stat().st_size > 3 for path in entries)


def test_importing_changes_no_jax_setting_and_loads_nothing_heavy(start):
    code = """if True:
        import os, sys, jax
        before = dict(jax.config.values), dict(os.environ)
        import mfjax
        mfjax.sweep, mfjax.load, mfjax.Runs
        assert all(jax.config.values[name] == value for name, value in before[0].items())
        assert dict(os.environ) == before[1]
        assert not {"orbax", "pandas", "matplotlib"} & set(sys.modules)
        jax.config.update("jax_num_cpu_devices", 3)  # Refused if a computation has run.
    """
    finish(start("-c", code))
