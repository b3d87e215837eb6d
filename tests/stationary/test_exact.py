import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.config import array
from mfjax.meanfield import rules
from tests.helpers import KEY
from tests.stationary import brute
from tests.stationary.generated import monotone, tangled


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1.0])
def test_laws_values_and_exploitability_of_tangled_chains_match_brute_force(discount, float64):
    for seed in range(25):
        model, policy = tangled(seed, discount)
        game, table, mu = model.game, policy[None, None], model.law(policy)
        worth = mu @ brute.policy_value(policy, model.transition, model.rewards(mu), discount)
        np.testing.assert_allclose(mfjax.flow(game, table), mu[None, None], atol=1e-12)
        np.testing.assert_allclose(mfjax.value(game, table), [worth], rtol=1e-9)
        assert mfjax.exploitability(game, table) == pytest.approx(model.exploitability(policy), abs=1e-7)


def test_moves_far_rarer_than_rounding_decide_the_law():
    transition = np.stack([np.eye(2), 1 - np.eye(2)], 1)
    game = mfjax.tabular_game(initial=[1, 0], horizon=None, transition=transition, reward=np.zeros((2, 2)))
    policy = np.array([[[[1, 1e-15], [1, 3e-15]]]])
    np.testing.assert_allclose(mfjax.flow(game, policy)[0, 0], [0.75, 0.25], rtol=1e-5)


class Listed(mfjax.Game):
    """Too many states to be solved directly."""

    horizon = None
    successors: np.ndarray = array(default=None)
    odds: np.ndarray = array(default=None)
    rewards: np.ndarray = array(default=None)
    num_states, num_actions = 320, 2

    def outcomes(self, t, population, state, action, field):
        return self.successors[state, action].astype(int), self.odds[state, action]

    def reward(self, t, population, state, action, field):
        return self.rewards[state, action] - 100 * field.mu[0, state]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "cycles", "slow", "islands", "rare bridges"])
