import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mfjax
from mfjax.meanfield import exact
from mfjax.meanfield.policies import to_internal
from mfjax.solvers.exact.occupancy import onto_simplex
from tests.helpers import KEY, brute_force, curve, monotone_game, random_policy, reference

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_munchausen_target_gives_the_policies_of_omd_on_four_rooms(float64):
    game = mfjax.make("four_rooms")
    plain = mfjax.train(mfjax.OMD(game, 100, learning_rate=0.1), KEY)
    np.testing.assert_allclose(
        mfjax.train(mfjax.MunchausenOMD(game, 100, tau=10), KEY).policy, plain.policy, atol=1e-10
    )


def test_munchausen_below_alpha_one_ends_at_the_logit_equilibrium(float64):
    game = monotone_game()
    result = mfjax.train(mfjax.MunchausenOMD(game, 1000, tau=4, alpha=0.9), KEY)
    np.testing.assert_allclose(result.policy, mfjax.logit_equilibrium(game, temperature=0.4), atol=1e-6)


def test_damping_and_boltzmann_iteration_by_hand():
    # Against the uniform crowd, left pays −1/2 and right −1.
    game = mfjax.make("left_right")
    damped = mfjax.train(mfjax.FixedPoint(game, 1, damping=0.8), KEY)
    np.testing.assert_allclose(damped.flow[0, 1, 1:], [0.6, 0.4], rtol=1e-6)
    soft = mfjax.train(mfjax.BoltzmannIteration(game, 1, temperature=0.25), KEY)
    assert soft.flow[0, 1, 1] == pytest.approx(1 / (1 + np.exp(-2)))


def test_evaluation_interval_changes_nothing_else():
    config = mfjax.OMD(monotone_game(), 7)
    sparse = mfjax.train(config.replace(eval_every=3), KEY).metrics
    np.testing.assert_array_equal(sparse["iteration"], [0, 3, 6, 7])
    np.testing.assert_allclose(sparse["exploitability"], curve(config)[[0, 3, 6, 7]], rtol=1e-5)


@pytest.mark.parametrize("loss", ["l1_l2", "l1", "l2"])
def test_mfomo_objective_vanishes_at_an_equilibrium(loss):
    game = mfjax.make("left_right")
    config = mfjax.MFOMO(game, loss=loss, initial_policy=np.broadcast_to([2 / 3, 1 / 3], (1, 1, 3, 2)))
    error = jax.jit(lambda config: config.error(config.init(KEY).memory[0]))
    assert error(config) < 1e-6 < 1e-2 < error(config.replace(initial_policy=None))


@pytest.mark.parametrize(
    "config",
    [
        lambda game: mfjax.MFOMO(game, 3000, learning_rate=0.01),
        lambda game: mfjax.OccupationMeasureInclusion(game, 300, learning_rate=0.01),
    ],
)
def test_occupancy_solvers_converge_with_legal_actions_and_a_terminal_reward(config):
    legal, base = np.arange(24).reshape(8, 3) % 5 > 0, np.random.default_rng(0).uniform(size=(8, 3))
    game = monotone_game(horizon=3, legal=legal, terminal_reward=lambda mu: -3 * mu, discount=0.9)
    found = curve(config(game.replace(rewards=jax.tree_util.Partial(lambda t, mu: base - 3 * mu[:, None]))))
    assert found[-1] < 0.1 * found[0]


@pytest.mark.parametrize(
    "name", ["four_rooms", pytest.param("congestion", marks=pytest.mark.slow), "chasing", "crowd_1d"]
)
def test_solve_on_monotone_games(name):
    game = mfjax.make(name)
    result = mfjax.solve(game)
    found = result.metrics["exploitability"]
    assert result.converged
    assert found[-1] <= 1e-4 * found[0]
    assert mfjax.exploitability(game, result.policy) == pytest.approx(float(found[-1]), rel=0.05, abs=1e-6)


