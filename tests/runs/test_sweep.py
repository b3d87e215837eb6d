import io
import signal
import sys
import time
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
import mfjax.memory
from mfjax.config import count, real
from mfjax.runs import devices, experiment
from mfjax.solvers.base import Solver

pytestmark = pytest.mark.usefixtures("quick_compilation")
SIS = mfjax.make("sis", horizon=4)


class Walk(Solver):
    """A random walk of `length` numbers, whose distance from 0 turns NaN at step `fault` in odd runs."""

    objective: ClassVar[str] = "distance"
    maximise: ClassVar[bool] = False
    traces: ClassVar[list] = []

    scale: float = real(default=1.0)
    fault: float = real(default=-1.0)
    steps: int = count(default=6)
    length: int = count(default=1)

    @property
    def num_steps(self):
        return self.steps

    def init(self, key):
        return key, jnp.zeros(self.length), jnp.zeros(0)

    def step(self, state, index):
        self.traces.append(index)
        key, place, nothing = state
        place += self.scale * jax.random.normal(jax.random.fold_in(key, index), place.shape)
        place = jnp.where((index == self.fault) & (jax.random.key_data(key)[1] % 2 == 1), jnp.nan, place)
        return (key, place, nothing), {"distance": jnp.abs(place).mean(), "ends": place[jnp.array([0, -1])]}

    def result(self, state, metrics):
        return mfjax.Result(metrics, state[1][:1], state[1][None, None, :1])


def assert_equals_train(runs, configs):
    for setting, config in enumerate(configs):
        for seed in runs.seeds:
            alone, swept = mfjax.train(config, jax.random.key(seed)), runs.result(setting, seed)
            if runs.network is not None:
                alone = alone.replace(policy=mfjax.tabulate(config.game, alone.policy))
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-4), swept, alone)


def test_an_exact_sweep_equals_separate_runs():
    grid = {"learning_rate": [0.1, 1], "infection_cost": [1.0, 2.0], "game.horizon": [3, 4]}
    runs = mfjax.sweep(mfjax.OMD(SIS, iterations=5), 2, grid)
    configs = [
        mfjax.OMD(mfjax.make("sis", horizon=horizon, infection_cost=cost), iterations=5, learning_rate=rate)
        for rate in (0.1, 1)
        for cost in (1, 2)
        for horizon in (3, 4)
    ]
    assert_equals_train(runs, configs)
    assert runs.metrics["exploitability"].shape == (8, 2, 6)
    assert [flow.shape for flow in runs.flow[:2]] == [(2, 1, 4, 2), (2, 1, 5, 2)]


@pytest.mark.slow
def test_a_deep_sweep_over_a_field_that_defaults_to_none(tmp_path, assert_same):
    config = mfjax.DMOMD(SIS, iterations=3, samples=64, batch_size=16, updates=2, network=mfjax.MLP((8,)))
    runs = mfjax.sweep(config, [3, 7], {"tau": [0.5, 2]}, tmp_path)
    assert_equals_train(runs, [config.replace(tau=0.5), config.replace(tau=2)])
    loaded = mfjax.load(tmp_path)
    assert_same(loaded, runs)
    for policy in (loaded.policy[1, 0], jax.tree.map(lambda leaf: leaf[1, 0], loaded.network)):
        score = mfjax.exploitability(loaded.configs[1].game, policy)
        assert score == pytest.approx(runs.final[1, 0], rel=1e-4)


@pytest.mark.slow
def test_a_safe_sweep_over_the_constraint(tmp_path):
    game = mfjax.make("swarm", cells=12, horizon=4)
    config = mfjax.SafePlanner(game, constraint=mfjax.MinEntropy(0.5), iterations=2, updates=2)
    mfjax.sweep(config, 2, {"constraint.ratio": [0.5, 0.9]}, tmp_path)
    runs = mfjax.load(tmp_path)
    assert_equals_train(runs, [config, config.replace(constraint=mfjax.MinEntropy(0.9))])
    result = runs.result(1, 1)
    replay = mfjax.control.propagate(game, runs.configs[1].controller(result.policy))
    np.testing.assert_allclose(replay.actions, result.actions, atol=1e-5)


