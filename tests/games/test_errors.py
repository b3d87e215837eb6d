"""Bad games, parameters and policies are named, and never get a plausible score."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, curve

pytestmark = pytest.mark.usefixtures("quick_compilation")
MOVES = np.full((3, 2, 3), 1 / 3)


def table(**changes):
    sound = {
        "initial": [0.5, 0.5, 0],
        "horizon": 4,
        "transition": MOVES,
        "reward": np.arange(6).reshape(3, 2),
    }
    return mfjax.tabular_game(**sound | changes)


def spoilt(row):
    return lambda t, mu: jnp.where(t == 2, jnp.asarray(MOVES).at[1, 0].set(jnp.array(row)), MOVES)


class Stray(mfjax.Game):
    num_states, num_actions = 3, 2

    def outcomes(self, t, population, state, action, field):
        return [state + action * (t == 1)], [1.0]

    def reward(self, t, population, state, action, field):
        return state


class Runaway(mfjax.games.ContinuousLinearQuadratic):
    def reward(self, t, population, state, action, field):
        return 1 / (3.0 - t)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mfjax.make("five_rooms"), "unknown game 'five_rooms'; valid names: sis, .*four_rooms"),
        (lambda: mfjax.make("sis", size=3), "'size'; valid names: horizon, .*initial_infected"),
        (lambda: mfjax.make("sis", initial_infected=1.2), "initial_infected must be .* >= 0 and <= 1"),
        (lambda: mfjax.make("four_rooms", horizon=0), "horizon must be an integer >= 1"),
        (lambda: mfjax.make("chasing", initial=np.ones((3, 25))), "initial must be >= 0 and sum to 1"),
        (lambda: mfjax.make("chasing", interaction=np.ones((2, 3))), r"interaction must have shape \(2, 2\)"),
        (lambda: mfjax.make("congestion", maze="S.\n.G."), "row 2 has 3 cells"),
        (lambda: mfjax.make("congestion", maze="S.x.G"), "row 1 holds 'X'; valid"),
        (lambda: mfjax.make("congestion", maze="S.."), "no goal"),
        (lambda: mfjax.make("crowd_2d", blocked=[(10, 0)]), "off the grid"),
        (lambda: mfjax.make("routing", trips=[("D", "A")]), "no road leads from 'D' to 'A'"),
        (lambda: mfjax.DMOMD(table(), tau=0), "tau must be a finite number > 0"),
        (lambda: mfjax.DMOMD(table(), taus=1), "'taus'; valid names: .*tau"),
        (lambda: mfjax.OMD("four_rooms"), "game must be a mean-field game"),
        (lambda: mfjax.OMD(mfjax.make("flocking")), "needs a game whose states can be listed"),
        (lambda: mfjax.OMD(mfjax.make("four_rooms", size=100_001)), r"needs [\d,.]+ GiB"),
        (lambda: table(initial=[0.5, 0.6, 0]), "initial must be >= 0 and sum to 1"),
        (lambda: table(transition=MOVES[:2]), r"transition must have shape .* S = 3, got \(2, 2, 3\)"),
        (lambda: table(reward=lambda t, mu: mu), r"reward must have shape .*got \(3,\)"),
        (lambda: table(reward=lambda mu: mu), r"reward must be a function of \(t, mu\)"),
        (lambda: table(legal=[[1, 1], [0, 0], [1, 0]]), "state 1 has no legal action"),
        (lambda: mfjax.check(Runaway()), "reward is not finite at time 3"),
    ],
)
def test_impossible_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (table(transition=spoilt([0.3, 0.3, 0.3])), "sum to 0.9, not 1, at time 2, state 1, action 0"),
        (table(transition=spoilt([1.5, -0.5, 0])), r"negative \(-0.5\) at time 2, state 1, action 0"),
        (
            table(reward=lambda t, mu: -jnp.log(mu)[:, None] * jnp.ones(2)),
            r"\(inf\) at time 0, state 2, action 0",
        ),
        (
            table(reward=lambda t, mu: jnp.where(t == 3, jnp.nan, MOVES[..., 0])),
            r"\(nan\) at time 3, state 0",
        ),
        (table(terminal_reward=[0, -np.inf, 0]), "terminal reward is not finite .* at time 4, state 1"),
        (Stray(), "next state 3 is out of range at time 1, state 2, action 1"),
    ],
)
def test_faulty_rules_are_named_and_score_nan(game, message):
    for run in (mfjax.check, mfjax.solve):
        with pytest.raises(ValueError, match=message):
            run(game)
    assert not np.isfinite(curve(mfjax.OMD(game, 2))).any()


@pytest.mark.parametrize("row", [[np.nan, np.nan], [0.7, 0.7], [1.5, -0.5], [0.5, 0.5]])
def test_a_table_that_is_no_policy_gets_no_score(row):
    game = table(legal=[[1, 1], [1, 1], [1, 0]])
    policy = mfjax.uniform_policy(game).at[0, 0, 2].set(jnp.array(row))  # A state that nobody is in.
    with pytest.raises(ValueError, match="population 0 at time 0 in state 2"):
        mfjax.exploitability(game, policy)
    assert jnp.isnan(jax.jit(mfjax.exploitability)(game, policy))


@pytest.mark.parametrize("solver", [mfjax.DMOMD, mfjax.DFP])
def test_a_nan_network_gets_no_score(solver):
    policy = mfjax.train(solver(table(), iterations=0), KEY).policy
    broken = policy.replace(params=jax.tree.map(lambda leaf: leaf * jnp.nan, policy.params))
    assert jnp.isnan(mfjax.exploitability(table(), broken))
    assert jnp.isnan(mfjax.play(table(), broken, KEY, agents=3).rewards).all()


def test_a_policy_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(1, 4, 3, 2\), got \(4, 3, 2\)"):
        mfjax.exploitability(table(), mfjax.uniform_policy(table())[0])
