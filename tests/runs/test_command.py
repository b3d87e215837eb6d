import contextlib
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import mfjax
from mfjax import memory
from mfjax.catalog import GAMES, SOLVERS
from mfjax.cli import machine, main, training
from mfjax.cli.cache import prune
from mfjax.cli.machine import Machine

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, without its global settings, and returns what it printed."""
    monkeypatch.setattr(Machine, "set_up", lambda self: None)
    handler = signal.getsignal(signal.SIGTERM)

    def command(line, *more):
        main([*line.split(), *map(str, more)])
        return capsys.readouterr().out

    yield command
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def parsed(command, monkeypatch):
    """The config and grid that a command line would train."""

    class Parsed(Exception):
        pass

    def sweep(config, seeds, grid, *_, **__):
        raise Parsed(config, grid)

    def parsed(*arguments):
        with pytest.raises(Parsed) as caught:
            command(*arguments)
        return caught.value.args

    monkeypatch.setattr(training, "sweep", sweep)
    return parsed


def test_train_prints_the_curve_that_it_saves(command, tmp_path):
    lines = command("train omd sis --iterations 200 --game.horizon 4 --seeds 2 --out", tmp_path).splitlines()
    assert lines[1].split() == ["iteration", "median", "seed", "0", "seed", "1"]
    table = np.loadtxt(lines[2:23])
    np.testing.assert_array_equal(table[:, 0], np.arange(0, 201, 10))
    np.testing.assert_allclose(
        table[:, 2], mfjax.load(tmp_path).metrics["exploitability"][0, 0, ::10], rtol=1e-3
    )


def test_sweep_names_the_best_and_plot_draws_it(command, tmp_path):
    line = "sweep omd sis --iterations 3 --game.horizon 4 --learning-rate 0.001 0.5 --out"
    assert "Best: setting 1, learning_rate=0.5" in command(line, tmp_path)
    names = ("learning_curves.png", "population.png", "population.gif")
    assert command("plot", tmp_path).splitlines() == [str(tmp_path / name) for name in names]
    with pytest.raises(SystemExit, match="settings are 0 to 1"):
        command("plot --setting 2", tmp_path)


@pytest.mark.slow
@pytest.mark.slow
def test_a_game_with_common_noise_is_drawn_along_several_paths(command, tmp_path):
    command("train dmomd linear_quadratic_mfax --iterations 2 --out", str(tmp_path))
    command("plot", str(tmp_path))
    assert (tmp_path / "noise_paths.png").stat().st_size > 10_000


MINE = """
import sys, jax.numpy as jnp, mfjax
from mfjax.config import real

class Queue(mfjax.Game):
    price: float = real(default=0.3, low=0)
    "What it costs to push."
    num_states, num_actions, horizon = 3, 2, 4

    def outcomes(self, t, population, state, action, field):
        success = action * (1 - 0.9 * field.joint[0, :, 1].sum())
        return jnp.stack([state, jnp.maximum(state - 1, 0)]), jnp.stack([1 - success, success])

    def reward(self, t, population, state, action, field):
        return -0.5 * state - self.price * action

