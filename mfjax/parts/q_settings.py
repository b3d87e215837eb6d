"""The settings of Q-learning, and what a learner carries from round to round."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import Config, count, flag, real, static
from mfjax.memory import require_memory
from mfjax.models import Game, Simulator
from mfjax.parts.networks import MLP, ActionScores, muon

type Finished = optax.GradientTransformation | optax.MultiSteps
type Optimizer = Finished | Callable[[optax.ScalarOrSchedule], Finished]
MANY_SAMPLES = {"samples": 32768, "updates": 4, "batch_size": 512}
"""Pooled samples cost no pass through the network, and each example stands for many."""


class Learner(NamedTuple):
    params: Any
    opt_state: Any
    spread: Array
    """How much returns have lately differed between episodes."""


class DeepSettings(Config):
    """The fields of the Q-learning that all deep solvers share."""

    spreads_in_unit: ClassVar[float] = 2.0
    """The network's value 1 stands for this many times the spread of returns."""

    defaults: ClassVar[dict[str, Any]] = {
        "samples": 8192,
        "updates": 8,
        "batch_size": 1024,
        "optimizer": muon,
    }
    if_pooled: ClassVar[dict[str, Any]] = {}
    """The defaults of these fields, and what replaces them where agents are pooled."""

    game: Simulator
    """The game to solve, whose actions are listed."""

    rounds: int = count(default=1)
    """The number of rounds in an iteration. Each samples fresh episodes and fits the network to them."""
    samples: int = count(default=None)
    """The number of transitions sampled in a round, in whole episodes. By default it is 8,192, or 32,768
    where DMOMD or DAFP pool agents."""
    updates: int = count(default=None)
    """The number of gradient steps in a round. By default it is 8, or 4 where DMOMD or DAFP pool agents."""
    batch_size: int = count(default=None)
    """The number of examples in a gradient step. By default it is 1,024, or 512 where DMOMD or DAFP pool
    agents."""
    learning_rate: float = real(default=3e-3, above=0)
    """The optimiser's learning rate at the start."""
    anneal: float = real(default=1.0, low=0, high=1)
    """The share of the learning rate that is lost over the run."""
    anneal_power: float = real(default=1.0, above=0)
    """The rate falls as (1 − anneal · progress) to this power."""
    epsilon: float = real(default=0.05, low=0, high=1)
    """The probability of a uniformly random action while sampling."""
    follow_crowd: float = real(default=0.7, low=0, high=1)
    """While learning a best response, the probability of acting like the crowd, which covers more ground."""
    trace_decay: float | None = real(default=0.9, low=0, high=1)
    """λ of the Retrace targets, which sets how many later rewards they look at. 0 gives one-step targets.
    None gives 0.95 if agents are pooled, 0.97 if moves are certain, and otherwise 0.8."""
    density_floor: float = real(default=1e-3, low=0, high=1)
    """Where a state's mass is below this number divided by S, training rewards are extended in a straight
    line, which tames −log μ. Evaluation has no floor."""
    weigh_by_policy: bool = flag(default=False)
    """Whether a transition counts less if the policy takes its action less often than the sampler did, unless
    its error is small. This tames large penalties."""
    normalise: bool = flag(default=True)
    """Centre the rewards of each time and divide them by the spread of returns."""
    dueling: bool = flag(default=True)
    """Split the network's head into a value and advantages."""
    sample_greedily: bool = flag(default=False)
    """Whether to sample the action of highest Q, or a random one with probability `epsilon`, whatever the
    crowd does."""
    network: nn.Module = static(default=MLP())
    """A Flax module that maps one vector of features to another. The solver adds a linear head."""
    optimizer: Optimizer = static(default=None)
    """A function of the rate, such as `optax.adam`, or a finished optimiser, which keeps its own rate.
    By default Muon, or whitened gradients where DMOMD or DAFP pool."""
    pool: bool = flag(default=True, kw_only=True)
    """Average the targets of agents who meet in a state, if there are no more states than agents. It needs
    a horizon, and a policy that does not watch the crowd."""
    episode_steps: int = count(default=32, low=2, kw_only=True)
    """In a stationary game, the length of a sampled episode."""
    coverage: float = real(default=0.25, low=0, high=1, kw_only=True)
    """In a stationary game, the share of episodes that start at any reached state, however small its mass."""
    settling_steps: int = count(default=128, low=2, kw_only=True)
    """In a stationary game, the steps that particles take. Their law is the mean over the second half."""

    def completions(self) -> dict[str, Any]:
        pooling = self.defaults | self.if_pooled
        defaults = pooling if self.pools(self.samples or pooling["samples"]) else self.defaults
        return defaults | {name: given for name in defaults if (given := getattr(self, name)) is not None}

    def validate(self) -> None:
        super().validate()
        if not isinstance(self.game, Game):
            self.game.require_horizon(f"Where states cannot be listed, {type(self).__name__}")
        self.require(isinstance(self.network, nn.Module), "network must be a flax.linen module")
        usable = callable(self.optimizer) or isinstance(self.optimizer, Finished.__value__)
        self.require(usable, "optimizer must be an optax optimiser, or a function from the rate to one")
        most = max(self.samples, self.updates * self.batch_size)
        require_memory(32 * most, f"a round of {most:,} transitions")

    @property
    def q_network(self) -> ActionScores:
        return ActionScores(self.network, self.dueling)

    @property
    def episode_length(self) -> int:
        return self.game.horizon or self.episode_steps

    def episodes_for(self, transitions: int, histories: int = 1) -> int:
        """Episodes of each population in each history. Centring rewards needs several."""
        return max(8, math.ceil(transitions / (self.episode_length * self.game.num_populations * histories)))

    @property
    def flow_is_fixed(self) -> bool:
        """Whether a policy has one flow, over listed states and up to a horizon."""
        return isinstance(self.game, Game) and not self.game.is_stationary

    def pools(self, samples: int) -> bool:
        """The network then runs once in each state, which is less often than once for each agent."""
        return (
            self.pool
            and self.flow_is_fixed
            and cast(Game, self.game).num_states <= self.episodes_for(samples)
        )

    @property
    def pooled(self) -> bool:
        return self.pools(self.samples)

    def build_optimizer(
        self, learning_rate: float, anneal: float, steps: int
    ) -> optax.GradientTransformation:
        def rate(step: Any) -> Any:
            return learning_rate * (1 - anneal * step / max(steps, 1)) ** self.anneal_power

        built = self.optimizer(rate) if callable(self.optimizer) else self.optimizer
        return optax.GradientTransformation(built.init, built.update)  # type: ignore[arg-type]

    def unit(self, learner: Learner) -> Array:
        """The reward that the network's value 1 stands for."""
        return jnp.where(self.normalise & (learner.spread != 0), self.spreads_in_unit * learner.spread, 1)
