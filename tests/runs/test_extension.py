"""A finished directory that grows."""

import json
import shutil

import numpy as np
import pytest

import mfjax
from mfjax.catalog import SOLVERS

pytestmark = pytest.mark.usefixtures("quick_compilation")
GAME = mfjax.make("crowd_1d", horizon=3)


def new_rows(*arguments):
    rows = []
    runs = mfjax.sweep(*arguments, callback=rows.append)
    return runs, sum(map(len, rows))


def test_more_iterations_seeds_and_values_cost_only_the_new_work(tmp_path, assert_same):
    config = mfjax.OMD(GAME, 5, eval_every=2)
    first = mfjax.sweep(config, 1, {"learning_rate": [0.1, 0.3]}, tmp_path)
    assert new_rows(config, 2, {"learning_rate": [0.1, 0.2, 0.3]}, tmp_path)[1] == 2 * 4
    longer = config.replace(iterations=10), 2, {"learning_rate": [0.1, 0.2, 0.3]}
    runs, rows = new_rows(*longer, tmp_path)
    assert rows == 6 * 3  # The rows of iterations 6, 8 and 10.
    assert_same(runs, mfjax.sweep(*longer), rtol=1e-5)
    assert_same(runs, mfjax.load(tmp_path))
    again, rows = new_rows(config, 1, {"learning_rate": [0.1, 0.3]}, tmp_path)
    assert rows == 0 and json.loads((tmp_path / "config.json").read_text())["extensions"] == 2
    assert_same(again, first)
    assert_same(mfjax.load(tmp_path / "earlier/1"), first)


STEADY = {
    "dmomd": {"anneal": 0.0, "anchor_pull": 0.0},
    "dafp": {"anneal": 0.0, "average_anneal": 0.0},
    **{name: {"anneal": 0.0, "rounds": 1} for name in ("dfp", "dpi", "dbi")},
}
SCHEDULED = {"exploitabilitydescent", "policygradient", "ppo", "safeplanner", "safeucrl", "mfomo"}
STATIONARY = {"marketclearing", "interiorpoint", "logitpath"}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SOLVERS))
def test_twice_extended_equals_uninterrupted(name, tmp_path, assert_same):
    game = mfjax.make("swarm", cells=6, horizon=2) if name.startswith("safe") else GAME
    game = mfjax.make("aiyagari", assets=10) if name in STATIONARY else game
    length = "episodes" if name == "safeucrl" else "iterations"
    short, middle, long = (SOLVERS[name](game, **{length: n}, **STEADY.get(name, {})) for n in (2, 3, 6))
    first = mfjax.sweep(short, directory=tmp_path)
    mfjax.sweep(middle, directory=tmp_path)
    runs, rows = new_rows(long, 1, None, tmp_path)
    redone = name == "interiorpoint"  # Its last iteration is unlike the others.
    assert rows == 3 + redone and runs.finished.all()
    old = first.metrics[first.objective][..., : -1 if redone else None]
    np.testing.assert_array_equal(runs.metrics[runs.objective][..., : old.shape[2]], old)
    if name not in SCHEDULED:
        assert_same(runs, mfjax.sweep(long), rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_a_new_seed_trains_alone(tmp_path, assert_same):
    config = mfjax.DMOMD(GAME, 3, samples=64, batch_size=16)
    mfjax.sweep(config, [5], directory=tmp_path)
    runs, rows = new_rows(config, [4, 5], None, tmp_path)
    assert rows == 4
    assert_same(runs, mfjax.sweep(config, [4, 5]), rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_without_its_state_a_run_starts_again(tmp_path, assert_same):
    mfjax.sweep(mfjax.OMD(GAME, 2), directory=tmp_path)
    shutil.rmtree(tmp_path / "states")
    with pytest.warns(UserWarning, match="1 runs have no kept state"):
        assert_same(mfjax.sweep(mfjax.OMD(GAME, 5), directory=tmp_path), mfjax.sweep(mfjax.OMD(GAME, 5)))


def test_an_interrupted_extension_resumes_and_cannot_grow_before_that(tmp_path, assert_same):
    def stop(rows):
        raise InterruptedError

    mfjax.sweep(mfjax.OMD(GAME, 2), directory=tmp_path)
    with pytest.raises(InterruptedError):
        mfjax.sweep(mfjax.OMD(GAME, 5), directory=tmp_path, callback=stop)
    assert mfjax.load(tmp_path).steps.item() == 4
    with pytest.raises(ValueError, match="unfinished"):
        mfjax.sweep(mfjax.OMD(GAME, 9), directory=tmp_path)
    assert_same(mfjax.sweep(mfjax.OMD(GAME, 5), directory=tmp_path), mfjax.sweep(mfjax.OMD(GAME, 5)))
