"""Every kind of malformed game, through every entry point: each raises or gives NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.control import propagate
from mfjax.games import GAMES
from mfjax.indexing import strictly
from tests.helpers import KEY

pytestmark = pytest.mark.usefixtures("quick_compilation")
SWITCH = np.stack([np.eye(2), 1 - np.eye(2)], 1)
SHORT = jnp.array([0.25, 0.5])


def table(**changes):
    sound = {"initial": [0.5, 0.5], "horizon": 3, "transition": SWITCH, "reward": np.eye(2)}
    return mfjax.tabular_game(**sound | changes)


def agents(**rules):
    sound = {
        "num_states": 2,
        "num_actions": 2,
        "outcomes": lambda self, t, population, state, action, field: ([action], [1.0]),
        "reward": lambda self, t, population, state, action, field: -field.mu[0, state],
    }
    return type("Own", (mfjax.Game,), sound | rules | {"__module__": __name__})(horizon=3)


class Leaky(mfjax.GridGame):
    layout = (2, 2)

    def slips(self, passable):
        return 0.8 * self.lazy_slips(0.5)

    def reward(self, t, population, state, action, field):
        return -field.mu[0, state]


BAD_MOVES = {
    "rows of .9": (table(transition=np.full((2, 2, 2), 0.9)), "sum to 1.8"),
    "negative": (agents(outcomes=lambda *_: ([0, 1], [1.5, -0.5])), "negative"),
    "stray": (agents(outcomes=lambda self, t, p, x, a, field: ([x + a], [1.0])), "next state 2 is out"),
    "slips": (Leaky(horizon=3), "sum to 0.8"),
    "counts": (agents(initial_distribution=lambda self: jnp.array([[30, 10]])), "initial distribution must"),
    "flat start": (agents(initial_distribution=lambda self: jnp.ones(2) / 2), r"must give shape \(1, 2\)"),
    "stuck": (agents(legal=lambda self, state: jnp.ones(2) * state > 0), "state 0 has no legal action"),
    "short moves": (
        agents(outcomes=lambda self, t, p, x, a, field: ([0, 1], [SHORT[t], 1 - SHORT[t]])),
        "time 2.*past the end of an array",
    ),
}
BAD_REWARDS = {
    "nan": (table(reward=lambda t, mu: jnp.sqrt(jnp.eye(2) - t)), r"\(nan\) at time 1"),
    "short rewards": (table(reward=lambda t, mu: SHORT[t] * jnp.eye(2)), "time 2.*past the end of an array"),
    "neighbour": (agents(reward=lambda self, t, p, x, a, field: field.mu[0, x + 1]), "state 1.*past the end"),
}
MALFORMED = BAD_MOVES | BAD_REWARDS


def halves(game):
    shape = (1, game.horizon, game.num_states, game.num_actions)
    return np.full(shape, 1 / game.num_actions)


def last(config):
    return mfjax.train(config, KEY).metrics[config.objective]


ENTRY_POINTS = {
    "flow": lambda game: mfjax.flow(game, halves(game)),
    "value": lambda game: mfjax.value(game, halves(game)),
    "exploitability": lambda game: mfjax.exploitability(game, halves(game)),
    "play": lambda game: mfjax.play(game, halves(game), KEY, agents=40).flow,
    "train": lambda game: last(mfjax.OMD(game, 1)),
    "logit_equilibrium": lambda game: mfjax.logit_equilibrium(game, 1.0, iterations=20),
}
CHECKED = [mfjax.check, mfjax.solve, mfjax.price_of_anarchy, lambda game: mfjax.sweep(mfjax.OMD(game, 1))]


def raises_or_gives_nan(entry_point, game):
    try:
        return bool(np.isnan(entry_point(game)).any())
    except ValueError:
        return True


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_game_gets_no_number(fault):
    game, message = MALFORMED[fault]
    for entry_point in CHECKED:
        with pytest.raises(ValueError, match=message):
            entry_point(game)
    # A flow does not depend on rewards.
    names = [name for name in ENTRY_POINTS if name != "flow" or fault in BAD_MOVES]
    assert [name for name in names if not raises_or_gives_nan(ENTRY_POINTS[name], game)] == []


def test_a_sound_game_passes_the_same_entry_points():
    assert [name for name, run in ENTRY_POINTS.items() if raises_or_gives_nan(run, table())] == []


@pytest.mark.parametrize(
    "entry_point",
    [
        lambda game: last(mfjax.Extragradient(game, 1)),
        lambda game: last(mfjax.SocialOptimum(game, 1)),
        lambda game: last(mfjax.MFOMO(game, 1)),
        lambda game: last(mfjax.DMOMD(game, 0)),
        lambda game: mfjax.approximate_exploitability(game, halves(game), KEY, particles=8, rounds=2),
    ],
)
def test_nor_does_it_get_one_from_the_other_solvers(entry_point):
    # Games of one structure share a compilation.
    assert raises_or_gives_nan(entry_point, MALFORMED["rows of .9"][0])
    assert raises_or_gives_nan(entry_point, table(reward=[[0, 0], [0, np.nan]]))
    assert not raises_or_gives_nan(entry_point, table())


class Fixed(mfjax.Policy):
    row: jax.Array

    def probabilities(self, game, t, population, state):
        return self.row


@pytest.mark.parametrize("row", [[0.4, 0.6], [0.9, 0.0], [1.5, -0.5]])
def test_a_policy_class_is_checked_as_a_table_is(row):
    game, policy = table(legal=[[1, 0], [1, 0]]), Fixed(jnp.array(row))
    with pytest.raises(ValueError, match="not a distribution over the legal actions"):
        mfjax.flow(game, policy)
    assert np.isnan(mfjax.play(game, policy, KEY, agents=5).rewards).all()


def test_a_simulator_or_an_environment_that_reads_past_the_end_gets_no_number():
    class Tide(GAMES["continuous_linear_quadratic"]):
        def step(self, key, t, population, state, action, field):
            return state + SHORT[t]

    mfjax.check(Tide(horizon=2))
    with pytest.raises(ValueError, match=r"time 2.*past the end of an array"):
        mfjax.check(Tide(horizon=3))
    rules = {"drift": lambda s, mu, a: a, "reward": lambda t, s, mu, a: SHORT[t]}
    game = mfjax.CustomEnvironment(grid=mfjax.make("swarm", cells=5).grid, noise=0.1, horizon=3, **rules)
    rewards = propagate(game, lambda t, mu: jnp.zeros((5, 1))).rewards
    np.testing.assert_allclose(rewards, [0.25, 0.5, np.nan], rtol=1e-5)


def test_errors_blame_what_is_wrong():
    three = np.stack([np.eye(2)] * 3, 1)
    for transition in (three, lambda t, mu: three):
        with pytest.raises(ValueError, match=r"reward must have shape \(2, 3\), got \(3, 2\)"):
            table(transition=transition, reward=np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"^value needs a game whose states can be listed"):
        mfjax.value(mfjax.make("flocking"), None)
    with pytest.raises(AttributeError, match="does not say whether it converged"):
        _ = mfjax.train(mfjax.OMD(table(), 1), KEY).converged


def test_a_read_under_the_users_vmap_is_caught_and_their_own_clip_is_not():
    reads = {"mapped": jax.vmap(lambda i: SHORT[i]), "clipped": lambda i: SHORT.at[i].get(mode="clip")}
    found = {name: jax.jit(strictly(read))(jnp.arange(3)) for name, read in reads.items()}
    np.testing.assert_equal(
        jax.device_get(found), {"mapped": [0.25, 0.5, np.nan], "clipped": [0.25, 0.5, 0.5]}
    )