def test_real_fields_share_one_compilation_and_sizes_do_not(caplog):
    Walk.traces.clear()
    with jax.log_compiles():
        runs = mfjax.sweep(Walk(length=3), 3, {"scale": [1, 2, 3], "fault": [-1, -2], "steps": [2, 4]})
    assert len(Walk.traces) == 2
    assert (
        sum("Compiling jit(_each_run)" in message for message in caplog.messages) == 2 * 3
    )  # Begin, step, end.
    assert runs.metrics["distance"].shape == (12, 3, 4)
    assert np.isnan(runs.metrics["distance"][0::2, :, 2:]).all()
    assert runs.finished.all()
    assert not runs.failures
    assert runs.policy.shape == (12, 3, 1)


def test_the_dataframe_is_tidy_and_the_callback_sees_each_row_once():
    seen = []
    runs = mfjax.sweep(Walk(), [4, 9, 2], {"scale": [2, 1]}, callback=seen.append, runs_per_device=2)
    frame = runs.to_dataframe()
    assert list(frame) == [
        "setting",
        "scale",
        "seed",
        "iteration",
        "distance",
        "ends[0]",
        "ends[1]",
        "failed",
    ]
    row = frame.query("scale == 1 and seed == 9 and iteration == 3")
    assert row.distance.item() == mfjax.train(Walk(), jax.random.key(9)).metrics["distance"][3]
    rows = sorted(row for part in seen for row in part.itertuples(index=False, name=None))
    assert rows == sorted(frame.drop(columns="failed").itertuples(index=False, name=None))
    assert runs.best == {"scale": 1}


def test_a_non_finite_run_is_flagged_and_neither_spreads_nor_wins():
    with pytest.warns(RuntimeWarning, match=r"scale=0.001, fault=2, seed 1 at iteration 2"):
        runs = mfjax.sweep(Walk(), 3, {"scale": [0.001, 1], "fault": [2, -1]})
    assert runs.failures == [(0, 1, 2), (2, 1, 2)]
    distance = runs.metrics["distance"]
    np.testing.assert_array_equal(distance[0, [0, 2]], distance[1, [0, 2]])
    assert runs.best == {"scale": 0.001, "fault": -1}
    assert runs.to_dataframe().groupby(["setting", "seed"]).failed.all().sum() == 2
    with pytest.warns(RuntimeWarning), pytest.raises(ValueError, match="no setting is best"):
        _ = mfjax.sweep(Walk(fault=0), 2).best


def test_a_setting_that_broke_its_constraint_does_not_win():
    class Reckless(Walk):
        safety = "slack"

        def step(self, state, index):
            state, metrics = super().step(state, index)
            return state, metrics | {"slack": jnp.where(index == 2, self.scale - 1.5, 1)}

    with pytest.warns(RuntimeWarning, match="2 of 6 runs broke the constraint: scale=1, seed 0 in 1 of 6"):
        runs = mfjax.sweep(Reckless(), 2, {"scale": [1, 3, 2]})
    assert "2 broke the constraint" in repr(runs)
    assert runs.violations.tolist() == [[1, 1], [0, 0], [0, 0]]
    assert runs.best == {"scale": 2}


def test_a_slack_of_nan_is_a_violation_only_in_a_row_that_was_reached(tmp_path):
    class Blind(Walk):
        safety = "slack"

        def step(self, state, index):
            state, metrics = super().step(state, index)
            return state, metrics | {"slack": jnp.where(index == 0, jnp.nan, 1)}

    with pytest.raises(ZeroDivisionError):
        mfjax.sweep(Blind(), directory=tmp_path, callback=lambda _: 1 / 0)
    runs = mfjax.load(tmp_path)
    assert not runs.finished.any()
    assert runs.violations.tolist() == [[1]]


def test_a_solver_that_ignores_its_key_runs_once_for_all_seeds():
    assert experiment.Experiment(mfjax.OMD(SIS, iterations=5), 8, {}).work == (0, 6)
    assert experiment.Experiment(Walk(), 8, {}).work == (0, 48)


