"""Exact flows, values and equilibria under common noise."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, monotone_game
from tests.noise.generated import brute_force, by_history, generate

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Wary(mfjax.CrowdPolicy):
    """Reads the crowd, and remembers the sum of the noise."""

    def first_memory(self, game):
        return jnp.zeros(game.num_states), jnp.zeros(())

    def remember(self, game, memory, t, crowd):
        return crowd[0], memory[1] + game.z

    def respond(self, game, memory, t, population, state):
        return jax.nn.softmax(jnp.arange(3) * (4 * memory[0][state] - memory[1] / 2))


def wary(history, mu):
    weights = np.exp(np.arange(3) * (4 * mu[:, None] - sum(history) / 2))
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(("noises", "late"), [(3, True), pytest.param(2, False, marks=pytest.mark.slow)])
def test_scores_equal_a_recursion_over_histories(noises, late, float64):
    model, game = generate(1, noises=noises, drag=0.7, late=late)
    gap, value = brute_force(model, game, wary)
    assert mfjax.exploitability(game, Wary()) == pytest.approx(gap, rel=1e-10)
    assert mfjax.value(game, Wary())[0] == pytest.approx(value, rel=1e-10)


@pytest.mark.slow
def test_the_paths_average_to_the_tree_and_foresight_gains():
    model, game = generate(2, horizon=3, drag=0.5)
    paths = np.array(list(itertools.product(range(2), repeat=4)))
    odds = model.first[paths[:, 0]] * model.chain[paths[:, :-1], paths[:, 1:]].prod(1)

    def mean(measure):
        return np.tensordot(odds, jax.vmap(lambda path: measure(game, Wary(), common=path))(paths), 1)

    np.testing.assert_allclose(mean(mfjax.flow), mfjax.flow(game, Wary()), atol=1e-6)
    np.testing.assert_allclose(mean(mfjax.value), mfjax.value(game, Wary()), rtol=1e-5)
    assert mean(mfjax.exploitability) > 1.05 * mfjax.exploitability(game, Wary())
    crowd = mfjax.play(game, Wary(), KEY, agents=20_000, common=paths[5])
    np.testing.assert_allclose(crowd.flow, mfjax.flow(game, Wary(), common=paths[5]), atol=0.02)


@pytest.mark.slow
def test_solve_finds_an_equilibrium_that_ignores_the_future():
    model, game = generate(3, noises=3, horizon=4, drag=0.3)
    result = mfjax.solve(game)
    uniform = brute_force(model, game, lambda *_: np.full((6, 3), 1 / 3))[0]
    assert (
        result.converged
        and brute_force(model, game, by_history(model, game, result.policy))[0] < 1e-4 * uniform
    )
    one, other = (
        mfjax.tabulate(game, result.policy, common=path) for path in ([1, 2, 1, 1, 1], [1, 2, 2, 0, 1])
    )
    assert np.array_equal(one[:, :2], other[:, :2]) and not np.allclose(one[:, 2], other[:, 2])
    np.testing.assert_allclose(result.flow, mfjax.flow(game, result.policy), atol=1e-6)
    with pytest.raises(ValueError, match="cannot take the path"):
        mfjax.tabulate(game, result.policy, common=[0, 0, 0, 0, 0])


@pytest.mark.slow
def test_noise_that_no_rule_reads_changes_nothing():
    plain, noisy = monotone_game(), monotone_game(common=mfjax.MarkovNoise([0.3, 0.7], np.full((2, 2), 0.5)))
    first, second = (mfjax.train(mfjax.FictitiousPlay(game, 5), KEY) for game in (plain, noisy))
    np.testing.assert_allclose(first.metrics["exploitability"], second.metrics["exploitability"], rtol=1e-4)
    np.testing.assert_allclose(first.flow, second.flow, atol=1e-6)


@pytest.mark.slow
def test_the_social_optimum_cannot_be_improved():
    model, game = generate(4, horizon=3, drag=0.5)
    result = mfjax.train(mfjax.SocialOptimum(game), KEY)
    policy, random = by_history(model, game, result.policy), np.random.default_rng(0)
    best = brute_force(model, game, policy)[1]
    assert result.converged and result.metrics["welfare"][-1] == pytest.approx(best, rel=1e-5)
    assert best > mfjax.welfare(game, mfjax.solve(game).policy)
    for _ in range(10):
        nudged = brute_force(
            model, game, lambda *x: 0.98 * policy(*x) + 0.02 * random.dirichlet([0.1] * 3, 6)
        )
        assert nudged[1] < best


@pytest.mark.slow
def test_a_chain_can_be_swept_and_saved(tmp_path):
    _, game = generate(5, horizon=3)

    def run(stay):
        noise = mfjax.MarkovNoise(game.common.initial, stay * jnp.eye(2) + (1 - stay) / 2)
        return mfjax.train(mfjax.OMD(game.replace(common=noise), 5), KEY).metrics["exploitability"]

    stays = jnp.array([0.2, 1.0])
    np.testing.assert_allclose(jax.vmap(run)(stays), [run(stay) for stay in stays], rtol=1e-4)
    runs = mfjax.sweep(
        mfjax.OMD(game, 5), grid={"learning_rate": [0.1, 0.5]}, seeds=1, directory=tmp_path / "run"
    )
    policy = mfjax.load(tmp_path / "run").result(1).policy
    assert mfjax.exploitability(game, policy) == pytest.approx(runs.final[1, 0], rel=1e-4)


class Cheat(mfjax.Policy):
    def probabilities(self, game, t, population, state):
        return jax.nn.one_hot(game.next_z, 3)


def test_mistakes_are_named():
    model, game = generate(0)
    uniform = mfjax.uniform_policy(game)
    mistakes = {
        "next_z is not known yet": lambda: mfjax.flow(game, Cheat(), common=[0] * 6),
        r"z_0..z_T, with shape \(6,\), got \(5,\)": lambda: mfjax.flow(game, uniform, common=[0] * 5),
        "from 0 to 1": lambda: mfjax.flow(game, uniform, common=[2] * 6),
        "give common=": lambda: mfjax.tabulate(game, Wary()),
        "for a game with common noise": lambda: mfjax.flow(monotone_game(), uniform, common=[0] * 7),
        "GiB.*approximate_exploitability": lambda: mfjax.solve(game.replace(horizon=60)),
        "does not take common noise": lambda: mfjax.MFOMO(game),
        "needs a finite horizon": lambda: mfjax.OMD(game.replace(horizon=None, terminal=None)),
        "sum to 1": lambda: mfjax.MarkovNoise([1, 0], [[0.5, 0.4], [0, 1]]),
        r"function of \(t, mu, z\)": lambda: mfjax.tabular_game(
            initial=model.initial,
            horizon=2,
            common=game.common,
            transition=model.moves[0, 0],
            reward=lambda t: t,
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()
