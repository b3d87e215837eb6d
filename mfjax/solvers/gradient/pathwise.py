"""`PolicyGradient` on a simulator: the derivative of sampled returns, through the rules."""

from typing import Any

import jax
from jax import Array

from mfjax.meanfield.sampling import Agents, returns
from mfjax.models import Simulator
from mfjax.parts.actor import Actor, surely
from mfjax.parts.descent import Descent
from mfjax.parts.networks import MLP
from mfjax.solvers.gradient.base import GradientSolver, GradientState
from mfjax.solvers.gradient.sampled import first_actor
from mfjax.solvers.gradient.smoothness import require_derivative

DEFAULTS = {"iterations": 600, "learning_rate": 0.05, "network": MLP((32, 32))}


def _descent(solver: GradientSolver) -> Descent:
    return Descent(solver.optimizer, solver.learning_rate, solver.iterations)


def init(solver: GradientSolver, key: Array) -> GradientState:
    require_derivative(solver.game, solver.social)
    key, actor_key = jax.random.split(key)
    actor, _ = first_actor(solver, solver.network, solver.initial_policy, actor_key)
    return GradientState(key, actor, _descent(solver).first_state(actor))


def update(solver: GradientSolver, state: GradientState, iteration: Array) -> GradientState:
    """The agents are the crowd. Held constant, it leaves each agent's own gradient, and else welfare's."""
    key, crowd_key = jax.random.split(state.key)
    agents = solver.particles or (128 if solver.watches else 1024)

    def loss(actor: Actor) -> tuple[Array, Array]:
        def earned(game: Simulator, key: Array) -> tuple[Array, Array]:
            def behaviour(t: Array, population: Array, state: Any, memory: Any) -> tuple[Any, Array]:
                regressors = actor.inputs(game, memory, population, state)[1]
                return surely(actor.choose(game, memory, t, population, state)), regressors

            crowd = (
                Agents(game, agents) if solver.social else Agents(game, agents, hold=jax.lax.stop_gradient)
            )
            episodes, ending = crowd.walk(behaviour, key, actor)
            values = returns(game, episodes, ending).mean(1)
            return (game.weigh(values) if solver.social else values), episodes.notes.mean(2)

        values, means = solver.over_scenarios(earned, crowd_key)
        return -values.sum(), means.mean(0)

    assert isinstance(state.policy, Actor)
    return GradientState(key, *_descent(solver).step(loss, state.policy, state.learner))
