"""Populations of unequal size, and many of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import mfjax
from mfjax.config import array
from tests.helpers import KEY, random_policy

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Commute(mfjax.Game):
    """Each population has its own tastes for three roads, which all share."""

    masses: jax.Array = array(default=(0.7, 2.0, 0.3))
    costs: jax.Array = array(default=((1.0, 1.6, 2.4), (1.5, 1.0, 1.7), (1.0, 3.0, 1.9)))
    horizon = 1
    num_states, num_actions = 1, 3

    @property
    def num_populations(self):
        return len(self.masses)

    def outcomes(self, t, population, state, action, field):
        return state[None], jnp.ones(1)

    def reward(self, t, population, state, action, field):
        load = self.weigh(field.joint[:, 0]).sum(0) / self.masses.sum()
        return -jnp.asarray(self.costs)[population, action] - (jnp.array([6, 3, 1]) * load**2)[action]


TWICE = np.array([0, 1, 2, 1])
PARTS = np.array([1, 0.9, 1, 0.1])


def epidemic(**changes):
    return mfjax.make("sir", horizon=8, initial_infected=0.1, transmission=0.08, **changes)


def split(game):
    """`game` with population 1 in two unequal parts."""
    if isinstance(game, Commute):
        return game.replace(masses=game.masses[TWICE] * PARTS, costs=game.costs[TWICE])
    contacts = game.contacts[TWICE][:, TWICE] * PARTS
    return game.replace(
        masses=game.masses[TWICE] * PARTS, contacts=contacts, infection_cost=game.infection_cost[TWICE]
    )


@jax.jit
def measures(game, policy):
    return mfjax.flow(game, policy), mfjax.exploitability(game, policy), mfjax.welfare(game, policy)


def test_the_epidemic_against_its_difference_equations():
    subsidy = np.arange(9).reshape(3, 3) / 10
    game = epidemic(subsidy=subsidy)
    policy, mu, welfare = random_policy(game), np.tile([0.9, 0.1, 0], (3, 1)), 0
    for careful in policy[..., 1].swapaxes(0, 1):
        welfare -= game.masses @ (game.infection_cost * mu[:, 1] + (mu * careful * (0.3 - subsidy)).sum(1))
        hazard = 0.08 * game.contacts @ (mu[:, 1] * (1 - 0.6 * careful[:, 1]))
        spared = careful[:, 0] * np.exp(-0.4 * hazard) + (1 - careful[:, 0]) * np.exp(-hazard)
        ill, well = mu[:, 0] * (1 - spared), 0.2 * mu[:, 1]
        mu = mu + np.column_stack([-ill, ill - well, well])
    flow, _, found = measures(game, policy)
    np.testing.assert_allclose(flow[:, -1], mu, rtol=1e-4)
    assert found == pytest.approx(welfare, rel=1e-5)


def test_splitting_a_population_changes_no_measure():
    game = epidemic()
    policy = random_policy(game)
    (flow, *totals), (split_flow, *split_totals) = (
        measures(game, policy),
        measures(split(game), policy[TWICE]),
    )
    np.testing.assert_allclose(split_flow, flow[TWICE], atol=1e-6)
    np.testing.assert_allclose(split_totals, totals, rtol=1e-5)


def test_scaling_the_masses_scales_the_totals():
    game = epidemic()
    policy, larger = random_policy(game), game.replace(masses=1e6 * game.masses)
    for found, plain, scale in zip(
        measures(larger, policy), measures(game, policy), (1, 1e6, 1e6), strict=True
    ):
        np.testing.assert_allclose(found, scale * plain, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("build", [Commute, epidemic])
def test_splitting_or_scaling_changes_no_solution(build):
    def solutions(game):
        """Of the first three populations, and for one unit of mass."""
        selfish, planned = mfjax.solve(game), mfjax.train(mfjax.SocialOptimum(game), KEY)
        assert selfish.converged and planned.converged
        best = planned.metrics["welfare"][-1] / game.masses.sum()
        return mfjax.value(game, selfish.policy)[:3], selfish.flow[:3], best, mfjax.price_of_anarchy(game)

    game = build()
    expected = solutions(game)
    assert expected[-1] > 1.005
    for other in (split(game), *(game.replace(masses=scale * game.masses) for scale in (1e-6, 1e6))):
        for found, plain in zip(solutions(other), expected, strict=True):
            np.testing.assert_allclose(found, plain, rtol=5e-4, atol=1e-4)


def test_the_social_optimum_against_a_convex_solver():
    game = Commute()

    def cost(choices):
        choices = choices.reshape(3, 3)
        load = game.masses @ choices / game.masses.sum()
        return game.masses @ (choices * (game.costs + [6, 3, 1] * load**2)).sum(1)

    whole = {"type": "eq", "fun": lambda choices: choices.reshape(3, 3).sum(1) - 1}
    best = minimize(cost, np.full(9, 1 / 3), bounds=[(0, 1)] * 9, constraints=whole, tol=1e-12)
    result = mfjax.train(mfjax.SocialOptimum(game), KEY)
    assert result.converged
    assert result.metrics["welfare"][-1] == pytest.approx(-best.fun, rel=1e-5)
    np.testing.assert_allclose(result.policy.ravel(), best.x, atol=5e-3)


def test_finite_crowds_with_masses_approach_the_flow_as_one_over_root_n():
    game, keys = epidemic(), jax.random.split(KEY, 32)
    policy = random_policy(game)
    flow, _, welfare = measures(game, policy)
    few, many = (jax.vmap(lambda key, n=n: mfjax.play(game, policy, key, agents=n))(keys) for n in (40, 1000))
    assert np.std(np.asarray(few.flow) - flow) / np.std(np.asarray(many.flow) - flow) == pytest.approx(
        5, rel=0.25
    )
    assert game.masses @ np.mean(many.rewards, (0, 3)).sum(-1) == pytest.approx(float(welfare), rel=0.02)


@pytest.mark.parametrize("solver", [mfjax.OMD, pytest.param(mfjax.Extragradient, marks=pytest.mark.slow)])
def test_a_program_does_not_grow_with_the_populations(solver):
    def lines(blocks):
        game = epidemic(masses=np.ones(blocks), contacts=np.eye(blocks), infection_cost=1)
        return mfjax.train.lower(solver(game), KEY).as_text().count("\n")

    assert lines(100) < 1.05 * lines(4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masses": [1, 2]}, r"contacts must have shape \(2, 2\)"),
        ({"masses": [1, -2, 1]}, "masses must lie in"),
        ({"initial_infected": 1.5}, r"initial_infected must lie in \[0, 1\]"),
        ({"subsidy": [1, 2, 3]}, r"subsidy must have shape \(\) or \(3, 3\)"),
        ({"horizon": None}, "horizon must be an integer"),
    ],
)
def test_a_bad_epidemic_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        mfjax.make("sir", **changes)