def test_a_batch_too_large_for_memory_is_split(monkeypatch, assert_same):
    def sweep():
        seen = []
        runs = mfjax.sweep(Walk(length=100_000), 7, callback=seen.append, runs_per_device=7)
        return runs, max(rows.seed.nunique() for rows in seen)

    whole, at_once = sweep()
    assert at_once == 7
    monkeypatch.setattr(devices, "device_bytes", lambda: 4_000_000)
    split, at_once = sweep()
    assert at_once <= 4
    assert_same(split, whole, rtol=1e-4)


@pytest.mark.parametrize(("config", "seeds"), [(Walk(length=2 * 10**9), 1), (Walk(steps=10**9), 1000)])
def test_what_cannot_fit_in_memory_is_refused_with_its_size(config, seeds, tmp_path, monkeypatch):
    monkeypatch.setattr(mfjax.memory, "device_bytes", lambda: 2**30)
    with pytest.raises(ValueError, match=r"needs? [\d,.]+ GiB"):
        mfjax.sweep(config, seeds, directory=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_device_memory_does_not_grow_with_the_steps():
    def memory(steps):
        (group,) = experiment.Experiment(Walk(length=50_000, steps=steps), 1, {}).groups
        return group.compile(None).memory

    metrics = 3 * 4 * 10_000
    assert memory(10_000) - memory(10) <= 2 * metrics


def test_the_game_of_every_setting_is_checked():
    game = mfjax.tabular_game(
        initial=[1.0, 0.0],
        horizon=2,
        transition=lambda t, mu: jnp.full((2, 1, 2), jnp.where(t == 2, 0.4, 0.5)),
        reward=np.zeros((2, 1)),
    )
    with pytest.raises(ValueError, match="time 2"):
        mfjax.sweep(mfjax.OMD(game), grid={"horizon": [2, 3]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"rate": [1]}}, "unknown grid name 'rate'.*learning_rate"),
        ({"grid": {"learning_rate": 0.1}}, "must be a list"),
        ({"grid": {"learning_rate": []}}, "must be a list"),
        ({"grid": {"learning_rate": [0.1, -1]}}, "learning_rate must be"),
        ({"grid": {"learning_rate": [[0.1, 0.2]]}}, "must be one number"),
        ({"grid": {"horizon": [3], "game.horizon": [4]}}, "twice"),
        ({"grid": ["learning_rate"]}, "grid must map"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 2.5}, "seeds must be"),
        ({"seeds": [1, 1]}, "seeds must be"),
        ({"checkpoint_every": -1}, "checkpoint_every"),
        ({"runs_per_device": 0}, "runs_per_device"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mfjax.sweep(mfjax.OMD(SIS), **arguments)


def test_the_bar_shows_on_a_terminal_only(monkeypatch, capsys):
    mfjax.sweep(Walk())
    assert capsys.readouterr().err == ""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    mfjax.sweep(
        Walk(steps=2), callback=lambda _: time.sleep(0.11)
    )  # Long enough for the bar to be drawn again.
    assert "left, distance " in sys.stderr.getvalue()


def test_ctrl_c_saves_and_stops(tmp_path, assert_same):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mfjax.sweep(
                Walk(steps=50), 2, None, tmp_path, callback=lambda _: signal.raise_signal(signal.SIGINT)
            )
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    stopped = mfjax.load(tmp_path)
    assert (stopped.steps == 1).all()
    assert np.isnan(stopped.metrics["distance"][..., 1:]).all()
    assert not stopped.failures
    assert_same(mfjax.sweep(Walk(steps=50), 2, None, tmp_path), mfjax.sweep(Walk(steps=50), 2))


def test_float64(float64, tmp_path):
    mfjax.sweep(mfjax.OMD(SIS, iterations=3), 1, {"learning_rate": [0.1, 0.3]}, tmp_path)
    alone = mfjax.train(mfjax.OMD(SIS, iterations=3, learning_rate=0.3), jax.random.key(0))
    np.testing.assert_allclose(mfjax.load(tmp_path).policy[1, 0], alone.policy, rtol=1e-12)
