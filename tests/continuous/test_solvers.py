"""`PolicyGradient` on simulators, and `PPO`."""

import pickle

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.compiling import TunedJit
from mfjax.solvers.gradient.sampled import mean_fields
from tests.continuous import closed_forms
from tests.continuous.models import Climb, Desks, Glimpse, Prize, Trail, on_a_grid
from tests.helpers import KEY, monotone_game, random_policy
from tests.noise.generated import generate

slow = pytest.mark.slow
TOLERANCES = [(mfjax.PolicyGradient, 0.01), (mfjax.PPO, 0.05)]
flow_of = TunedJit(lambda game, policy: mean_fields(game.on_device(), policy, KEY))


@TunedJit
def trained(config):
    """The policy of a run without its evaluations, which take longest to compile."""
    config = config.on_device()
    return jax.lax.fori_loop(
        1, config.iterations + 1, lambda k, s: config.update(s, k), config.init(KEY)
    ).policy


def climb(**rules):
    return type("Mine", (Climb,), rules)()


@pytest.mark.parametrize("solver", [mfjax.PolicyGradient, mfjax.PPO])
@pytest.mark.slow
def test_traders_sell_at_the_limit_and_never_beyond(solver, quick_compilation):
    """With 10 to sell in three steps of 0.08, the fastest rate is best throughout."""
    game = mfjax.make("optimal_execution", horizon=3, min_rate=-2.0, initial_deviation=0.5)
    policy = trained(solver(game, iterations=40, particles=32, network=mfjax.MLP((4,))))
    assert policy.distribution(game, 1, 0, jnp.array(9.8)).sample(seed=KEY) == -2


def on_the_host(self, key, t, population, state, action, field):
    return jax.pure_callback(np.add, state, state, action, vmap_method="broadcast_all")


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        (mfjax.make("flocking"), "listed actions"),
        (climb(step=lambda _, key, t, p, x, a, field: x + jnp.round(a)), "only through rounding"),
        (climb(step=on_the_host), "cannot differentiate"),
        pytest.param(Prize(), "misses .* an agent's return", marks=slow),
    ],
)
def test_rules_without_a_useful_derivative_are_sent_to_ppo(game, cause):
    with pytest.raises(ValueError, match=f"{cause}.*Use PPO"):
        mfjax.PolicyGradient(game)
    mfjax.PPO(game)


@slow
def test_a_kink_is_no_jump_and_a_count_matters_only_to_a_planner():
    game = climb(
        reward=lambda _, t, p, x, a, field: -(a**2) - field * x - jnp.where(x > 0, x, x**2),
        summarise=lambda _, states, actions: (states > 0).mean(),
    )
    mfjax.PolicyGradient(game)
    with pytest.raises(ValueError, match="change in welfare"):
        mfjax.PolicyGradient(game, social=True)


@slow
@pytest.mark.parametrize(("solver", "tolerance"), TOLERANCES)
def test_systemic_risk_at_two_scales(solver, tolerance):
    for mean, size in ((0.02, 0.01), (1e4, 30.0)):
        scaled = {"initial_deviation": size, "volatility": size, "max_control": max(20, 20 * size)}
        game = mfjax.make("systemic_risk", initial_mean=mean, **scaled)
        policy, path = trained(solver(game)), np.sin(np.arange(26))
        np.testing.assert_allclose(
            flow_of(game, policy).variance, closed_forms.systemic_risk(game)[1], tolerance
        )
        means = mfjax.play(game, policy, KEY, agents=200_000, common=path).flow.mean
        np.testing.assert_allclose(means, mean + 0.1 * size * path.cumsum(), atol=tolerance * size)


@slow
@pytest.mark.parametrize(("solver", "tolerance"), TOLERANCES)
@pytest.mark.parametrize("social", [False, True])
def test_two_populations_trade_a_vector(solver, tolerance, social):
    mean, variance = closed_forms.optimal_execution(mfjax.make("optimal_execution"), social)
    flow = flow_of(Desks(), trained(solver(Desks(), social=social)))
    assert np.abs(flow["mean"].T / mean - 1).max() < tolerance
    assert np.abs(flow["variance"].T / variance - 1).max() < tolerance


@slow
@pytest.mark.parametrize(("solver", "tolerance"), TOLERANCES)
def test_a_nonlinear_game_with_an_active_bound(solver, tolerance):
    (mean, variance, _), policy = on_a_grid(Climb()), trained(solver(Climb()))
    flow = flow_of(Climb(), policy)
    np.testing.assert_allclose(flow["mean"], mean, atol=tolerance * mean.max())
    np.testing.assert_allclose(flow["variance"], variance, rtol=tolerance)
    assert (mfjax.play(Climb(), policy, KEY, agents=1000).actions == 0.5).mean() > 0.3


