"""Q-networks that see the crowd and the noise, and pictures of what they do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, monotone_game
from tests.noise.generated import brute_force, by_history, generate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("solver", "share"), [(mfjax.DMOMD, 0.03), (mfjax.DAFP, 0.05)])
def test_a_deep_solver_learns_to_answer_the_noise(solver, share):
    model, game = generate(11, horizon=4, drag=0.3, scale=100.0)
    result = mfjax.train(solver(game, 600), KEY)
    gaps, truth = (
        result.metrics["exploitability"],
        brute_force(model, game, by_history(model, game, result.policy)),
    )
    assert gaps[-1] == pytest.approx(truth[0], rel=1e-2) and gaps[-1] < share * gaps[0]
    np.testing.assert_allclose(result.flow, mfjax.flow(game, result.policy), atol=1e-5)


def test_one_policy_serves_starts_that_it_never_saw():
    game, starts = monotone_game(), np.random.default_rng(0).dirichlet(np.full(8, 0.3), 68)
    policy = mfjax.train(mfjax.DMOMD(game, 1000, initial_distributions=starts[4:]), KEY).policy
    for start in starts[:4]:
        new = game.replace(initial=start)
        assert mfjax.exploitability(new, policy) < 0.05 * mfjax.exploitability(new, mfjax.uniform_policy(new))


class Password(mfjax.Game):
    """A coin is shown at time 0 alone, and naming it pays from then on."""

    horizon = 4
    num_states = 1
    num_actions = 2
    common = mfjax.MarkovNoise([0.5, 0.5, 0, 0], np.eye(4)[[2, 3, 2, 3]])

    def view(self, crowd):
        return jax.nn.one_hot(self.z, 2)

    def outcomes(self, t, population, state, action, field):
        return jnp.zeros(1, int), jnp.ones(1)

    def reward(self, t, population, state, action, field):
        return 1.0 * (action == self.z % 2)


def test_only_memory_recalls_what_is_hidden():
    with_it, without = (mfjax.train(mfjax.DMOMD(Password(), 60, memory=x), KEY) for x in (None, False))
    assert with_it.metrics["exploitability"][-1] < 0.05
    assert without.metrics["exploitability"][-1] == pytest.approx(1.5, abs=0.02)


def test_the_picture_of_paths_shows_their_flows():
    _, game = generate(0)
    policy, paths = mfjax.uniform_policy(game), [[0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 1, 1]]
    noise, means, _ = mfjax.plots.noise_paths(game, policy, paths).axes
    np.testing.assert_array_equal([line.get_ydata() for line in noise.lines], paths)
    expected = mfjax.flow(game, policy, common=paths[1])[0] @ np.arange(6)
    np.testing.assert_allclose(means.lines[1].get_ydata(), expected, rtol=1e-5)


class Signal(mfjax.Simulator):
    """Naming the coin that all see pays 1."""

    horizon, num_actions = 3, 2
    common = mfjax.MarkovNoise([0.5, 0.5], np.full((2, 2), 0.5))

    def reset(self, key, population):
        return jax.random.normal(key)

    def step(self, key, t, population, state, action, field):
        return state + action

    def reward(self, t, population, state, action, field):
        return 1.0 * (action == self.z)

    def observe(self, state):
        return state[None] / 3

    def summarise(self, states, actions):
        return actions.mean()


@pytest.mark.parametrize("solver", [mfjax.DMOMD, mfjax.DAFP])
def test_a_simulators_policy_reads_the_noise(solver):
    policy = mfjax.train(solver(Signal(), 100, eval_every=100, particles=200), KEY).policy
    assert mfjax.play(Signal(), policy, KEY, agents=1000, common=[1, 0, 1, 0]).rewards.mean() > 0.9
