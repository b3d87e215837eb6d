import contextlib
import csv
import errno
import fcntl
import json
import logging
import os
import resource
import shutil
import socket
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.catalog import GAMES
from mfjax.runs import locking
from mfjax.runs.description import describe, rebuild

CONFIG = mfjax.OMD(mfjax.make("four_rooms", size=7, horizon=20), iterations=6)
GRID = {"learning_rate": [0.1, 0.2]}
# After one array fails, Orbax closes its event loop while others are still under way.
ORBAX_GIVES_UP = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Stop(Exception):
    pass


def sweep(directory, config=CONFIG, seeds=2, grid=GRID, **options):
    return mfjax.sweep(config, seeds, grid, directory, checkpoint_every=0, **options)


def sweep_until(directory, iteration):
    def stop(rows):
        if rows.iteration.max() >= iteration:
            raise Stop

    with pytest.raises(Stop):
        sweep(directory, callback=stop)


def checkpoints(directory):
    return sorted((directory / "checkpoints").iterdir(), key=lambda path: int(path.name))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    return sweep(directory), directory


def test_what_a_directory_holds(saved, assert_same):
    runs, directory = saved
    assert_same(mfjax.load(directory), runs)
    manifest = json.loads((directory / "config.json").read_text())
    assert manifest["format_version"] == 1
    assert manifest["experiment"]["config"]["game"]["size"] == 7
    assert "jax" in manifest["versions"]
    rows = list(csv.DictReader((directory / "metrics.csv").read_text().splitlines()))
    scores = np.array([row["exploitability"] for row in rows], np.float32)
    np.testing.assert_array_equal(scores.reshape(2, 2, 7), runs.metrics["exploitability"])
    assert len(checkpoints(directory)) == 3


def test_the_same_call_on_a_finished_directory_trains_and_writes_nothing(saved, assert_same, contents):
    runs, directory = saved
    before = contents(directory)
    assert_same(sweep(directory, callback=pytest.fail), runs)
    assert contents(directory) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": CONFIG.replace(iterations=5)}, "config.iterations is 6 there and 5 here"),
        (
            {"config": CONFIG.replace(game=CONFIG.game.replace(aversion=2))},
            "game.aversion is 1.0 there and 2.0",
        ),
        ({"config": mfjax.FictitiousPlay(CONFIG.game), "grid": {}}, "OMD there and FictitiousPlay here"),
        ({"seeds": [0, 2]}, r"seeds is \(0, 1\) there and \(0, 2\) here"),
        ({"grid": {"learning_rate": [0.1, 0.3]}}, r"learning_rate.values is \(0.1, 0.2\) there"),
    ],
)
def test_another_experiment_is_refused(saved, change, message, contents):
    _, directory = saved
    before = contents(directory)
    with pytest.raises(ValueError, match=message):
        sweep(directory, **change)
    assert contents(directory) == before


def test_a_changed_function_or_array_is_refused(tmp_path, quick_compilation):
    def config(weights, stay=0.5):
        transition = np.tile(np.r_[stay, 1 - stay, np.zeros(8)], (10, 2, 1))
        game = mfjax.tabular_game(
            initial=np.full(10, 0.1),
            horizon=2,
            transition=transition,
            reward=lambda t, mu: jnp.outer(mu, weights),
        )
        return mfjax.OMD(game, iterations=1)

    mfjax.sweep(config(np.array([1.0, 2.0])), directory=tmp_path)
    mfjax.sweep(config(np.array([1.0, 2.0])), directory=tmp_path, callback=pytest.fail)
    with pytest.raises(ValueError, match="your functions"):
        mfjax.sweep(config(np.array([1.0, 3.0])), directory=tmp_path)
    with pytest.raises(ValueError, match=r"config\.game\.transition is array"):
        mfjax.sweep(config(np.array([1.0, 2.0]), stay=0.4), directory=tmp_path)


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path):
    def intrude(rows):
        if rows.iteration.min() == 1:
            with pytest.raises(ValueError, match="in use by another sweep"):
                sweep(tmp_path)
            assert (mfjax.load(tmp_path).steps == 1).all()
            raise Stop

    with pytest.raises(Stop):
        sweep(tmp_path, callback=intrude)


@pytest.mark.parametrize("name", ["metrics.csv", "config.json"])
def test_other_peoples_files_are_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match=name):
        sweep(tmp_path)
    assert (tmp_path / name).read_text() == "{}"


