import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mfjax.control import CustomEnvironment, Grid, propagate, sample_agents
from mfjax.parts.dynamics.features import crowd_features, position_basis, waves
from mfjax.parts.dynamics.model import Episode, Observation
from mfjax.parts.dynamics.regression import _measured_times
from mfjax.parts.dynamics.terms import Terms, weighed
from mfjax.solvers.safe import BayesianRegression, Ensemble

pytestmark = pytest.mark.usefixtures("quick_compilation")


def environment(grid, drift, noise):
    return CustomEnvironment(grid, drift, lambda t, s, mu, a: s[0], noise, horizon=10)


def learner(model, game, agents, reads_flow=False, probing=0.5):
    """key ↦ the mean, deviation and truth of the drift at a policy's actions, after one episode."""
    grid = game.grid
    actions = 0.2 * jnp.cos(2 * np.pi * grid.centres)

    def learn(key):
        rollout = propagate(game, lambda t, mu: actions)
        moves = sample_agents(game, rollout, key, agents, probing)
        landings = moves.landings % 1 if grid.periodic else moves.landings
        observed = Observation(rollout.flow, jnp.asarray(grid.centres)[moves.cells], moves.actions, landings)
        episode = Episode(observed, rollout.seen, rollout.actions if reads_flow else None, 0.0)
        belief = model.fit(game, model.init(game, key), episode, key)
        last = game.horizon - 1, rollout.seen[-1], actions
        return *model.predictor(game, belief)(*last), game.displacements(*last)

    return jax.jit(learn)


RING = Grid(20, periodic=True)
CROWDED = environment(RING, lambda s, mu, a: 0.2 * jnp.tanh(2 * a) / (1 + 20 * mu[RING.cell(s)]), 0.05)


@pytest.mark.slow
def test_regression_is_calibrated_on_a_nonlinear_drift_that_reads_the_crowd():
    learn = learner(BayesianRegression(members=64), CROWDED, agents=300)
    mean, deviation, truth = np.array([learn(jax.random.key(seed)) for seed in range(10)]).swapaxes(0, 1)
    assert deviation.mean() < 0.2 * np.abs(truth).max()
    assert 0.4 < np.sqrt(np.mean(((mean - truth) / deviation) ** 2)) < 1.3


@pytest.mark.parametrize(("noise", "tolerance"), [(0.001, 0.001), (0.1, 0.03)])
@pytest.mark.slow
def test_walls_do_not_bias_the_regression(noise, tolerance):
    # A third of these moves are clipped, and the truncated noise pushes the rest away from the walls.
    learn = learner(BayesianRegression(), environment(Grid(20), lambda s, mu, a: a, noise), agents=2000)
    mean, _, truth = learn(jax.random.key(0))
    aims = np.clip(Grid(20).centres + np.array([mean, truth]), 0, 1)
    assert np.abs(aims[0] - aims[1]).max() < tolerance


@pytest.mark.slow
def test_the_flow_shows_the_drift_where_one_agent_cannot():
    game = environment(Grid(20), lambda t, s, mu, a: 0.1 * a + 0.02 * jnp.sin(t / 2), noise=0.05)
    mean, _, truth = learner(BayesianRegression(), game, agents=1, reads_flow=True)(jax.random.key(0))
    # Ten moves of one agent leave an error of at least 0.05 / √10 = 0.016.
    assert np.abs(mean - truth).mean() < 0.002


@pytest.mark.slow
def test_the_ensemble_learns_a_nonlinear_drift():
    mean, deviation, truth = learner(
        Ensemble(members=3, updates=500, batch=256, weight_decay=0.1), CROWDED, agents=1000
    )(jax.random.key(0))
    assert np.abs(mean - truth).mean() < 0.25 * np.abs(truth).mean()
    assert 0 < deviation.mean() < 0.5 * np.abs(truth).mean()


@pytest.mark.parametrize("grid", [Grid(400), Grid(40, periodic=True), Grid(60, 2), Grid(20, 2, True)])
def test_the_position_basis_is_orthonormal(grid):
    basis, degrees = position_basis(grid, 15)
    assert 13 <= len(basis) == len(degrees) <= 15
    np.testing.assert_allclose(basis @ basis.T / grid.cells, np.eye(len(basis)), atol=0.03)
    exact = waves(grid, 15)
    np.testing.assert_allclose(exact @ exact.T / grid.cells, np.eye(len(exact)), atol=1e-9)
    np.testing.assert_allclose(waves(grid, 15, jnp.asarray(grid.centres)), exact, atol=1e-4)


@pytest.mark.parametrize("terms", [Terms(Grid(2), 1, 1, 1, 1), Terms(Grid(7, 2), 20, 3, 36, 5)])
def test_the_factored_drift_equals_weights_times_features(terms):
    rng, cells = np.random.default_rng(0), terms.grid.cells

    @jax.jit
    def both(mu, actions):
        pieces = terms.pieces(terms.horizon - 1, crowd_features(terms.grid, mu), actions)
        features = terms.features(pieces)
        weights = jnp.asarray(rng.normal(size=(2, len(features))))
        return weighed(terms.arranged(weights), pieces), jnp.sum(weights[..., None] * features, 1)

    mu, actions = rng.dirichlet(np.ones(cells)), rng.uniform(-1, 1, (terms.action_axes, cells))
    np.testing.assert_allclose(*both(mu, actions), atol=1e-4)


@pytest.mark.parametrize("horizon", [1, 32, 33, 100])
def test_every_step_of_a_flow_is_measured_within_a_few_episodes(horizon):
    measured = [_measured_times(horizon, episode).tolist() for episode in range(4)]
    assert all(len(set(times)) == len(times) <= 32 for times in measured)
    assert set().union(*measured) == set(range(horizon))


def test_one_process_may_use_the_model_in_both_precisions():
    alive = []  # JAX remembers a constant only while a trace holds it.
    for wide in (True, False, True):
        with jax.enable_x64(wide):
            alive.append(
                jax.jit(lambda key: BayesianRegression().init(CROWDED, key)).trace(jax.random.key(0))
            )
            assert alive[-1].lower().out_info.root.dtype == (jnp.float64 if wide else jnp.float32)
