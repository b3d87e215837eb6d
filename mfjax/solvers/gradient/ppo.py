"""Proximal policy optimisation against the present crowd."""

from typing import Any

import jax
from jax import Array

from mfjax.config import count, real
from mfjax.parts.actor import Actor
from mfjax.parts.descent import Descent
from mfjax.parts.networks import MLP
from mfjax.parts.proximal import Proximal, Trainee
from mfjax.solvers.gradient.base import GradientSolver, GradientState
from mfjax.solvers.gradient.sampled import first_actor, scenes_of


class PPO(GradientSolver):
    """Proximal policy optimisation, which only samples the rules.

    In an iteration the crowd follows the policy. Explorers, who do not count in the crowd, then sample
    episodes in it, and the policy climbs min(ϱ Â, clip(ϱ) Â), with ϱ = π / π_old and Â the advantage. With
    `social`, each explorer is also paid for what it does to everyone else.

    Source: Schulman et al. (2017).
    """

    explorers: int = count(default=None, low=2)
    """The number of episodes sampled for each population in each history. Under `action_bounds`, each is a
    pair of twins."""
    epochs: int = count(default=1)
    """The number of passes over an iteration's episodes."""
    minibatches: int = count(default=2)
    """The number of gradient steps in a pass."""
    clip: float = real(default=0.2, above=0)
    """How far from 1 the ratio ϱ still earns a gain."""
    trace_decay: float = real(default=0.8, low=0, high=1)
    """λ of the advantages, which sets how many later rewards they look at. It applies to listed actions."""
    exploration: float = real(default=None, above=0)
    """The first weight of entropy, or under `action_bounds` the first deviation of an explorer's action.
    Both are in units that are measured on the game, and fall over the run."""

    def defaults(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {
            "particles": 128 if self.watches or self.social else 1024,
            "explorers": 64 if self.watches else 512,
        }
        if self.game.action_bounds is not None:
            return chosen | {
                "iterations": 800,
                "learning_rate": 0.02,
                "exploration": 0.3,
                "network": MLP((32, 32)),
            }
        # Entropy is weighed against the spread of advantages, which the noise in tolls inflates.
        exploration = 0.1 if self.social else 0.3
        return chosen | {
            "iterations": 400,
            "learning_rate": 0.01,
            "exploration": exploration,
            "network": MLP(),
        }

    def validate(self) -> None:
        super().validate()
        self.require(self.minibatches <= self.explorers, "minibatches must be at most explorers")

    @property
    def proximal(self) -> Proximal:
        steps = self.iterations * self.epochs * self.minibatches
        descent = Descent(self.optimizer, self.learning_rate, steps)
        settings = self.epochs, self.minibatches, self.clip, self.trace_decay, self.exploration
        return Proximal(self.game, descent, self.explorers, self.social, None, *settings)

    def init(self, key: Array) -> GradientState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        first, scenes = first_actor(self, self.network, self.initial_policy, actor_key)
        actor, *learner = self.proximal.start(first, scenes, critic_key)
        return GradientState(key, actor, tuple(learner))

    def update(self, state: GradientState, iteration: Array) -> GradientState:
        key, crowd_key, explore_key = jax.random.split(state.key, 3)
        assert isinstance(state.policy, Actor)
        scenes = scenes_of(self, state.policy, crowd_key, self.particles)
        trainee, progress = Trainee(state.policy, *state.learner), (iteration - 1) / max(self.iterations, 1)
        actor, *learner = self.proximal.improve(trainee, scenes, explore_key, progress)
        return GradientState(key, actor, tuple(learner))
