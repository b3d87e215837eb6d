"""Work that only some runs of a `vmap` need, and `solve` as a part of a user's program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.runs.turns import if_needed, in_any_run


def test_only_the_runs_that_need_it_are_computed_in_turns():
    seen, needed, numbers = [], np.arange(11) % 3 > 0, np.arange(11.0)

    def scaled(inputs):
        jax.debug.callback(lambda number: seen.append(float(number)), inputs[0])
        return inputs[0] * inputs[1]

    def run(needed, number):
        return if_needed(scaled, 2**20, needed, (number, 10.0), jnp.array(-1.0))

    np.testing.assert_array_equal(jax.vmap(run)(needed, numbers), np.where(needed, 10 * numbers, -1))
    jax.effects_barrier()
    assert set(seen) == set(numbers[needed])


def test_python_can_ask_whether_any_run_has_a_flag():
    def run(flag):
        return 1 if in_any_run(flag) else 0

    assert jax.vmap(jax.vmap(run))(np.eye(2, dtype=bool)).all()
    assert not jax.vmap(run)(np.zeros(2, bool)).any()


@pytest.mark.slow
def test_solve_runs_under_jit_on_a_game_that_is_closed_over():
    game = mfjax.make("crowd_1d", horizon=3)
    result = jax.jit(lambda: mfjax.solve(game, iterations=300))()
    assert result.converged
    np.testing.assert_allclose(result.flow, mfjax.solve(game).flow, atol=1e-3)


@pytest.mark.slow
def test_under_vmap_only_the_runs_that_have_not_converged_take_the_next_stage():
    def solved(tolerance):
        return mfjax.solve(mfjax.make("crowd_1d", horizon=3), tolerance=tolerance, iterations=4)

    tolerances = np.array([0.9, 1e-4, 0.9], "f")
    found = jax.vmap(solved)(tolerances)
    assert found.converged.tolist() == [True, False, True]
    for run in range(2):
        np.testing.assert_allclose(found.flow[run], solved(tolerances[run].item()).flow, atol=1e-3)
    np.testing.assert_array_equal(found.metrics["iteration"], [range(9)] * 3)
    skipped = jax.vmap(solved)(np.full(3, 0.9, "f"))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x[0], y[0], strict=True), skipped, found)


@pytest.mark.slow
def test_a_sweep_over_many_games_names_the_one_fault_among_them():
    class Fragile(mfjax.games.SIS):
        def reward(self, t, population, state, action, field):
            return jnp.where((t == 2) & (self.infection_cost == 277), jnp.nan, -1.0 * state)

    with pytest.raises(ValueError, match=r"the reward is not finite \(nan\) at time 2"):
        mfjax.sweep(mfjax.OMD(Fragile(horizon=4), 1), grid={"infection_cost": list(range(300))})
    assert (
        len(mfjax.sweep(mfjax.OMD(Fragile(horizon=4), 1), grid={"infection_cost": list(range(270))}).settings)
        == 270
    )
