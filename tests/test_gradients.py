"""A derivative is right, or is an error that names the way to it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import KEY

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize(
    "solver",
    [
        lambda game: mfjax.logit_equilibrium(game, 0.2),
        lambda game: mfjax.train(mfjax.OMD(game, 20), KEY).policy,
    ],
    ids=["implicit", "unrolled"],
)
def test_gradients_match_finite_differences(solver, float64):
    @jax.jit
    @jax.value_and_grad
    def crowding(parameters):
        game = mfjax.make("four_rooms", size=7, horizon=8, aversion=parameters[0], noise=parameters[1])
        return jnp.sum(mfjax.flow(game, solver(game)) ** 2)

    point, step = np.array([0.8, 0.5]), 1e-3
    differences = [
        (crowding(point + step * e)[0] - crowding(point - step * e)[0]) / (2 * step) for e in np.eye(2)
    ]
    np.testing.assert_allclose(crowding(point)[1], differences, rtol=1e-4)


def crowding(run, aversion):
    return jnp.sum(run(mfjax.make("crowd_1d", horizon=3, aversion=aversion)).flow ** 2)


@pytest.mark.parametrize(
    "config",
    [
        lambda game: mfjax.MunchausenOMD(game, 100, tau=2.0, alpha=0.9),
        lambda game: mfjax.FictitiousPlay(game, 100, temperature=0.3),
        lambda game: mfjax.PriorDescent(game, 100, temperature=5.0),
    ],
)
def test_other_solvers_with_fixed_steps_match_finite_differences(config, float64):
    both = jax.jit(jax.value_and_grad(lambda x: crowding(lambda game: mfjax.train(config(game), KEY), x)))
    assert both(1.0)[1] == pytest.approx(float(both(1.0001)[0] - both(0.9999)[0]) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("run", [mfjax.solve, lambda game: mfjax.train(mfjax.MFOMO(game), KEY)])
def test_a_search_has_no_derivative_and_says_what_has(run):
    with pytest.raises(ValueError, match="logit_equilibrium"):
        jax.jit(jax.grad(lambda aversion: crowding(run, aversion))).lower(1.0)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jit(jax.jacfwd(lambda aversion: crowding(run, aversion))).lower(1.0)


def test_a_deep_solver_has_no_derivative():
    def run(game):
        return mfjax.train(mfjax.DFP(game, 1), KEY)

    with pytest.raises(ValueError, match="no useful derivative through DFP"):
        jax.make_jaxpr(jax.grad(lambda aversion: crowding(run, aversion)))(1.0)


def test_a_search_may_be_held_fixed():
    def welfare(matrix):
        game = mfjax.make("normal_form", matrix=matrix)
        return mfjax.value(game, jax.lax.stop_gradient(mfjax.train(mfjax.Extragradient(game), KEY).policy))[0]

    shares = np.array([2, 1]) / 3
    np.testing.assert_allclose(jax.grad(welfare)(-np.diag([1.0, 2])), np.outer(shares, shares), atol=1e-4)


def test_a_parameter_that_is_only_rounded_has_no_derivative():
    def cost(slope, interpolate):
        game = mfjax.make("routing", slope=slope, horizon=8, dt=0.7, interpolate=interpolate)
        return -mfjax.value(game, mfjax.uniform_policy(game))[0]

    slope = jnp.array([1.0, 0, 0, 0, 1])
    with pytest.raises(ValueError, match="reads `slope` only through rounding"):
        jax.grad(cost)(slope, False)
    with pytest.raises(ValueError, match="reads `slope` only through rounding"):
        jax.make_jaxpr(
            jax.grad(lambda x: mfjax.train(mfjax.OMD(mfjax.make("routing", slope=x)), KEY).flow[0, -1, 0])
        )(slope)
    assert jax.grad(cost)(slope, True)[0] > 0
