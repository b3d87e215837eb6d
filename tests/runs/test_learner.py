import errno
import json
import os
import shutil
import warnings

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.control import Grid
from mfjax.live.observations import checked_observation, evident_fleet
from mfjax.parts.dynamics.model import Model
from tests.helpers import KEY


class Repeatable(mfjax.SafeUCRL):
    """Its simulator ignores the key, so a test sees the episodes that `train` sees."""

    def simulate(self, policy, key):
        return super().simulate(policy, KEY)


class Gain(Model):
    """A move is a multiple of the action. This compiles in a third of the time of the real models."""

    def init(self, game, key):
        return jnp.array([0.0, 1.0])

    def fit(self, game, belief, episode, key):
        seen = episode.observed
        return belief + jnp.array(
            [jnp.vdot(seen.actions, x) for x in (seen.landings - seen.positions, seen.actions)]
        )

    def predictor(self, game, belief):
        return lambda t, mu, actions: (belief[0] / belief[1] * actions, jnp.full_like(actions, 0.01))

    def draw(self, game, belief, key, count):
        return belief[0] / belief[1] + jnp.linspace(-0.01, 0.01, count)

    def displacements(self, game, drawn, t, mu, actions):
        return drawn * actions


def world(grid, drift=None, goal=0.5):
    def reward(t, s, mu, a):
        return -((s - goal) ** 2).sum()

    return mfjax.CustomEnvironment(grid, drift, reward, noise=0.08, horizon=2)


TINY = {"widths": (4,), "updates": 2, "rounds": 1, "test_draws": 4, "model": Gain()}
TRUTH = Repeatable(
    world(Grid(6), lambda s, mu, a: 0.1 * a), mfjax.MinEntropy(0.5), episodes=4, agents=5, **TINY
)
CONFIG = TRUTH.replace(game=TRUTH.game.replace(drift=None))
simulate = jax.jit(lambda policy: vars(TRUTH.on_device().simulate(policy, KEY)))


@pytest.fixture(scope="module", autouse=True)
def quick_compilation_throughout():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def run_episode(learner):
    return learner.tell(**simulate(learner.ask().policy))


def crowded(episode):
    return episode | {"flow": np.vstack([episode["flow"][:2], np.eye(6)[2]])}


def assert_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.fixture(scope="module")
def episode():
    return jax.device_get(simulate(mfjax.SafeLearner(CONFIG).ask().policy))


@pytest.fixture(scope="module")
def begun(tmp_path_factory, episode):
    """A directory with one logged episode, two of the learner's own, and a pending ask."""
    path = tmp_path_factory.mktemp("learner")
    learner = mfjax.SafeLearner(CONFIG, directory=path)
    assert learner.tell(**episode) is None
    run_episode(learner), run_episode(learner), learner.ask()
    return path


@pytest.fixture
def directory(begun, tmp_path):
    return shutil.copytree(begun, tmp_path / "learner")


@pytest.fixture
def learner(directory):
    return mfjax.SafeLearner(CONFIG, directory=directory)


@pytest.mark.slow
def test_ask_and_tell_around_the_simulator_is_train():
    learner = mfjax.SafeLearner(CONFIG, seed=3)
    with pytest.raises(RuntimeError, match="no policy has been seen to be safe"):
        learner.result()
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        rows = [run_episode(learner) for _ in range(4)]
    trained = mfjax.train(TRUTH, jax.random.key(3))
    assert np.abs(trained.actions).max() > 1e-3
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-5), learner.result(), trained)
    assert [row["reward"] for row in rows] == learner.metrics["reward"].tolist()
    run_episode(learner)
    assert learner.episodes == 5 > CONFIG.episodes


def test_a_restart_between_any_two_calls_changes_no_bit(tmp_path, episode):
    def course(learner):
        learner().tell(**episode)
        for _ in range(3):
            policy = learner().ask().policy
            assert learner().tell(**episode, logged=True) is None
            assert_equal(learner().ask().policy, policy)
            learner().tell(**simulate(policy))
        assert (learner().episodes, learner().logged) == (3, 4)
        return learner().result(), learner().ask().policy

    steady = mfjax.SafeLearner(CONFIG)
    expected = course(lambda: steady)
    assert_equal(course(lambda: mfjax.SafeLearner(CONFIG, directory=tmp_path)), expected)

    (tmp_path / "state.npz").unlink()
    replayed = mfjax.SafeLearner(CONFIG, directory=tmp_path)
    assert_equal((replayed.result(), replayed.ask().policy), expected)