@ORBAX_GIVES_UP
@pytest.mark.parametrize("damage", ["emptied", "truncated", "flipped"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(damage, saved, tmp_path, assert_same):
    sweep_until(tmp_path, 3)
    files = [path for path in checkpoints(tmp_path)[-1].rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    data = np.frombuffer(largest.read_bytes(), np.uint8).copy()
    data[::16] ^= 1  # Not one byte, as parts of the file are never read.
    for path in files if damage == "emptied" else [largest]:
        path.write_bytes({"emptied": b"", "truncated": data[:99], "flipped": data}[damage])
    seen = []
    with pytest.warns(UserWarning, match="damaged checkpoint"):
        assert_same(sweep(tmp_path, callback=seen.append), saved[0])
    assert seen[0].iteration.min() == 3


def test_damaged_results_are_written_anew(saved, tmp_path, assert_same):
    directory = shutil.copytree(saved[1], tmp_path / "copy")
    (directory / "results.npz").write_bytes((directory / "results.npz").read_bytes()[:500])
    with pytest.raises(ValueError, match=r"results\.npz is damaged"):
        mfjax.load(directory)
    with pytest.warns(UserWarning, match="damaged"):
        sweep(directory, callback=pytest.fail)
    assert_same(mfjax.load(directory), saved[0])


@contextlib.contextmanager
def no_room_for_a_checkpoint(_):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def no_room_for_results(monkeypatch):
    def fill(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill)
        yield


@ORBAX_GIVES_UP
@pytest.mark.parametrize("full_disk", [no_room_for_a_checkpoint, no_room_for_results])
def test_a_full_disk_loses_nothing_that_was_saved(full_disk, saved, tmp_path, monkeypatch, assert_same):
    sweep_until(tmp_path, 2)
    with pytest.raises(OSError, match="could not write"), contextlib.ExitStack() as stack:
        sweep(tmp_path, callback=lambda _: stack.enter_context(full_disk(monkeypatch)))
    assert (mfjax.load(tmp_path).steps == 3).all()
    seen = []
    assert_same(sweep(tmp_path, callback=seen.append), saved[0])
    assert seen[0].iteration.min() >= 3


@pytest.mark.slow
def test_a_users_network_loads_as_a_table_and_its_weights(tmp_path, quick_compilation):
    class Torso(nn.Module):
        @nn.compact
        def __call__(self, features):
            return jnp.sin(nn.Dense(4)(features))

    game = mfjax.make("sis", horizon=3)
    config = mfjax.DMOMD(game, iterations=2, samples=32, batch_size=8, updates=1, network=Torso())
    runs = mfjax.sweep(config, directory=tmp_path)
    loaded = mfjax.load(tmp_path)
    assert mfjax.exploitability(game, loaded.result().policy) == pytest.approx(runs.final.item(), rel=1e-4)
    np.testing.assert_equal(jax.device_get(loaded.network["params"]), jax.device_get(runs.network.params))
    with pytest.raises(ValueError, match="user:Torso"):
        _ = loaded.configs


@pytest.mark.parametrize(
    "description", [{"function": "os.getcwd"}, {"class": "Popen", "args": ["true"]}, {"class": "Directory"}]
)
def test_a_description_can_name_nothing_outside_the_lists(description):
    with pytest.raises(ValueError, match="not part of this version"):
        rebuild(description, {})


def test_pickled_arrays_are_not_read(saved, tmp_path):
    directory = shutil.copytree(saved[1], tmp_path / "copy")
    np.savez(directory / "results.npz", index=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        mfjax.load(directory)


@pytest.mark.parametrize("name", GAMES)
def test_every_game_is_rebuilt_from_its_description(name):
    arrays = {}
    description = json.loads(json.dumps(describe(mfjax.make(name), arrays)))
    assert describe(rebuild(description, arrays), {}) == description


def test_text_in_the_csv_is_no_formula(tmp_path):
    class Named(mfjax.OMD):
        name: str = mfjax.config.static(default="")

    config = Named(mfjax.make("sis", horizon=2), iterations=0)
    mfjax.sweep(config, 1, {"name": ["=1+1", 'a,"b'], "infection_cost": [-1]}, tmp_path)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [(row["name"], row["infection_cost"]) for row in rows] == [("'=1+1", "-1"), ('a,"b', "-1")]


def test_a_later_format_and_a_wrong_path_are_named(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="not a run directory"):
        mfjax.load(tmp_path)
    (tmp_path / "config.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format version 2"):
        mfjax.load(tmp_path)


def test_a_path_with_brackets_resumes(tmp_path):
    directory, seen = tmp_path / "widths=[64,64] *?", []
    sweep_until(directory, 3)
    sweep(directory, callback=seen.append)
    assert seen[0].iteration.min() == 4


@pytest.mark.parametrize(
    ("directory", "cause"),
    [("s3://bucket/run", "is a URL"), (Path("gs://bucket/run"), "is a URL"), ("a\\b", "backslash")],
)
def test_a_place_that_cannot_be_saved_to_is_refused_at_once(directory, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause):
        sweep(directory, callback=pytest.fail)
    assert not list(tmp_path.iterdir())


def test_only_our_own_checkpoints_are_deleted(tmp_path, contents):
    sweep_until(tmp_path, 0)
    copies = [
        shutil.copytree(checkpoints(tmp_path)[0], tmp_path / "checkpoints" / name)
        for name in ("40", "1_backup")
    ]
    (tmp_path / "checkpoints/2024").mkdir()
    (tmp_path / "checkpoints/2024/notes.txt").write_text("mine")
    before, seen = [contents(folder) for folder in (*copies, tmp_path / "checkpoints/2024")], []
    sweep_until(tmp_path, 2)
    sweep(tmp_path, callback=seen.append)
    assert seen[0].iteration.min() == 3
    assert contents(tmp_path).items() >= (before[0] | before[1] | before[2]).items()
    assert len(list((tmp_path / "checkpoints").iterdir())) == 6


def test_saving_leaves_logging_unconfigured(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    sweep_until(tmp_path, 0)
    assert not logging.root.handlers


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_living_writer_keeps_the_directory_and_a_lost_one_does_not(
    code, tmp_path, monkeypatch
):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locking, "LEASE", 1.5)
    with locking.exclusive(tmp_path, pytest.fail):
        marker = (tmp_path / ".lease").read_text()
        with pytest.raises(ValueError, match="in use"), locking.exclusive(tmp_path, pytest.fail):
            pass
    assert socket.gethostname() in marker
    (tmp_path / ".lease").write_text(marker.replace(socket.gethostname(), "lost-node"))
    with locking.exclusive(tmp_path, pytest.fail):
        assert "lost-node" not in (tmp_path / ".lease").read_text()
