"""Games that no peer has, against independent calculations."""

import jax
import numpy as np
import pytest
from scipy.stats import norm

import mfjax
from tests.helpers import KEY, brute_force, random_policy, riccati

MAZE = """
    #######
    #S..#G#
    #.#...#
    #S..#.#
    #######
"""


def test_congestion_matches_brute_force(float64):
    rows, moves = MAZE.split(), [(0, -1), (-1, 0), (0, 0), (1, 0), (0, 1)]
    cells = [(x, y) for y in range(5) for x in range(7)]

    def open_moves(x, y):
        steps = {(0, 0)} if rows[y][x] == "#" else {(i, j) for i, j in moves if rows[y + j][x + i] != "#"}
        return {moves.index((i, j)): (x + i, y + j) for i, j in steps}

    matrix = np.zeros((35, 5, 35))
    for state, cell in enumerate(cells):
        for action, after in open_moves(*cell).items():
            matrix[state, action, cells.index(after)] += 0.6
            for end in open_moves(*after).values():
                matrix[state, action, cells.index(end)] += 0.4 / len(open_moves(*after))
    distance = np.array([abs(x - 5) + abs(y - 1) for x, y in cells])

    def reward(t, mu):
        return (-0.7 * distance - 0.5 * np.log(mu + 1e-25))[:, None] - 3 * np.outer(mu, [1, 1, 0, 1, 1])

    game = mfjax.make(
        "congestion", maze=MAZE, horizon=9, noise=0.4, attraction=0.7, aversion=0.5, congestion=3
    )
    policy, start = random_policy(game), np.isin(np.arange(35), [8, 22]) / 2
    flow, gain = brute_force(start, policy[0], lambda *_: matrix, reward, legal=matrix.any(-1))
    np.testing.assert_allclose(mfjax.flow(game, policy)[0], flow, atol=1e-14)
    assert mfjax.exploitability(game, policy) == pytest.approx(gain, rel=1e-10)


def test_a_maze_may_be_typed_untidily():
    untidy = "\r\n\r\n".join(f"\t{row.lower().replace('.', ' ')}  " for row in MAZE.split())
    clean, typed = (mfjax.make("congestion", maze=text) for text in (MAZE, untidy))
    np.testing.assert_array_equal(typed.walls(), clean.walls())
    np.testing.assert_array_equal(typed.initial_distribution(), clean.initial_distribution())


@pytest.mark.parametrize("seed", range(3))
def test_generated_mazes_are_connected(seed):
    game = mfjax.make("congestion", maze=mfjax.generate_maze(rooms=5, width=1, seed=seed))
    reached = np.flatnonzero(game.initial_distribution())
    for _ in range(60):
        reached = np.unique(game.targets()[:, reached])
    np.testing.assert_array_equal(reached, np.flatnonzero(~game.walls()))


@pytest.mark.slow
def test_linear_quadratic_agrees_with_riccati():
    # Controls are whole numbers, so they can be 1/2 off; the rounded noise has variance 13/12 σ², not σ².
    x = np.arange(101)
    start = norm.pdf(x, 50, 10) / norm.pdf(x, 50, 10).sum()
    game = mfjax.make(
        "linear_quadratic", size=101, max_action=30, initial=start, volatility=3, cross_weight=0.2
    )
    result = mfjax.solve(game)
    gains, variances, value = riccati(game.replace(volatility=3 * (13 / 12) ** 0.5), variance=100)
    np.testing.assert_allclose(result.flow[0] @ x, 50, atol=0.01)
    np.testing.assert_allclose(result.flow[0] @ (x - 50) ** 2, variances, rtol=0.04)
    assert mfjax.value(game, result.policy)[0] == pytest.approx(value, rel=0.015)
    controls = result.policy[0, :, 42:59] @ np.arange(-30, 31)
    np.testing.assert_allclose(controls, np.outer(gains, 50 - x[42:59]), atol=0.55)