cheap = Queue(price=0.1)
assert jnp.ones(()).dtype == ("float64" if "--float64" in sys.argv else "float32")
"""


def test_a_users_game_has_its_fields_as_flags(parsed, command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_queue.py").write_text(MINE)
    assert parsed("train", "omd", "own_queue.py:Queue", "--game.price", "2")[0].game.price == 2
    game = parsed("train", "omd", "own_queue:cheap", "--game.horizon", "7")[0].game
    assert (game.price, game.horizon) == (0.1, 7)
    for name, cause in {
        "own_queue.py:Line": "its games: Queue, cheap",
        "none.py:A": "none.py",
        "none:A": "import",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            command("solve", name)


@pytest.mark.slow
def test_a_users_game_is_solved_trained_and_compared(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    assert command("solve mine.py:Queue --game.price 0.2 --out solved").startswith("converged")
    for iterations in (3, 6):
        command(f"train omd mine.py:Queue --iterations {iterations} --out trained")
    assert mfjax.load("solved").result().converged and mfjax.load("trained").steps.item() == 7
    assert "population.png" in command("plot solved")
    assert (tmp_path / command("plot solved trained").strip()).stat().st_size > 10_000
    with pytest.raises(SystemExit, match="already holds results"):
        command("solve mine.py:Queue --out solved")


@pytest.mark.slow
def test_a_users_file_may_compute_as_it_loads(environment, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    line = [
        sys.executable,
        "-m",
        "mfjax",
        "solve",
        f"{tmp_path}/mine.py:cheap",
        "--game.price",
        "1",
        "--float64",
    ]
    assert subprocess.check_output(line, env=environment, text=True).startswith("converged")


@pytest.mark.slow
def test_from_a_file_of_trips_to_pictures(command, tmp_path):
    corners = np.random.default_rng(0).uniform([10, 50, 10, 50], [11, 51, 11, 51], (200, 4))
    np.savetxt(tmp_path / "trips.csv", corners, delimiter=",")
    flags = (
        "--trips.columns 0 1 2 3 --trips.grid 4 --trips.bounds 10 50 11 51 --min-entropy 0.9 --game.horizon 2"
    )
    line = f"train safeplanner vehicles --iterations 2 --updates 2 {flags} --trips"
    printed = command(line, tmp_path / "trips.csv", "--out", tmp_path / "city")
    assert "200 trips kept" in printed
    assert "0 of 2 iterations broke the constraint" in printed
    command("plot", tmp_path / "city")
    assert {"fleet.png", "safety.png"} < {path.name for path in (tmp_path / "city").iterdir()}

    demand, before, after = (
        axes.images[0] for axes in mfjax.plots.fleet(mfjax.load(tmp_path / "city")).axes[:3]
    )
    counts = np.histogram2d(corners[:, 1], corners[:, 0], 4, [(50, 51), (10, 11)])[0]
    np.testing.assert_allclose(demand.get_array(), counts / 200, atol=1e-6)
    assert (demand.origin, demand.axes.get_xlim(), demand.axes.get_ylim()) == ("lower", (10, 11), (50, 51))
    np.testing.assert_allclose(before.get_array(), 1 / 16)
    assert not np.allclose(after.get_array(), 1 / 16)


@pytest.mark.parametrize("line", ["train safeucrl swarm", "sweep safeucrl swarm --agents 1 2"])
def test_a_violation_is_said_plainly(command, monkeypatch, line):
    runs = mfjax.load(Path(__file__).with_name("format_1_safe") / "ucrl")
    runs.outcomes[0][1]["metrics"]["slack"][..., 1:3] = -1
    monkeypatch.setattr(training, "sweep", lambda *_, **__: runs)
    assert "UNSAFE: 1 of 1 runs broke the constraint: seed 0 in 2 of 4 episodes" in command(line)


def test_the_fleet_is_a_flag(parsed):
    config, grid = parsed("sweep safeucrl swarm --game.cells 10 --min-entropy 0.8 --fleet 300 3000")
    assert (config.fleet, grid) == (300, {"fleet": [300, 3000]})


def test_flags_reach_the_config(parsed):
    config, grid = parsed("train dmomd chasing --published --alpha 0.5 --network.widths 8 4 --game.torus")
    assert (config.alpha, config.network.widths, config.game.torus, grid) == (0.5, (8, 4), True, {})
    assert config.tau == mfjax.DMOMD.published(config.game).tau

    config, grid = parsed("sweep dmomd chasing --tau 1 2 --game.size 3 4 --game.interaction [[0,1],[-1,0]]")
    assert grid == {"tau": [1, 2], "game.size": [3, 4]}
    assert config.game.num_populations == 2

    config, grid = parsed("sweep safeucrl swarm --game.cells 10 --min-entropy 0.8 0.9 --model ensemble")
    assert (type(config.model).__name__, grid) == ("Ensemble", {"constraint.ratio": [0.8, 0.9]})

    config, _ = parsed("train safeplanner swarm --game.cells 10 --max-share 0.5 0 0.3 --min-share 0.1 0.5 1")
    np.testing.assert_allclose(config.constraint(np.full(10, 0.1)), [0.2, 0.4], rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fly", "fly"),
        ("train omd", "GAME"),
        ("train sgd sis", "unknown solver 'sgd'; valid names: "),
        ("train omd chess", "unknown game 'chess'; valid names: "),
        ("train --seeds 2 omd sis", "the names come before"),
        ("train omd sis --rate 1", "--rate"),
        ("train omd sis --iterations many", "'many'"),
        ("train omd sis --learning-rate -1", "learning_rate must be"),
        ("train omd sis --seeds 0", "seeds must be"),
        ("train omd swarm", "game must be"),
        ("train safeucrl sis", "game must be"),
        ("train omd four_rooms --game.size 100001", "GiB"),
        ("train omd chasing --game.interaction [[0", "interaction"),
        ("train safeplanner vehicles --trips absent.csv", "absent.csv"),
        ("train safeplanner vehicles --trips.grid 5", "needs --trips FILE"),
        ("train safeplanner swarm --max-share 0.5", "3 numbers"),
        ("sweep omd sis --learning-rate", "at least one value"),
        ("list chess", "unknown game or solver"),
        ("plot nowhere", "not a run directory"),
    ],
)
def test_a_mistake_gives_one_line(command, line, cause, capsys):
    with pytest.raises(SystemExit) as stop:
        command(line)
    assert cause in stop.value.code
    assert "\n" not in stop.value.code
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "names", [f"{solver} swarm" for solver in SOLVERS] + [f"omd {game}" for game in GAMES], ids=str
)
def test_every_solver_and_game_has_help(command, names, capsys):
    with pytest.raises(SystemExit) as stop:
        command(f"sweep {names} --help")
    assert not stop.value.code
    assert "--game." in capsys.readouterr().out


def test_list_shows_equations_defaults_and_sources(command):
    everything = command("list")
    assert all(f"\n{name}\n" in everything for name in (*GAMES, *SOLVERS))
    for text in ("r = −infection_cost", "initial_infected=0.6", "Source: Cui", "recovering in one step"):
        assert text in command("list sis")


def test_help_needs_no_jax(start):
    child = start("-X", "importtime", "-m", "mfjax", "--help")
    output, imports = child.communicate()
    assert child.returncode == 0
    assert "sweep" in output
    assert "jaxlib" not in imports


def test_sigterm_saves_and_stops_the_command(start, environment, tmp_path):
    line = "-m mfjax train omd sis --iterations 1000000000 --eval-every 1000 --checkpoint-every 0.1 --out"
    child = start(*line.split(), tmp_path)
    while not (tmp_path / "results.npz").exists():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.05)
    child.terminate()
    errors = child.communicate(timeout=300)[1]
    assert (child.returncode, errors) == (143, f"mfjax: stopped; the same command resumes from {tmp_path}\n")
    assert not mfjax.load(tmp_path).finished.any()
    assert any(Path(environment["XDG_CACHE_HOME"], "mfjax").iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train omd sis --iterations 10000000000", "iterations must be .* below 2"),
        ("train omd sis --iterations 2000000000", "2,000,000,000 evaluations needs"),
        ("train safeucrl swarm --game.horizon 1000000000", "horizon 1,000,000,000 needs"),
        ("train dmomd sis --batch-size 2000000000", "transitions needs"),
        ("train omd sis --seeds 10000000", "at most 1,000,000 runs"),
        ("train safeucrl vehicles --trips a.csv --trips.grid 100000", "100,000 cells needs"),
    ],
)
def test_an_absurd_size_is_refused(command, monkeypatch, line, message):
    monkeypatch.setattr(memory, "host_bytes", lambda: 6 * 2**30)
    monkeypatch.setattr(memory, "device_bytes", lambda: 6 * 2**30)
    with pytest.raises(SystemExit, match=message):
        command(line)


@pytest.mark.parametrize(
    "grid",
    [{"learning_rate": range(1, 10**12)}, dict.fromkeys(["learning_rate", "infection_cost"], range(1, 1001))],
)
def test_an_absurd_grid_is_refused(grid):
    with pytest.raises(ValueError, match="at most 100,000 settings"):
        mfjax.sweep(mfjax.OMD(mfjax.make("sis")), grid=grid)


@pytest.mark.parametrize("line", ["list", "train dmomd sis --help"])
def test_a_terminal_without_greek_letters(line, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with contextlib.suppress(SystemExit):
        main(line.split())
    assert b"dmomd" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("address", "variable", "bound"),
    [
        ("node0:9000", None, None),
        ("127.0.0.1:9000", None, "127.0.0.1:9000"),
        ("127.0.0.1:9000", "mine:1", "mine:1"),
    ],
)
def test_where_the_coordinator_listens(address, variable, bound, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    monkeypatch.setattr(os, "environ", {"JAX_COORDINATOR_BIND_ADDRESS": variable} if variable else {})
    for name in ("use_cache", "use_all_cores"):
        monkeypatch.setattr(machine, name, lambda: None)
    Machine(coordinator=(address, 2, 0)).set_up()
    assert calls[0]["coordinator_bind_address"] == bound


def test_the_cache_keeps_what_was_used_last(tmp_path):
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1000 - age, 0))
    prune(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["middle-cache", "new-cache", "notes.txt"]
