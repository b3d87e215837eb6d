"""Q-values, best responses and where a policy loses, against NumPy."""

import numpy as np
import pytest

import mfjax
from tests.helpers import monotone_game, random_policy
from tests.noise.generated import generate

pytestmark = pytest.mark.usefixtures("quick_compilation", "float64")


def rewards(game, mu):
    return np.asarray(game.rewards(0, mu))


def test_values_equal_backward_induction():
    legal = np.arange(24).reshape(8, 3) % 5 > 0
    game = monotone_game(discount=0.9, legal=legal, terminal_reward=np.arange(8.0))
    policy = random_policy(game)
    flow, found = np.asarray(mfjax.flow(game, policy))[0], {}
    for best in (False, True):
        value, table = np.arange(8.0), []
        for t in reversed(range(6)):
            q = rewards(game, flow[t]) + 0.9 * game.transition @ value
            table.insert(0, np.where(legal, q, -np.inf))
            value = table[0].max(1) if best else (policy[0, t] * q).sum(1)
        np.testing.assert_allclose(mfjax.q_values(game, policy, best=best)[0], table)
        found[best] = value
    np.testing.assert_allclose(mfjax.state_values(game, policy)[0, 0], found[False])
    np.testing.assert_array_equal(mfjax.best_response(game, policy)[0].argmax(-1), np.argmax(table, -1))
    assert mfjax.regret(game, policy).sum() == pytest.approx(flow[0] @ (found[True] - found[False]))


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.9, 0.9999, 1.0])
def test_stationary_values_solve_bellmans_equation(discount):
    game = monotone_game(horizon=None, discount=discount)
    policy = random_policy(game)
    mu = np.asarray(mfjax.flow(game, policy))[0, 0]
    for best in (False, True):
        q, value = (
            np.asarray(f(game, policy, best=best))[0, 0] for f in (mfjax.q_values, mfjax.state_values)
        )
        np.testing.assert_allclose(value, q.max(1) if best else (policy[0, 0] * q).sum(1))
        residual = rewards(game, mu) + discount * game.transition @ value - q
        np.testing.assert_allclose(residual, residual.mean() * (discount == 1), atol=1e-7)
    assert mfjax.regret(game, policy).sum() == pytest.approx(mfjax.exploitability(game, policy))


@pytest.mark.slow
def test_under_noise_values_know_only_the_past():
    model, game = generate(0, horizon=3)
    policy = random_policy(game)
    starts = [mfjax.state_values(game, policy, common=[z, 0, 0, 0])[0, 0] for z in range(2)]
    assert model.first @ np.array(starts) @ model.initial == pytest.approx(mfjax.value(game, policy)[0])
    one, other = (mfjax.q_values(game, policy, best=True, common=x) for x in ([0, 1, 0, 0], [0, 1, 1, 1]))
    assert np.array_equal(one[:, :2], other[:, :2]) and not np.allclose(one[:, 2], other[:, 2])
    response = mfjax.tabulate(game, mfjax.best_response(game, policy), common=[0, 1, 0, 0])
    np.testing.assert_array_equal(response.argmax(-1), one.argmax(-1))
    assert mfjax.regret(game, policy).sum() == pytest.approx(mfjax.exploitability(game, policy))