def test_a_logged_episode_teaches_the_model(episode):
    def third_policy(logs):
        learner = mfjax.SafeLearner(CONFIG)
        for _ in range(logs):
            learner.tell(**episode)
        run_episode(learner), run_episode(learner)
        return learner.ask()(0, episode["flow"][0])

    assert not np.array_equal(third_policy(0), third_policy(1))


def test_a_second_tell_needs_an_ask(learner, directory, episode):
    learner.tell(**episode)
    for each in (learner, mfjax.SafeLearner(CONFIG, directory=directory)):
        with pytest.raises(ValueError, match=r"`ask`.*`logged=True`"):
            each.tell(**episode)
        assert (each.episodes, each.logged) == (3, 1)


def test_the_controller_takes_plain_values_and_names_bad_ones(learner):
    controller, mu = learner.ask(), np.full(6, 1 / 6)
    actions = controller(1, mu.tolist())
    assert type(actions) is np.ndarray
    np.testing.assert_allclose(actions, CONFIG.controller(controller.policy)(1, mu), atol=1e-6)
    np.testing.assert_allclose(actions, jax.jit(controller)(1, mu), atol=1e-6)
    for t in (-1, 2, 0.5, True, None, np.arange(2)):
        with pytest.raises(ValueError, match="t must be an integer from 0 to 1"):
            controller(t, mu)
    for bad in (mu[1:], mu * np.nan, mu * 60, mu + np.r_[-1, 1, 0, 0, 0, 0]):
        with pytest.raises(ValueError, match="mu must"):
            controller(0, bad)


def test_malformed_data_is_named_and_changes_nothing(learner, directory, episode, contents):
    before = contents(directory)
    for name, good in episode.items():
        ragged, masked = [good[0].tolist(), [0]], np.ma.masked_equal(good, good.max())
        general = [None, good.astype(str), ragged, masked, good[1:], good[:, 1:], good[:, :0]]
        for bad in [*general, good * np.nan, good + np.inf, good + 2.5, good - 2.5]:
            with pytest.raises(ValueError, match=name):
                learner.tell(**episode | {name: bad})
    with pytest.raises(ValueError, match="flow must hold no negative share"):
        learner.tell(**episode | {"flow": episode["flow"] + np.r_[-1, 1, 0, 0, 0, 0]})
    with pytest.raises(ValueError, match="N >= 1"):
        learner.tell(episode["flow"], *np.zeros((3, 2, 0, 1)))
    assert contents(directory) == before
    assert learner.tell(**episode)
    assert learner.episodes == 3


def test_other_forms_of_an_observation():
    flow, moves = np.full((3, 4), 0.25), np.full((2, 7), 0.5)
    line = checked_observation(world(Grid(4)), flow.tolist(), moves, moves, moves + 0.5 + 1e-9)
    np.testing.assert_array_equal(line.landings, np.ones((2, 7, 1)))

    torus, moves = world(Grid(2, 2, periodic=True)), np.full((2, 7, 2), 0.5)
    flow = np.tile([[0.1, 0.2], [0.3, 0.4]], (3, 1, 1))
    assert checked_observation(torus, flow, moves, moves, moves + 0.7).flow[0].tolist() == [
        0.1,
        0.2,
        0.3,
        0.4,
    ]
    with pytest.raises(ValueError, match="positions must lie within"):
        checked_observation(torus, flow, moves + 0.7, moves, moves)
    with pytest.raises(ValueError, match="positions must have shape"):
        checked_observation(torus, flow, moves[..., 0], moves, moves)


