"""Sampled agents and the deep solvers in games with no last period."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mfjax
from mfjax.config import count
from mfjax.games import GAMES
from mfjax.meanfield.policies import as_policy
from mfjax.meanfield.sampling import Episodes
from mfjax.parts.retrace import Sites, Visit, endless_retrace
from mfjax.parts.targets import BELLMAN
from mfjax.solvers.deep.response import BestResponse
from tests.helpers import KEY, curve, monotone_game, random_policy

TINY = {"iterations": 2, "rounds": 1, "samples": 64, "updates": 2, "batch_size": 32, "optimizer": optax.adam}
SOLVERS = mfjax.DMOMD, mfjax.DAFP, mfjax.DFP, mfjax.DPI, mfjax.DBI


def test_a_cut_episode_borrows_the_value_of_its_last_state(quick_compilation):
    q, half = jnp.array([[1.0, 2.0], [3.0, 5.0], [6.0, 10.0]]), jnp.full((3, 2), 0.5)
    notes = Visit(*(table[:, None, None] for table in (q, jnp.log(half), half)))
    actions, rewards = jnp.array([[1, 0, 0], [10, 20, 1000]]).reshape(2, 3, 1, 1)

    @jax.jit
    def targets(rewards, decay, relative):
        sites = Sites(Episodes(None, actions, rewards, notes, None), pooled=False)
        return sites.until_last().taken(endless_retrace(BELLMAN, sites, 0.9, decay, relative).values).ravel()

    last = 20 + 0.9 * 8
    np.testing.assert_allclose(targets(rewards, 0.5, False), [10 + 0.9 * (4 + 0.5 * (last - 3)), last], 1e-6)
    np.testing.assert_allclose(targets(rewards + 50, 0.5, True), targets(rewards, 0.5, True), 1e-5)


def test_agents_start_from_initial_and_come_to_the_stationary_law(quick_compilation):
    # A rule that was given the true time, or a terminal reward that was paid, would show in the rewards.
    game = mfjax.tabular_game(
        initial=[1.0, 0.0],
        horizon=None,
        transition=[[[0.7, 0.3]], [[0.1, 0.9]]],
        reward=lambda t, mu: t + mu[:, None],
    )
    crowd = mfjax.play(game, np.ones((1, 1, 2, 1)), KEY, agents=4000, steps=12)
    np.testing.assert_allclose(crowd.flow[0, :, 1], 0.75 * (1 - 0.6 ** np.arange(13)), atol=0.03)
    np.testing.assert_allclose(crowd.rewards[0], np.take_along_axis(crowd.flow[0, :-1], crowd.states[0], 1))


class Endless(GAMES["flocking"]):
    horizon: int | None = count(default=None)


def test_what_cannot_work_says_so():
    game = mfjax.make("contraction_game")
    for steps in (None, 0, 2.5):
        with pytest.raises(ValueError, match="play needs steps"):
            mfjax.play(game, None, KEY, agents=2, steps=steps)
    with pytest.raises(ValueError, match="steps is for horizon=None"):
        mfjax.play(game.replace(horizon=3), None, KEY, agents=2, steps=3)
    for solver in (*SOLVERS, BestResponse):
        with pytest.raises(ValueError, match=r"cannot be listed.* needs a finite horizon"):
            solver(Endless())


def test_episodes_start_in_the_law_or_at_any_state_that_is_reached():
    game = mfjax.make("no_interaction_game", size=4, initial=[0, 0, 1, 0])
    fields = mfjax.MeanField(jnp.array([[[1 - 1e-6, 1e-6, 0, 0]]] * 2), None)
    starts = mfjax.DMOMD(game, coverage=0.3).q_learning.starts(fields)
    np.testing.assert_allclose(starts, [[0.8, 0.1, 0.1, 0]], atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow
def test_every_solver_runs_as_published_on_particles(solver, quick_compilation):
    game = mfjax.make("chasing", size=2, horizon=None)
    config = solver.published(game, particles=500, network=mfjax.MLP((8,)), **TINY)
    result = mfjax.train(config, KEY)
    assert result.flow.shape == (3, 1, 4)
    np.testing.assert_allclose(result.flow, mfjax.flow(game, result.policy), atol=0.03)
    found = float(result.metrics["exploitability"][-1])
    assert found == pytest.approx(float(mfjax.exploitability(game, result.policy)), rel=1e-2)


@pytest.mark.slow
def test_dmomd_learns_an_average_reward_game(quick_compilation):
    game = monotone_game(horizon=None)
    config = mfjax.DMOMD(
        game, 100, samples=1024, batch_size=256, network=mfjax.MLP((16,)), optimizer=optax.adam
    )
    result = mfjax.train(config.replace(learning_rate=0.01), KEY)
    assert result.flow.shape == (1, 1, 8)
    assert result.metrics["exploitability"][-1] < 0.15 * result.metrics["exploitability"][0]


@pytest.mark.parametrize(("solver", "share"), [(mfjax.DMOMD, 0.03), (mfjax.DAFP, 0.08)])
@pytest.mark.slow
def test_defaults_are_blind_to_reward_scale_and_discount(solver, share):
    for seed, (scale, discount) in enumerate([(0.01, 0.9), (1.0, 0.999), (100.0, 1.0)]):
        found = curve(solver(monotone_game(seed, scale, horizon=None, discount=discount), 400))
        assert found[-1] < share * found[0]


@pytest.mark.slow
def test_approximate_exploitability_is_near_the_true_one():
    for discount in (0.9, 0.999, 1.0):
        game = monotone_game(horizon=None, discount=discount)
        policy = random_policy(game)
        estimate = BestResponse(game, rounds=60, particles=5000).gain_over(
            as_policy(game, policy), jax.random.key(1)
        )
        np.testing.assert_allclose(
            estimate.lower_bound + 3 * estimate.standard_error, mfjax.exploitability(game, policy), rtol=0.05
        )
