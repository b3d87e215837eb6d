"""The same functions serve games and control environments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from bench.safe_epidemic import compare, epidemic
from mfjax.control import CustomEnvironment, Grid, propagate, synthetic_city
from tests.helpers import KEY

pytestmark = pytest.mark.usefixtures("quick_compilation")
LINE, TIDE = Grid(8), jnp.array([0.1, 0.2])
ENVIRONMENTS = {
    "swarm": mfjax.make("swarm", cells=12, horizon=4, congestion=True),
    "vehicles": mfjax.make("vehicles", demand=synthetic_city(4), horizon=3, noise=0.1),
}


def own(**changes):
    rules = {"drift": lambda s, mu, a: 0.1 * a, "reward": lambda t, s, mu, a: s - a**2}
    return CustomEnvironment(LINE, **rules | changes, noise=0.1, horizon=3)


def test_flow_and_value_of_a_crowd_that_stands_still():
    game = mfjax.make("swarm", cells=12, horizon=4)
    still = np.zeros((4, 12, 1))
    np.testing.assert_allclose(mfjax.flow(game, still), np.full((1, 5, 12), 1 / 12), atol=1e-6)
    # The mean of φ over the circle is −π².
    np.testing.assert_allclose(mfjax.value(game, lambda t, mu: still[0]), [-4 * np.pi**2], rtol=1e-5)


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_many_agents_approach_the_flow_and_the_value(name):
    game = ENVIRONMENTS[name]
    mfjax.check(game)
    actions = np.random.default_rng(0).uniform(
        -0.3, 0.3, (game.horizon, game.grid.cells, len(game.action_limit))
    )
    played = mfjax.play(game, actions, KEY, agents=50_000)
    np.testing.assert_allclose(played.flow, mfjax.flow(game, actions), atol=0.01)
    np.testing.assert_allclose(played.rewards.sum(1).mean(-1), mfjax.value(game, actions), rtol=0.03)
    np.testing.assert_allclose(np.bincount(played.states[0, 1]) / 50_000, played.flow[0, 1], atol=1e-6)


def test_each_agent_is_paid_for_its_own_place_and_action():
    game = own(terminal_reward=lambda s, mu: 0 * s + 5)
    played = mfjax.play(game, lambda t, mu: LINE.centres / 2, KEY, agents=10)
    places = LINE.centres[np.array(played.states[0]), 0]
    np.testing.assert_allclose(played.actions[0, ..., 0], places / 2)
    np.testing.assert_allclose(played.rewards[0], places - places**2 / 4 + [[0], [0], [5]], rtol=1e-6)


@pytest.mark.slow
def test_a_plan_is_a_policy_before_and_after_it_is_saved(tmp_path):
    game = ENVIRONMENTS["swarm"]
    config = mfjax.SafePlanner(game, mfjax.MinEntropy(0.9), widths=(4, 3), iterations=3)
    result = mfjax.sweep(config, directory=tmp_path).result()
    loaded = mfjax.load(tmp_path).result().policy
    for policy in (result.policy, loaded, result.actions):
        np.testing.assert_allclose(mfjax.flow(game, policy), result.flow, atol=1e-6)
    assert mfjax.value(game, loaded) == pytest.approx(float(result.metrics["reward"][-1]), rel=1e-5)
    np.testing.assert_allclose(propagate(game, config.controller(loaded)).actions, result.actions, atol=1e-5)


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (own(reward=lambda t, s, mu, a: TIDE[t]), "reward is not finite at time 2, cell 0"),
        (own(drift=lambda s, mu, a: jnp.sqrt(a)), r"drift is not finite at time 0, cell 0, action \[-1"),
        (own(drift=None, terminal_reward=lambda s, mu: jnp.log(0.5 - s)), "time 3, cell 4"),
    ],
)
def test_check_names_the_fault_of_an_environment(game, message):
    with pytest.raises(ValueError, match=message):
        mfjax.check(game)


def test_a_policy_that_does_not_fit_gets_no_number():
    with pytest.raises(ValueError, match=r"\[T, S, A\] = \(3, 8, 1\)"):
        mfjax.value(own(), np.zeros((3, 8)))
    assert np.isnan(mfjax.value(own(), np.full((3, 8, 1), 1.5)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_an_epidemic_under_a_cap_against_a_constrained_optimiser(seed):
    found = compare(*epidemic(seed, horizon=20))
    assert found["% short"] < 1
    assert found["slack"] > -1e-6


@pytest.mark.slow
def test_a_plan_shuns_forbidden_actions_and_h_reads_every_population():
    class Doors(mfjax.Game):
        num_states = num_actions = 3
        num_populations = 2

        def outcomes(self, t, population, state, action, field):
            return [action], [1.0]

        def reward(self, t, population, state, action, field):
            return jnp.array([0, 1.0 + population, -jnp.inf])[action]

    config = mfjax.SafePlanner(Doors(horizon=2), lambda mu: 0.8 - mu[:, 1].sum(), lambda t, s, mu: 0)
    plan = mfjax.train(config, KEY)
    np.testing.assert_allclose(plan.flow[:, 1], [[1, 0, 0], [0.2, 0.8, 0]], atol=0.01)
    assert plan.metrics["slack"].min() >= 0


def test_an_epidemic_needs_a_safe_start():
    game, cap = mfjax.make("sis", horizon=9, initial_infected=0.1), mfjax.MaxShare([0, 1], 0.12)
    for policy, message in [
        (None, "uniform policy breaks"),
        (lambda *_: 2, "illegal"),
        (lambda *_: 0.5, "index"),
    ]:
        with pytest.raises(ValueError, match=message):
            mfjax.SafePlanner(game, cap, policy)


def test_building_a_config_again_compiles_nothing():
    def build(level):
        return mfjax.SafePlanner(ENVIRONMENTS["swarm"], [mfjax.MinEntropy(level), lambda mu: 0.5 - mu])

    build(0.9)
    with jax.no_tracing():
        assert build(0.8).constraint.parts[0].ratio == 0.8


def test_a_derived_field_follows_replace_and_a_given_one_stays():
    slow = {"free_time": [10, 20, 2.5, 20, 10]}
    assert mfjax.make("routing").replace(**slow).dt == mfjax.make("routing", **slow).dt > 0.05
    assert mfjax.make("routing", dt=0.05).replace(**slow).dt == 0.05


def ladder(**changes):
    """Action a leads to state a, which pays a."""
    moves, pay = np.tile(np.eye(3), (3, 1, 1)), np.tile(np.arange(3.0)[:, None], 3)
    return mfjax.tabular_game(initial=[1.0, 0, 0], horizon=4, transition=moves, reward=pay, **changes)


def test_a_plan_can_keep_out_of_a_state_altogether():
    plan = mfjax.train(mfjax.SafePlanner(ladder(), mfjax.MaxShare([0, 0, 1], 0), lambda t, s, mu: 0), KEY)
    assert plan.flow[0, :, 2].max() == 0
    assert plan.metrics["reward"][-1] == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("game", "constraint", "safe_policy"),
    [
        (ladder(), lambda mu: 0.3 - mu[3], lambda t, s, mu: 0),
        (ladder(), None, lambda t, s, mu: jnp.zeros(2, int)[t]),
        (ladder(legal=np.arange(3) < np.full((3, 1), 2)), None, lambda t, s, mu: 2),
        (own(), lambda mu: 0.5 - mu[99], None),
    ],
)
def test_a_faulty_constraint_or_safe_policy_is_refused(game, constraint, safe_policy):
    with pytest.raises(ValueError, match="is NaN at t"):
        mfjax.SafePlanner(game, constraint, safe_policy)


@pytest.mark.slow
def test_a_loaded_policy_keeps_the_level_that_it_was_trained_for(tmp_path):
    config = mfjax.SafePlanner(own(), mfjax.MaxShare(LINE.district(0.5, 1), 0.9), iterations=5)
    mfjax.sweep(config, grid={"constraint.share": [0.6]}, directory=tmp_path)
    result = mfjax.load(tmp_path).result()
    np.testing.assert_allclose(mfjax.flow(own(), config.controller(result.policy)), result.flow, atol=1e-6)


def test_under_vmap_a_plan_that_breaks_its_constraint_is_not_returned():
    def plan(cap):
        config = mfjax.SafePlanner(ladder(), mfjax.MaxShare([0, 0, 1], cap), lambda t, s, mu: 2, iterations=3)
        return mfjax.train(config, KEY)

    plans = jax.vmap(plan)(jnp.array([0.3, 1.0]))
    assert np.isnan(plans.policy[0]).all()
    np.testing.assert_array_equal(plans.flow[1, 0, 1:, 2], 1)
