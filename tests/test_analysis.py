import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import mfjax
from tests.helpers import KEY, monotone_game

PIGOU = mfjax.make("normal_form", matrix=[[-1, -1], [0, -1]])


def test_price_of_anarchy_of_pigous_roads():
    assert mfjax.price_of_anarchy(PIGOU) == pytest.approx(4 / 3, rel=1e-4)
    np.testing.assert_allclose(mfjax.train(mfjax.SocialOptimum(PIGOU), KEY).flow[0, 1, 1:], 0.5, atol=1e-3)


def test_social_optimum_leaves_a_symmetric_saddle():
    coordination = mfjax.make("normal_form", matrix=np.eye(2))
    assert mfjax.train(mfjax.SocialOptimum(coordination), KEY).metrics["welfare"][-1] == pytest.approx(
        1, abs=1e-3
    )


def test_logit_equilibrium_of_left_right_solves_its_equation(float64):
    left = brentq(lambda share: 0.3 * np.log(share / (1 - share)) - (2 - 3 * share), 0.01, 0.99)
    assert mfjax.logit_equilibrium(mfjax.make("left_right"), 0.3)[0, 0, 0, 0] == pytest.approx(left, abs=1e-7)


@pytest.mark.parametrize(
    "solver",
    [
        lambda game: mfjax.logit_equilibrium(game, 0.2),
        lambda game: mfjax.train(mfjax.OMD(game, 20), KEY).policy,
    ],
    ids=["implicit", "unrolled"],
)
def test_gradients_match_finite_differences(solver, float64):
    @jax.jit
    @jax.value_and_grad
    def crowding(parameters):
        game = mfjax.make("four_rooms", size=7, horizon=8, aversion=parameters[0], noise=parameters[1])
        return jnp.sum(mfjax.flow(game, solver(game)) ** 2)

    point, step = np.array([0.8, 0.5]), 1e-3
    differences = [
        (crowding(point + step * e)[0] - crowding(point - step * e)[0]) / (2 * step) for e in np.eye(2)
    ]
    np.testing.assert_allclose(crowding(point)[1], differences, rtol=1e-4)


def test_logit_equilibrium_says_when_it_has_not_converged():
    with pytest.raises(ValueError, match="no convergence in 1 iterations"):
        mfjax.logit_equilibrium(monotone_game(), 1e-3, iterations=1)


def test_approximate_exploitability_gains_nothing_from_the_noise_of_its_cloud():
    # Every action is as good as any other, but in a small cloud some states are emptier by chance.
    game = mfjax.make("normal_form", matrix=-np.eye(10), horizon=30)
    estimate = mfjax.approximate_exploitability(
        game, mfjax.uniform_policy(game), KEY, rounds=40, particles=100
    )
    chance_gain = 30 * 1.5 * 0.03  # Steps × the expected best of 10 normals × the deviation of a share.
    assert abs(estimate.lower_bound) < 0.4 * chance_gain


def test_approximate_exploitability_is_a_close_lower_bound():
    game = monotone_game(discount=0.8, terminal_reward=np.arange(8.0))
    policy = mfjax.uniform_policy(game)
    truth = mfjax.exploitability(game, policy)
    estimate, error = mfjax.approximate_exploitability(game, policy, KEY, rounds=60, particles=50_000)
    assert 0.95 * truth < estimate < truth + 4 * error + 0.02
    assert 0 < error < 0.02 * truth