def test_large_chains_match_brute_force(kind, float64):
    random, here = np.random.default_rng(0), np.arange(320)[:, None, None]
    anywhere, odds = random.integers(320, size=(320, 2, 2)), random.dirichlet(np.ones(2), (320, 2))
    successors = {
        "random": anywhere,
        "cycles": 0 * anywhere + (here * 7 + 1) % 300,
        "slow": np.clip(here + 0 * anywhere + np.array([-1, 1]), 0, 319),
        "islands": here // 100 * 100 + anywhere % 20,
        "rare bridges": np.where(np.arange(2)[:, None], anywhere % 250, here // 160 * 160 + anywhere % 160),
    }[kind]
    odds = 0.48 + 0.04 * odds if kind == "slow" else odds
    policy = random.dirichlet(np.ones(2), 320) * [1, 1e-17 if kind == "rare bridges" else 1]
    policy /= policy.sum(1, keepdims=True)
    rewards, transition = random.normal(size=(320, 2)), np.zeros((320, 2, 320))
    np.add.at(transition, (here, np.arange(2)[:, None], successors), odds)
    game = Listed(discount=0.99, successors=successors, odds=odds, rewards=rewards)
    mu = brute.limit(brute.under(policy, transition)).mean(0)
    gap = brute.exploitability(mu, policy, transition, rewards - 100 * mu[:, None], 0.99)
    np.testing.assert_allclose(mfjax.flow(game, policy[None, None])[0, 0], mu, atol=1e-9)
    assert mfjax.exploitability(game, policy[None, None]) == pytest.approx(gap, rel=1e-6)


def epidemic(infection, recovery, relapse, first):
    def transition(numbers, t, mu):
        risk, recovery, relapse = numbers[0] * mu[1], numbers[1], numbers[2]
        return jnp.array([[1 - risk, risk, 0], [0, 1 - recovery, recovery], [relapse, 0, 1 - relapse]])[
            :, None
        ]

    rule = jax.tree_util.Partial(transition, np.array([infection, recovery, relapse]))
    return mfjax.tabular_game(
        initial=[1 - first, first, 0], horizon=None, transition=rule, reward=np.zeros((3, 1))
    )


@pytest.mark.parametrize(
    "numbers",
    [
        (0.5, 0.2, 0, 1e-9),
        (0.02, 0.01, 0, 1e-3),
        (0.5, 0.2, 0.01, 0.1),
        (0.21, 0.2, 0.5, 0.5),
        (0.1, 0.2, 1, 0.5),
    ],
)
def test_a_crowd_that_changes_its_transitions_ends_where_plain_steps_do(numbers):
    infection, recovery, relapse, first = numbers
    well, ill, immune = 1 - first, first, 0
    for _ in range(30_000):
        caught, cured, lapsed = infection * ill * well, recovery * ill, relapse * immune
        well, ill, immune = well - caught + lapsed, ill + caught - cured, immune + cured - lapsed
    law = mfjax.flow(epidemic(*numbers), np.ones((1, 1, 3, 1)))[0, 0]
    np.testing.assert_allclose(law, [well, ill, immune], atol=1e-4)


def test_a_policy_without_a_stationary_law_is_flagged():
    def flee(t, mu):
        return jnp.tile(jnp.where(mu[0] > 0.4, jnp.array([0.0, 1]), jnp.array([1.0, 0])), (2, 1, 1))

    game = mfjax.tabular_game(initial=[1, 0], horizon=None, transition=flee, reward=np.zeros((2, 1)))
    with pytest.warns(UserWarning, match="no stationary law"):
        mfjax.flow(game, np.ones((1, 1, 2, 1)))


def test_a_kernel_that_reads_nothing_is_built_once():
    assert rules.fixed_kernel(mfjax.make("four_rooms")) is not None
    assert rules.fixed_kernel(mfjax.make("sis")) is None


@pytest.mark.slow
def test_the_classical_updates_match_numpy():
    model = monotone(0, 0.95)
    scores, states = np.zeros((20, 4)), np.arange(20)
    for _ in range(5):
        policy = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        rewards = model.rewards(model.law(policy))
        scores += 0.3 * (
            rewards + 0.95 * model.transition @ brute.policy_value(policy, model.transition, rewards, 0.95)
        )
    result = mfjax.train(mfjax.OMD(model.game, iterations=5, learning_rate=0.3), KEY)
    np.testing.assert_allclose(result.policy[0, 0], jax.nn.softmax(scores), atol=1e-4)
    assert result.flow.shape == (1, 1, 20)

    rewards = model.rewards(model.law(np.full((20, 4), 0.25)))
    best = (rewards + 0.95 * model.transition @ brute.best_value(model.transition, rewards, 0.95)).argmax(1)
    assert np.all(
        mfjax.train(mfjax.FixedPoint(model.game, iterations=1), KEY).policy[0, 0, states, best] == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", [mfjax.PolicyIteration, mfjax.BoltzmannIteration])
def test_soft_responses_match_numpy(solver):
    model, uniform = monotone(0, 0.95), np.full((20, 4), 0.25)
    problem = model.transition, model.rewards(model.law(uniform)), 0.95
    value = (
        brute.policy_value(uniform, *problem)
        if solver is mfjax.PolicyIteration
        else brute.best_value(*problem)
    )
    policy = mfjax.train(solver(model.game, iterations=1, temperature=0.3), KEY).policy[0, 0]
    np.testing.assert_allclose(
        policy, jax.nn.softmax((problem[1] + 0.95 * problem[0] @ value) / 0.3), atol=1e-4
    )


@pytest.mark.slow
def test_forbidden_actions_do_not_swamp_the_values_of_a_policy():
    config = mfjax.OMD(mfjax.make("aiyagari", assets=30), iterations=300, learning_rate=0.3)
    assert mfjax.train(config, KEY).metrics["exploitability"][-1] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.99, 1.0])
