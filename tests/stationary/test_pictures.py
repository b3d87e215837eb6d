"""Stationary games in run directories, the command and the plots."""

import numpy as np
import pytest

import mfjax
from mfjax import plots
from mfjax.cli import main, training
from mfjax.cli.machine import Machine


def random_result(game, populations=1, times=1):
    return mfjax.Result(
        {}, None, np.random.default_rng(0).dirichlet(np.ones(game.num_states), (populations, times))
    )


def test_a_few_states_are_bars_and_do_not_move():
    game = mfjax.make("lasry_lions_chain")
    result = random_result(game)
    (axes,) = plots.population(result, game).axes
    np.testing.assert_array_equal([bar.get_height() for bar in axes.patches], result.flow[0, 0])
    with pytest.raises(ValueError, match="does not move"):
        plots.animation(result, game)


def test_a_grid_is_one_map():
    game = mfjax.make("four_rooms_obstacles")
    axes, _colour_bar = plots.population(random_result(game), game).axes
    np.testing.assert_array_equal(axes.images[0].get_array().mask, game.walls())


def test_named_coordinates_are_drawn_against_their_values():
    game = mfjax.make("aiyagari", incomes=[1.0, 0.1])
    result = random_result(game)
    (axes,) = plots.population(result, game).axes
    assert (axes.get_xlabel(), axes.lines[0].get_label()) == ("assets", "income 0.1")
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), game.grid("assets"))
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), result.flow[0, 0, 1::2])


def test_many_populations_share_an_axis():
    game = mfjax.make("sis")
    result = random_result(game, populations=100)
    (axes,) = plots.population(result, game).axes
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), result.flow[:, 0, 1])
    result = random_result(game, populations=100, times=5)
    np.testing.assert_array_equal(
        plots.population(result, game).axes[1].images[0].get_array(), result.flow[..., 1]
    )


def test_the_horizon_may_be_none_on_the_command_line(monkeypatch):
    def sweep(config, seeds, grid, *_, **__):
        raise LookupError(config.game.horizon, grid)

    monkeypatch.setattr(Machine, "set_up", lambda self: None)
    monkeypatch.setattr(training.signal, "signal", lambda *_: None)
    monkeypatch.setattr(training, "sweep", sweep)
    with pytest.raises(LookupError) as caught:
        main(["sweep", "omd", "sis", "--game.horizon", "None", "5"])
    assert caught.value.args == (None, {"game.horizon": [None, 5]})


@pytest.mark.slow
def test_a_saved_economy_keeps_its_coordinates(tmp_path, quick_compilation):
    mfjax.sweep(mfjax.OMD(mfjax.make("aiyagari", assets=12), iterations=1), directory=tmp_path)
    runs = mfjax.load(tmp_path)
    assert runs.configs[0].game.is_stationary
    assert runs.flow.shape == (1, 1, 1, 1, 24)
    assert plots.population(runs).axes[0].get_xlabel() == "assets"
    assert [path.name for path in plots.save_all(runs, tmp_path)] == ["learning_curves.png", "population.png"]
