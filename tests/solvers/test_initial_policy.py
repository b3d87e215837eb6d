"""Going on from a policy that is already there."""

import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, curve, monotone_game
from tests.noise.generated import generate

pytestmark = pytest.mark.slow
GAME = monotone_game()


@pytest.mark.parametrize(
    ("solver", "game"),
    [(mfjax.DMOMD, GAME), (mfjax.DAFP, GAME), (mfjax.DMOMD, generate(0, horizon=3)[1])],
    ids=["DMOMD", "DAFP", "noise"],
)
def test_a_network_starts_at_a_table(solver, game):
    uniform = mfjax.exploitability(game, mfjax.uniform_policy(game))
    found = curve(solver(game, 100, initial_policy=mfjax.solve(game).policy))
    assert found[0] < 0.03 * uniform
    assert solver is mfjax.DAFP or (found.max() < uniform and found[-1] < 0.03 * uniform)


def test_a_network_is_taken_as_it_is_by_a_deep_solver_and_by_solve():
    first = mfjax.train(mfjax.DMOMD(GAME, 20), KEY)
    reached = first.metrics["exploitability"][-1]
    second = curve(mfjax.DMOMD(GAME, 20, initial_policy=first.policy))
    solved = mfjax.solve(GAME, initial_policy=first.policy)
    np.testing.assert_allclose([second[0], solved.metrics["exploitability"][0]], reached, rtol=1e-4)
    assert second[-1] < reached and solved.converged
