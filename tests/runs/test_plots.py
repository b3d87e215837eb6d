import dataclasses
import io
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import mfjax
from mfjax import plots


@pytest.fixture(scope="module")
def runs():
    return mfjax.load(Path(__file__).with_name("format_1"))


def random_result(game):
    shape = game.num_populations, game.horizon + 1
    return mfjax.Result({}, None, np.random.default_rng(0).dirichlet(np.full(game.num_states, 50), shape))


def test_curves_show_the_median_and_the_range(runs):
    (axes,) = plots.learning_curves(runs).axes
    values = runs.metrics["exploitability"][1]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), np.median(values, axis=0), rtol=1e-6)
    band = axes.collections[2].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (values.min(), values.max())
    assert [text.get_text() for text in axes.get_legend().texts] == ["tau=0.5", "tau=2"]
    with pytest.raises(ValueError, match="unknown metric 'slack'"):
        plots.safety(runs)


def test_a_label_is_not_taken_for_mathematics(runs):
    named = dataclasses.replace(runs, settings=[{"name": r"$\nosuch{$"}, {"name": "b"}])
    for figure in (plots.learning_curves(named), plots.population(named, setting=0)):
        figure.savefig(io.BytesIO())  # Parsing that text would raise.


def test_a_few_states_are_lines(runs):
    (axes,) = plots.population(runs, setting=1, seed=1).axes
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), runs.flow[1, 1, 0, :, 1])


def test_a_line_of_states_is_a_heat_map():
    game = mfjax.make("crowd_1d")
    result = random_result(game)
    np.testing.assert_array_equal(
        plots.population(result, game).axes[0].images[0].get_array(), result.flow[0].T
    )


def test_walls_are_left_out_of_the_map():
    game = mfjax.make("congestion")
    image = plots.population(random_result(game), game).axes[0].images[0].get_array()
    np.testing.assert_array_equal(image.mask, game.walls())


def test_each_population_has_a_row_and_each_time_a_frame(tmp_path):
    game = mfjax.make("chasing", horizon=3)
    result = random_result(game)
    last = plots.population(result, game).axes[3 * 4 - 1].images[0].get_array()
    np.testing.assert_array_equal(last.ravel(), result.flow[2, 3])
    plots.animation(result, game).save(tmp_path / "moving.gif", writer="pillow")
    with Image.open(tmp_path / "moving.gif") as gif:
        assert gif.n_frames == 4


@pytest.mark.slow
def test_a_simulators_runs_load_and_plot(tmp_path, assert_same, quick_compilation):
    sizes = {"iterations": 1, "samples": 16, "batch_size": 8, "updates": 1, "network": mfjax.MLP((4,))}
    config = mfjax.DMOMD(mfjax.make("flocking", horizon=2), particles=8, **sizes)
    swept, loaded = mfjax.sweep(config, directory=tmp_path), mfjax.load(tmp_path)
    assert_same(loaded, swept)
    assert loaded.objective == "approximate_exploitability"
    state = config.game.reset(jax.random.key(0), 0)
    assert loaded.result().policy.probabilities(config.game, 0, 0, state).sum() == pytest.approx(1)
    assert [path.name for path in plots.save_all(loaded, tmp_path)] == [
        "learning_curves.png",
        "population.png",
    ]


def test_the_safety_of_one_result_counts_its_violations():
    metrics = {"reward": jnp.arange(3.0), "slack": jnp.array([0.2, -0.1, 0.1])}
    figure = plots.safety(mfjax.Result(metrics, None, None))
    assert figure.axes[1].get_title() == "1 of 3 steps below 0"
