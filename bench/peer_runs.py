"""The peers' side of each comparison. Each function returns its CPU seconds and what it computed."""

import time
from typing import Any


def _four_rooms() -> Any:
    from open_spiel.python.mfg.games import factory

    return factory.create_game_with_setting("mfg_crowd_modelling_2d", "crowd_modelling_2d_four_rooms")


def _environment(game: Any) -> tuple[Any, int, int]:
    from open_spiel.python import policy, rl_environment
    from open_spiel.python.mfg.algorithms.distribution import DistributionPolicy

    crowd = DistributionPolicy(game, policy.UniformRandomPolicy(game))
    environment = rl_environment.Environment(game, mfg_distribution=crowd, mfg_population=0)
    return (
        environment,
        environment.observation_spec()["info_state"][0],
        environment.action_spec()["num_actions"],
    )


def openspiel_omd(iterations: int) -> dict[str, Any]:
    """Its stock mirror descent, which equals the textbook's in the first iteration only."""
    from open_spiel.python.mfg.algorithms import mirror_descent, nash_conv

    game, curve = _four_rooms(), []
    solver = mirror_descent.MirrorDescent(game, lr=0.1)
    start = time.process_time()
    for _ in range(iterations):
        solver.iteration()
        curve.append(nash_conv.NashConv(game, solver.get_policy()).nash_conv())
    return {"seconds": (time.process_time() - start) / iterations, "curve": curve[:1]}


def openspiel_dmomd() -> dict[str, Any]:
    """One iteration at its example's settings, after one that compiles."""
    from open_spiel.python.mfg.algorithms import munchausen_deep_mirror_descent as dmomd

    game = _four_rooms()
    environment, features, actions = _environment(game)
    agent = dmomd.MunchausenDQN(
        0,
        features,
        actions,
        batch_size=128,
        learn_every=64,
        hidden_layers_sizes=[128, 128],
        optimizer="adam",
        learning_rate=0.01,
        tau=10,
        alpha=0.99,
        replay_buffer_capacity=40_000,
        update_target_network_every=200,
        reset_replay_buffer_on_update=False,
    )
    dmomd.DeepOnlineMirrorDescent(game, [environment], [agent], num_episodes_per_iteration=50).iteration()
    solver = dmomd.DeepOnlineMirrorDescent(game, [environment], [agent], num_episodes_per_iteration=1000)
    start = time.process_time()
    solver.iteration()
    return {"seconds": time.process_time() - start}


def openspiel_dafp(episodes: int, average_episodes: int, average_updates: int) -> dict[str, Any]:
    """One iteration at its example's network, batch size and update ratio."""
    from open_spiel.python.jax import dqn
    from open_spiel.python.mfg.algorithms.average_network_fictitious_play import AverageNetworkFictitiousPlay
    from open_spiel.python.utils.training import run_episodes

    game = _four_rooms()
    environment, features, actions = _environment(game)
    shared = {"batch_size": 128, "hidden_layers_sizes": [128, 128]}
    agent = dqn.DQN(
        0,
        features,
        actions,
        learn_every=40,
        replay_buffer_capacity=5000,
        min_buffer_size_to_learn=200,
        optimizer_str="adam",
        learning_rate=1e-3,
        update_target_network_every=200,
        gradient_clipping=40,
        epsilon_start=0.1,
        epsilon_end=0.1,
        **shared,
    )
    solver = AverageNetworkFictitiousPlay(
        game,
        [environment],
        [agent],
        average_episodes,
        average_updates,
        reservoir_buffer_capacity=100_000,
        min_buffer_size_to_learn=100,
        optimizer_str="sgd",
        learning_rate=0.01,
        gradient_clipping=100,
        tau=10.0,
        **shared,
    )
    run_episodes([environment], [agent], num_episodes=20, is_evaluation=False)
    start = time.process_time()
    run_episodes([environment], [agent], num_episodes=episodes, is_evaluation=False)
    solver.iteration()
    return {"seconds": time.process_time() - start}


def mfglib_omd(name: str, iterations: int) -> dict[str, Any]:
    import torch
    from mfglib.alg import OnlineMirrorDescent
    from mfglib.env import Environment

    assert torch.backends.opt_einsum.is_available(), "MFGLib is far slower without opt_einsum"
    torch.set_num_threads(1)
    environment, solver = getattr(Environment, name)(), OnlineMirrorDescent(alpha=1.0)
    solver.solve(environment, max_iter=3)
    start = time.process_time()
    curve = solver.solve(environment, max_iter=iterations, atol=None, rtol=None)[1]
    return {"seconds": (time.process_time() - start) / iterations, "curve": [float(e) for e in curve[1:11]]}
