"""Bounded actions in `play` and `check`, and the two games against their closed forms."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.continuous import closed_forms
from tests.continuous.models import Climb, Desks
from tests.helpers import KEY

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Gaussian(mfjax.Policy):
    mean: jax.Array

    def distribution(self, game, t, population, state):
        return distrax.Normal(self.mean, 1.0)


class Linear(mfjax.CrowdPolicy):
    """a = level_t + gain_t (m − x)."""

    levels: jax.Array
    gains: jax.Array

    def respond(self, game, memory, t, population, state):
        return distrax.Deterministic(self.levels[t] + self.gains[t] * (memory[0] - state))


def test_a_draw_beyond_a_bound_counts_as_the_bound():
    actions = mfjax.play(Climb(), Gaussian(jnp.zeros(())), KEY, agents=4000).actions
    assert actions.shape == (1, 12, 4000)
    assert (actions.min(), actions.max()) == (-1, 0.5)
    assert (actions == -1).mean() == pytest.approx(0.1587, abs=0.01)
    assert (actions == 0.5).mean() == pytest.approx(0.3085, abs=0.01)


def test_arrays_give_a_vector():
    assert mfjax.play(Desks(), Gaussian(jnp.zeros(2)), KEY, agents=3).actions.shape == (2, 25, 3, 2)
    with pytest.raises(ValueError, match=r"shape of action_bounds, \(2,\), got \(\)"):
        mfjax.play(Desks(), Gaussian(jnp.zeros(())), KEY, agents=3)


@pytest.mark.parametrize(
    "bounds", [(1.0, 0.0), (0.0, np.inf), (0, 1, 2), 3.0, ([0, 0], [1, 1, 1]), ("a", "b")]
)
def test_bad_bounds_are_refused(bounds):
    game = type("Bad", (Climb,), {"action_bounds": bounds})()
    for user in (mfjax.check, mfjax.PPO, mfjax.PolicyGradient):
        with pytest.raises(ValueError, match="action_bounds must be"):
            user(game)


def test_check_names_the_action_of_a_fault():
    class Rooted(Climb):
        def reward(self, t, population, state, action, field):
            return jnp.sqrt(action)

    with pytest.raises(ValueError, match=r"reward is not finite at time 0, .* action -0\."):
        mfjax.check(Rooted())


def test_systemic_risk_moves_as_its_closed_form():
    game = mfjax.make("systemic_risk", horizon=6, dt=0.1, correlation=0.8)
    (gains, variance), path = closed_forms.systemic_risk(game), np.array([0, 1, -2, 0.5, 0, 1, 1])
    flow = mfjax.play(game, Linear(0 * gains, gains), KEY, agents=100_000, common=path).flow
    np.testing.assert_allclose(flow.mean, 1 + 0.5 * 0.8 * 0.1**0.5 * path.cumsum(), atol=0.005)
    np.testing.assert_allclose(flow.variance, variance, rtol=0.02)


def test_the_gain_of_systemic_risk_tends_to_the_continuous_one():
    """With a = q = T = 1, ε = 10 and c = 1/2, Riccati's equation gives η_0 = 1.604587323."""
    gains, _ = closed_forms.systemic_risk(mfjax.make("systemic_risk", horizon=10_000, dt=1e-4))
    assert gains[0] == pytest.approx(1 + 1.604587323, rel=1e-3)


@pytest.mark.parametrize("social", [False, True])
def test_no_change_of_rate_pays_in_the_closed_form_of_execution(social, float64):
    game = mfjax.make("optimal_execution", horizon=6, dt=0.3)
    mean, _ = closed_forms.optimal_execution(game, social)
    rates = np.diff(mean) / game.dt

    def earned(own):
        state, total = mean[0], 0.0
        for t in range(game.horizon):
            field = game.summarise(jnp.zeros((1, 1)), (own if social else rates)[t])
            total += game.reward(t, 0, state, own[t], field)
            state = game.step(KEY, t, 0, state, own[t], field)
        return total + game.terminal_reward(0, state, field)

    np.testing.assert_allclose(jax.grad(earned)(rates), 0, atol=1e-9)


def test_execution_tends_to_the_continuous_one():
    """There 2κ E'' + α E' − 2φ E = 0 and κ E'(T) = −A E(T). A distance from the mean does so with α = 0."""

    def solution(alpha):
        roots = np.roots([0.4, alpha, -0.2])
        weights = np.linalg.solve([[1, 1], (0.2 * roots + 1) * np.exp(2 * roots)], [1, 0])
        return np.exp(np.linspace(0, 2, 1001)[:, None] * roots) @ weights

    mean, variance = closed_forms.optimal_execution(mfjax.make("optimal_execution", horizon=1000, dt=0.002))
    np.testing.assert_allclose(mean, 10 * solution(0.4), rtol=0.005)
    np.testing.assert_allclose(variance, 4 * solution(0) ** 2, rtol=0.005)
