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
from mfjax.parts.barrier import log_barrier
from mfjax.solvers.safe import Ensemble, SafePlanner, SafeUCRL

pytestmark = pytest.mark.usefixtures("quick_compilation")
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


@pytest.mark.slow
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


@pytest.mark.slow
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


LINE = Grid(20)


def test_the_planner_finds_its_way_through_flat_and_singular_rules():
    """All start in cell 2, and the reference goes straight to the goal at full speed."""

    def game(response):
        def reward(t, s, mu, a):
            crowd = jnp.sqrt(mu[LINE.cell(s)]) + jnp.linalg.norm(mu[-2:] - mu[-2:])  # ∞ and NaN slopes
            return -((s - 0.7) ** 2) - 0.02 * crowd

        return CustomEnvironment(LINE, response, reward, noise=0.03, horizon=6, initial=np.eye(20)[2])

    flat = game(lambda s, mu, a: 0.2 * jnp.sign(a) * jnp.maximum(jnp.abs(a) - 0.4, 0))
    straight = jnp.clip((0.7 - LINE.centres) / 0.12, -1, 1)
    reference = replay(game(lambda s, mu, a: 0.12 * a), jnp.stack([straight] * 6)).rewards.sum()
    reward = train(SafePlanner(flat, iterations=100), KEY).metrics["reward"][-1]
    assert reward == pytest.approx(float(reference), abs=0.02)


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


@pytest.mark.parametrize(
    "h",
    [
        lambda mu: 0.2 - mu * CENTRE,
        lambda mu: jnp.minimum(0.5 - mu.max(), 0.1),
        lambda mu: jnp.sqrt(mu).sum() - 2,
    ],
)
def test_a_constraint_that_is_flat_only_in_places_is_taken(h):
    assert SafePlanner(CROWDED, h).constraint(CROWDED.start()).min() > 0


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
        (lambda: SafePlanner(SWARM, lambda mu: mu.max() <= 0.1), "not a truth value"),
        (lambda: SafePlanner(SWARM, [MinEntropy(0.5), lambda mu: mu <= 0.1]), "not a truth value"),
        (lambda: SafePlanner(SWARM, lambda mu: jnp.where(mu.max() <= 0.1, 1.0, 0.0)), "not a truth value"),
        (lambda: SafePlanner(SWARM, lambda mu: jnp.array([1 - mu[0], mu[1] < 0.2])), "not a truth value"),
        (lambda: SafePlanner(SWARM, lambda mu: 3 - jnp.sum(mu > 0.1)), "not a truth value"),
        (lambda: SafePlanner(SWARM, lambda mu: jnp.log(mu[0] - 0.5)), "initial distribution breaks"),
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
