"""What the policy-gradient solvers share."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
from jax import Array

from mfjax.config import count, flag, real, static
from mfjax.meanfield import scores
from mfjax.meanfield.check_samples import require_bounds
from mfjax.meanfield.policies import Policy
from mfjax.models import Game, Simulator
from mfjax.parts.q_settings import Finished, Optimizer
from mfjax.parts.watcher import Watching
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.gradient.response import assess
from mfjax.solvers.gradient.sampled import mean_fields
from mfjax.solvers.iterative import GameSolver


class GradientState(NamedTuple):
    key: Array
    policy: Policy
    """What is scored and handed back."""
    learner: Any
    """The optimiser's state, and whatever else the method carries between iterations."""


class GradientSolver(Watching, GameSolver[GradientState]):
    """A field left at None takes its value from `defaults`, which suit the kind of game."""

    differentiable: ClassVar[bool] = False
    needs_horizon: ClassVar[bool] = True
    takes_noise: ClassVar[bool] = True
    takes_bounded_actions: ClassVar[bool] = True

    iterations: int = count(default=None, low=0)
    """The number of policy updates. The default depends on the kind of game."""
    social: bool = flag(default=False)
    """Seek the social optimum, which maximises welfare, in place of an equilibrium."""
    learning_rate: float = real(default=None, above=0)
    """The optimiser's learning rate at the start. The default depends on the kind of game."""
    particles: int = count(default=None, low=2)
    """The number of agents of each population in each history, where agents are sampled."""
    network: nn.Module = static(default=None)
    """A Flax module that maps one vector of features to another. The solver adds a linear head."""
    optimizer: Optimizer = static(default=None)
    """A function of the rate, such as `optax.adam`, or a finished optimiser, which keeps its own rate."""

    def defaults(self) -> dict[str, Any]:
        return {}

    def validate(self) -> None:
        super().validate()
        require_bounds(self.game)
        self.require(isinstance(self.network, nn.Module | None), "network must be a flax.linen module")
        usable = callable(self.optimizer) or isinstance(self.optimizer, Finished.__value__ | None)
        self.require(usable, "optimizer must be an optax optimiser, or a function from the rate to one")

    def completions(self) -> dict[str, Any]:
        if not isinstance(self.game, Simulator):  # `validate` says so.
            return {"iterations": 0}
        return {name: value for name, value in self.defaults().items() if getattr(self, name) is None}

    @property
    def objective(self) -> str:  # type: ignore[override]
        return "welfare" if self.social else scores.objective(self.game)

    @property
    def maximise(self) -> bool:  # type: ignore[override]
        return self.social

    @property
    def scores_cheaply(self) -> bool:
        return False

    def evaluate(self, state: GradientState) -> Metrics:
        key = jax.random.fold_in(state.key, 2**30)
        if isinstance(self.game, Game):
            return scores.score(self.game, state.policy, key, self.initial_distributions)
        (gain, error, _), welfare = assess(self.game, state.policy, key)
        return {"approximate_exploitability": gain, "standard_error": error, "welfare": welfare}

    def result(self, state: GradientState, metrics: Metrics) -> Result:
        if isinstance(self.game, Game):
            return Result(metrics, state.policy, scores.mean_flow(self.game, state.policy, state.key))
        return Result(metrics, state.policy, mean_fields(self.game, state.policy, state.key))
