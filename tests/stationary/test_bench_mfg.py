"""Bench-MFG's games against its own numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from tests.helpers import reference

CASES = reference("bench_mfg")
pytestmark = pytest.mark.usefixtures("float64", "quick_compilation")


def assert_matches(found, expected):
    for ours, name in zip(found, ("law", "policy_value", "exploitability"), strict=True):
        np.testing.assert_allclose(np.squeeze(ours), expected[name], rtol=1e-7, atol=1e-9, err_msg=name)


def slow_but(*quick, absent=None):
    return [pytest.param(x, marks=[] if x in quick else pytest.mark.slow) for x in CASES if x != absent]


@pytest.mark.parametrize("name", slow_but("lasry_lions_chain", absent="mf_garnet"))
def test_converged_law_value_and_exploitability(name):
    game = mfjax.make(CASES[name]["game"])
    measures, policy = (mfjax.flow, mfjax.value, mfjax.exploitability), mfjax.uniform_policy(game)
    found = jax.jit(lambda: [measure(game, policy) for measure in measures])()
    assert_matches(found, CASES[name]["uniform_converged"])


@pytest.mark.parametrize("name", slow_but("lasry_lions_chain", "sis_epidemic", "kinetic_congestion"))
def test_rules_give_its_numbers_after_its_50_steps_and_99_backups(name):
    game = mfjax.make(CASES[name]["game"])
    game = game.replace(rounded=True) if hasattr(game, "rounded") else game
    states, actions = np.indices((game.num_states, game.num_actions))
    policy = 1.0 + (states + 2 * actions) % (game.num_actions + 1)
    policy /= policy.sum(1, keepdims=True)

    @jax.jit
    def rules(mu):
        field = mfjax.MeanField(mu[None], (mu[:, None] * policy)[None])
        successors, odds = (table[:, 0].T for table in game.outcome_table(0, field))
        moves = jnp.zeros((*policy.shape, len(mu))).at[states[..., None], actions[..., None], successors]
        return game.reward_table(0, field)[0].T, moves.add(odds)

    mu = np.asarray(game.initial_distribution()[0])
    for _ in range(50):
        mu = np.einsum("x,xa,xay->y", mu, policy, rules(mu)[1])
    (rewards, moves), best, own = map(np.asarray, rules(mu)), 0 * mu, 0 * mu
    for _ in range(99):
        best = (rewards + game.discount * moves @ best).max(1)
        own = (policy * (rewards + game.discount * moves @ own)).sum(1)
    assert_matches((mu, mu @ own, mu @ (best - own)), CASES[name]["tilted"])


def test_garnet_draws_its_tables():
    tables = mfjax.make("mf_garnet").tables
    found = *tables.weights, tables.rewards[0, 0], tables.interaction[0, 1], tables.coupling[0, 0, 0, 0]
    np.testing.assert_allclose(found, list(CASES["mf_garnet"]["drawn"].values()), rtol=1e-7)
