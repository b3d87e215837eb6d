"""MFAX's three games, against its own numbers and against their equations in NumPy."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.models import Game, MeanField

pytestmark = pytest.mark.usefixtures("quick_compilation")

CASES = json.loads((Path(__file__).parents[1] / "reference" / "mfax.json").read_text())["cases"]
PEER = dict(zip(("linear_quadratic_mfax", "beach_bar_mfax", "krusell_smith"), CASES, strict=True))


@pytest.mark.parametrize("name", PEER)
def test_flows_returns_and_foresight_match_the_peer(name, float64):
    game, case = mfjax.make(name), PEER[name]
    uniform = mfjax.uniform_policy(game)
    levels = game.at(np.arange(1000)).wealth if name == "krusell_smith" else np.arange(game.size)
    see = jax.jit(jax.vmap(lambda game, t, mu: game.before(t).view(mu[None]), (None, 0, 0)))
    for peer in case["paths"]:
        path = game.path(*peer["noise"].values())
        flow = np.asarray(mfjax.flow(game, uniform, common=path))[0, case["times"]]
        mean = flow @ np.asarray(levels)
        found = {
            "mean": mean,
            "std": np.sqrt(flow @ np.square(levels) - mean**2),
            "sum_mu_squared": np.sum(flow**2, 1),
            "policy_return": mfjax.value(game, uniform, common=path),
            "exploitability": mfjax.exploitability(game, uniform, common=path),
        }
        if name == "krusell_smith":
            views = see(game.along(path), np.array(case["times"]), flow)
            found["interest_rate"], found["wage"] = views.T
        for quantity, value in found.items():
            np.testing.assert_allclose(value, peer[quantity], rtol=1e-8, err_msg=quantity)


@pytest.mark.slow
def test_unbiased_exploitabilities_match(float64):
    key = "not_from_peer_adapted_best_response"
    cases = [(mfjax.make("linear_quadratic_mfax"), CASES[0][key][0])]
    cases += [(mfjax.make("beach_bar_mfax", bar=peer["bar"]), peer) for peer in CASES[1][key][::2]]
    for game, peer in cases:
        found = float(mfjax.exploitability(game, mfjax.uniform_policy(game)))
        assert found == pytest.approx(peer["exploitability"], rel=1e-8)


def linear_quadratic(mu, t, sign, size, horizon, sigma, rho, c_action, q, kappa, c_term):
    """Transitions [S, A, S], and a function from the next law to the rewards [S, A]."""
    x, a, k = np.ix_(np.arange(size), np.arange(-3, 4), np.arange(-3, 4))
    gust = sign * (-10 if t < 8 else 10 if t > 20 else 0)
    y = np.floor(np.clip(x + a + sigma * rho * gust, 0, size - 1))
    landings = np.clip(np.round(y + sigma * np.sqrt(1 - rho**2) * k), 0, size - 1).astype(int)
    chances = np.exp(-(k.ravel() ** 2) / 2)

    def rewards(later):
        gap, move = later @ np.arange(size) - x[..., 0], a[..., 0]
        running = -c_action * move**2 + q * move * gap - kappa / 2 * gap**2
        return running if t < horizon - 1 else -c_term / 2 * gap**2

    return chances @ np.eye(size)[landings] / chances.sum(), rewards


def beach_bar(mu, t, noise, size, horizon):
    (bar, stays_open), (x, a, k) = noise, np.ix_(np.arange(size), np.arange(-5, 6), np.arange(-2, 3))
    low, high = np.where(x < bar, 0, bar + 1), np.where(x < bar, bar - 1, size - 1)
    landings = np.clip(np.clip(x + a, low, high) + k, low, high)
    now, later = (stays_open or time < horizon // 2 for time in (t, t + 1))
    rewards = -(now * abs(x - bar)) - size * (abs(x - bar) == 1) * (1 - later) - abs(a) / size
    return [0.05, 0.1, 0.7, 0.1, 0.05] @ np.eye(size)[landings], lambda _: rewards[..., 0]


def economy(mu, t, shocks, horizon, wealths, incomes, shares, max_wealth, min_income, alpha, sigma, rho, nu):
    def grid(low, high, size):
        pivot = max(low, 0.25)
        return np.geomspace(low + pivot, high + pivot, size) - pivot

    wealth, income = grid(0, max_wealth, wealths), grid(min_income, 2, incomes)
    k, y = np.repeat(wealth, incomes), np.tile(income, wealths)
    level = np.exp(sum(rho ** (t - 1 - s) * nu * shocks[s] for s in range(t)))
    rate = alpha * level * (mu @ y / (mu @ k + 1e-6)) ** (1 - alpha)
    cash = ((1 + rate) * k + (1 - alpha) * level * (mu @ k / (mu @ y + 1e-6)) ** alpha * y)[:, None]
    share = (np.arange(shares) + 0.5) / shares
    saved = np.stack([np.interp((1 - share) * cash, wealth, unit) for unit in np.eye(wealths)], -1)
    steps = np.clip(np.arange(incomes)[:, None] + [-1, 0, 1], 0, incomes - 1)
    earned = np.tile([0.1, 0.8, 0.1] @ np.eye(incomes)[steps], (wealths, 1))
    eaten = cash * (share if t < horizon - 1 else 1)
    moves = np.einsum("xak,xy->xaky", saved, earned).reshape(len(k), shares, -1)
    return moves, lambda _: eaten ** (1 - sigma) / (1 - sigma)


COSTS = {"size": 24, "horizon": 23, "c_action": 0.3, "q": 0.4, "kappa": 0.8, "c_term": 2.0}
ECONOMY = {"horizon": 7, "wealths": 12, "incomes": 3, "shares": 5, "max_wealth": 3.0, "min_income": 0.4}
OTHERS = [
    ("linear_quadratic_mfax", linear_quadratic, (-1,), COSTS | {"sigma": 0.7, "rho": -0.33}),
    ("linear_quadratic_mfax", linear_quadratic, (1,), COSTS | {"sigma": 0.5, "rho": 0.0}),  # Exact halves.
    ("linear_quadratic_mfax", linear_quadratic, (1,), COSTS | {"sigma": 1.0, "rho": 0.3}),  # A whole wind.
    ("beach_bar_mfax", beach_bar, (4, False), {"size": 18, "horizon": 7}),
    (
        "krusell_smith",
        economy,
        (np.sin(np.arange(7) + 1),),
        ECONOMY | {"alpha": 0.3, "sigma": 1.5, "rho": 0.6, "nu": 0.2},
    ),
]


@pytest.mark.parametrize(("name", "equations", "noise", "parameters"), OTHERS)
def test_other_parameters_follow_the_equations_in_float32(name, equations, noise, parameters):
    game = mfjax.make(name, **parameters)
    path, shape = game.path(*noise), (game.horizon, game.num_states)
    policy = np.random.default_rng(0).dirichlet(np.ones(game.num_actions), shape)
    flow = np.asarray(mfjax.flow(game, policy[None], common=path))[0]
    mu, value = np.ones(game.num_states), 0.0
    if name == "beach_bar_mfax":
        mu[noise[0]] = 0
    mu /= mu.sum()
    for t, pi in enumerate(policy):
        moves, rewards = equations(mu, t, noise if len(noise) > 1 else noise[0], **parameters)
        joint = mu[:, None] * pi
        mu = np.einsum("xa,xay->y", joint, moves)
        value += game.discount**t * np.sum(joint * rewards(mu))
        np.testing.assert_allclose(flow[t + 1], mu, atol=3e-6)
    assert mfjax.value(game, policy[None], common=path) == pytest.approx(value, rel=2e-5)


@pytest.mark.parametrize(("name", "_", "noise", "parameters"), OTHERS[2:])
def test_fast_kernels_agree_with_the_outcomes_that_agents_sample(name, _, noise, parameters):
    game = mfjax.make(name, **parameters)
    game = game.along(game.path(*noise)).during(3)
    joint = np.random.default_rng(0).dirichlet(np.ones(game.num_actions * game.num_states))
    joint = jnp.asarray(joint).reshape(1, game.num_actions, -1)

    def both_ways(kernel):
        built = kernel(game, jnp.array(3), MeanField(joint.sum(1), joint.swapaxes(1, 2)))
        return jnp.concatenate([built.push(joint), built.pull(joint[:, 0])], None)

    fast, general = jax.jit(lambda: (both_ways(type(game).kernel), both_ways(Game.kernel)))()
    np.testing.assert_allclose(fast, general, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "_", "noise", "parameters"), OTHERS[2:])
def test_sampled_agents_follow_the_flow_along_a_path(name, _, noise, parameters):
    game = mfjax.make(name, **parameters)
    path, uniform = game.path(*noise), mfjax.uniform_policy(game)
    crowd = mfjax.play(game, uniform, jax.random.key(0), agents=40_000, common=path)
    np.testing.assert_allclose(crowd.flow, mfjax.flow(game, uniform, common=path), atol=0.012)


def test_the_beach_draws_each_bar_and_tosses_one_coin():
    game = mfjax.make("beach_bar_mfax", size=9, horizon=5)
    drawn = {tuple(path) for path in game.common.paths(jax.random.key(0), 200, 5).tolist()}
    assert drawn == {tuple(game.path(bar, stays).tolist()) for bar in range(2, 7) for stays in (False, True)}
    view = game.along(game.path(3, False)).before(2).view(jnp.eye(9)[6:7])
    np.testing.assert_allclose(view, [1 - 6 / 9, 0, 1 - 3 / 9], atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mfjax.make("linear_quadratic_mfax").path(0), "sign must be"),
        (lambda: mfjax.make("linear_quadratic_mfax", horizon=None), "horizon must be"),
        (lambda: mfjax.make("beach_bar_mfax").path(24, True), "from 25 to 75"),
        (lambda: mfjax.make("beach_bar_mfax", bar=100), "from 1 to 99"),
        (lambda: mfjax.make("beach_bar_mfax", slip_chances=[0.5, 0.5]), r"2K \+ 1"),
        (lambda: mfjax.make("krusell_smith").path([0.0]), "innovations must have shape"),
        (lambda: mfjax.make("krusell_smith", max_income=0.05), "below max_income"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