def test_solve_is_blind_to_reward_scale_and_runs_under_vmap():
    games = [monotone_game(seed, scale) for seed, scale in enumerate([1e-4, 1.0, 1e4])]
    results = jax.vmap(lambda game: mfjax.solve(game, iterations=500))(
        jax.tree.map(lambda *x: jnp.stack(x), *games)
    )
    found = results.metrics["exploitability"]
    assert results.converged.all()
    assert np.all(found[:, -1] <= 1e-4 * found[:, 0])


@pytest.mark.parametrize(
    "case",
    [case for case in reference("mfglib").values() if "best_of_1000" in case],
    ids=lambda case: case["game"],
)
@pytest.mark.slow
def test_solve_does_as_well_as_mfglib(case):
    found = mfjax.solve(mfjax.make(case["game"], **case["params"])).metrics["exploitability"]
    assert found[-1] <= max(case["best_of_1000"], 1e-6)


def test_solve_finds_an_equilibrium_of_sis():
    def transition(t, mu):
        return np.array([[[1 - 0.81 * mu[1], 0.81 * mu[1]], [1, 0]], [[0.3, 0.7]] * 2])

    policy = np.asarray(mfjax.solve(mfjax.make("sis", horizon=51)).policy[0], float)
    assert brute_force([0.4, 0.6], policy, transition, lambda *_: -np.array([[0, 0.5], [1, 1.5]]))[1] < 1e-3


def test_solve_stops_at_a_tolerance_and_says_when_it_did_not_reach_it():
    game = monotone_game()
    found = mfjax.solve(game, tolerance=0.05).metrics["exploitability"]
    assert found[-1] <= 0.05 * found[0] < found[-2]
    assert not mfjax.solve(game, iterations=2).converged


@pytest.mark.parametrize(("states", "actions", "horizon"), [(1, 3, 2), (3, 1, 2), (1, 1, 1)])
def test_degenerate_games(states, actions, horizon):
    game = monotone_game(states=states, actions=actions, horizon=horizon)
    result = mfjax.solve(game)
    assert result.converged
    best = np.argmax(game.rewards(0, result.flow[0, 0]), 1)
    np.testing.assert_allclose(result.policy[0, 0], np.eye(actions)[best], atol=1e-5)


@pytest.mark.parametrize(
    "solver", [mfjax.OMD, mfjax.MunchausenOMD, mfjax.FictitiousPlay, mfjax.Extragradient]
)
def test_an_exact_equilibrium_stays_put(solver):
    game = mfjax.make("normal_form", payoff="dom")
    equilibrium = np.broadcast_to([1.0, 0, 0], (1, 1, 4, 3))
    result = mfjax.train(solver(game, 20, initial_policy=equilibrium), KEY)
    np.testing.assert_allclose(result.metrics["exploitability"], 0, atol=1e-7)
    np.testing.assert_allclose(result.flow[0, 1], [0, 1, 0, 0], atol=1e-7)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 100.0])
def test_the_projection_onto_the_simplex_equals_optax(scale, float64):
    random = np.random.default_rng(0)
    points, legal = scale * random.normal(size=(6, 3, 7)), random.uniform(size=(3, 7)) < 0.7
    laws = onto_simplex(jnp.asarray(points), legal)
    np.testing.assert_array_equal(laws[:, ~legal], 0)
    expected = jax.vmap(optax.projections.projection_simplex)(points[:, legal])
    np.testing.assert_allclose(laws[:, legal], expected, atol=1e-12)


def test_value_equals_backward_induction(float64):
    game = mfjax.make("linear_quadratic", size=9, horizon=4, discount=0.8)
    table = random_policy(game)
    policy = to_internal(game, jnp.asarray(table))
    flow = exact.forward(game, policy)
    expected = jnp.sum(flow[0][:, None] * policy[0] * exact.policy_q(game, flow, policy)[0])
    np.testing.assert_allclose(mfjax.value(game, table), [expected], rtol=1e-12)