@pytest.mark.parametrize(
    ("solver", "settings", "share"),
    [
        (mfjax.OMD, {"learning_rate": 1.0}, 0.02),
        (mfjax.MunchausenOMD, {"tau": 1.0}, 0.02),
        (mfjax.FictitiousPlay, {}, 0.05),
        (mfjax.FixedPoint, {"damping": 0.98}, 0.1),
        (mfjax.PriorDescent, {}, 0.2),
        (mfjax.Extragradient, {}, 1e-3),
        (mfjax.ExploitabilityDescent, {}, 0.05),
    ],
)
def test_each_exact_solver_makes_progress(solver, settings, share, discount):
    result = mfjax.train(solver(monotone(0, discount).game, iterations=200, **settings), KEY)
    first, last = result.metrics["exploitability"][np.array([0, -1])]
    assert last < share * first


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3, 7])
def test_the_derivative_of_exploitability_matches_differences(seed, float64):
    model, _ = tangled(seed, 0.9)
    logits, change = np.random.default_rng(seed).normal(size=(2, 1, 1, 6, 2))

    def at(step):
        return jax.nn.softmax(logits + step * change)

    slope = jax.grad(lambda step: mfjax.exploitability(model.game, at(step)))(0.0)
    difference = (model.exploitability(at(1e-6)) - model.exploitability(at(-1e-6))) / 2e-6
    assert slope == pytest.approx(difference, rel=1e-4, abs=1e-7)


@pytest.mark.slow
def test_a_logit_equilibrium_solves_its_equations_and_has_their_derivative(float64):
    game = mfjax.make("sis", horizon=None, discount=0.9)

    def infected(cost):
        priced = game.replace(distancing_cost=cost)
        return mfjax.flow(priced, mfjax.logit_equilibrium(priced, 0.2))[0, 0, 1]

    def in_numpy(cost):
        ill, value = 0.5, np.zeros(2)
        for _ in range(3000):
            risk = np.array([[0.81 * ill, 0], [0.7, 0.7]])
            q = -np.arange(2)[:, None] - cost * np.arange(2) + 0.9 * (value[0] + risk * (value[1] - value[0]))
            value = 0.2 * np.logaddexp(*(q.T / 0.2))
            ill += 0.2 * (np.array([1 - ill, ill]) @ (np.exp((q - value[:, None]) / 0.2) * risk).sum(1) - ill)
        return ill

    level, slope = jax.value_and_grad(infected)(0.5)
    assert level == pytest.approx(in_numpy(0.5), rel=1e-6)
    assert slope == pytest.approx((in_numpy(0.5001) - in_numpy(0.4999)) / 2e-4, rel=1e-4)


@pytest.mark.parametrize(
    "solver", [mfjax.MFOMO, mfjax.OccupationMeasureInclusion, mfjax.SocialOptimum, mfjax.SafePlanner]
)
def test_a_solver_that_needs_a_horizon_says_so(solver):
    with pytest.raises(ValueError, match="needs a finite horizon"):
        solver(mfjax.make("sis", horizon=None))


def test_impossible_input_is_named():
    tables = {"initial": [1.0], "transition": np.ones((1, 1, 1)), "reward": np.zeros((1, 1))}
    with pytest.raises(ValueError, match="cannot have a terminal_reward"):
        mfjax.tabular_game(horizon=None, terminal_reward=[1.0], **tables)
    with pytest.raises(ValueError, match="must be stationary"):
        mfjax.InteriorPoint(mfjax.tabular_game(horizon=2, **tables))
    with pytest.raises(ValueError, match="`before` must be a stationary game"):
        mfjax.transition(*[mfjax.tabular_game(horizon=2, **tables)] * 2, horizon=3)
    with pytest.raises(ValueError, match="probabilities sum to 2"):
        mfjax.check(mfjax.tabular_game(horizon=None, **tables | {"transition": np.full((1, 1, 1), 2)}))