@pytest.mark.slow
def test_dmomd_finds_the_riccati_solution_from_a_simulator():
    game = mfjax.make("continuous_linear_quadratic")
    result = mfjax.train(mfjax.DMOMD(game, iterations=1000, alpha=0.99, particles=1000, eval_every=1000), KEY)
    flow = mfjax.play(game, result.policy, KEY, agents=100_000).flow
    np.testing.assert_allclose(flow.mean, 1, rtol=0.05)
    np.testing.assert_allclose(flow.variance, riccati(game, variance=1)[1], rtol=0.08)  # Half the usual run.
    first, last = result.metrics["approximate_exploitability"]
    assert abs(last) < first / 30
    assert np.all(result.metrics["standard_error"] > 0)


def test_flock_statistics_are_kernel_means():
    game = mfjax.make("flocking", cells=4, radius=0.15)
    run = mfjax.play(game, Coast(), KEY, agents=50)
    position, velocity = (np.asarray(column[0, 3]) for column in run.states)
    offsets = (np.floor(position * 4) - [1, 2]) / 4
    weights = np.exp(np.cos(2 * np.pi * offsets).sum(1) / (2 * np.pi * 0.15) ** 2)
    np.testing.assert_allclose(run.flow.velocity[3, 2, 1], weights @ velocity / weights.sum(), atol=1e-5)
    np.testing.assert_allclose(run.flow.density.mean((1, 2)), 1, rtol=1e-5)


class Coast(mfjax.Policy):
    def probabilities(self, game, t, population, state):
        return jax.nn.one_hot(4, 9)


@pytest.mark.slow
def test_routing_on_a_users_network_splits_by_wardrop(quick_compilation):
    # Two roads with times 1 + 2u and 2: half take each, and the trip takes 2.
    links = [("home", "bridge"), ("bridge", "work"), ("home", "work")]
    game = mfjax.make(
        "routing",
        links=links,
        free_time=[0.9, 0.1, 2],
        slope=[2, 0, 0],
        trips=[("home", "work")],
        dt=0.1,
        horizon=35,
    )
    result = mfjax.solve(game, iterations=300)
    assert result.converged
    assert 0.5 <= result.flow[0, 1].reshape(game.layout)[0].sum() <= 0.55
    assert mfjax.value(game, result.policy)[0] == pytest.approx(-2, abs=1e-3)


def test_tabular_game_with_every_option_matches_brute_force(float64):
    random = np.random.default_rng(1)
    start, base, table = (
        random.dirichlet(np.ones(4)),
        random.dirichlet(np.ones(4), (4, 3)),
        random.normal(size=(4, 3)),
    )
    legal = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 1], [1, 0, 1]], bool)
    rules = {
        "transition": lambda t, mu: (base + t * mu) / (1 + t) * legal[..., None],
        "reward": lambda t, mu: table * (1 + t) - 5 * mu[:, None],
    }
    game = mfjax.tabular_game(
        initial=start, horizon=5, terminal_reward=lambda mu: mu**2, legal=legal, discount=0.8, **rules
    )
    policy = random_policy(game)
    flow, gain = brute_force(start, policy[0], *rules.values(), lambda mu: mu**2, legal, discount=0.8)
    np.testing.assert_allclose(mfjax.flow(game, policy)[0], flow, atol=1e-14)
    assert mfjax.exploitability(game, policy) == pytest.approx(gain, rel=1e-10)


def test_exploitability_by_hand_weights_by_the_initial_distribution():
    # The uniform policy loses 1/2 in state 0 and 2 in state 1.
    stay = np.stack([np.eye(2)] * 2, 1)
    game = mfjax.tabular_game(initial=[0.8, 0.2], horizon=1, transition=stay, reward=[[1, 0], [0, 4]])
    assert mfjax.exploitability(game, mfjax.uniform_policy(game)) == pytest.approx(0.8 * 0.5 + 0.2 * 2)


def test_tabular_game_can_read_the_joint_law():
    # Action 0 costs its share and action 1 costs 1/4, so a quarter take action 0.
    def reward(t, law):
        return -jax.numpy.array([[law[0, 0], 0.25]])

    game = mfjax.tabular_game(
        initial=[1], horizon=1, transition=np.ones((1, 2, 1)), reward=reward, joint=True
    )
    np.testing.assert_allclose(mfjax.solve(game).policy.ravel(), [0.25, 0.75], atol=1e-4)
