"""What the deep solvers share: learn Q against the crowd, then let the crowd adopt a new policy."""

import abc
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.config import count, flag, real
from mfjax.meanfield import exact, scores
from mfjax.meanfield.policies import as_policy
from mfjax.meanfield.sampling import public_flow
from mfjax.models import Game, Simulator
from mfjax.parts.followers import Followers, crowding, exact_crowd, sampled_crowd, watched_crowds
from mfjax.parts.imitation import imitated
from mfjax.parts.networks import MLP, ActionScores, NetworkPolicy, decayed_muon
from mfjax.parts.q_learning import QLearning
from mfjax.parts.q_settings import DeepSettings, Learner
from mfjax.parts.sights import WatchingPolicy
from mfjax.parts.targets import BELLMAN, Munchausen
from mfjax.parts.watcher import Watching
from mfjax.solvers.base import Metrics, Result
from mfjax.solvers.deep.response import BestResponse
from mfjax.solvers.gradient.response import gain_over
from mfjax.solvers.iterative import GameSolver


class DeepState(NamedTuple):
    key: Array
    learner: Learner
    crowd: Followers


class DeepSolver(DeepSettings, Watching, GameSolver[Any]):
    """A subclass says what Q means (`learns_optimal`, `equation`) and how it becomes a policy."""

    learns_optimal: ClassVar[bool]
    differentiable: ClassVar[bool] = False
    takes_noise: ClassVar[bool] = True
    as_published: ClassVar[dict[str, Any]] = {
        "iterations": 100,
        "rounds": 200,
        "samples": 320,
        "updates": 3,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "anneal": 0.0,
        "anneal_power": 1.0,
        "weigh_by_policy": False,
        "epsilon": 0.1,
        "trace_decay": 0.0,
        "density_floor": 0.0,
        "normalise": False,
        "pool": False,
        "dueling": False,
        "sample_greedily": True,
        "network": MLP((128, 128)),
        "optimizer": optax.adam,
    }

    particles: int | None = count(default=None)
    """Represent each population by this many agents. By default the flow is exact where states can be
    listed, and a simulator gets 2,000."""

    @property
    def objective(self) -> str:  # type: ignore[override]
        return scores.objective(self.game)

    @property
    def scores_cheaply(self) -> bool:
        return super().scores_cheaply and not self.watches

    @property
    def flow_is_fixed(self) -> bool:
        return super().flow_is_fixed and not self.watches

    @property
    def q_network(self) -> ActionScores:
        return ActionScores(self.network, self.dueling, self.watcher if self.watches else None)

    @classmethod
    def published(cls, game: Simulator, **changes: Any) -> Self:
        """Build the paper's algorithm: one-step targets, a plain network, Adam and raw rewards.

        It keeps mfjax's features and has no replay buffer.

        Args:
            game: The game to solve.
            **changes: Any fields to set otherwise.

        Returns:
            A config of this class.
        """
        return cls(game, **(cls.as_published | changes))

    @abc.abstractmethod
    def policy_temperature(self, unit: Array) -> Array | float:
        """The new policy is softmax(Q / this), with Q in `unit`; greedy at 0."""

    def equation(self, unit: Array) -> Munchausen:
        """What Q solves, with rewards measured in `unit`."""
        return BELLMAN

    @property
    def q_learning(self) -> QLearning:
        steps = self.iterations * self.rounds * self.updates
        optimizer = self.build_optimizer(self.learning_rate, self.anneal, steps)
        return QLearning(self, optimizer, self.learns_optimal, self.equation)

    def learn(self, state: Any, fields: Any, followers: Followers, key: Array) -> Learner:
        """One iteration's rounds among `fields`. The `followers` act on the learner's present Q."""
        log_policy = partial(state.crowd.log_policy, self.game)
        # Their outputs are the learner's only until the first round has trained it.
        cached = partial(followers.scores, self.game) if self.rounds == 1 else None
        learning = self.q_learning._replace(sights=state.crowd.sights)
        return learning.run_rounds(state.learner, log_policy, fields, key, cached)

    def damping(self, before: Any, now: Any) -> Array | float:
        """The share to use of what damps cycles. Where crowding rules, it would only slow the run."""
        return 1 - crowding(cast(Game, self.game), before, now) ** 4 if self.flow_is_fixed else 1.0

    def q_policy(self, learner: Learner) -> NetworkPolicy:
        temperature = jnp.asarray(self.policy_temperature(self.unit(learner)), float)
        return self.policy_of(self.q_network, learner.params, temperature)

    def policy_of(self, network: ActionScores, params: Any, temperature: Array) -> NetworkPolicy:
        return (WatchingPolicy if self.watches else NetworkPolicy)(
            network, params, temperature, self.game.periods
        )

    def gather(self, policy: NetworkPolicy, key: Array) -> Followers:
        """The crowd in which everyone follows `policy`. If that watches, in histories that `key` draws."""
        game = self.game
        particles = self.particles or (None if isinstance(game, Game) else 2000)
        if self.watches:
            histories, keys = self.over_scenarios(lambda game, key: (game.circumstances, key), key)
            return watched_crowds(game, policy, histories, keys, particles)
        if particles is None:
            return exact_crowd(cast(Game, game), policy)
        return sampled_crowd(game, policy, key, particles, self.settling_steps)

    def init(self, key: Array) -> Any:
        key, network_key, crowd_key = jax.random.split(key, 3)
        learner = self.q_learning.first_learner(network_key)
        state = DeepState(key, learner, self.gather(blank := self.q_policy(learner), crowd_key))
        if self.initial_policy is None:
            return state
        # Near an equilibrium returns hardly differ, and a step in their unit would throw the policy far off.
        spread = self.learn(state, state.crowd.fields, state.crowd, key).spread
        learner, policy = self.warmed_up(
            learner._replace(spread=spread), self.first_policy(blank, network_key), key
        )
        return DeepState(key, learner, self.gather(policy, crowd_key))

    def warmed_up(self, learner: Learner, policy: NetworkPolicy, key: Array) -> tuple[Learner, NetworkPolicy]:
        """The learner and the first policy of a run that starts at `policy`."""
        return learner._replace(params=policy.params), policy

    def first_policy(self, blank: NetworkPolicy, key: Array) -> NetworkPolicy:
        """The `initial_policy` in the network of `blank`: its own weights if they fit, or an imitation."""
        given = self.initial_policy
        if given is None:
            return blank
        if type(given) is type(blank) and (given.network, given.horizon) == (blank.network, blank.horizon):
            shapes = [jax.tree.map(jnp.shape, policy.params) for policy in (given, blank)]
            self.require(shapes[0] == shapes[1], "initial_policy was trained on a game of another size")
            return given
        params = imitated(self, blank.network, blank.params, as_policy(self.game, given), key)
        return blank.replace(params=params, temperature=jnp.ones(()))

    def update(self, state: Any, iteration: Array) -> Any:
        key, learn_key, crowd_key = jax.random.split(state.key, 3)
        learner = self.learn(state, state.crowd.fields, state.crowd, learn_key)
        return DeepState(key, learner, self.gather(self.q_policy(learner), crowd_key))

    def evaluate(self, state: DeepState) -> Metrics:
        game, crowd, key = self.game, state.crowd, jax.random.fold_in(state.key, 2**30)
        if not isinstance(game, Game):
            measure = (
                partial(gain_over, game)
                if self.watches
                else BestResponse(game, network=self.network).gain_over
            )
            estimate = measure(crowd.policy, key)
            return {self.objective: estimate.lower_bound, "standard_error": estimate.standard_error}
        if self.watches:
            return scores.score(game, crowd.policy, key, self.initial_distributions)
        return {self.objective: exact.exploitability(game, self.exact_flow(crowd), crowd.table(game))}

    def exact_flow(self, crowd: Followers) -> Array:
        """[T + 1, P, S], in a listed game. Particles only stand in for it while learning."""
        game = cast(Game, self.game)
        return crowd.fields.mu if self.particles is None else exact.forward(game, crowd.table(game))

    def result(self, state: DeepState, metrics: Metrics) -> Result:
        game, (policy, fields, *_) = self.game, state.crowd
        if not isinstance(game, Game):
            mean = jax.tree.map(lambda field: field.mean(0), fields) if self.watches else fields
            return Result(metrics, policy, public_flow(mean))
        if self.watches:
            return Result(metrics, policy, scores.mean_flow(game, policy, state.key))
        return Result(metrics, policy, exact.public_flow(game, self.exact_flow(state.crowd)))


class GreedySolver(DeepSolver):
    """A solver that acts greedily in Q. It needs a finer Q than D-MOMD does, so its defaults differ."""

    defaults: ClassVar[dict[str, Any]] = DeepSolver.defaults | {"optimizer": decayed_muon}

    rounds: int = count(default=20)
    learning_rate: float = real(default=2e-3, above=0)
    epsilon: float = real(default=0.1, low=0, high=1)
    trace_decay: float | None = real(default=0.6, low=0, high=1)
    density_floor: float = real(default=0.03, low=0, high=1)
    dueling: bool = flag(default=False)

    def policy_temperature(self, unit: Array) -> Array | float:
        return 0.0
