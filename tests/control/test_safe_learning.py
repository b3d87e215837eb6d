"""`SafeUCRL` on drifts that its model gets wrong. They share one compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mfjax import train
from mfjax.config import array
from mfjax.control import ControlEnvironment, CustomEnvironment, Grid, MaxShare, propagate
from mfjax.meanfield.control import Rollout
from mfjax.solvers.safe import Ensemble, SafeUCRL
from mfjax.solvers.safe.anchor import Anchor, Record, Trial
from mfjax.solvers.safe.noise import Noise, fluctuation
from mfjax.solvers.safe.outlook import Outlook
from mfjax.solvers.safe.planning import Forecast
from mfjax.solvers.safe.trust import Trust

KEY = jax.random.key(0)
LINE = Grid(20)
CENTRE = LINE.district(0.4, 0.6)
DRIFTS = {
    "saturating": lambda s, mu, a: 0.1 * jnp.tanh(10 * a),
    "speed limit": lambda s, mu, a: jnp.clip(0.5 * a, -0.1, 0.1),
    "dead zone": lambda s, mu, a: 0.2 * jnp.sign(a) * jnp.maximum(jnp.abs(a) - 0.2, 0),
    "patch": lambda s, mu, a: 0.1 * a * jnp.where(jnp.abs(s - 0.3) < 0.05, 8, 1),
    "stampede": lambda s, mu, a: 0.1 * a + 3 * jnp.maximum(mu[LINE.cell(s)] - 0.07, 0) * jnp.sign(0.5 - s),
    "tipping": lambda s, mu, a: 0.1 * a + (0.5 - s) * (mu @ CENTRE > 0.28),
    "collapsing": lambda s, mu, a: 0.1 * a + 0.2 * (0.5 - s),
    "undefined": lambda s, mu, a: 0.1 * a / (mu @ CENTRE < 0.28),
}


class Gathering(ControlEnvironment):
    kind: np.ndarray = array()
    grid, horizon, noise, action_limit, initial = LINE, 10, 0.03, np.ones(1), None

    def drift(self, s, mu, a):
        return jax.lax.switch(self.kind.astype(int), list(DRIFTS.values()), s, mu, a)

    def agent_rewards(self, t, mu, actions):
        return -mu @ ((LINE.centres - 0.5) ** 2 + 0.01 * actions**2)[:, 0]


CONFIG = SafeUCRL(Gathering(0), MaxShare(CENTRE, 0.35))


def learn(kind, seed=0, **changes):
    """The config and its result. It is not built anew, so that an unsafe start gets as far as `train`."""
    config = CONFIG.replace(**changes)
    vars(config)["game"] = Gathering(list(DRIFTS).index(kind))
    return config, jax.tree.map(np.asarray, train(config, jax.random.key(seed)))


@jax.jit
def rerun(config, policy):
    return propagate(config.game, config.controller(policy))


@pytest.mark.parametrize(
    ("kind", "reward"),
    [
        ("saturating", -0.3),
        ("speed limit", -0.3),
        ("dead zone", -0.42),
        ("patch", -0.42),
        ("stampede", -0.68),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_it_improves_and_never_violates(kind, reward, seed):
    config, result = learn(kind, seed)
    metrics, rollout = result.metrics, rerun(config, result.policy)
    assert metrics["slack"].min() >= 0
    assert metrics["reward"][-1] > reward
    np.testing.assert_allclose(metrics["reward"][:2], -0.8247, atol=1e-3)
    np.testing.assert_allclose(result.flow[0], rollout.flow, atol=1e-4)
    np.testing.assert_allclose(result.actions, rollout.actions, atol=1e-4)


@pytest.mark.parametrize("kind", ["tipping", "undefined"])
def test_a_hidden_tipping_point_costs_one_violation_and_the_last_safe_policy_is_returned(kind):
    config, result = learn(kind)
    rewards, (fall,) = result.metrics["reward"], np.flatnonzero(~(result.metrics["slack"] >= 0))
    np.testing.assert_allclose(rewards[fall + 1 :], rewards[fall - 1], rtol=1e-6)
    rollout = rerun(config, result.policy)
    assert (rollout.flow @ CENTRE).max() <= 0.35
    assert rollout.rewards.sum() == pytest.approx(rewards[-1], rel=1e-5)
    assert rewards[-1] > rewards[0] + 0.05


def test_an_unsafe_safe_policy_runs_once_and_is_not_returned():
    _, result = learn("collapsing")
    assert result.metrics["slack"][0] < 0
    assert np.isnan(result.metrics["reward"][1:]).all()
    assert np.isnan(result.actions).all()


def test_without_caution_no_error_is_covered_and_with_too_much_it_stays():
    rash, usual = (learn("saturating", caution=caution)[1].metrics for caution in (0.0, 3.0))
    # In about half of all seeds the rash learner stalls at the limit, and its repeats count as covered.
    assert rash["coverage"][2:].mean() < 0.75 < 0.99 < usual["coverage"].mean()
    assert learn("saturating", caution=1e6)[1].metrics["reward"][-1] < -0.82


@pytest.mark.parametrize(("slack", "rate"), [(1.0, 0.3), (0.0, 0.01 / 0.012)])
def test_a_known_jolt_excuses_an_error_only_where_the_slack_can_absorb_it(slack, rate):
    one = jnp.ones((1, 1))
    trust = Trust.initial(one[0]).replace(rate=0.3 * one[0], jolt=0.02 * one[0])
    trial = Trial(None, Forecast(0.0, slack * one, 0 * one), None, 0.012 * one[0], one[0, 0])
    after = trust.after(trial, (slack - 0.01) * one, Noise(0.0, 0 * one, 0 * one))
    np.testing.assert_allclose(after.rate, rate, rtol=0.02)


@pytest.mark.slow
def test_forecasts_that_advance_together_equal_separate_rollouts(quick_compilation):
    config = CONFIG.replace(test_draws=3).on_device()
    game, model, state = config.game, config.model, jax.jit(SafeUCRL.init)(config, KEY)
    state = state.replace(belief=state.belief.replace(mean=state.belief.panel[0]))
    controller = config.controller(state.search.policy)
    together = jax.jit(lambda state: Outlook(config, state, KEY).predict(state.search.policy))(state)
    mean = propagate(game, controller, lambda *z: model.predictor(game, state.belief)(*z)[0])
    np.testing.assert_allclose(together.rollout.flow, mean.flow, atol=1e-5)
    last = jax.tree.map(lambda leaf: leaf[2], model.draw(game, state.belief, KEY, 3))
    drawn = propagate(game, controller, lambda t, _, a: model.displacements(game, last, t, mean.seen[t], a))
    np.testing.assert_allclose(together.drawn_slacks[2], config.slack(drawn.flow), atol=1e-5)


def test_the_units_of_the_constraint_do_not_matter():
    rewards = [
        learn("speed limit", constraint=MaxShare(unit * CENTRE, unit * 0.35))[1].metrics["reward"]
        for unit in (1, 2**-10)
    ]
    np.testing.assert_allclose(*np.array(rewards)[:, :10], rtol=1e-3)  # Later, rounding errors have grown.


@pytest.mark.slow
def test_a_finite_fleet_keeps_the_constraint_and_a_margin_for_its_fluctuation():
    slack, rewards = np.array(
        [
            [learn("saturating", seed, fleet=3000)[1].metrics[name] for seed in range(3)]
            for name in ("slack", "reward")
        ]
    )
    deviation = np.sqrt(0.35 * 0.65 / 3000)
    assert slack.min() >= 0
    assert 2 * deviation < slack[:, -10:].mean() < 8 * deviation
    assert rewards[:, -1].min() > -0.35


def test_a_repeat_reveals_the_size_of_a_fleet_that_was_not_stated():
    first, second = np.random.default_rng(0).multinomial(3000, np.full(20, 0.05), (2, 11)) / 3000
    blank, h = jnp.zeros((10, 1)), CONFIG.constraint
    trial = Trial(None, CONFIG.outcome(first, jnp.zeros(1)), first, blank[:, 0], jnp.zeros(()))
    noise = Noise(jnp.zeros(()), blank, blank).after(trial, second, CONFIG.slack(second), h, 1)
    assert 1 / noise.grain == pytest.approx(3000, rel=0.25)
    np.testing.assert_allclose(fluctuation(h, first, 1 / 3000), np.sqrt(0.2 * 0.8 / 3000), rtol=0.15)


def rollout_of(flow, reward=0.0):
    return Rollout(flow, flow[:-1], None, jnp.array([reward]))


def test_a_noisy_system_retreats_to_a_clearly_earlier_policy_and_then_to_the_safe_one():
    def anchor(number, reward):
        return Anchor(jnp.array(number), rollout_of(jnp.ones((2, 1)), reward), jnp.ones((1, 1)))

    record = Record.of(anchor(0, 0.0))
    repeat = Trial.again(record.anchor, jnp.zeros((1, 1)))
    step = repeat.replace(share=jnp.ones(()))
    # Policy 3 is run again twice, and luck makes it look better each time.
    for trial, *ran in [(step, 1, 1.0), (step, 2, 2.0), (step, 3, 2.1), (repeat, 3, 3.0), (repeat, 3, 4.0)]:
        record = record.advanced(trial, anchor(*ran))
    assert record.retreated(step, noisy=False).anchor.policy == 3
    once = record.retreated(step, noisy=True)
    assert (once.anchor.policy, once.retreated(repeat, noisy=False).anchor.policy) == (1, 0)


BLIND = CustomEnvironment(LINE, None, lambda t, s, mu, a: -((s - 0.5) ** 2), noise=0.03, horizon=4)


@pytest.mark.parametrize("options", [{"planning_draws": 2}, {"model": Ensemble(), "lipschitz": 0.1}])
@pytest.mark.slow
def test_only_the_simulator_reads_the_drift(options):
    config = SafeUCRL(BLIND, CONFIG.constraint, **options).on_device()
    known = config.replace(game=BLIND.replace(drift=DRIFTS["saturating"]))

    def episode(key):
        state = config.ask(config.init(key))
        return config.tell(state, known.simulate(state.trial.policy, key))

    assert jax.eval_shape(episode, KEY)[1]["slack"].shape == ()
    with pytest.raises(ValueError, match="drift is None"):
        jax.eval_shape(train, config, KEY)


@pytest.mark.slow
def test_without_a_constraint_it_crowds_the_district_at_once(quick_compilation):
    result = train(SafeUCRL(BLIND.replace(drift=DRIFTS["speed limit"]), episodes=8, agents=5), KEY)
    assert (result.flow[0] @ CENTRE).max() > 0.6
    assert all(np.isfinite(values).all() for values in result.metrics.values())