def test_counts_of_a_fleet_that_the_config_lacks_get_a_warning(learner, episode):
    random = np.random.default_rng(0)
    counted = random.multinomial(3000, np.full(6, 1 / 6), 3) / 3000
    with pytest.warns(RuntimeWarning, match="counts of 3000 agents, but the config has fleet=None"):
        assert learner.tell(**episode | {"flow": counted.astype(np.float32)})
    smooth = [np.full((3, 6), 1 / 6), *random.dirichlet(np.ones(6), (20, 3))]
    assert not any(map(evident_fleet, smooth))


def test_a_kill_inside_tell_forgets_no_violation(learner, directory, episode):
    unsafe, state = learner.ask(), (directory / "state.npz").read_bytes()
    with pytest.warns(RuntimeWarning, match="episode 2 broke the constraint"):
        assert learner.tell(**crowded(episode))["slack"] < 0
    (directory / "state.npz").write_bytes(state)  # As if only the record had been written.
    with pytest.warns(RuntimeWarning, match="episode 2 broke the constraint"):
        revived = mfjax.SafeLearner(CONFIG, directory=directory)
    assert revived.violations == 1
    assert not np.array_equal(revived.ask()(0, episode["flow"][0]), unsafe(0, episode["flow"][0]))


def test_a_stranded_learner_gives_no_controller(episode):
    learner = mfjax.SafeLearner(CONFIG)
    learner.ask()
    with pytest.warns(RuntimeWarning, match="nothing safe is left"):
        learner.tell(**crowded(episode))
    with pytest.raises(RuntimeError, match="nothing safe is left"):
        learner.ask()


@pytest.mark.parametrize("name", ["000003.npz", "state.npz"])
def test_a_failed_write_changes_nothing(name, learner, directory, episode, contents, monkeypatch):
    def savez(file, write=np.savez, **arrays):
        write(file, **arrays)
        if name in file.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(directory)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"could not write .*{name}"):
        patch.setattr(np, "savez", savez)
        learner.tell(**episode)
    assert (contents(directory), learner.episodes) == (before, 2)
    assert learner.tell(**episode)


def test_two_learners_do_not_overwrite_each_other(learner, directory, episode):
    other = mfjax.SafeLearner(CONFIG, directory=directory)
    with filelock.FileLock(directory / ".lock"), pytest.raises(ValueError, match="in use"):
        learner.tell(**episode)
    learner.tell(**episode)
    for call in (other.ask, lambda: other.tell(**episode)):
        with pytest.raises(RuntimeError, match="out of date"):
            call()
    np.testing.assert_array_equal(np.load(directory / "episodes/000003.npz")["landings"], episode["landings"])


def test_another_experiment_is_refused(directory, contents, tmp_path):
    before = contents(directory)
    for config, seed, message in [
        (CONFIG, 1, "seed is 0 there and 1 here"),
        (CONFIG.replace(fleet=9), 0, "config.fleet is None there and 9 here"),
        (CONFIG.replace(game=world(Grid(6), goal=0.6)), 0, "your functions"),
    ]:
        with pytest.raises(ValueError, match=message):
            mfjax.SafeLearner(config, seed, directory)
    other = mfjax.OMD(mfjax.make("sis", horizon=2), iterations=0)
    for call in (mfjax.load, lambda path: mfjax.sweep(other, directory=path)):
        with pytest.raises(ValueError, match="belongs to a learner, not a sweep: `SafeLearner"):
            call(directory)
    assert contents(directory) == before
    mfjax.sweep(other, directory=tmp_path / "sweep")
    with pytest.raises(ValueError, match="belongs to a sweep, not a learner"):
        mfjax.SafeLearner(CONFIG, directory=tmp_path / "sweep")


def test_damage_is_never_passed_over(directory):
    def reopen():
        mfjax.SafeLearner(CONFIG, directory=directory)

    state, record = directory / "state.npz", directory / "episodes/000002.npz"
    state.write_bytes(state.read_bytes()[:999])
    with pytest.raises(ValueError, match=r"state\.npz is damaged"):
        reopen()
    state.unlink()
    np.savez(record, **dict(np.load(record)) | {"policy/unit": np.array([7.0])})
    with pytest.raises(ValueError, match="record 2 is of another policy"):
        reopen()
    (directory / "episodes/000001.npz").unlink()
    with pytest.raises(FileNotFoundError, match="000001"):
        reopen()
    manifest = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        reopen()
