import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import chisquare

import mfjax
from mfjax.meanfield.policies import TablePolicy
from mfjax.meanfield.sampling import Episodes
from mfjax.parts.reservoir import Reservoir
from mfjax.parts.retrace import Sites, Visit, retrace
from mfjax.parts.targets import Munchausen
from tests.helpers import KEY, curve, monotone_game, random_policy

TINY = {
    "iterations": 3,
    "rounds": 1,
    "samples": 64,
    "updates": 2,
    "batch_size": 32,
    "network": mfjax.MLP((8,)),
    "optimizer": optax.adam,
}


def test_retrace_by_hand():
    q, policy = jnp.array([[1.0, 2.0], [3.0, 5.0]]), jnp.array([[0.5, 0.5], [0.25, 0.75]])
    notes = Visit(*(table[:, None, None] for table in (q, jnp.log(policy), jnp.full((2, 2), 0.5))))
    episodes = Episodes(None, jnp.array([[[1]], [[0]]]), jnp.array([[[10.0]], [[20.0]]]), notes, None)
    last = 20 + 0.9 * 2 * np.log(0.25)
    paper = 10 + 0.9 * 2 * np.log(0.5) + 0.25 * (3 - 2 * np.log(0.25)) + 0.75 * (5 - 2 * np.log(0.75))
    for decay in (0.0, 0.8):
        sites = Sites(episodes, pooled=False)
        found = sites.taken(retrace(Munchausen(tau=2.0, alpha=0.9), sites, 1.0, decay).values).ravel()
        np.testing.assert_allclose(found, [paper + decay * 0.5 * (last - 3), last], rtol=1e-6)


@pytest.mark.parametrize(
    ("deep", "exact", "settings"),
    [
        (mfjax.DMOMD, mfjax.MunchausenOMD, {"tau": 1.0, "alpha": 0.8}),
        (mfjax.DBI, mfjax.BoltzmannIteration, {"temperature": 1.0}),
        (mfjax.DFP, mfjax.FixedPoint, {}),
        (mfjax.DPI, mfjax.PolicyIteration, {}),
    ],
)
@pytest.mark.slow
def test_with_enough_data_a_published_solver_follows_its_exact_twin(deep, exact, settings):
    # The left-hand end is best, but only for those who get all the way there.
    moves = 0.8 * np.stack([np.eye(3)[[0, 0, 1]], np.eye(3)[[1, 2, 2]]], 1) + 0.2 / 3
    base = jnp.array([[4.0, 4.0], [0.0, 0.9], [0.0, 1.3]])
    game = mfjax.tabular_game(
        initial=[0.2, 0.3, 0.5],
        horizon=3,
        transition=moves,
        reward=lambda t, mu: base - mu[:, None] - jnp.array([0, 0.4]),
        terminal_reward=[0, 0, 0.3],
        discount=0.9,
    )
    budget = {
        "rounds": 150,
        "samples": 1024,
        "batch_size": 512,
        "epsilon": 0.5,
        "anneal": 1,
        "network": mfjax.MLP((32,)),
    }
    learnt = mfjax.train(deep.published(game, iterations=2, learning_rate=0.02, **budget, **settings), KEY)
    np.testing.assert_allclose(
        mfjax.tabulate(game, learnt.policy), mfjax.train(exact(game, 2, **settings), KEY).policy, atol=0.04
    )


@jax.default_matmul_precision("highest")  # A network in a GPU's TF32 moves this flow by up to 3e-5.
@pytest.mark.slow
def test_dmomd_on_four_rooms():
    game = mfjax.make("four_rooms")
    result = mfjax.train(mfjax.DMOMD(game, iterations=400), KEY)
    found = result.metrics["exploitability"]
    assert found.shape == (401,)
    assert found[0] == pytest.approx(167.66, rel=1e-4)
    assert found[-1] < 3
    assert mfjax.exploitability(game, result.policy) == pytest.approx(float(found[-1]), rel=1e-2)
    np.testing.assert_allclose(result.flow, mfjax.flow(game, result.policy), atol=1e-5)


@pytest.mark.parametrize(
    ("solver", "iterations", "share"), [(mfjax.DMOMD, 150, 0.03), (mfjax.DAFP, 300, 0.08)]
)
@pytest.mark.slow
def test_defaults_are_blind_to_reward_scale(solver, iterations, share):
    for seed, scale in enumerate([0.01, 1.0, 100.0]):
        found = curve(solver(monotone_game(seed, scale), iterations))
        assert found[-1] < share * found[0]


