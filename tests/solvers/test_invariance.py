"""`solve` gives the same answer however a game is written down, and is right whenever it says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import mfjax
from tests.helpers import KEY, brute_force

STATES, ACTIONS, HORIZON = 5, 4, 8
pytestmark = pytest.mark.usefixtures("quick_compilation")
SWITCH = np.stack([np.eye(2), 1 - np.eye(2)], 1)


def congested(base, aversion, t, mu):
    return base - aversion * mu[:, None]


def generated(seed):
    """A game with one equilibrium flow, in which some actions are not legal."""
    random = np.random.default_rng(seed)
    legal = random.random((STATES, ACTIONS)) < random.uniform(0.3, 0.8)
    legal[:, 0] = legal[0, :2] = True
    return {
        "initial": random.dirichlet(np.ones(STATES)),
        "transition": random.dirichlet(np.full(STATES, 0.3), (STATES, ACTIONS)),
        "base": random.uniform(size=(STATES, ACTIONS)),
        "aversion": random.uniform(1, 5),
        "legal": legal,
    }


def built(base, aversion, **tables):
    return mfjax.tabular_game(horizon=HORIZON, reward=Partial(congested, base, aversion), **tables)


def truth(policy, initial, transition, base, aversion, legal):
    policy = np.asarray(policy[0], float)
    policy /= policy.sum(-1, keepdims=True)
    reward = Partial(congested, base, aversion)
    return brute_force(initial, policy, lambda *_: transition, reward, legal=legal)[1]


def rewritten(tables, constant=0.0, scale=1.0, penalty=None):
    base, legal = tables["base"], tables["legal"]
    if penalty is not None:
        base, legal = np.where(legal, base, base - penalty), np.ones_like(legal)
    return tables | {"base": scale * base + constant, "aversion": scale * tables["aversion"], "legal": legal}


@pytest.mark.parametrize(
    "change",
    [
        {"constant": 30},
        {"constant": -1e5},
        {"scale": 1e-8},
        {"scale": 1e8},
        {"penalty": 50},
        {"penalty": 1e3},
        {"penalty": 1e9},
        {"penalty": np.inf},
        {"penalty": 1e9, "constant": 1e4},
    ],
    ids=str,
)
def test_constants_scales_and_penalties_change_nothing(change):
    for seed in range(6):
        tables = generated(seed)
        plain, result = mfjax.solve(built(**tables)), mfjax.solve(built(**rewritten(tables, **change)))
        assert plain.converged
        assert result.converged
        np.testing.assert_allclose(result.flow, plain.flow, atol=3e-3)
        true, stake = truth(result.policy, **tables), float(plain.metrics["exploitability"][0])
        assert true <= 1e-4 * stake
        reported = result.metrics["exploitability"][-1] / change.get("scale", 1)
        assert reported == pytest.approx(true, abs=1e-5 * stake)


def test_the_order_of_states_and_actions_changes_nothing():
    for seed in range(6):
        tables, random = generated(seed), np.random.default_rng(seed)
        x, a = random.permutation(STATES), random.permutation(ACTIONS)
        shuffled = tables | {name: tables[name][np.ix_(x, a)] for name in ("base", "legal")}
        shuffled |= {"initial": tables["initial"][x], "transition": tables["transition"][np.ix_(x, a, x)]}
        plain, result = mfjax.solve(built(**tables)), mfjax.solve(built(**shuffled))
        assert result.converged
        np.testing.assert_allclose(result.flow, plain.flow[..., x], atol=3e-3)


def test_in_a_compiled_run_a_constant_that_float32_cannot_carry_is_named():
    tables = generated(0)
    result = mfjax.train(mfjax.Extragradient(built(**rewritten(tables, constant=1e5))), KEY)
    assert not result.converged
    assert "large constant" in result.verdict


def test_exploitability_is_right_beside_a_large_constant():
    tables = generated(1)
    policy = mfjax.train(mfjax.Extragradient(built(**tables), 10), KEY).policy
    found = mfjax.exploitability(built(**rewritten(tables, constant=1e6)), policy)
    assert found == pytest.approx(truth(policy, **tables), rel=1e-4)


@pytest.mark.parametrize("as_function", [False, True])
def test_arrays_that_float32_has_already_read_keep_their_digits(as_function):
    rewards = 1e6 + np.array([[0, 0.01], [0.02, 0]])
    reward = (lambda t, mu: rewards + 0 * mu[:, None]) if as_function else rewards
    game = mfjax.tabular_game(initial=[0.5, 0.5], horizon=1, transition=SWITCH, reward=reward)
    value, policy = jax.jit(lambda policy: mfjax.value(game, policy)), mfjax.uniform_policy(game)
    assert value(policy)[0] == 1e6
    assert mfjax.exploitability(game, policy) == pytest.approx(0.0075)


def test_a_constant_does_not_build_up_over_a_long_horizon():
    base, start = 10 - np.array([[0, 0.1], [0, 0.1]]), np.array([0.9, 0.1])
    game = mfjax.tabular_game(
        initial=start, horizon=1000, transition=SWITCH, reward=Partial(congested, base, 1.0)
    )
    result = mfjax.train(mfjax.Extragradient(game, 200), KEY)
    true = truth(result.policy, start, SWITCH, base, 1.0, True)
    assert abs(result.metrics["exploitability"][-1] - true) <= min(result.metrics["rounding"][-1], 5e-3)


@pytest.mark.slow
def test_digits_that_a_rule_loses_inside_itself_are_noticed():
    def reward(base, aversion, t, mu):
        return jnp.exp(congested(base, aversion, t, mu) / 1e5) * 1e5 - 1e5

    tables = generated(0)
    game = built(**tables).replace(rewards=Partial(reward, tables["base"], tables["aversion"]))
    result = mfjax.solve(game)
    assert result.converged
    assert truth(result.policy, **tables) < 2e-4


def test_a_rule_that_draws_at_random_is_scored_with_the_same_draws():
    def reward(t, mu):
        return jax.random.uniform(KEY, (2, 2)) - mu[:, None]

    result = mfjax.solve(mfjax.tabular_game(initial=[0.9, 0.1], horizon=4, transition=SWITCH, reward=reward))
    assert result.converged
    assert truth(result.policy, [0.9, 0.1], SWITCH, np.asarray(reward(0, np.zeros(2))), 1.0, True) < 1e-4


def test_a_tighter_tolerance_is_met_or_refused_and_never_does_worse():
    tables = generated(2)
    game, stake = built(**tables), truth(mfjax.uniform_policy(built(**tables)), **tables)
    usual = truth(mfjax.solve(game).policy, **tables)
    met = mfjax.solve(game, tolerance=1e-7)
    assert met.converged
    assert truth(met.policy, **tables) <= min(1e-7 * stake, 1.01 * usual)
    with pytest.warns(UserWarning, match="too coarse"):
        refused = mfjax.solve(game, tolerance=1e-13)
    assert not refused.converged
    assert truth(refused.policy, **tables) <= 1.01 * usual


@pytest.mark.parametrize("rewards", [[1, 0, -1e9], [1, -np.inf, 0], [1, 1, 1], [1, 1, -1e9]])
def test_one_decision(rewards):
    game = mfjax.tabular_game(initial=[1.0], horizon=1, transition=np.ones((1, 3, 1)), reward=[rewards])
    result = mfjax.solve(game)
    assert result.converged
    assert mfjax.value(game, result.policy)[0] == pytest.approx(1, abs=1e-6)


def test_a_rule_may_return_a_numpy_array():
    rules = {"reward": lambda t, mu: np.zeros((2, 2)), "terminal_reward": lambda mu: np.array([0.0, 1])}
    result = mfjax.solve(mfjax.tabular_game(initial=[0.9, 0.1], horizon=1, transition=SWITCH, **rules))
    np.testing.assert_allclose(result.flow[0, -1], [0, 1], atol=1e-6)


def purchases(taste, dearest, penalty, t, law):
    amounts = jnp.arange(ACTIONS)
    price = 0.2 + jnp.sum(law * amounts)
    return jnp.where(price <= dearest[t], taste * jnp.log1p(amounts) - 0.3 * price * amounts, -penalty)


@pytest.mark.parametrize("penalty", [20.0, 1e6, np.inf])
def test_a_budget_that_depends_on_the_price(penalty):
    """Budgets are set so that, at the prices of a game with fixed limits, they give those limits."""
    for seed in range(6):
        tables, random = generated(seed), np.random.default_rng(seed)
        taste, shape = random.uniform(0.3, 2, (STATES, 1)), (STATES, ACTIONS)
        affordable = np.arange(ACTIONS) <= random.integers(ACTIONS, size=(STATES, 1))
        shared = {
            "initial": tables["initial"],
            "transition": tables["transition"][:, [0] * ACTIONS],  # So that one price clears the market.
            "horizon": HORIZON,
            "joint": True,
        }
        free = Partial(purchases, taste, np.full((HORIZON, *shape), 1e9), penalty)
        fixed = mfjax.solve(mfjax.tabular_game(reward=free, legal=affordable, **shared))
        law = np.asarray(fixed.flow[0, :-1, :, None] * fixed.policy[0])
        margins = -np.sort(np.where(affordable, -1, 1) * random.uniform(0.02, 0.5, shape))
        dearest = (0.2 + law.sum(1) @ np.arange(ACTIONS))[:, None, None] * (1 + margins)
        dearest[..., 0] = 1e9
        budget = Partial(purchases, taste, dearest, penalty)
        result = mfjax.solve(mfjax.tabular_game(reward=budget, legal=np.ones(shape), **shared))
        assert result.converged
        np.testing.assert_allclose(result.flow[0, :-1, :, None] * result.policy[0], law, atol=3e-3)


def test_high_stakes_in_some_states_are_not_taken_for_penalties():
    tables = generated(3) | {"legal": np.ones((STATES, ACTIONS), bool)}
    apart = np.arange(STATES) < 2
    transition = tables["transition"] * (apart[:, None, None] == apart) + 1e-3 * np.eye(STATES)[:, None]
    scale = np.where(apart, 1e3, 1)[:, None]
    tables |= {"transition": transition / transition.sum(-1, keepdims=True)}
    tables |= {"base": scale * tables["base"], "aversion": scale * tables["aversion"]}
    result = mfjax.solve(built(**tables))
    assert result.converged
    assert truth(result.policy, **tables) <= 1e-4 * truth(mfjax.uniform_policy(built(**tables)), **tables)


def test_a_regularised_equilibrium_treats_a_penalty_as_a_ban():
    tables = generated(4)
    banned = mfjax.logit_equilibrium(built(**tables), 0.1)
    for penalty in (1e6, np.inf):
        found = mfjax.logit_equilibrium(built(**rewritten(tables, penalty=penalty)), 0.1)
        np.testing.assert_allclose(found, banned, atol=3e-3)


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_mfomo_improves_at_any_scale(scale):
    found = jax.device_get(
        mfjax.train(mfjax.MFOMO(built(**rewritten(generated(0), scale=scale))), KEY).metrics
    )
    assert found["exploitability"][-1] == found["exploitability"].min() < 0.3 * found["exploitability"][0]
