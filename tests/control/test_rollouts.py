"""Propagation against the authors' numbers and a dense kernel, and sampled agents against propagation."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from mfjax.control import (
    CustomEnvironment,
    Demand,
    Grid,
    Swarm,
    Vehicles,
    propagate,
    sample_agents,
    synthetic_city,
)
from mfjax.meanfield.control import run_fleet
from mfjax.models.constraints import entropy
from mfjax.solvers.safe.outlook import accumulated_uncertainty

pytestmark = pytest.mark.usefixtures("quick_compilation")
AUTHORS = json.loads(Path(__file__).with_name("authors_rollouts.json").read_text())
ANGLE = 2 * np.pi * Swarm().grid.centres
BUMP = np.exp(2 * np.cos(ANGLE[:, 0] - 2 * np.pi * 0.9))


def play(game, actions, dynamics=None):
    table = np.broadcast_to(actions, np.broadcast_shapes(np.shape(actions), game.grid.centres.shape))
    return propagate(game, lambda t, mu: jnp.asarray(table, float), dynamics)


def assert_matches(case, **ours):
    for name, value in ours.items():
        np.testing.assert_allclose(value, AUTHORS[case][name], atol=1e-6, rtol=0, err_msg=name)


@pytest.mark.parametrize(
    ("case", "actions", "initial"),
    [
        ("swarm_zero", 0.0, None),
        ("swarm_constant", 2.5, None),
        ("swarm_analytic", 2 * np.pi * np.cos(ANGLE), None),
        ("swarm_zero_bump", 0.0, BUMP / BUMP.sum()),
        ("swarm_constant_bump", 2.5, BUMP / BUMP.sum()),
    ],
)
def test_swarm_matches_the_authors(float64, case, actions, initial):
    plain, congested = (play(Swarm(initial=initial, congestion=on), actions) for on in (False, True))
    assert_matches(
        case,
        entropy=entropy(plain.flow),
        mu_final=plain.flow[-1],
        total_reward_plain=plain.rewards.sum(),
        total_reward_congestion=congested.rewards.sum(),
    )


def test_hallucinated_swarm_and_its_uncertainty_match_the_authors(float64):
    actions = 3 * np.cos(ANGLE)
    members = np.array([g * actions / 100 + b for g, b in ((0.8, 0.001), (1, 0), (1.3, -0.0005))])
    deviation = np.maximum(members.std(axis=0, ddof=1), 1e-3)
    rollout = play(
        Swarm(),
        np.hstack([actions, np.sin(ANGLE)]),
        lambda t, mu, controls: members.mean(axis=0) + deviation * controls[:, 1:],
    )
    assert_matches(
        "swarm_hallucinated",
        entropy=entropy(rollout.flow),
        total_reward_plain=rollout.rewards.sum(),
        C=accumulated_uncertainty(rollout.seen, deviation[None]),
    )


def authors_city(size):
    centres = Grid(size, 2).centres
    pickups = 0.05 + sum(
        weight * np.exp(-((centres - (x, y)) ** 2).sum(axis=1) / (2 * width**2))
        for weight, x, y, width in ((1, 0.3, 0.7, 0.15), (0.5, 0.8, 0.35, 0.1))
    )
    nearness = np.exp(-np.linalg.norm(centres[:, None] - centres, axis=-1) / 0.3)
    return Vehicles(Demand.from_matrix(pickups, pickups * nearness), noise=0.4375 / size)


@pytest.mark.parametrize(("size", "pull"), [(5, 0.2), (25, 0.05)])
def test_vehicles_match_the_authors(float64, size, pull):
    game = authors_city(size)
    centres = game.grid.centres
    for policy, actions in (
        ("zero", 0.0),
        ("constant", (0.04, -0.02)),
        ("pull", pull * ((0.3, 0.7) - centres)),
    ):
        case, rollout = f"vehicle{size}_{policy}", play(game, actions)
        assert_matches(
            case,
            entropy=entropy(rollout.flow),
            reward=rollout.rewards,
            total_reward=rollout.rewards.sum(),
            mean_position_final=rollout.flow[-1] @ centres,
        )
        if size == 5:
            assert_matches(case, mu_final=rollout.flow[-1].reshape(game.layout).T.ravel())


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("dimensions", "size"), [(1, 2), (1, 30), (2, 6)])
def test_spread_equals_a_dense_kernel(float64, periodic, dimensions, size):
    grid, rng = Grid(size, dimensions, periodic), np.random.default_rng(0)
    mass, targets = rng.dirichlet(np.ones(grid.cells)), rng.uniform(-1.2, 2.2, grid.centres.shape)
    spread = jax.jit(grid.landing_law)
    for noise in (0.002, 0.079, 0.08, 0.5):
        shifts = np.arange(-6, 7) if periodic else np.zeros(1)
        aims = targets if periodic else targets.clip(0, 1)
        gaps = grid.centres[None, :, :, None] + shifts - aims[:, None, :, None]
        by_axis = stats.norm.cdf(gaps + 0.5 / size, 0, noise) - stats.norm.cdf(gaps - 0.5 / size, 0, noise)
        kernel = by_axis.sum(axis=-1).prod(axis=-1)
        expected = mass @ (kernel / kernel.sum(axis=1, keepdims=True))
        np.testing.assert_allclose(spread(mass, targets, noise), expected, atol=2e-9)


@pytest.mark.parametrize("game", [Swarm(20, 5, 0.1), Swarm(20, 5, 1.0), Vehicles(synthetic_city(5), 4, 0.1)])
def test_the_gradient_of_a_rollout_equals_a_finite_difference(float64, game):
    actions, direction = np.random.default_rng(1).normal(0, 0.1, (2, *game.grid.centres.shape))
    value = jax.jit(jax.value_and_grad(lambda a: propagate(game, lambda t, mu: a).rewards.sum()))
    slope = (value(actions + 1e-6 * direction)[0] - value(actions - 1e-6 * direction)[0]) / 2e-6
    assert np.sum(value(actions)[1] * direction) == pytest.approx(float(slope), rel=1e-5)


@pytest.mark.parametrize("periodic", [False, True])
def test_the_slope_of_a_landing_in_the_noise_equals_a_finite_difference(float64, periodic):
    grid, rng = Grid(5, 2, periodic), np.random.default_rng(0)
    mass, targets, worth = rng.dirichlet(np.ones(25)), rng.uniform(-0.2, 1.2, (25, 2)), rng.normal(size=25)
    value = jax.jit(jax.value_and_grad(lambda noise: worth @ grid.landing_law(mass, targets, noise)))
    slope = (value(0.05 + 1e-7)[0] - value(0.05 - 1e-7)[0]) / 2e-7
    assert value(0.05)[1] == pytest.approx(float(slope), rel=1e-5)


def test_precisions_agree_when_cells_empty():
    game = authors_city(25)
    actions = 0.2 * ((0.3, 0.7) - game.grid.centres)
    single = play(game, actions)
    with jax.enable_x64():
        double = np.asarray(play(game, actions).rewards)
    assert single.flow.min() < 1e-12
    np.testing.assert_allclose(single.rewards, double, atol=1e-4)
    np.testing.assert_allclose(single.flow.sum(axis=1), 1, atol=1e-6)


def sparse_city_with_two_periods():
    rng = np.random.default_rng(2)
    trips = rng.poisson(0.05, (2, 36, 36))
    assert (trips.sum(axis=2) == 0).any()
    return Vehicles(Demand.from_matrix(rng.random((2, 36)), trips), horizon=4, noise=0.08)


def herding():
    grid = Grid(6, 2, periodic=True)
    drift = lambda s, mu, a: jnp.tanh(a) * 20 * mu[grid.cell(s)]  # noqa: E731
    return CustomEnvironment(grid, drift, lambda t, s, mu, a: s[0], noise=0.05, horizon=4)


@pytest.mark.parametrize("game", [Swarm(horizon=20), sparse_city_with_two_periods(), herding()])
def test_sampled_agents_follow_the_propagated_distribution(game):
    agents, grid = 100_000, game.grid
    rollout = play(game, 0.3 * game.action_limit * np.cos(2 * np.pi * grid.centres))
    moves = sample_agents(game, rollout, jax.random.key(0), agents)
    for cells, flow in ((moves.cells, rollout.seen), (grid.cell(moves.landings), rollout.flow[1:])):
        counts = np.array([np.bincount(row, minlength=grid.cells) for row in np.asarray(cells)])
        mu = np.asarray(flow, float)
        tails = np.minimum(stats.binom.cdf(counts, agents, mu), stats.binom.sf(counts - 1, agents, mu))
        assert tails.min() * tails.size > 1e-3


def test_a_finite_fleet_has_the_mean_and_the_spread_of_independent_agents():
    game = Swarm(cells=8, horizon=6, noise=0.1, initial=np.arange(1, 9) / 36)
    table = 3 * jnp.cos(2 * np.pi * game.grid.centres)
    keys = jax.random.split(jax.random.key(0), 400)
    flows = jax.jit(jax.vmap(lambda key: run_fleet(game, lambda t, mu: table, key, 500)[0].flow[-1]))(keys)
    mu = play(game, table).flow[-1]
    np.testing.assert_allclose(flows.mean(axis=0), mu, atol=0.004)
    np.testing.assert_allclose(flows.std(axis=0), np.sqrt(mu * (1 - mu) / 500), rtol=0.15, atol=2e-4)


def test_a_drift_reads_the_time_and_the_last_distribution_earns_the_terminal_reward():
    game = CustomEnvironment(
        Grid(10),
        drift=lambda t, s, mu, a: a + 0.1 * t,
        reward=lambda t, s, mu, a: s,
        noise=0.001,
        horizon=3,
        initial=np.eye(10)[2],
        terminal_reward=lambda s, mu: 10 * s,
    )
    rollout = play(game, 0.0)
    np.testing.assert_allclose(rollout.flow, np.eye(10)[[2, 2, 3, 5]], atol=1e-6)
    np.testing.assert_allclose(rollout.rewards, [0.25, 0.25, 0.35 + 5.5], rtol=1e-5)
    moves = sample_agents(game, rollout, jax.random.key(0), agents=1)
    np.testing.assert_allclose(moves.landings.ravel(), [0.25, 0.35, 0.55], atol=0.005)


def test_a_vehicle_with_nowhere_to_go_stays_and_periods_follow_the_clock():
    trips = np.zeros((2, 4, 4))
    trips[0, 0, 3] = trips[1, 1, 2] = 1
    game = Vehicles(Demand.from_matrix([[1, 0, 9, 0], [0, 1, 0, 0]], trips), horizon=4)
    uniform = jnp.full(4, 0.25)
    for carry in (game.carry, game.carrier()):  # by routes, and by the matrix
        np.testing.assert_allclose(carry(1, uniform), [0.15, 0.25, 0.25, 0.35], atol=1e-7)
        np.testing.assert_allclose(carry(2, uniform), [0.25, 0, 0.5, 0.25], atol=1e-7)


def test_noise_can_be_vmapped_across_both_kernels():
    def reward(noise):
        return play(Swarm(20, 10, noise), np.cos(2 * np.pi * Grid(20).centres)).rewards.sum()

    noises = jnp.array([0.05, 1.0])
    np.testing.assert_allclose(jax.vmap(reward)(noises), [reward(noise) for noise in noises], rtol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Swarm(noise=0), "noise must be"),
        (lambda: Swarm(cells=4, initial=[1, 1, 0, 0]), "sum to 1"),
        (lambda: Swarm(initial=[0.5, 0.5]), r"must be \[100\]"),
        (lambda: Vehicles("trips.csv"), "read_trips"),
        (lambda: sparse_city_with_two_periods().replace(horizon=1), "2 periods"),
        (lambda: Demand.from_matrix(np.ones(5), np.eye(5)), "square grid"),
        (lambda: Demand.from_matrix(np.ones(4), -np.eye(4)), "non-negative"),
        (lambda: Demand.from_matrix(np.zeros(4), np.eye(4)), "all zero"),
        (lambda: herding().replace(drift=lambda s, mu, a: a[0]), r"must return \[2\]"),
        (lambda: herding().replace(reward=lambda t, s, mu, a: s), "one number"),
        (lambda: herding().replace(terminal_reward=lambda s, mu: s), "terminal_reward.*one number"),
        (lambda: herding().replace(drift=lambda s, mu, a, t: a), r"or \(t, s, mu, a\)"),
        (lambda: play(herding().replace(drift=None), 0.0), "drift is None"),
        (lambda: run_fleet(herding(), None, jax.random.key(0), 10**9), "at most"),
        (lambda: herding().replace(drift=lambda s, mu, a: s * a[2]), "2 component.*action_limit"),
        (lambda: herding().replace(action_limit=-1), "positive"),
        (lambda: Grid(10, dimensions=3), "1 or 2"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
