import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from mfjax import train
from mfjax.control import (
    CustomEnvironment,
    Grid,
    MaxShare,
    MinEntropy,
    MinShare,
    Swarm,
    Vehicles,
    propagate,
    synthetic_city,
)
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL
from mfjax.solvers.safe.planning import log_barrier

KEY = jax.random.key(0)
SWARM = Swarm(cells=16, horizon=10, noise=0.3)
RING = Grid(20, periodic=True)
CENTRE = RING.district(0.4, 0.6)


def crowded_drift(s, mu, a):
    return 0.2 * jnp.sin(np.pi * a / 2) / (1 + 20 * mu[RING.cell(s)])


CROWDED = CustomEnvironment(
    RING, crowded_drift, lambda t, s, mu, a: -jnp.cos(2 * np.pi * s) - 0.1 * a**2, noise=0.04, horizon=10
)
LEARNER = SafeUCRL(CROWDED, MaxShare(CENTRE, 0.4), episodes=20, agents=5)


def replay(game, actions):
    return propagate(game, lambda t, mu: actions[t])


def test_the_planner_reaches_the_optimum_of_a_free_action_table(float64):
    game, constraint = SWARM.replace(horizon=4), MinEntropy(0.95)
    result = train(SafePlanner(game, constraint, iterations=200, final_barrier=3e-4), KEY)

    def outcome(table):
        rollout = replay(game, table.reshape(result.actions.shape))
        return jnp.append(jax.vmap(constraint)(rollout.flow[1:]), -rollout.rewards.sum())

    value, slope = jax.jit(outcome), jax.jit(jax.jacrev(outcome))
    best = optimize.minimize(
        lambda x: value(x)[-1],
        np.zeros(result.actions.size),
        jac=lambda x: np.array(slope(x)[-1]),
        constraints={
            "type": "ineq",
            "fun": lambda x: value(x)[:-1],
            "jac": lambda x: np.array(slope(x)[:-1]),
        },
        method="SLSQP",
    )
    reward, ours = result.metrics["reward"], value(result.actions)
    assert reward.dtype == jnp.float64
    assert reward[-1] + best.fun > -0.01 * (-best.fun + value(0 * best.x)[-1])
    assert (np.diff(reward) >= 0).all()
    assert result.metrics["slack"].min() >= 0
    np.testing.assert_allclose([reward[-1], result.metrics["slack"][-1]], [-ours[-1], ours[:-1].min()])


def test_several_constraints_bind_at_once_from_a_given_safe_policy():
    game = Vehicles(synthetic_city(8), horizon=4, noise=0.05)
    downtown, suburb = game.grid.district((0.1, 0.5), (0.5, 0.9)), game.grid.district((0, 0), (0.4, 0.4))
    constraints = [MaxShare(downtown.reshape(game.layout), 0.3), MinShare(suburb, 0.12), lambda mu: 0.2 - mu]
    config = SafePlanner(game, constraints, lambda t, s, mu: 0.2 * (s - 0.6), iterations=60)
    result = train(config, KEY)
    assert (result.flow.shape, result.actions.shape) == ((1, 5, 64), (4, 64, 2))
    assert 0.29 < (result.flow[0] @ downtown).max() <= 0.3
    assert 0.12 <= (result.flow[0] @ suburb).min() < 0.13
    first = config.controller(config.init(KEY).policy)(0, game.start())
    np.testing.assert_allclose(first, 0.2 * (game.grid.centres - 0.6), rtol=1e-6)


@pytest.fixture(scope="module")
def runs():
    """Seeds 0 and 1 as they are; then seed 0 with more optimism, a tighter cap, no margin and a huge one."""

    def run(seed, beta, share, caution):
        config = LEARNER.replace(beta=beta, constraint=MaxShare(CENTRE, share), caution=caution)
        return train(config, jax.random.key(seed))

    settings = [
        (0, 1, 0.4, 3),
        (1, 1, 0.4, 3),
        (0, 3, 0.4, 3),
        (0, 1, 0.3, 3),
        (0, 1, 0.4, 0),
        (0, 1, 0.4, 1e4),
    ]
    return jax.tree.map(np.asarray, jax.vmap(run)(*map(jnp.array, zip(*settings, strict=True))))


def test_the_learner_improves_and_never_violates(runs):
    metrics = {name: values[:4] for name, values in runs.metrics.items()}
    assert metrics["reward"][:, -1].min() > 3
    assert metrics["slack"].min() >= 0
    assert metrics["coverage"].mean() >= 0.95
    shares = (runs.flow[:4, 0, 1:] @ CENTRE).max(axis=1)
    np.testing.assert_allclose([0.4, 0.4, 0.4, 0.3] - shares, metrics["slack"][:, -1], atol=1e-6)


def test_the_first_episode_stands_still_whatever_the_margin(runs):
    np.testing.assert_allclose(runs.metrics["reward"][:, 0], 0, atol=1e-5)
    np.testing.assert_allclose(runs.metrics["slack"][:, 0], [0.2, 0.2, 0.2, 0.1, 0.2, 0.2], atol=1e-6)


