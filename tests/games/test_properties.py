"""What must hold for every game."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfjax
from mfjax.games import GAMES
from tests.helpers import KEY, monotone_game, random_policy, reference

pytestmark = pytest.mark.usefixtures("quick_compilation")
BENCH_MFG = [case["game"] for case in reference("bench_mfg").values()]
NOISY = [name for name, kind in GAMES.items() if kind.common is not mfjax.Simulator.common]
NAMES = {
    name: pytest.param(name, marks=[pytest.mark.slow] * (name in [*BENCH_MFG, *NOISY, "aiyagari"]))
    for name in GAMES
}
# tests/noise follows the noisy ones along a path.
ENUMERABLE = [
    NAMES[name] for name, kind in GAMES.items() if issubclass(kind, mfjax.Game) and name not in NOISY
]


@pytest.mark.parametrize("name", NAMES.values())
def test_is_documented_and_passes_check(name):
    assert "Source:" in GAMES[name].__doc__
    mfjax.check(mfjax.make(name))


@pytest.mark.parametrize("name", ENUMERABLE)
def test_mass_is_conserved_and_sampled_agents_follow_the_flow(name):
    # At its defaults this one's kernel jumps with the mean, so that no finite crowd follows the flow.
    game = mfjax.make(name, horizon=4, **({"mean_reversion": 0} if name == "linear_quadratic_mfglib" else {}))
    policies, agents = np.stack([random_policy(game, seed) for seed in range(2)]), 20_000

    @jax.jit
    @jax.vmap
    def measure(policy):
        crowd = mfjax.play(game, policy, KEY, agents=agents)
        return mfjax.flow(game, policy), mfjax.exploitability(game, policy), crowd.flow

    flow, gain, empirical = measure(policies)
    assert flow.min() >= 0
    assert gain.min() >= 0
    np.testing.assert_allclose(flow.sum(-1), 1, atol=1e-5)
    assert np.all(np.abs(empirical - flow) <= 6 * np.sqrt(flow / agents) + 3 / agents * (flow > 0))


class Restless(GAMES["chasing"]):
    """No move stays, yet one into the edge does."""

    moves = ([1, 0], [0, 1], [-1, 0], [0, -1])

    def slips(self, passable):
        return jnp.full(4, 0.25)


class Leaping(GAMES["chasing"]):
    """Slanted moves on an oblong grid, one of them longer than either side."""

    moves = ((0, 0), (2, 1), (-1, 1), (-4, -7), (3, 0))
    layout = (2, 3)


@pytest.mark.parametrize(
    "game",
    [
        mfjax.make("four_rooms", size=8, noise=0.6),
        mfjax.make("congestion", maze="S..#.\n.#..G"),
        mfjax.make("chasing", size=3),
        mfjax.make("chasing", size=2, torus=True),
        mfjax.make("crowd_2d", size=4, blocked=[(0, 1), (3, 3)]),
        mfjax.make("crowd_avoidance"),
        Restless(size=3),
        Leaping(),
        Leaping(torus=True),
    ],
    ids=lambda game: type(game).__name__,
)
def test_stencil_equals_the_generic_kernel_in_value_and_derivatives(game):
    shape = (game.num_populations, game.num_actions, game.num_states)
    joint, values = jax.random.uniform(KEY, shape), jax.random.normal(KEY, shape)[:, 0]

    def with_derivatives(kernel):
        def apply(joint, values):
            return kernel.push(joint * game.legal_table()), kernel.pull(values) * game.legal_table()

        point = joint, values
        return jax.jvp(apply, point, (joint**2, -values)), jax.vjp(apply, *point)[1]((values, joint))

    @jax.jit
    def both():
        kernels = game.kernel(0, None), mfjax.Game.kernel(game, 0, None)
        return [with_derivatives(kernel) for kernel in kernels]

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *both())


@pytest.mark.parametrize("shared", ["noise", "joint", "neither"])
def test_stencil_has_the_generic_derivatives_in_its_noise_and_under_vmap(shared):
    game = mfjax.make("chasing", size=3)
    noises, joints = jnp.array([0.2, 0.7]), jax.random.uniform(KEY, (3, 2, 5, 9))
    axes = {"noise": (None, 1), "joint": (0, None), "neither": (0, 1)}[shared]
    point = noises[0] if shared == "noise" else noises, joints[:, 0] if shared == "joint" else joints

    def derivatives(kernel_of):
        def there_and_back(noise, joint):
            kernel = kernel_of(game.replace(noise=noise), 0, None)
            return kernel.pull(kernel.push(joint) ** 2)

        def score(noise, joint):
            return jnp.sin(jax.vmap(there_and_back, axes)(noise, joint)).sum()

        return jax.jvp(jax.grad(score, 1), point, point), jax.grad(score, 0)(*point)

    both = jax.jit(lambda: [derivatives(kind.kernel) for kind in (type(game), mfjax.Game)])()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-2), *both)


class Stuck(GAMES["four_rooms"]):
    def outcomes(self, t, population, state, action, field):
        return state[None], jnp.ones(1)


class IntoWalls(GAMES["four_rooms"]):
    def legal(self, state):
        return jnp.ones(5, bool)


class FirstExit(GAMES["routing"]):
    def legal(self, state):
        return super().legal(state) & (jnp.arange(2) == 0)


@pytest.mark.parametrize("kind", [Stuck, IntoWalls, FirstExit])
def test_a_rule_that_a_subclass_changes_overrides_the_parents_faster_table(kind):
    game = kind(horizon=3)
    states, actions = np.arange(game.num_states), np.arange(game.num_actions)
    legal = np.asarray(jax.vmap(game.legal)(states))
    policy = np.broadcast_to(legal / legal.sum(1, keepdims=True), (1, 3, *legal.shape))
    mu = game.initial_distribution()
    field = mfjax.MeanField(mu, mu[..., None] * policy[0, 0])
    outcomes = jax.vmap(lambda x: jax.vmap(lambda a: game.outcomes(0, 0, x, a, field))(actions))
    successors, probabilities = outcomes(states)
    arrivals = np.bincount(
        successors.ravel(), (field.joint[0, ..., None] * probabilities).ravel(), len(states)
    )

    np.testing.assert_allclose(mfjax.train(mfjax.OMD(game, 0), KEY).flow[0, 1], arrivals, atol=1e-6)


def test_finite_crowds_approach_the_flow_as_one_over_root_n():
    game, sizes = mfjax.make("sis", horizon=10), [25, 2500]
    policy, keys = random_policy(game), jax.random.split(KEY, 64)

    def error(agents):
        flows = jax.vmap(lambda key: mfjax.play(game, policy, key, agents=agents).flow)(keys)
        return np.sqrt(np.mean((flows - mfjax.flow(game, policy)) ** 2))

    assert error(sizes[0]) / error(sizes[1]) == pytest.approx(10, rel=0.2)


def test_products_of_probabilities_ask_for_full_precision():
    text = mfjax.train.lower(mfjax.OMD(monotone_game()), KEY).as_text()
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    assert all("HIGHEST, HIGHEST" in product for product in products)


def test_a_grid_game_holds_no_matrix_of_states_by_states():
    game = mfjax.make("four_rooms", size=101, horizon=5)
    memory = mfjax.train.lower(mfjax.OMD(game), KEY).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 10 * jnp.asarray(mfjax.uniform_policy(game)).nbytes
