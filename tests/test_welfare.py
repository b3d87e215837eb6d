import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import minimize

import mfjax
from tests.helpers import KEY

pytestmark = pytest.mark.usefixtures("quick_compilation")

PIGOU = mfjax.make("normal_form", matrix=[[-1, -1], [0, -1]])


@pytest.mark.slow
def test_price_of_anarchy_of_pigous_roads():
    assert mfjax.price_of_anarchy(PIGOU) == pytest.approx(4 / 3, rel=1e-4)
    np.testing.assert_allclose(mfjax.train(mfjax.SocialOptimum(PIGOU), KEY).flow[0, 1, 1:], 0.5, atol=1e-3)


def test_price_of_anarchy_beside_a_large_constant():
    assert mfjax.price_of_anarchy(PIGOU.replace(matrix=PIGOU.matrix - 1e4)) - 1 == pytest.approx(
        0.25e-4, rel=0.01
    )


def test_social_optimum_leaves_a_symmetric_saddle():
    coordination = mfjax.make("normal_form", matrix=np.eye(2))
    assert mfjax.train(mfjax.SocialOptimum(coordination), KEY).metrics["welfare"][-1] == pytest.approx(
        1, abs=1e-3
    )


def route_rewards(uses, free_time, capacity, t, law):
    """`uses` is [trips, routes, links]. A link's time grows as the fourth power of its load."""
    load = jnp.einsum("xa,xal->l", law, uses)
    return -uses @ (free_time * (1 + 0.15 * (load / capacity) ** 4))


@pytest.mark.parametrize("seed", range(5))
def test_price_of_anarchy_of_congestion_games_against_a_convex_solver(seed):
    random, (trips, routes, links) = np.random.default_rng(seed), (6, 4, 12)
    uses, demand = 1.0 * (random.random((trips, routes, links)) < 0.3), random.dirichlet(np.ones(trips))
    uses[..., 0] = uses.sum(-1) == 0
    free_time, capacity = random.uniform(1, 10, links), random.uniform(0.05, 0.3, links)

    def cost_at_the_minimum(weight):
        """Weight 1 makes this the total time, and 1/5 Beckmann's potential, least at the equilibrium."""

        def objective(law, weight=weight):
            load = law @ uses.reshape(-1, links)
            delay = 0.15 * weight * (load / capacity) ** 4
            return free_time @ (load * (1 + delay)), uses.reshape(-1, links) @ (free_time * (1 + 5 * delay))

        demands = {"type": "eq", "fun": lambda law: law.reshape(trips, routes).sum(1) - demand}
        settings = {"jac": True, "bounds": [(0, 1)] * trips * routes, "constraints": demands, "tol": 1e-12}
        found = minimize(objective, demand.repeat(routes) / routes, options={"maxiter": 1000}, **settings)
        return objective(found.x, 1)[0]

    game = mfjax.tabular_game(
        initial=demand,
        horizon=1,
        transition=np.eye(trips)[:, None].repeat(routes, 1),
        reward=Partial(route_rewards, uses, free_time, capacity),
        legal=np.ones((trips, routes)),
        joint=True,
    )
    excess = cost_at_the_minimum(0.2) / cost_at_the_minimum(1) - 1
    assert mfjax.price_of_anarchy(game) - 1 == pytest.approx(excess, rel=0.01)


def test_social_optimum_counts_what_an_agent_does_to_the_transitions_of_others():
    def transition(t, law):
        """Those who go out (action 1) fall ill (state 1) as often as others go out."""
        ill = jnp.array([[0, 1], [1, 1]]) * jnp.array([[law[0, 1]], [1]])
        return jnp.stack([1 - ill, ill], -1)

    rules = {"reward": [[0, 1], [0, 0]], "terminal_reward": [0, -2], "legal": np.ones((2, 2)), "joint": True}
    result = mfjax.train(
        mfjax.SocialOptimum(mfjax.tabular_game(initial=[1, 0], horizon=1, transition=transition, **rules)),
        KEY,
    )
    assert result.converged
    assert result.policy[0, 0, 0, 1] == pytest.approx(1 / 4, abs=1e-3)  # The maximum of x − 2x².


@pytest.mark.slow
def test_social_optimum_of_roads_with_whole_steps_is_near_the_best_split_and_claims_no_more():
    links, times = (("A", "B"), ("A", "C"), ("C", "B")), {"free_time": [0.1, 0.5, 0.5], "slope": [1, 0, 0]}
    game = mfjax.make("routing", links=links, trips=(("A", "B"),), dt=0.1, horizon=15, **times)
    crowded = mfjax.uniform_policy(game) * np.array([9, 1])
    result = mfjax.train(
        mfjax.SocialOptimum(game, initial_policy=crowded / crowded.sum(-1, keepdims=True)), KEY
    )
    assert result.metrics["welfare"][0] < -0.85
    assert -0.8 <= result.metrics["welfare"][-1] == pytest.approx(mfjax.value(game, result.policy)[0])
    assert not result.converged
    assert "jump" in result.verdict


def test_interpolated_roads_take_their_travel_time_on_average():
    road = {"links": (("A", "B"),), "trips": (("A", "B"),), "free_time": [0.33], "slope": [0.1]}
    game = mfjax.make("routing", dt=0.1, horizon=8, interpolate=True, **road)
    assert mfjax.value(game, mfjax.uniform_policy(game))[0] == pytest.approx(-0.43, rel=1e-5)
