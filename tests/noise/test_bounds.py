"""The interval around exploitability."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, monotone_game, random_policy
from tests.noise.generated import generate

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.slow
def test_the_interval_holds_the_truth_and_closes_at_an_equilibrium():
    _, game = generate(7, noises=3, horizon=4, drag=0.5)
    start = mfjax.exploitability(game, mfjax.uniform_policy(game))
    for rate, width in ((1e-6, 0.06), (0.02, 0.03), (0.3, 0.01)):
        policy = mfjax.train(mfjax.OMD(game, 60, learning_rate=rate, eval_every=60), KEY).policy
        truth = mfjax.exploitability(game, policy)
        for seed in range(5):
            lower, _, upper = mfjax.approximate_exploitability(game, policy, jax.random.key(seed))
            assert 0 <= lower <= truth <= upper <= lower + width * start


class Coins(mfjax.CommonNoise):
    """A chain that is known only by its sampler."""

    chain: mfjax.MarkovNoise

    def reset(self, key):
        return self.chain.reset(key)

    def step(self, key, t, z):
        return self.chain.step(key, t, z)


@pytest.mark.slow
@pytest.mark.parametrize("late", [False, True])
def test_a_sampler_is_bounded_too(late):
    _, listed = generate(8, drag=0.5, late=late)
    sampled, policy = listed.replace(common=Coins(listed.common)), random_policy(listed)
    truth = mfjax.exploitability(listed, policy)
    lower, _, upper = mfjax.approximate_exploitability(sampled, policy, KEY)
    assert 0.9 * truth < lower <= truth <= upper < 1.1 * truth
    with pytest.raises(ValueError, match=r"MarkovNoise.*approximate_exploitability"):
        mfjax.exploitability(sampled, policy)


def test_foresight_of_a_coin_is_paid_for():
    # Guessing the next toss gains 1/2 a step with foresight, and nothing without.
    game = mfjax.tabular_game(
        initial=[1.0],
        horizon=40,
        common=mfjax.MarkovNoise([0.5, 0.5], np.full((2, 2), 0.5)),
        transition=np.ones((1, 2, 1)),
        reward=lambda t, mu, z, next_z: jax.nn.one_hot(next_z, 2)[None],
    )
    policy = mfjax.uniform_policy(game)
    assert mfjax.exploitability(game, policy, common=jnp.zeros(41, int)) == pytest.approx(20)
    assert mfjax.approximate_exploitability(game, policy, KEY).upper_bound < 1e-3


def test_a_listed_game_without_noise_gets_its_exact_value():
    game = monotone_game()
    policy = random_policy(game)
    lower, error, upper = mfjax.approximate_exploitability(game, policy, KEY, rounds=300, particles=100_000)
    assert lower == upper == mfjax.exploitability(game, policy) and error == 0
