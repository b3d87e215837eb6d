import numpy as np
import pytest
from scipy.optimize import brentq

import mfjax
from mfjax.meanfield.policies import TablePolicy
from mfjax.solvers.deep.response import BestResponse
from tests.helpers import KEY, monotone_game

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_logit_equilibrium_of_left_right_solves_its_equation(float64):
    left = brentq(lambda share: 0.3 * np.log(share / (1 - share)) - (2 - 3 * share), 0.01, 0.99)
    assert mfjax.logit_equilibrium(mfjax.make("left_right"), 0.3)[0, 0, 0, 0] == pytest.approx(left, abs=1e-7)


def test_logit_equilibrium_says_when_it_has_not_converged():
    with pytest.raises(ValueError, match="no convergence in 1 iterations"):
        mfjax.logit_equilibrium(monotone_game(), 1e-3, iterations=1)


@pytest.mark.slow
def test_approximate_exploitability_gains_nothing_from_the_noise_of_its_cloud():
    # Every action is as good as any other, but in a small cloud some states are emptier by chance.
    game = mfjax.make("normal_form", matrix=-np.eye(10), horizon=30)
    estimate = BestResponse(game, rounds=40, particles=100).gain_over(
        TablePolicy(mfjax.uniform_policy(game)), KEY
    )
    chance_gain = 30 * 1.5 * 0.03  # Steps × the expected best of 10 normals × the deviation of a share.
    assert 0 <= estimate.lower_bound < 0.4 * chance_gain


@pytest.mark.slow
def test_approximate_exploitability_is_a_close_lower_bound():
    game = monotone_game(discount=0.8, terminal_reward=np.arange(8.0))
    policy = mfjax.uniform_policy(game)
    truth = mfjax.exploitability(game, policy)
    estimate, error, _ = BestResponse(game, rounds=60, particles=50_000).gain_over(TablePolicy(policy), KEY)
    assert 0.95 * truth < estimate + 3 * error < truth + 4 * error + 0.02
    assert 0 < error < 0.02 * truth
