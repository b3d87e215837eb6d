"""Games and exact solvers against the numbers of OpenSpiel and MFGLib."""

import numpy as np
import pytest

import mfjax
from tests.helpers import curve, reference

OPENSPIEL, MFGLIB = reference("openspiel"), reference("mfglib")
TWINS = {
    "softmax_fixed_point": lambda game, block: mfjax.FixedPoint(game, 10, temperature=block["temperature"]),
    "greedy_fixed_point": lambda game, block: mfjax.FixedPoint(game, 10),
    "fictitious_play": lambda game, block: mfjax.FictitiousPlay(game, 10),
    "softmax_fictitious_play": lambda game, block: mfjax.FictitiousPlay(game, 10, block["temperature"]),
    "munchausen_omd": lambda game, block: mfjax.MunchausenOMD(game, 10, tau=1 / block["lr"]),
    "boltzmann_policy_iteration": lambda game, block: mfjax.PolicyIteration(game, 10, 1 / block["lr"]),
}
pytestmark = pytest.mark.usefixtures("float64", "quick_compilation")


def assert_matches(found, expected):
    np.testing.assert_allclose(found[: len(expected)], expected, rtol=1e-6, atol=1e-11)


@pytest.mark.parametrize("name", OPENSPIEL)
def test_openspiel(name):
    case = OPENSPIEL[name]
    game, omd = (
        mfjax.make(case["game"], **case["params"]),
        case.get("omd_textbook", {"lr": 1, "nash_conv": []}),
    )
    assert_matches(curve(mfjax.OMD(game, 10, omd["lr"])), [case["uniform"], *omd["nash_conv"]])
    for block in TWINS.keys() & case.keys():
        assert_matches(curve(TWINS[block](game, case[block]))[1:], case[block]["nash_conv"])


@pytest.mark.parametrize("name", MFGLIB)
def test_mfglib(name):
    case = MFGLIB[name]
    game = mfjax.make(case["game"], **case["params"])
    assert_matches(curve(mfjax.OMD(game, 10, learning_rate=1)), case["omd"])
    if "prior_descent" in case:
        assert_matches(curve(mfjax.PriorDescent(game, 10, temperature=2, period=3)), case["prior_descent"])
    if "occupation_measure_inclusion" in case:
        config = mfjax.OccupationMeasureInclusion(game, 10, learning_rate=0.01, projection_steps=5000)
        np.testing.assert_allclose(curve(config), case["occupation_measure_inclusion"], rtol=1e-4)
