"""`PolicyGradient` on games whose states are listed."""

import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mfjax
from mfjax.meanfield import exact
from mfjax.meanfield.paths import course
from tests.noise.generated import brute_force, by_history, generate

KEY = jax.random.key(0)


def final_share(result):
    scores = result.metrics["exploitability"]
    return scores[-1] / scores[0]


def blobs(seed, count):
    """Heaps on the floor of four rooms."""
    free, random = ~mfjax.make("four_rooms").walls().ravel(), np.random.default_rng(seed)
    cells = np.stack(np.divmod(np.arange(169), 13), 1)
    distances = np.sum((cells - cells[random.choice(np.flatnonzero(free), count), None]) ** 2, -1)
    heaps = free * np.exp(-distances / random.uniform(1, 12, (count, 1)))
    return heaps / heaps.sum(1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "social"),
    [("linear_quadratic_mfax", False), ("linear_quadratic_mfax", True), ("chasing", False)],
)
def test_the_plain_step_follows_the_derivative_of_the_return(name, social, float64, quick_compilation):
    """With memory and noise, or with several populations that look around. Only `social` moves the crowd."""
    noisy = name != "chasing"
    game = mfjax.make(name, horizon=4, **({"size": 15} if noisy else {}))
    start = None if noisy else np.random.default_rng(0).dirichlet(np.ones(25), (1, 3))
    config = mfjax.PolicyGradient(
        game, entropy=0.0, social=social, optimizer=optax.sgd(1.0), initial_distributions=start
    ).on_device()
    game = config.game
    games = [game.along(game.path(sign)) for sign in (1, -1)] if noisy else [game.starting(start[0])]

    def value(policy, params, game):
        trial = policy.holding(game, params)
        flow, table, sights = jax.lax.stop_gradient(course(game, trial))
        sights = sights._replace(weights=trial.weights(game, sights.view))
        own = jax.nn.softmax(jax.vmap(lambda sight: sight.logits(trial.features))(sights), -2)
        if social:
            return exact.value(game, exact.forward(game, own), own).sum()
        q = exact.backward(game, flow, table, lambda q, pi: jnp.sum(pi * q, -2), own)
        return jnp.sum(flow[0] * jnp.sum(own[0] * q[0], -2))

    @jax.jit
    def step_and_slope():
        state = config.init(KEY)
        tilted = jax.tree.map(
            lambda x: x + np.random.default_rng(0).normal(0, 0.05, x.shape), state.policy.params
        )
        policy = state.policy.holding(game, tilted).replace(
            batches=jnp.array(10**12), variance=state.policy.variance + 1
        )
        moved = config.update(state._replace(policy=policy), jnp.array(1)).policy.params
        slope = jax.grad(lambda params: sum(value(policy, params, game) for game in games))(tilted)
        return optax.tree.sub(moved, tilted), optax.tree.scale(1 / optax.tree.norm(slope), slope)

    for step, slope in zip(*map(jax.tree.leaves, step_and_slope()), strict=True):
        np.testing.assert_allclose(step, slope, atol=1e-8)


