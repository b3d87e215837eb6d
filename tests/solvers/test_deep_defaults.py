"""What the defaults add to the paper's methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.meanfield.sampling import roll_out
from mfjax.models import MeanField
from mfjax.parts.floor import floored
from tests.helpers import KEY
from tests.solvers.test_deep import TINY

SMALL = {"samples": 512, "batch_size": 128, "updates": 4, "network": mfjax.MLP((16,))}


@pytest.mark.parametrize(
    ("solver", "settings", "undamped", "within"),
    [
        (mfjax.DMOMD, {"iterations": 1000}, {"optimism": 0.0, "anchor_pull": 0.0}, 0.01),
        (
            mfjax.DAFP,
            {"response_samples": 128, "average_learning_rate": 3e-3, "pool": False},
            {"anticipation": 0.0},
            0.03,
        ),
    ],
)
@pytest.mark.slow
def test_cycles_are_damped(solver, settings, undamped, within):
    # Against shares (1/2, 1/3, 1/6) every choice earns 0.
    game = mfjax.make("normal_form", matrix=[[0, 1, -2], [-1, 0, 3], [2, -3, 0]])
    config = solver(game, **SMALL, **settings)
    damped, cycling = (
        np.abs(mfjax.train(each, KEY).flow[0, 1, 1:] - np.array([3, 2, 1]) / 6).max()
        for each in (config, config.replace(**undamped))
    )
    assert damped < within < cycling


@pytest.mark.slow
def test_dmomd_is_blind_to_a_constant_a_scale_and_a_penalty():
    def shares(scale, constant, penalty):
        def reward(t, mu):
            return scale * (-mu[:, None] * jnp.array([[1.0], [2.0]]) - jnp.array([0, 0, penalty])) + constant

        moves = np.broadcast_to(np.eye(2)[[0, 1, 0]], (2, 3, 2))
        game = mfjax.tabular_game(initial=[0.9, 0.1], horizon=3, transition=moves, reward=reward)
        result = mfjax.train(mfjax.DMOMD(game, iterations=1000, **SMALL), KEY)
        return result.flow[0, 1:3, 0], result.metrics["exploitability"][-1] / scale

    changes = jnp.array([[1e-4, 0, 1], [1e4, 0, 1], [1, 1e3, 1], [1, 0, 1e6]])
    found, exploitability = jax.jit(lambda: jax.lax.map(lambda row: shares(*row), changes))()
    np.testing.assert_allclose(found, 2 / 3, atol=0.01)  # Where μ = 2 (1 − μ).
    assert np.all(exploitability < 0.02)


def test_the_floor_bounds_a_logarithm_and_keeps_a_linear_reward():
    def rewards(game, floor, mu):
        field = MeanField(mu[None], None)
        states = jnp.arange(len(mu))
        return (
            jax.vmap(lambda x: floored(floor, game.reward, 0, 0, x, 3, field))(states),
            jax.vmap(lambda x: floored(floor, game.terminal_reward, 0, x, field))(states),
        )

    # All stand at 10, so the last reward is −(10 − x)²/2. A plain floor would move its peak to 11.5.
    _, last = rewards(mfjax.make("linear_quadratic"), 0.03, jax.nn.one_hot(10, 100))
    np.testing.assert_allclose(last - last[10], -((10 - np.arange(100)) ** 2) / 2, rtol=1e-4, atol=1e-3)
    running, _ = rewards(mfjax.make("four_rooms"), 0.169, jax.nn.one_hot(14, 169))
    np.testing.assert_allclose(running[14:16], [0, np.log(2000)], atol=1e-4)


@pytest.mark.slow
def test_a_nan_reward_reaches_the_average_policy(quick_compilation):
    game = mfjax.tabular_game(
        initial=[0.5, 0.5],
        horizon=2,
        transition=np.full((2, 2, 2), 0.5),
        reward=lambda t, mu: jnp.log(mu[:, None] - jnp.array([0, 0.7])),
    )
    result = mfjax.train(mfjax.DAFP(game, **TINY), KEY)
    assert np.isnan(result.metrics["exploitability"]).all()
    assert np.isnan(mfjax.tabulate(game, result.policy)).all()


def test_a_network_answers_only_within_its_own_horizon(quick_compilation):
    game = mfjax.make("sis", horizon=40)  # From 33 on, every horizon gives as many features.
    policy = jax.jit(mfjax.DMOMD(game, **TINY).init)(KEY).crowd.policy
    np.testing.assert_allclose(policy.probabilities(game, 39, 0, 0), 0.5)
    with pytest.raises(ValueError, match="times 0 to 39, got 40"):
        policy.probabilities(game, 40, 0, 0)
    with pytest.raises(ValueError, match="horizon is 50, but the policy's is 40"):
        mfjax.exploitability(game.replace(horizon=50), policy)


@pytest.mark.parametrize(("slip", "decay"), [(0.0, 0.97), (0.1, 0.8)])
def test_traces_are_long_only_where_moves_are_certain(slip, decay):
    moves = (1 - slip) * np.stack([np.eye(2), 1 - np.eye(2)], 1) + slip / 2
    game = mfjax.tabular_game(initial=[0.9, 0.1], horizon=10, transition=moves, reward=np.zeros((2, 2)))

    @jax.jit
    def chosen(config):
        episodes = roll_out(config.game, lambda *_: (jnp.full(2, 0.5), None), KEY, 64)
        return config.q_learning.decay(config.game, episodes, jax.random.key(1))

    assert chosen(mfjax.DMOMD(game, pool=False)) == pytest.approx(decay)