@pytest.mark.parametrize("solver", [mfjax.DMOMD, pytest.param(mfjax.DAFP, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_vmap_compiles_once_and_agrees_with_separate_runs(solver, float64, quick_compilation):
    names = ["learning_rate", "tau", "alpha"] if solver is mfjax.DMOMD else ["learning_rate"]
    values, keys = np.array([[1e-3, 5.0, 1.0, 1.0], [3e-3, 9.0, 0.9, 0.5]]), jax.random.split(KEY)

    def run(row, key):
        game = mfjax.make("chasing", size=3, horizon=4, aversion=row[-1])
        return mfjax.train(solver(game, **TINY, **dict(zip(names, row, strict=False))), key).metrics[
            "exploitability"
        ]

    compiled = mfjax.train._cache_size()
    separate = [run(row, key) for row, key in zip(values, keys, strict=True)]
    assert mfjax.train._cache_size() == compiled + 1
    np.testing.assert_array_equal(run(values[0], keys[0]), separate[0])
    assert not np.allclose(run(values[0], keys[1]), separate[0])
    np.testing.assert_allclose(jax.vmap(run)(values, keys), separate, rtol=1e-6)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, features):
        return features + nn.Dense(len(features))(nn.tanh(nn.Dense(8)(features)))


@pytest.mark.slow
def test_own_network_and_optimiser_and_evaluation_does_not_touch_training(quick_compilation):
    config = mfjax.DMOMD(monotone_game(), **TINY | {"network": Residual(), "optimizer": optax.sgd(0.1)})
    often, seldom = (mfjax.train(config.replace(eval_every=every), KEY) for every in (1, 3))
    assert often.metrics["exploitability"][-1] != often.metrics["exploitability"][0]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), often.policy, seldom.policy)


class Dial(mfjax.Simulator):
    """The last of three actions pays."""

    num_actions = 3

    def reset(self, key, population):
        return jax.random.normal(key)

    def step(self, key, t, population, state, action, field):
        return state - field

    def reward(self, t, population, state, action, field):
        return 1.0 * (action == 2)

    def observe(self, state):
        return state[None]

    def summarise(self, states, actions):
        return states.mean()


@pytest.mark.parametrize("solver", [mfjax.DMOMD, mfjax.DAFP, mfjax.DFP])
def test_a_solver_learns_on_a_simulator(solver, quick_compilation):
    sizes = {"samples": 64, "batch_size": 32, "updates": 2, "rounds": 1, "network": mfjax.MLP((8,))}
    config = solver(Dial(horizon=2), iterations=300, particles=32, **sizes)

    @jax.jit
    def chosen(config):  # Without `train`, whose evaluation of a simulator takes seconds.
        state = jax.lax.fori_loop(1, 301, lambda k, state: config.update(state, k), config.init(KEY))
        return state.crowd.policy.probabilities(config.game, 0, 0, jnp.zeros(()))

    assert chosen(config)[2] > 0.8


@pytest.mark.slow
def test_particles_can_replace_the_exact_flow():
    found = curve(mfjax.DMOMD(monotone_game(), iterations=150, particles=2000))
    assert found[-1] < 0.03 * found[0]


def test_reservoir_is_uniform_over_all_it_has_seen():
    # Batches are larger than the reservoir, so that items of one batch often draw the same slot.
    stream = jnp.arange(48).reshape(4, 12)

    def fill(key):
        reservoir = Reservoir.empty(stream[0], capacity=5)
        for batch, batch_key in zip(stream, jax.random.split(key, 4), strict=True):
            reservoir = reservoir.add(batch_key, batch)
        return reservoir.items

    held = np.sort(jax.jit(jax.vmap(fill))(jax.random.split(KEY, 20_000)))
    assert np.all(np.diff(held) > 0)
    assert chisquare(np.bincount(held.ravel(), minlength=48)).pvalue > 0.01


@pytest.mark.slow
def test_average_network_approaches_the_occupancy_weighted_mean_of_best_responses():
    game = monotone_game(states=5, horizon=4)
    config = mfjax.DAFP(
        game, iterations=6, response_samples=40_000, average_updates=400, average_learning_rate=3e-3
    )
    against = [None] + [random_policy(game, seed) for seed in range(5)]
    responses = [mfjax.train(mfjax.FixedPoint(game, 1, initial_policy=pi), KEY).policy for pi in against]
    occupancies = np.array([mfjax.flow(game, pi)[:, :-1, :, None] * pi for pi in responses])

    @jax.jit
    def imitate(responses):
        def absorb(carry, step):
            examples = config.demonstrate(TablePolicy(step[0]), state.crowd, step[1])
            return config.absorb(*carry, examples, step[1]), None

        state = config.init(KEY)
        return jax.lax.scan(
            absorb, (state.crowd.policy, state.average), (responses, jax.random.split(KEY, 6))
        )[0][0]

    mass = occupancies.mean(0).sum(-1, keepdims=True)
    error = np.abs(mass * mfjax.tabulate(game, imitate(jnp.stack(responses))) - occupancies.mean(0)).sum() / 4
    unweighted = np.abs(mass * np.mean(responses, 0) - occupancies.mean(0)).sum() / 4
    assert error < 0.015 < unweighted
