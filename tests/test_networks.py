"""TNTP files, generated here."""

import jax
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.sparse.csgraph import dijkstra

import mfjax
from mfjax.tntp.assignment import static_loads

HEADER = "~\tinit_node\tterm_node\tcapacity\tlength\tfree_flow_time\tb\tpower\tspeed\ttoll\tlink_type\t;\n"
# From, to, capacity, free flow time, b and power. Nodes 1 and 2 are zones.
LINKS = [(1, 3, 0, 0, 0, 0), (3, 2, 400, 10, 0.15, 4), (3, 2, 900.5, 12, 0.5, 2), (2, 1, 50, 3, 0, 1)]
TRIPS = {1: {1: 70.0, 2: 1000.0}, 2: {1: 250.0, 2: 0.0}}


def net_text(links=LINKS, first_thru=3):
    rows = "".join("\t{}\t{}\t{}\t99\t{}\t{}\t{}\t0\t0\t1\t;\n".format(*link) for link in links)
    return (
        f"<FIRST THRU NODE> {first_thru}\n<NUMBER OF LINKS> {len(links)}\n<END OF METADATA>\n\n{HEADER}{rows}"
    )


def trips_text(trips=TRIPS):
    blocks = [
        f"Origin \t{o}\n" + "".join(f"  {d} :  {v};" for d, v in row.items()) for o, row in trips.items()
    ]
    total = sum(sum(row.values()) for row in trips.values())
    return f"<TOTAL OD FLOW> {total}\n<END OF METADATA>\n\n" + "\n\n".join(blocks) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(net=None, trips=None, **options):
        paths = tmp_path / "net.tntp", tmp_path / "trips.tntp"
        for path, text in zip(paths, (net or net_text(), trips or trips_text()), strict=True):
            path.write_bytes(text.encode())
        return mfjax.read_network(*paths, **options)

    return read


def grid(side, capacity, seed=0):
    """Two-way streets, and trips between all corners."""
    random, nodes = np.random.default_rng(seed), 1 + np.arange(side**2).reshape(side, side)
    streets = [pair for rows in (nodes, nodes.T) for pair in zip(rows[:-1].flat, rows[1:].flat, strict=True)]
    links = [
        (*ends, capacity, random.uniform(2, 6), 0.15, 4) for pair in streets for ends in (pair, pair[::-1])
    ]
    corners = nodes[:: side - 1, :: side - 1].ravel()
    return links, {o: {d: float(random.integers(50, 300)) for d in corners if d != o} for o in corners}


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(";", "").replace("\t", " "),
        lambda text: text.lower().replace("thru", "through").replace("<end of metadata>", ""),
        lambda text: "~ Straße: 1 to 2\n" + text.replace(";\n", "; ~ a remark\n"),
        lambda text: text.replace(HEADER, "From To Capacity (veh/h) Length FFTime B Power\n").replace(
            ":", ","
        ),
        lambda text: text.replace("\t1\n", "\t1 "),
    ],
)
def test_a_network_is_read_however_it_is_spelt(read, respell):
    game = read(respell(net_text()), respell(trips_text()))
    assert (game.links, game.zones) == (((1, 3), (3, 2), (3, 2), (2, 1)), (1, 2))
    assert dict(zip(game.trips, game.shares, strict=True)) == {(1, 2): 0.8, (2, 1): 0.2}
    expected = [0, 10 * (1 + 0.15 * (500 / 400) ** 4), 12 * (1 + 0.5 * (500 / 900.5) ** 2), 3]
    np.testing.assert_allclose(game.travel_times(500 / 1250), expected)


def test_a_capacity_that_is_folded_into_b_survives_float32(read):
    game = read(net_text([(1, 2, 1, 5, 1e-50, 16), (2, 1, 1, 3, 0.5, 0)]), demand=2)
    times = jax.jit(lambda game: game.travel_times(0.5))(game)
    np.testing.assert_allclose(times, [5 * (1 + 1e-50 * 1250**16), 4.5], rtol=1e-4)


def wardrop():
    """The vehicles on the first of the two parallel links, and the time of both."""

    def time(link, vehicles):
        _, _, capacity, free_time, b, power = LINKS[link]
        return free_time * (1 + b * (vehicles / capacity) ** power)

    vehicles = brentq(lambda x: time(1, x) - time(2, 1000 - x), 0, 1000)
    return vehicles, time(1, vehicles)