def test_the_margin_is_what_keeps_it_safe(runs):
    assert runs.metrics["slack"][4].min() < 0


def test_only_a_policy_that_clears_its_margin_replaces_the_last(runs):
    metrics = runs.metrics
    np.testing.assert_array_equal(metrics["accepted"], metrics["predicted_slack"] >= metrics["margin"])
    assert not metrics["accepted"][5].any()
    assert not np.diff(metrics["reward"])[~metrics["accepted"][:, 1:]].any()
    assert not runs.actions[5].any()


def test_the_result_is_the_last_executed_policy(runs):
    rollout = replay(CROWDED, jnp.asarray(runs.actions[0]))
    np.testing.assert_allclose(rollout.flow, runs.flow[0, 0], atol=1e-6)
    assert rollout.rewards.sum() == pytest.approx(runs.metrics["reward"][0, -1], rel=1e-5)


def test_planning_never_reads_the_true_drift():
    state = jax.eval_shape(LEARNER.on_device().init, KEY)
    assert all(leaf.size for leaf in jax.tree.leaves(state))
    calls = []
    watched = LEARNER.replace(game=CROWDED.replace(drift=lambda *z: calls.append(z) or crowded_drift(*z)))
    calls.clear()
    jax.eval_shape(lambda s: watched.forecast(s.policy, KEY, s.belief, draws=2), state)
    jax.eval_shape(lambda s: watched.model.fit(watched.game, s.belief, s.data, 1, KEY), state)
    assert not calls


def test_without_a_constraint_the_learner_crowds_the_district():
    result = train(LEARNER.replace(constraint=None), KEY)
    assert (result.flow[0] @ CENTRE).max() > 0.5
    assert result.metrics["reward"][0] == pytest.approx(0, abs=1e-5)
    assert all(np.isfinite(values).all() for values in result.metrics.values())


def test_the_papers_margin_grows_with_time_and_scales_with_its_constant(float64):
    config = SafeUCRL(SWARM, MinEntropy(0.9), model=Ensemble(members=3), lipschitz=1.0)

    @jax.jit
    def margin(config):
        state = config.init(KEY)
        return jnp.sqrt(config.forecast(state.policy, KEY, state.belief, draws=2).squared_margin[:, 0])

    assert (np.diff(margin(config)) > 0).all()
    np.testing.assert_allclose(margin(config.replace(lipschitz=0.1)), 0.1 * margin(config))


@pytest.mark.parametrize("model", [LEARNER.model, Ensemble()])
def test_the_episode_loop_keeps_float64_on_vehicles(float64, model):
    config = SafeUCRL(Vehicles(synthetic_city(4)), MinEntropy(0.5), model=model, episodes=3)
    result = jax.eval_shape(train, config, KEY)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(result)} == {"float64", "bool"}


@pytest.mark.parametrize(
    "build",
    [
        lambda x: LEARNER.replace(beta=x),
        lambda x: LEARNER.replace(constraint=[MinEntropy(x)]),
        lambda x: LEARNER.replace(constraint=lambda mu: x - mu),
        lambda x: LEARNER.replace(game=CROWDED.replace(noise=x)),
    ],
)
def test_a_config_can_be_built_from_traced_values(build):
    jax.eval_shape(jax.jit(jax.vmap(lambda x: build(x).on_device().init(KEY))), jnp.full(2, 0.5))


def test_the_barrier_is_a_logarithm_that_keeps_pulling_when_infeasible():
    x = jnp.array([-5.0, 0.0, 0.0999, 0.1001, 2.0])
    slopes = jax.vmap(jax.grad(log_barrier), (0, None))(x, 0.1)
    np.testing.assert_allclose(log_barrier(x, 0.1)[2:], np.log(x[2:]), rtol=1e-5)
    np.testing.assert_allclose(slopes, [520, 20, 10.01, 9.99, 0.5], rtol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SafeUCRL(CROWDED, MaxShare(CENTRE, 0.1)), "initial distribution breaks"),
        (lambda: SafeUCRL(Vehicles(synthetic_city(5)), MinEntropy(0.999)), "standing still breaks.*t = 1"),
        (lambda: LEARNER.replace(safe_policy=lambda t, s, mu: 2 - 4 * s), "safe_policy breaks"),
        (lambda: LEARNER.replace(safe_policy=lambda t, s, mu: jnp.zeros(3)), r"must return \[1\]"),
        (lambda: SafePlanner(SWARM, MaxShare(CENTRE, 0.5)), "mask over the 16 cells"),
        (lambda: SafePlanner(SWARM, 0.9), "constraint must be a function"),
        (lambda: SafePlanner("swarm"), "control environment"),
        (lambda: SafePlanner(SWARM, widths=()), "widths"),
        (lambda: SafeUCRL(SWARM, model="ensemble"), "model must be"),
        (lambda: MinEntropy(95), "ratio must be"),
        (lambda: MaxShare([3, 4], 0.5), "mask"),
    ],
)
def test_bad_input_is_refused_before_training(build, message):
    with pytest.raises(ValueError, match=message):
        build()
