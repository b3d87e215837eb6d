"""Roads with many trips, capacities and zones."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY, random_policy

pytestmark = pytest.mark.usefixtures("quick_compilation")


def town(**changes):
    """Five junctions on a two-way ring, with a chord and a parallel link."""
    random = np.random.default_rng(0)
    links = [(i, (i + step) % 5) for i in range(5) for step in (1, -1)] + [(0, 2), (0, 1)]
    ranges = {"free_time": (0.3, 2.5), "slope": (0.5, 2), "power": (1, 4), "capacity": (0.15, 0.4)}
    parameters = {name: random.uniform(*ends, len(links)) for name, ends in ranges.items()}
    parameters |= {"trips": [(0, 3), (1, 3), (0, 2), (4, 3)], "shares": [0.4, 0.1, 0.3, 0.2], "zones": [4]}
    return mfjax.make("routing", **{"links": links, "dt": 0.7, "horizon": 9} | parameters | changes)


def drive_at_random(game):
    """The loads [T, links] and the mean cost, from a diary of who reaches which junction at which step."""
    diary, loads, cost = collections.defaultdict(float), np.zeros((game.horizon + 1, len(game.links))), 0
    for (origin, goal), share in zip(game.trips, game.shares, strict=True):
        diary[0, origin, goal, True] += share
    for t in range(game.horizon):
        entering = collections.defaultdict(float)
        for (step, junction, goal, first), share in list(diary.items()):
            if step == t and junction == goal:
                cost -= share * game.dt * (game.horizon + 1 - t)
            elif step == t and (first or junction not in game.zones):
                exits = [i for i, (start, _) in enumerate(game.links) if start == junction]
                for link in exits:
                    entering[link, goal] += share / len(exits)
                    loads[t + 1, link] += share / len(exits)
        steps = (game.free_time + game.slope * (loads[t + 1] / game.capacity) ** game.power) / game.dt
        for (link, goal), share in entering.items():
            end, (whole, part) = game.links[link][1], divmod(max(steps[link], 1), 1)
            for stay, odds in [
                (int(whole), 1 - part * game.interpolate),
                (int(whole) + 1, part * game.interpolate),
            ]:
                stuck = end in game.zones and end != goal
                loads[t + 2 : None if stuck else t + 1 + stay, link] += share * odds
                diary[t + stay, end, goal, False] += share * odds
    return loads, cost + game.dt * (game.horizon + 1)


@pytest.mark.parametrize(
    ("interpolate", "by_destination"), [(True, True), pytest.param(False, False, marks=pytest.mark.slow)]
)
def test_loads_and_welfare_against_a_diary_of_arrivals(interpolate, by_destination, float64):
    game = town(interpolate=interpolate, by_destination=by_destination)

    @jax.jit
    def measure(game):
        policy = mfjax.uniform_policy(game)
        return game.loads(mfjax.flow(game, policy)), -mfjax.welfare(game, policy)

    assert game.num_populations == (2 if by_destination else 4)
    for found, expected in zip(measure(game), drive_at_random(game), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_the_countdown_equals_the_generic_kernel():
    game, random = town(interpolate=True), np.random.default_rng(1)
    joint = random_policy(game)[:, 0].swapaxes(1, 2) * random.dirichlet(np.ones(game.num_states), (2, 1))
    values, field = random.normal(size=(2, game.num_states)), mfjax.MeanField(3 * joint.sum(1), None)

    def tables(kind, game):
        kernel, legal = kind.kernel(game, 0, field), game.legal_table()
        return (
            kernel.push(joint),
            legal * kernel.pull(jnp.asarray(values)),
            legal * kind.reward_table(game, 0, field),
        )

    fast, generic = jax.jit(lambda game: [tables(kind, game) for kind in (type(game), mfjax.Game)])(game)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), fast, generic)


def test_welfare_is_the_mean_drivers():
    roads = [("A", "B"), ("C", "D")]
    game = mfjax.make(
        "routing", links=roads, trips=roads, shares=[0.99, 0.01], free_time=[1, 0.2], slope=[0, 0]
    )
    assert jax.jit(lambda: mfjax.welfare(game, mfjax.uniform_policy(game)))() == pytest.approx(
        -0.992, rel=1e-5
    )


@pytest.mark.slow
def test_a_destination_that_nobody_wants_has_no_weight():
    game = town(shares=[0.5, 0.3, 0, 0.2])
    fewer = town(trips=[(0, 3), (1, 3), (4, 3)], shares=[0.5, 0.3, 0.2])
    mfjax.check(game)
    np.testing.assert_allclose(
        *(mfjax.exploitability(x, mfjax.uniform_policy(x)) for x in (game, fewer)), 1e-5
    )


@pytest.mark.slow
def test_a_population_for_each_trip_changes_nothing():
    games = [town(interpolate=True, by_destination=pooled, zones=[]) for pooled in (True, False)]
    first, second = (mfjax.train(mfjax.OMD(game, iterations=5), KEY) for game in games)
    np.testing.assert_allclose(first.metrics["exploitability"], second.metrics["exploitability"], rtol=1e-4)
    np.testing.assert_allclose(games[0].loads(first.flow), games[1].loads(second.flow), atol=1e-5)


@pytest.mark.slow
def test_drivers_of_unequal_populations_approach_the_flow():
    game = town(interpolate=True)
    policy = random_policy(game)

    @jax.jit
    def loads(game, policy):
        return game.loads(mfjax.play(game, policy, KEY, agents=20_000).flow), game.loads(
            mfjax.flow(game, policy)
        )

    np.testing.assert_allclose(*loads(game, policy), atol=0.015)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"capacity": 0}, "capacity must be > 0"),
        ({"power": [1, 2]}, r"power must have shape \(\) or \(12,\)"),
        ({"zones": [7]}, "zone 7 is on no link"),
        ({"zones": [2, 4]}, "no road leads from 0 to 3"),
        ({"horizon": None}, "horizon must be an integer"),
    ],
)
def test_bad_roads_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        town(**changes)


def test_a_step_that_small_capacities_would_make_useless_is_not_chosen_silently():
    with pytest.warns(UserWarning, match="pass a dt"):
        town(dt=None, capacity=0.01)
