"""What makes the deep solvers' targets and fits less noisy, each against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mfjax
from bench.deep_quality import antisymmetric
from mfjax.meanfield.sampling import Episodes
from mfjax.parts.reservoir import Tally
from mfjax.parts.retrace import Sites, Visit, retrace
from mfjax.parts.targets import BELLMAN
from mfjax.parts.whitening import whitened
from tests.helpers import KEY


@pytest.mark.parametrize("seed", range(2))
def test_pooled_targets_are_those_of_the_sampled_model(seed):
    """If agents follow the policy, λ = 1 makes each target the mean return under the observed moves."""
    random, (horizon, populations, agents, size, choices) = np.random.default_rng(seed), (4, 2, 40, 3, 2)
    states, actions = (random.integers(n, size=(horizon, populations, agents)) for n in (size, choices))
    rewards, shape = random.normal(size=states.shape), (horizon, populations, size, choices)
    counts, expected = np.zeros(shape), np.zeros(shape)
    for t, p, x, a in reversed(list(np.ndindex(shape))):
        who = (states[t, p] == x) & (actions[t, p] == a)
        counts[t, p, x, a] = who.sum()
        later = 0
        if t + 1 < horizon:
            later = np.average(expected[t + 1, p], -1, counts[t + 1, p])[states[t + 1, p, who]]
        expected[t, p, x, a] = np.mean(rewards[t, p, who] + 0.9 * later)
    policy = counts / counts.sum(-1, keepdims=True)
    notes = Visit(random.normal(size=shape), np.log(policy), policy)
    episodes = jax.tree.map(jnp.asarray, Episodes(states, actions, rewards, notes, None))
    targets = jax.jit(lambda episodes: retrace(BELLMAN, Sites(episodes, pooled=True), 0.9, 1.0))(episodes)
    np.testing.assert_allclose(targets.values, expected, atol=1e-5)
    np.testing.assert_allclose(targets.shares, policy, atol=1e-6)


def test_rounds_are_sized_for_pooling_only_where_agents_meet():
    small, large = (mfjax.make("four_rooms", size=size) for size in (13, 31))
    config = mfjax.DMOMD(small)
    assert (config.pooled, config.samples, config.updates) == (True, 32768, 4)
    for other in (
        config.replace(game=large),
        config.replace(pool=False),
        mfjax.DMOMD(mfjax.make("flocking")),
    ):
        assert (other.pooled, other.samples, other.updates) == (False, 8192, 8)
    assert not mfjax.DMOMD(small, samples=400).pooled
    assert not mfjax.DAFP.published(mfjax.make("sis")).pooled


def test_a_tally_samples_what_it_was_shown():
    t, state, action = np.array([[0, 0, 0, 1], [2, 2, 2, 0], [1, 1, 0, 1]])
    tally = Tally(jnp.zeros((2, 1, 3, 2), int)).add(KEY, ((t, 0 * t, state), action))
    (t, _, state), shares = jax.jit(tally.sample, static_argnums=1)(KEY, (4000,))
    assert np.mean(t == 0) == pytest.approx(0.75, abs=0.03)
    np.testing.assert_array_equal(state, 2 - 2 * t)
    np.testing.assert_allclose(shares[:, 1], np.where(t == 0, 2 / 3, 1), rtol=1e-6)


def test_features_in_parts_give_what_they_give_together():
    features, network = np.arange(7.0, dtype="float32") - 3, mfjax.MLP((5,))
    layer = jax.jit(network.init)(KEY, features)
    expected = np.maximum(features @ np.asarray(layer["params"]["Dense_0"]["kernel"]), 0)
    np.testing.assert_allclose(
        jax.jit(network.apply)(layer, *np.split(features, [2, 6])), expected, atol=1e-5
    )


@pytest.mark.parametrize("inputs", [20, 150])
def test_whitening_solves_an_ill_conditioned_regression_that_adam_does_not(inputs):
    """150 inputs get a diagonal factor, which can mend only their scales. The last never has a gradient."""
    random, steps = np.random.default_rng(0), 600
    mixing = np.tril(np.ones((inputs, inputs))) if inputs == 20 else np.diag(np.geomspace(0.1, 1, inputs))
    x = random.normal(size=(400, inputs)) @ mixing * (np.arange(inputs) < inputs - 1)
    y = x @ random.normal(size=(inputs, 3))

    def left_over(optimiser):
        def loss(weights):
            return jnp.mean((x @ weights - y) ** 2)

        def step(carry, _):
            change, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
            return (carry[0] + change, state), None

        first = jnp.zeros((inputs, 3))
        return loss(jax.lax.scan(step, (first, optimiser.init(first)), length=steps)[0][0]) / np.mean(y**2)

    rate = optax.linear_schedule(0.01, 0, steps)
    assert left_over(whitened(rate, momentum=0.7)) < 1e-5 < left_over(optax.adam(rate))
    assert left_over(whitened(rate)) < left_over(optax.adam(rate)) / 10


def test_damping_goes_only_where_rewards_fall_as_the_crowd_grows():
    before, now = (
        mfjax.MeanField(mu := jnp.tile(jnp.array(law), (2, 1, 1)), mu[..., None])
        for law in ([0.3, 0.3, 0.4], [0.31, 0.3, 0.39])
    )

    def damping(reward):
        game = mfjax.tabular_game(
            initial=np.ones(3) / 3, horizon=1, transition=np.eye(3)[:, None], reward=reward
        )
        return jax.jit(mfjax.DMOMD(game).damping)(before, now)

    assert damping(lambda t, mu: -jnp.log(mu)[:, None]) < 0.01
    assert damping(lambda t, mu: mu[:, None]) == 1
    assert damping(lambda t, mu: (jnp.roll(mu, 1) - jnp.roll(mu, -1))[:, None]) > 0.99


def test_the_flow_of_a_result_is_exact_even_if_particles_stood_in_for_it(quick_compilation):
    game = mfjax.make("sis", horizon=2)
    config = mfjax.DMOMD(game, 0, particles=7, samples=16, network=mfjax.MLP((2,)), optimizer=optax.sgd)
    expected = mfjax.flow(game, mfjax.uniform_policy(game))
    np.testing.assert_allclose(mfjax.train(config, KEY).flow, expected, atol=1e-6)


@pytest.mark.slow
def test_dmomd_settles_where_seven_choices_chase_one_another():
    game = mfjax.make("normal_form", matrix=antisymmetric(7, 7))
    curve = mfjax.train(mfjax.DMOMD(game, samples=4096), KEY).metrics["exploitability"]
    assert curve[-1] < 0.01 * curve[0]
