"""Pictures of several runs, of policies and of values, with a game's own names, and in a notebook."""

import jax
import numpy as np
import pytest

import mfjax
from mfjax import plots
from tests.helpers import KEY, monotone_game, random_policy

pytestmark = pytest.mark.usefixtures("quick_compilation")
NAMES = ["$5 or $6", "_hidden", "c"]
GAME = monotone_game(states=3, actions=2, state_names=NAMES, action_names=["wait", "go"])


def texts(legend):
    return [text.get_text().replace("\\$", "$") for text in legend.get_texts()]


def test_curves_on_one_axis_differ_and_are_named(tmp_path):
    runs = mfjax.sweep(mfjax.OMD(GAME, 3), directory=tmp_path)
    seeds = jax.vmap(mfjax.train, (None, 0))(mfjax.FixedPoint(GAME, 3), jax.random.split(KEY))
    (axes,) = plots.learning_curves([runs, seeds]).axes
    plots.learning_curves(mfjax.load(tmp_path), ax=axes)
    plots.learning_curves({"mine": runs}, ax=axes)
    assert texts(axes.get_legend()) == ["OMD", "run 2", "OMD (3)", "mine"]
    assert len({line.get_color() for line in axes.lines}) == 4
    np.testing.assert_allclose(axes.lines[1].get_ydata(), seeds.metrics["exploitability"][0])
    assert texts(plots.population(mfjax.load(tmp_path)).axes[0].get_legend()) == NAMES


def test_a_policy_and_its_values_are_drawn_by_name():
    policy = random_policy(GAME)
    figure = plots.policy(GAME, policy)
    assert texts(figure.legends[0]) == ["wait", "go"] and figure.axes[2].get_title() == "c"
    np.testing.assert_allclose(figure.axes[2].containers[1].datavalues, policy[0, :, 2, 1], atol=1e-6)
    (axes,) = plots.values(GAME, policy).axes
    np.testing.assert_allclose(axes.lines[1].get_ydata(), mfjax.state_values(GAME, policy)[0, :, 1])
    with pytest.raises(ValueError, match="state_names must hold 8 names, got 3"):
        monotone_game(state_names=NAMES)


@pytest.mark.slow
def test_coordinates_are_not_flattened():
    game = monotone_game(states=12, state_coordinates={"income": [0.5, 1.0], "assets": np.arange(6) ** 2})
    axes = plots.values(game, policy := random_policy(game)).axes[0]
    assert axes.get_xlabel() == "assets" and texts(axes.get_legend()) == ["income 0.5", "income 1"]
    expected = np.arange(6) ** 2, mfjax.state_values(game, policy)[0, 0, 6:]
    np.testing.assert_allclose(axes.lines[1].get_data(), expected)


@pytest.mark.slow
def test_a_fresh_kernel_shows_progress_and_figures():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    shown = []
    try:
        for cell in (
            "import mfjax; game = mfjax.make('sis'); mfjax.solve(game)",
            "mfjax.plots.learning_curves(mfjax.sweep(mfjax.OMD(game)))",
        ):
            client.execute_interactive(cell, output_hook=lambda x: shown.append(x["content"]), timeout=300)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    result, figure = (content["data"] for content in shown if "data" in content)
    streamed = "".join(content.get("text", "") for content in shown)
    assert "converged=True" in result["text/plain"] and "image/png" in figure
    assert "solve: Extragradient" in streamed and "%|" in streamed