@pytest.mark.parametrize(
    ("scale", "noises", "iterations"),
    [(1e-4, 2, 200), pytest.param(1e6, 3, None, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_it_nears_an_equilibrium_on_a_tree(scale, noises, iterations, request):
    if iterations:
        request.getfixturevalue("quick_compilation")
    model, game = generate(7, noises=noises, horizon=2 + noises, drag=0.5, scale=scale)
    result = mfjax.train(mfjax.PolicyGradient(game, iterations=iterations), KEY)
    assert final_share(result) < 0.03
    if iterations is None:
        found = brute_force(model, game, by_history(model, game, result.policy))[0]
        assert found == pytest.approx(float(result.metrics["exploitability"][-1]), rel=0.01)


@pytest.mark.slow
def test_memory_finds_the_hidden_wind():
    game = mfjax.make("linear_quadratic_mfax")

    def foresight(memory):
        policy = mfjax.train(mfjax.PolicyGradient(game, iterations=300, memory=memory), KEY).policy
        return np.mean([mfjax.exploitability(game, policy, common=game.path(sign)) for sign in (1, -1)])

    assert foresight(True) < 3.95 < foresight(False)


@pytest.mark.slow
def test_one_policy_serves_starts_that_it_never_saw():
    game = mfjax.make("four_rooms")
    config = mfjax.PolicyGradient(game, iterations=300, initial_distributions=blobs(0, 16))
    policy, uniform = mfjax.train(config, KEY).policy, mfjax.uniform_policy(game)
    for start in blobs(1, 4):
        new = game.starting(start[None])
        assert mfjax.exploitability(new, policy) < 0.03 * mfjax.exploitability(new, uniform)


@pytest.mark.slow
def test_the_social_optimum_is_that_of_the_exact_solver():
    game = mfjax.make("sis")
    best = mfjax.train(mfjax.SocialOptimum(game), KEY).metrics["welfare"][-1]
    found = mfjax.train(mfjax.PolicyGradient(game, social=True), KEY).metrics["welfare"][-1]
    np.testing.assert_allclose(found, best, rtol=1e-3)


@pytest.mark.slow
def test_it_shuns_illegal_actions_and_dead_ends():
    """Action a leads to state a. State 3 pays most on entry and −∞ after that, and state 2 is shut."""
    rewards = np.tile([0, 0.5, 9, 9], (4, 1)) + np.array([[0], [0], [0], [-np.inf]])
    game = mfjax.tabular_game(
        initial=np.eye(4)[0],
        horizon=4,
        transition=np.tile(np.eye(4), (4, 1, 1)),
        reward=lambda t, mu: 1e3 + rewards - 2 * mu[:, None],
        legal=np.tile([1, 1, 0, 1], (4, 1)),
    )
    assert mfjax.train(mfjax.PolicyGradient(game), KEY).metrics["exploitability"][-1] < 0.01


@pytest.mark.slow
def test_a_run_can_be_batched_saved_and_taken_further(tmp_path):
    game = generate(3, horizon=3)[1]
    config = mfjax.PolicyGradient(game, iterations=100, memory=True)
    rates = jnp.array([0.02, 0.005])
    both = jax.vmap(lambda rate: mfjax.train(config.replace(learning_rate=rate), KEY))(rates)
    result = jax.tree.map(lambda leaf: leaf[0], both)
    score = float(result.metrics["exploitability"][-1])
    mfjax.save(tmp_path / "run", config, result)
    for policy in (mfjax.load(tmp_path / "run").result().policy, pickle.loads(pickle.dumps(result.policy))):
        assert mfjax.exploitability(game, policy) == pytest.approx(score, rel=1e-3)
        further = mfjax.train(config.replace(initial_policy=policy, iterations=0), KEY)
        assert further.metrics["exploitability"][0] == pytest.approx(score, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("game", [mfjax.make("crowd_1d"), generate(3, horizon=3)[1]])
def test_it_can_start_from_any_policy(game):
    config = mfjax.PolicyGradient(game, iterations=0, initial_policy=mfjax.solve(game).policy)
    start = mfjax.train(config, KEY).metrics["exploitability"][0]
    assert start < 0.03 * mfjax.exploitability(game, mfjax.uniform_policy(game))


def test_mistakes_are_named():
    game = mfjax.make("sis")
    with pytest.raises(ValueError, match="particles is for a simulator"):
        mfjax.PolicyGradient(game, particles=100)
    with pytest.raises(ValueError, match="draws random numbers"):
        mfjax.train(mfjax.PolicyGradient(game, network=nn.Dropout(0.5, deterministic=False)), KEY)
    with pytest.raises(ValueError, match="initial_distributions must be >= 0 and sum to 1"):
        mfjax.PolicyGradient(game, initial_distributions=[[0.5, 0.6]])