def test_the_step_and_the_horizon_suit_the_static_equilibrium(read):
    game, (vehicles, time) = read(), wardrop()
    np.testing.assert_allclose(1250 * static_loads(game), [1000, vehicles, 1000 - vehicles, 250], rtol=1e-4)
    assert game.dt < 0.02 * time < 0.02 * (game.horizon - 2) * game.dt < 0.03 * time
    assert time < 40 * read(horizon=40).dt < 3 * time
    with pytest.warns(UserWarning, match="makes trips 14% longer"):
        assert time + 4 < 2 * read(dt=2).horizon < 2 * time


@pytest.mark.slow
def test_drivers_split_as_wardrop_says(read):
    game, (vehicles, time) = read(dt=0.5), wardrop()
    result = mfjax.solve(game)
    assert 1250 * game.loads(result.flow)[2, 1] == pytest.approx(vehicles, rel=1e-3)
    np.testing.assert_allclose(mfjax.value(game, result.policy), [-time - game.dt, -3], rtol=1e-3)


@pytest.mark.slow
def test_light_traffic_takes_the_shortest_routes_that_avoid_zones(read):
    links, trips = grid(3, capacity=1e6)
    game, lengths = read(net_text(links, first_thru=3), trips_text(trips)), np.zeros((10, 10))
    for start, end, _, time, *_ in links:
        lengths[start, end] = time

    def shortest(origin, destination, zones):
        closed = np.isin(np.arange(10), list(zones - {origin}))
        return dijkstra(lengths * ~closed[:, None], indices=origin)[destination]

    mean, unbarred = (
        game.shares @ [shortest(*trip, zones) for trip in game.trips] for zones in ({1, 2}, set())
    )
    assert mean > 1.02 * unbarred
    assert -mfjax.welfare(game, mfjax.solve(game).policy) == pytest.approx(mean, rel=1e-4)


@pytest.mark.slow
def test_everyone_arrives_through_heavy_traffic(read):
    links, trips = grid(3, capacity=200)
    game = read(net_text(links, first_thru=1), trips_text(trips))
    result = mfjax.solve(game, tolerance=1e-3)
    assert result.converged
    assert result.flow[:, -1].reshape(-1, *game.layout)[:, -1, 0].min() > 1 - 1e-4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("900.5", "900,5", r"net.tntp, line 8: capacity must be a number >= 0, .* got '900,5'"),
        ("\t12\t", "\t-12\t", "line 8: free flow time must be a number >= 0"),
        ("900.5", "0", "line 8: the capacity is 0"),
        ("\t0.5\t2\t0\t0\t1", "", "line 8: expected one link's init node"),
        ("capacity\tlength", "length\tcapacity", "line 5: the columns must begin in the order"),
        ("LINKS> 4", "LINKS> 5", "<NUMBER OF LINKS> is 5, but the file holds 4"),
        ("NODE> 3", "NODE> 4", "no road leads from 1 to 2"),
        ("1000.0;", "1,000.0;", "trips.tntp, line 5: a flow must be a number"),
        ("1000.0;", "1 000.0;", "line 5: expected trips such as"),
        ("250.0", "25.0", "<TOTAL OD FLOW> is 1320, but the file holds 1095"),
        ("Origin \t1\n", "", "line 4: expected a line such as 'Origin 1'"),
        ("Origin \t2", "Origin 9", "has trips at node 9, which is on no link"),
    ],
)
def test_a_fault_is_named(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(net_text().replace(old, new), trips_text().replace(old, new))


def test_wrong_files_and_settings_are_refused(read):
    with pytest.raises(ValueError, match="give the network's file first"):
        read(trips_text(), net_text())
    with pytest.raises(ValueError, match="no trips between two different nodes"):
        read(trips=trips_text({1: {1: 5.0}}))
    with pytest.raises(ValueError, match=r"1 to 2 takes 101 steps on empty roads, but the horizon is 50"):
        read(dt=0.1, horizon=50)
    with pytest.raises(ValueError, match=r"4 links and 2 destinations over [\d,]+ steps needs"):
        read(dt=1e-5)


def test_a_network_that_cannot_fit_is_refused_before_any_route_is_sought(read, monkeypatch):
    monkeypatch.setattr("mfjax.memory.device_bytes", lambda: 2**30)
    monkeypatch.setattr("mfjax.games.roads.Roads.distances", pytest.fail)
    links, trips = grid(40, capacity=100)
    with pytest.raises(ValueError, match="a network of 6,240 links and 4 destinations"):
        read(net_text(links, first_thru=1), trips_text(trips))
