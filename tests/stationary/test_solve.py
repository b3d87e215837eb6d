import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import mfjax
from tests.stationary import brute
from tests.stationary.generated import calibration, monotone


def assert_solved(model):
    result = mfjax.solve(model.game)
    assert result.converged
    assert model.exploitability(result.policy) < 1e-4 * model.exploitability(mfjax.uniform_policy(model.game))
    np.testing.assert_allclose(result.flow[0, 0], model.law(np.array(result.policy[0, 0], float)), atol=1e-5)


@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_generated_monotone_games_are_solved(discount):
    for seed in (0, 2, 3, 4, 6, 7, 8, 10, 11):
        assert_solved(monotone(seed, discount))


@pytest.mark.slow
def test_so_are_those_with_one_way_moves_and_those_with_average_reward():
    for seed in range(1, 24, 4):
        assert_solved(monotone(seed, 0.99))
    for seed in (0, 2, 3, 4, 6, 7, 8, 10, 11):
        assert_solved(monotone(seed, 1.0, states=4, actions=3))


@pytest.mark.slow
def test_shifting_or_scaling_rewards_changes_nothing():
    model = monotone(8, 0.99)
    base, coupling, aversion = model.numbers
    flows = [
        mfjax.solve(model._replace(numbers=(scale * base + shift, coupling, scale * aversion)).game).flow
        for scale, shift in [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e4)]
    ]
    np.testing.assert_allclose(flows[1:], flows[:1] * 3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "no_interaction_game",
        "lasry_lions_chain",
        "multiple_equilibria",
        "contraction_game",
        "rock_paper_scissors_bench_mfg",
        "sis_epidemic",
        "kinetic_congestion",
        "four_rooms_obstacles",
        "mf_garnet",
    ],
)
def test_bench_mfg_is_solved(name):
    game = mfjax.make(name, size=30) if name == "mf_garnet" else mfjax.make(name)
    result = mfjax.solve(game)
    assert result.converged
    assert result.metrics["exploitability"][-1] <= 1e-4 * result.metrics["exploitability"][0] + 1e-12


def crowded(worth, t, mu):
    return jnp.tile((worth - mu)[:, None], 4)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_choices_that_cannot_be_undone_are_made_well(discount):
    """The law gives them no weight, so any choice would have exploitability 0."""

    def law(transition, worth):
        reward = Partial(crowded, np.array(worth))
        game = mfjax.tabular_game(
            initial=np.eye(4)[0], horizon=None, discount=discount, transition=transition, reward=reward
        )
        return mfjax.solve(game).flow[0, 0]

    free, stuck = np.tile(np.eye(4), (4, 1, 1)), np.eye(4)[:, None].repeat(4, 1)
    towns, trap = np.concatenate([free[:1], stuck[1:]]), np.concatenate([free[:3], stuck[3:]])
    np.testing.assert_allclose(law(towns, [-1, 1, 0.6, 0]), [0, 0.7, 0.3, 0], atol=1e-3)
    np.testing.assert_allclose(law(trap, [0.8, 1, 0.6, -1]), np.array([5, 8, 2, 0]) / 15, atol=1e-3)


@pytest.mark.slow
def test_aiyagari_matches_quantecon():
    """K = 8.093867, from quantecon 0.11.4. It lies on a step of the supply, which only a mixture meets."""
    game = mfjax.make("aiyagari")
    result = mfjax.solve(game)
    assert result.converged
    assert game.mean("assets", result.flow)[0] == pytest.approx(8.093867, rel=1e-4)
    assert 1 <= np.sum(result.policy.max(-1) < 1) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_other_calibrations_match_bisection_in_numpy(seed):
    parameters = calibration(seed, 60, 3)
    game = mfjax.make("aiyagari", **parameters)
    result = mfjax.solve(game)
    assert result.converged
    assert game.mean("assets", result.flow)[0] == pytest.approx(
        brute.aiyagari_capital(**parameters), rel=1e-3
    )


@pytest.mark.slow
def test_vmapped_equals_looped():
    def capital(discount):
        game = mfjax.make("aiyagari", assets=40, discount=discount)
        return game.mean("assets", mfjax.solve(game).flow)[0]

    discounts = np.array([0.93, 0.96])
    np.testing.assert_allclose(jax.vmap(capital)(discounts), [capital(x) for x in discounts], rtol=1e-3)


class Envious(mfjax.games.Aiyagari):
    """The rules read two numbers: the mean of assets, and the share of households that have few."""

    def reward(self, t, population, state, action, field):
        poor = self.at(jnp.arange(self.num_states)).assets < 3
        return mfjax.games.Aiyagari.reward(self, t, population, state, action, field) - poor[state] * (
            field.mu[0] @ poor
        )


@pytest.mark.slow
def test_an_economy_with_two_prices_is_solved(float64):
    game = Envious(assets=40)
    result = mfjax.solve(game)
    policy, grid = np.array(result.policy[0, 0]), np.linspace(1e-10, 20, 40)
    transition = np.einsum("ab,xz->xabz", np.eye(40), np.tile(game.income_transition, (40, 1))).reshape(
        80, 40, 80
    )
    mu, own = brute.limit(brute.under(policy, transition)).mean(0), grid.repeat(2)
    capital = mu @ own
    cash = 0.67 * capital**0.33 * np.tile([0.1, 1], 40) + (0.95 + 0.33 * capital**-0.67) * own
    rewards = np.log(np.maximum(cash[:, None] - grid, 1e-300)) - ((own < 3) * (mu @ (own < 3)))[:, None]
    assert result.converged
    assert brute.exploitability(mu, policy, transition, rewards, 0.96) < 1e-4


@pytest.mark.slow
def test_a_transition_runs_from_one_equilibrium_to_the_other():
    old = monotone(8, 0.9)
    new = old._replace(numbers=(old.numbers[0][::-1], *old.numbers[1:]))
    first, last = (mfjax.solve(model.game).flow[0, 0] for model in (old, new))
    path, rest = (
        mfjax.solve(mfjax.transition(model.game, new.game, horizon=30)).flow[0] for model in (old, new)
    )
    np.testing.assert_allclose(path[0], first, atol=1e-6)
    np.testing.assert_allclose(path[-1], last, atol=2e-3)
    np.testing.assert_allclose(rest, np.tile(last, (31, 1)), atol=2e-3)
    assert np.abs(first - last).max() > 0.02

    unchanged = mfjax.transition(new.game, new.game, horizon=30)
    worth = mfjax.value(new.game, mfjax.solve(new.game).policy)
    np.testing.assert_allclose(mfjax.value(unchanged, mfjax.solve(unchanged).policy), worth, rtol=1e-4)
