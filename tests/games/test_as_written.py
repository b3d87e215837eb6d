"""The game that is computed is the game that was written."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.games import GAMES
from tests.helpers import KEY, random_policy

pytestmark = pytest.mark.usefixtures("quick_compilation")
SWITCH = np.stack([np.eye(2), 1 - np.eye(2)], 1)
COST = 0.0
COSTS = {"switch": np.zeros(2)}


def uniform_value(game):
    return float(mfjax.value(game, mfjax.uniform_policy(game))[0])


def two_states(reward, horizon=2, **more):
    return mfjax.tabular_game(initial=[0.5, 0.5], horizon=horizon, transition=SWITCH, reward=reward, **more)


def reads_a_global(t, mu):
    return -jnp.array([[0.0, COST]] * 2)


@jax.jit
def reads_a_global_under_jit(t, mu):
    return reads_a_global(t, mu)


def reads_inside_a_global(t, mu):
    return -jnp.ones((2, 1)) * COSTS["switch"]


class ReadsAGlobal(mfjax.Game):
    horizon = 2
    num_states = num_actions = 2

    def price(self):
        return COST

    def outcomes(self, t, population, state, action, field):
        return [state], [1.0]

    def reward(self, t, population, state, action, field):
        return -self.price() * action


@pytest.mark.parametrize("rule", [reads_a_global, reads_a_global_under_jit, reads_inside_a_global, None])
def test_a_game_has_the_values_of_the_time_when_it_was_built(rule, monkeypatch):
    games = {}
    for cost in (1.0, 3.0):
        monkeypatch.setitem(globals(), "COST", cost)
        COSTS["switch"][1] = cost
        games[cost] = two_states(rule) if rule else ReadsAGlobal()
    for cost, game in games.items():
        assert uniform_value(game) == pytest.approx(-cost)
        assert uniform_value(game.replace(horizon=4)) == pytest.approx(-2 * cost)
        assert mfjax.play(game, mfjax.uniform_policy(game), KEY, agents=20).rewards.min() == -cost


def test_a_closure_is_read_anew_and_equal_values_share_a_compilation():
    def reward(t, mu):
        return jnp.full((2, 2), cost)

    structures = []
    for cost in (1.0, 2.0, 1.0):
        game = two_states(reward)
        assert uniform_value(game) == pytest.approx(2 * cost)
        structures.append(jax.tree.structure(game))
    assert structures[0] == structures[2] != structures[1]


def test_a_game_with_functions_survives_pickling():
    for game in (two_states(reads_a_global), ReadsAGlobal()):
        assert jax.tree.structure(pickle.loads(pickle.dumps(game))) == jax.tree.structure(game)


def test_a_directory_refuses_a_game_whose_global_changed(tmp_path, monkeypatch):
    mfjax.sweep(mfjax.OMD(two_states(reads_a_global), 1), directory=tmp_path)
    monkeypatch.setitem(globals(), "COST", 1.0)
    with pytest.raises(ValueError, match=r"differ|another|changed"):
        mfjax.sweep(mfjax.OMD(two_states(reads_a_global), 1), directory=tmp_path)


def test_a_constraint_that_is_built_anew_sees_the_present_limit():
    def h(mu):
        return limit - mu.max()

    measure = jax.jit(lambda solver, mu: solver.constraint(mu))
    game = mfjax.make("swarm", cells=10, horizon=2)
    for limit in (0.9, 0.5):
        assert measure(mfjax.SafePlanner(game, constraint=h), jnp.full(10, 0.1)) == pytest.approx(limit - 0.1)


def test_a_policy_class_sees_the_present_values():
    class Switch(mfjax.Policy):
        def probabilities(self, game, t, population, state):
            return jnp.array([1 - share, share])

    game = two_states([[0, 1], [0, 1]])
    for share in (0.25, 1.0):
        assert mfjax.value(game, Switch())[0] == pytest.approx(2 * share)
        assert mfjax.play(game, Switch(), KEY, agents=2000).rewards.mean() == pytest.approx(share, abs=0.03)


def test_editing_an_array_leaves_a_built_game_alone():
    tables = {"initial": np.array([0.5, 0.5]), "transition": SWITCH.copy(), "reward": np.ones((2, 2))}
    tables |= {"terminal_reward": np.ones(2), "legal": np.ones((2, 2), bool)}
    game = mfjax.tabular_game(horizon=2, **tables)
    for table in tables.values():
        table[...] = 0
    assert uniform_value(game) == 3


def test_a_value_in_a_class_body_is_the_new_default_and_keeps_its_checks():
    class Mild(GAMES["sis"]):
        horizon = 3
        discount = 0.5
        infection_rate: float = 0.1

    class Milder(Mild):
        pass

    same = mfjax.make("sis", horizon=3, discount=0.5, infection_rate=0.1)
    assert uniform_value(Mild()) == uniform_value(Milder()) == uniform_value(same)
    assert Mild(horizon=5).horizon == 5
    with pytest.raises(ValueError, match="infection_rate must be"):
        Mild(infection_rate=2)


@pytest.mark.parametrize("name", ["step", "reset", "summarise"])
def test_a_sampler_that_exact_flows_would_ignore_is_refused(name):
    with pytest.raises(ValueError, match=f"would ignore your `{name}`"):
        type("Own", (GAMES["sis"],), {name: lambda *_: 0})()


class Windy(GAMES["beach_bar"]):
    def slips(self, passable):
        return jnp.array([0.0, 0.0, 1.0])


class Ring(Windy):
    wraps = True


class Fenced(Windy):
    def walls(self):
        return np.array([[False, False, True, False]])


@pytest.mark.parametrize(
    ("kind", "expected"), [(Windy, [0, 0, 0, 1]), (Ring, [1, 0, 0, 0]), (Fenced, [0, 1, 0, 0])]
)
def test_a_clipped_grid_follows_its_slips_edges_and_walls(kind, expected):
    game = kind(horizon=4, initial=[1, 0, 0, 0])
    stay = np.broadcast_to([0.0, 1.0, 0.0], (1, 4, 4, 3))
    np.testing.assert_allclose(mfjax.flow(game, stay)[0, -1], expected)


def test_agents_and_the_flow_both_follow_new_targets():
    class Portal(GAMES["four_rooms"]):
        def targets(self):
            targets = super().targets().copy()
            targets[targets == 15] = 154
            return targets

    game = Portal(horizon=3)
    policy = random_policy(game)
    flow = mfjax.flow(game, policy)
    assert flow[0, -1, 15] == 0 and flow[0, 1:, 154].min() > 0.01
    np.testing.assert_allclose(mfjax.play(game, policy, KEY, agents=5000).flow, flow, atol=0.03)


def test_rows_that_nearly_sum_to_one_lose_no_mass():
    thirds = np.full((3, 3, 3), 0.33333)
    game = mfjax.tabular_game(initial=thirds[0, 0], horizon=2000, transition=thirds, reward=np.ones((3, 3)))
    flow = mfjax.flow(game, np.full((1, 2000, 3, 3), 0.33333))
    np.testing.assert_allclose(flow.sum(-1), 1, atol=3e-4)


@pytest.mark.parametrize(
    "bonus",
    [
        lambda t, prices: jnp.where(t + 1 < 3, prices[t + 1], 0),
        lambda t, prices: (t + 1 < 3) * prices[t + 1],
        lambda t, prices: prices.at[t + 1].get(mode="fill", fill_value=0),
        lambda t, prices: jnp.where(t < 2, prices[jnp.array([t + 1])][0], 0),
    ],
)
def test_a_read_past_the_end_that_changes_nothing_is_allowed(bonus):
    def total(prices):
        game = two_states(lambda t, mu: jnp.ones((2, 2)) * bonus(t, prices), horizon=3)
        return mfjax.value(game, mfjax.uniform_policy(game))[0]

    value, gradient = jax.value_and_grad(total)(jnp.array([1.0, 2.0, 4.0]))
    assert value == 6
    np.testing.assert_array_equal(gradient, [0, 1, 1])


@pytest.mark.parametrize("unit", [1e-3, 1.0, 60.0])
def test_routing_fits_its_step_to_the_travel_times(unit):
    roads = {"links": [("A", "D"), ("A", "D")], "free_time": [10 * unit, 50 * unit], "slope": [0, 0]}
    game = mfjax.make("routing", **roads)
    fastest = np.zeros(mfjax.uniform_policy(game).shape)
    fastest[..., 0] = 1
    assert mfjax.value(game, fastest)[0] == pytest.approx(-10 * unit, rel=1e-4)
    with pytest.raises(ValueError, match="'A' to 'D' takes 200 steps on empty roads, but the horizon is 100"):
        mfjax.solve(mfjax.make("routing", **roads, dt=0.05 * unit))
