"""Directories that other releases, packages and devices began."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mfjax
from mfjax.runs.sources import source_digest
from tests.runs.released_calls import CONFIGS, HALFWAY, own_game

RELEASED = Path(__file__).with_name("format_1_safe")
pytestmark = [
    pytest.mark.usefixtures("quick_compilation"),
    pytest.mark.filterwarnings("ignore:.*(other packages|its defaults hold|no record of your code)"),
]


@pytest.fixture
def released(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("release_0_1_0.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def edit_manifest(directory, change):
    manifest = json.loads((directory / "config.json").read_text())
    change(manifest)
    (directory / "config.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", CONFIGS)
def test_the_same_call_on_a_finished_released_directory_returns_its_results(name, released):
    saved = mfjax.load(released / name)
    again = mfjax.sweep(CONFIGS[name](), 2, directory=released / name, callback=pytest.fail)
    for part in ("metrics", "flow", "policy", "network", "actions"):
        np.testing.assert_equal(
            *jax.device_get([jax.tree.leaves(getattr(runs, part)) for runs in (again, saved)])
        )
    assert again.finished.all()


@pytest.mark.parametrize("name", HALFWAY)
def test_the_same_call_finishes_a_released_directory_that_stopped_halfway(name, released):
    directory, seen = released / f"{name}_halfway", []
    before = mfjax.load(directory).metrics["exploitability"]
    after = mfjax.sweep(CONFIGS[name](), 2, directory=directory, callback=seen.append).metrics[
        "exploitability"
    ]
    assert seen[0].iteration.min() == 3
    np.testing.assert_array_equal(after[..., :3], before[..., :3])
    np.testing.assert_allclose(after, mfjax.load(released / name).metrics["exploitability"], rtol=0.02)


@pytest.mark.parametrize("name", ["dmomd", "dafp"])
def test_a_released_network_gives_the_table_that_was_saved_with_it(name, released):
    runs = mfjax.load(released / name)
    run = runs.outcome(0, seed=1)
    assert np.ptp(run["policy"]) > 0.01
    table = mfjax.tabulate(runs.configs[0].game, jax.device_put(run["network"]))
    np.testing.assert_allclose(table, run["policy"], atol=1e-5)


def test_a_released_config_says_what_ran(released):
    (config,) = mfjax.load(released / "dmomd").configs
    assert (config.optimism, config.anchor_pull, config.trace_decay) == (0, 0, 0.9)
    with pytest.raises(ValueError, match=r"optimism is 0\.0 there and 2\.0 here"):
        mfjax.sweep(CONFIGS["dmomd"]().replace(optimism=2), 2, directory=released / "dmomd")


@pytest.mark.parametrize("name", ["own_game", "own_game_halfway"])
def test_an_edited_game_is_refused_by_a_released_directory(name, released):
    with pytest.raises(ValueError, match="your game has changed"):
        mfjax.sweep(mfjax.OMD(own_game(cost=0.12), iterations=4), 2, directory=released / name)


def test_code_is_guarded_under_other_versions_and_on_other_devices(tmp_path, monkeypatch):
    def config(cost=0.1, gain=1.0):
        class Torso(nn.Module):
            @nn.compact
            def __call__(self, features):
                return gain * nn.Dense(4)(features) * float(os.environ.get("HIDDEN_GAIN", 1))

        return mfjax.DMOMD(
            own_game(cost), iterations=2, samples=8, batch_size=8, learning_rate=0.03, network=Torso()
        )

    mfjax.sweep(config(), directory=tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest.update(backend="tpu", code=["traced otherwise"]))
    mfjax.sweep(config(), directory=tmp_path, callback=pytest.fail)
    edit_manifest(tmp_path, lambda manifest: manifest["versions"].update(jax="0.1"))
    for changed in (config(cost=0.2), config(gain=2.0)):
        with pytest.raises(ValueError, match="your functions"):
            mfjax.sweep(changed, directory=tmp_path)
    monkeypatch.setenv("HIDDEN_GAIN", "2")
    with pytest.raises(ValueError, match="your network has changed"):
        mfjax.sweep(config(), directory=tmp_path)


def test_a_users_subclass_gains_fields_like_our_own_classes(tmp_path):
    class Mine(mfjax.games.SIS):
        horizon = 2

    config = mfjax.OMD(Mine(), iterations=0)
    mfjax.sweep(config, directory=tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest["experiment"]["config"]["game"].pop("discount"))
    mfjax.sweep(config, directory=tmp_path, callback=pytest.fail)
    with pytest.raises(ValueError, match=r"discount is 1\.0 there and 0\.5 here"):
        mfjax.sweep(mfjax.OMD(Mine(discount=0.5), iterations=0), directory=tmp_path)


def test_the_digest_of_source_follows_text_and_values():
    def rules(scale, table, rate, options):
        inner = jax.jit(lambda mu: scale * mu)
        return [lambda mu: inner(mu) + table + options["shift"], optax.adam(rate)]

    usual = (1.0, jnp.ones(2), 0.1, {"shift": 0})
    others = (2.0, jnp.zeros(2), 0.2, {"shift": 1})
    digests = [source_digest(rules(*usual[:i], others[i], *usual[i + 1 :])) for i in range(4)]
    assert len({source_digest(rules(*usual)), source_digest(rules(*usual)), *digests}) == 5
    first = source_digest(lambda mu: mu + 1)
    assert first != source_digest(lambda mu: mu - 1)


def test_a_directory_of_format_1_opens_whole():
    """These files were written once and are never regenerated."""
    runs = mfjax.load(Path(__file__).with_name("format_1"))
    assert runs.settings == [{"tau": 0.5}, {"tau": 2.0}]
    assert runs.metrics["exploitability"].shape == (2, 2, 4)
    game, result = runs.configs[1].game, runs.result(1, 1)
    assert mfjax.exploitability(game, result.policy) == pytest.approx(runs.final[1, 1], rel=1e-4)
    np.testing.assert_allclose(mfjax.flow(game, result.policy), result.flow, atol=1e-6)
    assert runs.network is not None


def test_a_released_run_keeps_a_population_for_each_trip():
    """Version 0.1.0 wrote these files. Two of the trips share a destination, and two an origin."""
    runs = mfjax.load(Path(__file__).with_name("format_1_routing"))
    game, result = runs.configs[0].game, runs.result()
    assert mfjax.exploitability(game, result.policy) == pytest.approx(runs.final[0, 0], rel=1e-4)
    np.testing.assert_allclose(mfjax.flow(game, result.policy), result.flow, atol=1e-6)


@pytest.mark.parametrize(("name", "solver"), [("planner", mfjax.SafePlanner), ("ucrl", mfjax.SafeUCRL)])
def test_a_safe_run_of_the_first_release_opens_whole(name, solver, quick_compilation):
    """Version 0.1.0 wrote these files, and they are never regenerated."""
    runs = mfjax.load(RELEASED / name)
    config, result = runs.configs[0], runs.result()
    assert type(config) is solver
    rows = np.genfromtxt(RELEASED / name / "metrics.csv", delimiter=",", names=True)
    np.testing.assert_allclose(result.metrics["reward"], rows["reward"], rtol=1e-6)
    replay = jax.jit(lambda policy: mfjax.control.propagate(config.game, config.controller(policy)))
    rollout = replay(result.policy)
    assert np.abs(result.actions).max() > 0.01
    np.testing.assert_allclose(rollout.actions, result.actions, atol=1e-5)
    np.testing.assert_allclose(rollout.flow, result.flow[0], atol=1e-5)


def test_an_unfinished_safe_run_of_the_first_release_is_refused_and_kept(tmp_path, contents):
    directory = shutil.copytree(RELEASED / "unfinished", tmp_path / "copy")
    before, config = contents(directory), mfjax.load(directory).configs[0]
    with pytest.raises(ValueError, match=r"fleet is None there and 50 here.*mfjax is 0\.1\.0 there"):
        mfjax.sweep(config.replace(fleet=50), directory=directory)
    with (
        pytest.warns(UserWarning, match="begun with other packages"),
        pytest.raises(ValueError, match="cannot be continued, as another version wrote it"),
    ):
        mfjax.sweep(config, directory=directory)
    assert contents(directory).items() >= before.items()