@slow
@pytest.mark.parametrize("solver", [mfjax.PolicyGradient, mfjax.PPO])
def test_a_policy_remembers_what_it_saw(solver):
    policy = trained(solver(Glimpse(), iterations=200))
    for path, named in (([0, 2, 2, 2, 2], 1), ([1, 3, 3, 3, 3], -1)):
        flow = mfjax.play(Glimpse(), policy, KEY, agents=10, common=path).flow
        np.testing.assert_allclose(flow[:4], [0, 0, 0, named], atol=0.02)


@slow
def test_ppo_counts_what_an_agent_does_to_the_moves_of_others():
    """The mean inventory moves at half the mean rate, so a planner's mean solves a small quadratic."""
    game = Trail()
    held = game.dt / 2 * np.tri(9, 8, -1)
    costs, price = 2 * np.append(np.full(8, 0.1 * game.dt), 1), 0.4 * game.dt * held[:-1]
    matrix = 0.4 * game.dt * np.eye(8) + held.T @ (costs[:, None] * held) - price - price.T
    mean = 10 + held @ np.linalg.solve(matrix, 10 * (0.4 * game.dt - held.T @ costs))
    np.testing.assert_allclose(flow_of(game, trained(mfjax.PPO(game, social=True))).mean, mean, rtol=0.02)


@slow
@pytest.mark.parametrize("game", [monotone_game(1), generate(1, drag=0.5)[1]], ids=["plain", "noise"])
def test_ppo_solves_a_listed_game(game):
    curve = mfjax.train(mfjax.PPO(game), KEY).metrics["exploitability"]
    assert curve[-1] < 0.03 * curve[0]


@slow
def test_a_run_starts_from_an_imitation_or_from_its_own_policy(quick_compilation):
    class Selling(mfjax.Policy):
        def distribution(self, game, t, population, state):
            return distrax.Deterministic(-state / 2)

    game = mfjax.make("optimal_execution", horizon=4)
    policy = trained(mfjax.PolicyGradient(game, iterations=0, initial_policy=Selling()))
    assert policy.distribution(game, 2, 0, jnp.array(9.0)).mean() == pytest.approx(-4.5, rel=0.02)
    again = trained(mfjax.PPO(game, iterations=0, initial_policy=pickle.loads(pickle.dumps(policy))))
    jax.tree.map(np.testing.assert_array_equal, again, policy)
    table = random_policy(game := monotone_game())
    imitation = trained(mfjax.PPO(game, iterations=0, initial_policy=table))
    np.testing.assert_allclose(*(mfjax.exploitability(game, x) for x in (imitation, table)), rtol=0.05)


@slow
def test_ppo_finds_pigous_optimum():
    """Everyone takes the road whose time is its load, where a planner sends half."""
    game = mfjax.make("normal_form", matrix=[[-1, -1], [0, -1]])
    assert mfjax.welfare(game, trained(mfjax.PPO(game, social=True))) == pytest.approx(-0.75, abs=0.002)


@slow
def test_the_estimate_finds_most_of_a_known_gain_and_no_more():
    class Idle(mfjax.Policy):
        def distribution(self, game, t, population, state):
            return distrax.Deterministic(0.0)

    game, weight = mfjax.make("optimal_execution", horizon=10), 1.0
    for _ in range(10):  # In an idle crowd the price stays, and the best cost is weight · x².
        weight = 0.008 + weight * 0.2 / (0.2 + 0.08 * weight)
    gain = (1.08 - weight) * (10**2 + 2**2)
    assert 0.95 * gain < mfjax.approximate_exploitability(game, Idle(), KEY).lower_bound <= gain


@slow
def test_a_sweep_is_saved_and_its_policy_plays_again(tmp_path, quick_compilation):
    game = mfjax.make("systemic_risk", horizon=3)
    mfjax.sweep(mfjax.PPO(game, iterations=20, eval_every=20), 1, {"max_control": [0.1, 5]}, tmp_path)
    result = mfjax.load(tmp_path).result(0)
    assert set(result.metrics) == {"iteration", "approximate_exploitability", "standard_error", "welfare"}
    assert np.min(result.metrics["approximate_exploitability"]) >= 0
    assert result.flow.mean.shape == (4,)
    actions = mfjax.play(game.replace(max_control=0.1), result.policy, KEY, agents=100).actions
    assert abs(actions).max() == pytest.approx(0.1)
