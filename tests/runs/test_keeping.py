"""Saving, loading with one's own code, lists of settings, searching, and asking a policy."""

import pickle
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, curve

pytestmark = pytest.mark.usefixtures("quick_compilation")
GAME = mfjax.make("crowd_1d", horizon=3)


def own_game(price=1.0):
    moves = np.stack([np.eye(2), 1 - np.eye(2)], 1)
    return mfjax.tabular_game(
        initial=[0.9, 0.1],
        horizon=3,
        transition=moves,
        reward=lambda t, mu: -price * mu[:, None] - jnp.arange(2),
    )


def test_a_saved_result_loads_with_the_users_game(tmp_path):
    game = own_game()
    result = mfjax.train(config := mfjax.OMD(game, 4), KEY)
    mfjax.save(tmp_path, config, result)
    jax.tree.map(np.testing.assert_array_equal, mfjax.load(tmp_path).result(), result)
    with pytest.raises(ValueError, match=r"your own code: pass it, as in load\(directory, game\)"):
        _ = mfjax.load(tmp_path).configs
    assert mfjax.load(tmp_path, game).configs[0].game is game
    with pytest.raises(ValueError, match="not made with the code that you passed"):
        mfjax.load(tmp_path, own_game(2.0))
    with pytest.raises(ValueError, match="already holds results"):
        mfjax.save(tmp_path, config.replace(iterations=9), result)
    with pytest.raises(ValueError, match="different experiment"):
        mfjax.sweep(config, directory=tmp_path)


class Narrow(nn.Module):
    @nn.compact
    def __call__(self, features):
        return nn.tanh(nn.Dense(4)(features))


@pytest.mark.slow
def test_networks_are_pickled_and_saved(tmp_path):
    game = GAME
    for number, network in enumerate([mfjax.MLP((4,)), Narrow()]):
        config = mfjax.DMOMD(game, 1, network=network, samples=64, batch_size=16)
        both = jax.vmap(mfjax.train, (None, 0))(config, jax.random.split(KEY))
        mfjax.save(tmp_path / str(number), config, both)
        result = jax.tree.map(lambda leaf: leaf[1], both)
        expected = result.policy.probabilities(game, 1, 0, jnp.array(3))
        loaded = mfjax.load(tmp_path / str(number), network)
        copies = [loaded.result(seed=1).policy, loaded.outcome(seed=1)["network"]]
        for policy in copies + [pickle.loads(pickle.dumps(result)).policy] * (number == 0):
            np.testing.assert_allclose(mfjax.act(game, policy, 1, 3), expected, rtol=1e-5)


class Lean(mfjax.Policy):
    def probabilities(self, game, t, population, state):
        return jax.nn.softmax((state + t) * jnp.arange(3))


@pytest.mark.slow
def test_an_exported_policy_runs_without_mfjax(tmp_path):
    game, expected = mfjax.make("continuous_linear_quadratic", actions=3), jax.nn.softmax(1.3 * np.arange(3))
    np.testing.assert_allclose(mfjax.act(game, Lean(), 1, 0.3), expected, rtol=1e-5)
    mfjax.export(tmp_path / "policy", game, Lean())
    program = (
        "import sys, jax; print(*jax.export.deserialize(bytearray(sys.stdin.buffer.read())).call(1, 0.3, 0))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=(tmp_path / "policy").read_bytes()
    )
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-4)


@pytest.mark.slow
def test_what_solve_and_a_safe_solver_find_is_kept(tmp_path):
    mfjax.save(tmp_path / "solved", GAME, solved := mfjax.solve(GAME))
    loaded = mfjax.load(tmp_path / "solved").result()
    assert loaded.converged and np.array_equal(mfjax.act(GAME, loaded.policy, 2, 4), solved.policy[0, 2, 4])
    swarm = mfjax.make("swarm", cells=6, horizon=2)
    plan = mfjax.train(
        config := mfjax.SafePlanner(swarm, constraint=mfjax.MinEntropy(0.5), iterations=2), KEY
    )
    mfjax.save(tmp_path / "plan", config, plan)
    for copy in (pickle.loads(pickle.dumps(plan)), mfjax.load(tmp_path / "plan").result()):
        np.testing.assert_allclose(mfjax.act(swarm, copy.policy, 1, 3), plan.actions[1, 3], atol=1e-5)


def test_an_action_is_asked_within_range():
    with pytest.raises(ValueError, match="t must be a whole number from 0 to 2, got 3"):
        mfjax.act(GAME, mfjax.uniform_policy(GAME), 3, 0)


@pytest.mark.slow
def test_a_sweep_takes_a_list_of_settings_and_several_solvers(tmp_path):
    runs = mfjax.sweep(
        mfjax.OMD(GAME, 3), grid=[{"learning_rate": 0.5}, {"aversion": 2.0}], directory=tmp_path / "a"
    )
    assert runs.settings == [{"learning_rate": 0.5, "aversion": 1.0}, {"learning_rate": 0.1, "aversion": 2.0}]
    assert mfjax.load(tmp_path / "a").settings == runs.settings
    solvers = [mfjax.OMD(GAME, 3), mfjax.OMD(GAME, 3, learning_rate=0.5), mfjax.FixedPoint(GAME, 3)]
    mfjax.sweep(solvers, directory=tmp_path / "b")
    both = mfjax.load(tmp_path / "b")
    assert [both.label(x) for x in range(3)] == [
        "OMD(learning_rate=0.1)",
        "OMD(learning_rate=0.5)",
        "FixedPoint",
    ]
    np.testing.assert_allclose(
        both.metrics["exploitability"][1], runs.metrics["exploitability"][0], rtol=1e-5
    )
    np.testing.assert_allclose(both.metrics["exploitability"][2, 0], curve(both.configs[2]), rtol=1e-5)
    with pytest.raises(ValueError, match="exploitability and welfare"):
        mfjax.sweep([solvers[0], mfjax.SocialOptimum(GAME)])


@pytest.mark.slow
def test_a_search_beats_a_coarse_grid_and_compiles_once(caplog):
    config = mfjax.OMD(GAME, 10)
    study = mfjax.search(config, {"learning_rate": (1e-3, 100.0)}, 16)
    with jax.log_compiles():
        mfjax.search(config, {"learning_rate": (1e-3, 100.0)}, 24, study=study)
    assert len(study.trials) == 40 and "XLA compilation" not in caplog.text
    assert study.best_value == pytest.approx(curve(config.replace(**study.best_params))[-1], rel=1e-3)
    assert study.best_value < mfjax.sweep(config, grid={"learning_rate": [0.01, 0.1, 1, 10]}).final.min()


def test_reprs_are_short():
    assert repr(mfjax.OMD(GAME, 4)) == "OMD(game=Crowd1D(horizon=3), iterations=4)"
    assert repr(own_game()) == "TabularGame(2 states, 2 actions, horizon=3, discount=1.0)"
    text = repr(mfjax.train(mfjax.OMD(own_game(), 4), KEY))
    assert (
        text.startswith("Result(exploitability=")
        and text.endswith("flow=float32[1, 4, 2])")
        and len(text) < 120
    )
