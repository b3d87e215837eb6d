import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.config import real
from tests.helpers import random_policy

WEALTH = np.array([0.0, 0.5, 1.5, 4.0])
LUCK = np.array([[[0.7, 0.3], [0.4, 0.6]], [[0.2, 0.8], [0.5, 0.5]]])
LOSS = 0.9 * np.eye(4) + 0.1 * np.eye(4)[0]


class Saver(mfjax.ProductGame):
    """One coordinate is moved and shocked, one chosen and one only shocked."""

    chosen, num_populations, masses = "effort", 2, np.array([1.0, 3.0])

    def coordinates(self):
        return {"wealth": WEALTH, "effort": [0, 1, 2], "luck": [0.5, 1.0]}

    def moves(self, t, population, state, action, field):
        own = self.at(state)
        return {"wealth": 0.8 * own.wealth + own.luck * action - 0.1 * self.mean("wealth", field.mu)}

    def shocks(self, t, population, field):
        return {"luck": jnp.asarray(LUCK)[population], "wealth": LOSS}

    def reward(self, t, population, state, action, field):
        return self.at(state).wealth - action**2


class Chooser(Saver):
    moves = mfjax.ProductGame.moves


def listed(game):
    """The same rules, through `outcomes` alone."""

    class Listed(type(game)):
        kernel = mfjax.Game.kernel

    return Listed(horizon=game.horizon, discount=game.discount)


def test_the_flow_matches_a_loop_over_states():
    game = Saver(horizon=2)
    policy, mu = random_policy(game), np.full((2, 4, 3, 2), 1 / 24)
    for t in range(2):
        mean, later = [0.25, 0.75] @ mu.sum((2, 3)) @ WEALTH, np.zeros_like(mu)
        for p, w, e, z, a in np.ndindex(2, 4, 3, 2, 3):
            aim = 0.8 * WEALTH[w] + [0.5, 1.0][z] * a - 0.1 * mean
            split = np.array([np.interp(aim, WEALTH, point) for point in np.eye(4)])
            later[p, :, a] += (
                mu[p, w, e, z] * policy[p, t, 6 * w + 2 * e + z, a] * np.outer(split @ LOSS, LUCK[p, z])
            )
        mu = later
    np.testing.assert_allclose(mfjax.flow(game, policy)[:, -1], mu.reshape(2, 24), atol=1e-6)


@pytest.mark.parametrize("kind", [Saver, Chooser])
def test_the_kernel_agrees_with_the_outcomes(kind, quick_compilation):
    game = kind(horizon=3)
    policy = random_policy(game)
    assert mfjax.exploitability(game, policy) == pytest.approx(
        float(mfjax.exploitability(listed(game), policy)), rel=1e-5
    )


@pytest.mark.parametrize(("value", "mean"), [(-1, 0), (0, 0), (0.5, 0.5), (2.2, 2.2), (4, 4), (9, 4)])
def test_a_lottery_keeps_the_mean_inside_the_grid(value, mean):
    places, odds = mfjax.lottery(WEALTH, value)
    assert odds.min() >= 0
    assert (odds.sum(), odds @ WEALTH[places]) == pytest.approx((1, mean))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"chosen": "efort"}, "unknown coordinate of Faulty 'efort'"),
        ({"chosen": None}, "give `num_actions`"),
        ({"chosen": "wealth"}, "cannot also set it"),
        ({"shocks": lambda *_: {"luck": np.eye(3)}}, r"shock to luck must have shape \(2, 2\)"),
        ({"shocks": lambda *_: {"luck": np.ones((2, 2))}}, "probabilities sum to 2"),
        (
            {"coordinates": lambda _: {"wealth": WEALTH[::-1], "effort": [0], "luck": [1, 2]}},
            "wealth must increase",
        ),
    ],
)
def test_impossible_input_is_named(rules, message, quick_compilation):
    with pytest.raises(ValueError, match=message):
        mfjax.check(type("Faulty", (Saver,), rules)())


class Spender(mfjax.ProductGame):
    horizon, discount, num_actions = None, 0.96, 6
    benefit: float = real(default=0.2)

    def coordinates(self):
        return {"job": [0.0, 1.0], "wealth": np.linspace(0, 4, 15)}

    def moves(self, t, population, state, action, field):
        own, employed = self.at(state), self.mean("job", field.mu)
        income = own.job * (1 - self.benefit * (1 - employed)) + (1 - own.job) * self.benefit
        cash = (1.04 - 0.02 * self.mean("wealth", field.mu)) * own.wealth + income
        return {"wealth": (1 - jnp.array([0.1, 0.3, 0.5, 0.7, 0.9, 1])[action]) * cash}

    def shocks(self, t, population, field):
        hired = 0.2 + 0.3 * self.mean("job", field.mu)
        return {"job": jnp.array([[1 - hired, hired], [0.1, 0.9]])}

    def reward(self, t, population, state, action, field):
        return -1 / (0.1 + self.at(state).wealth * (action + 1))


@pytest.mark.slow
def test_rounding_is_not_taken_for_a_read_past_the_end():
    for benefit in np.linspace(0.1, 0.4, 7):
        game = Spender(benefit=benefit)
        assert mfjax.exploitability(game, mfjax.uniform_policy(game)) > 0


def test_a_mean_refuses_a_law_without_its_axis_of_populations():
    with pytest.raises(ValueError, match=r"mu must have shape \[P, ..., S\]"):
        Spender().mean("wealth", np.ones((5, 30)) / 30)
