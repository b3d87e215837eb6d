"""Safe learning on a system that mfjax cannot simulate: ask for a controller, and tell what it did."""

import contextlib
import dataclasses
import functools
import numbers
import os
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.live.journal import Journal
from mfjax.live.observations import checked_observation, checked_shares, checked_step, evident_fleet
from mfjax.parts.dynamics.model import Observation
from mfjax.runs.description import Arrays, describe, field_names, is_key, plain
from mfjax.runs.named import by_name, matching, under
from mfjax.runs.program import fingerprint
from mfjax.runs.store import Identity
from mfjax.solvers.base import Result
from mfjax.solvers.safe import SafeUCRL


@dataclasses.dataclass(frozen=True, eq=False)
class Controller:
    """One episode's policy. It stays the same when the learner moves on."""

    config: SafeUCRL = dataclasses.field(repr=False)
    policy: Any = dataclasses.field(repr=False)

    def __call__(self, t: ArrayLike, mu: ArrayLike) -> Any:
        """Say what the agents in each cell should do.

        Args:
            t: The time, from 0 to T − 1.
            mu: The share of the population in each cell after `carry`, [S].

        Returns:
            The action for each cell, as a NumPy array [S, A].
        """
        if is_traced(t, mu):
            return self.config.controller(self.policy)(jnp.asarray(t), jnp.asarray(mu))
        game = self.config.game
        return np.array(_act(self.config, self.policy, checked_step(game, t), checked_shares(game, "mu", mu)))


@dataclasses.dataclass(frozen=True)
class _Progress:
    """All that a learner remembers."""

    state: Any
    metrics: Arrays = dataclasses.field(default_factory=dict)
    told: int = 0
    """How many episodes, logged ones included."""
    asked: bool = False
    """Whether a controller awaits its episode."""

    def arrays(self) -> Arrays:
        return _arrays(vars(self))


class SafeLearner:
    """`SafeUCRL`, one episode at a time, on a system that you run yourself.

    Call `ask` for a controller, run one episode with it, and `tell` the learner what happened.

    Args:
        config: The learner's settings. Its game needs no drift. Its `episodes` sets the planner's schedules,
            and is not a limit.
        seed: The learner starts from `jax.random.key(seed)`.
        directory: Where every call is saved. The same config and seed go on there, and others are refused.

    Examples:
        >>> import numpy as np
        >>> import mfjax
        >>> ring = mfjax.control.Grid(5, periodic=True)
        >>> world = mfjax.CustomEnvironment(ring, None, lambda t, s, mu, a: -s[0], noise=0.1, horizon=3)
        >>> learner = mfjax.SafeLearner(mfjax.SafeUCRL(world, mfjax.MinEntropy(0.8)))
        >>> controller = learner.ask()
        >>> flow = np.full((4, 5), 0.2)  # Measure this on your system. Here the crowd stays even.
        >>> actions = np.stack([controller(t, flow[t]) for t in range(3)])
        >>> positions = np.stack([ring.centres] * 3)  # One agent in each cell reports its moves.
        >>> noise = np.random.default_rng(0).normal(0, 0.1, positions.shape)
        >>> row = learner.tell(flow, positions, actions, landings=positions + 0.1 * actions + noise)
        >>> learner
        SafeLearner(1 episodes, 0 broke the constraint)
    """

    _config: SafeUCRL
    _progress: _Progress
    _journal: Journal | None

    def __init__(self, config: SafeUCRL, seed: int = 0, directory: str | os.PathLike | None = None) -> None:
        if not isinstance(config, SafeUCRL):
            raise TypeError(f"SafeLearner needs a SafeUCRL config, got {type(config).__name__}")
        if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32):
            raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, got {seed!r}")
        self._config = config.on_device()
        self._progress = _Progress(
            _as_if_saved(_compiled(self._config, "init", jax.random.key(np.uint32(seed))))
        )
        self._journal = None if directory is None else Journal(directory)
        if self._journal:
            inputs: Arrays = {}
            description = {"config": describe(config, inputs), "seed": int(seed)}
            with self._journal.claimed(Identity(description, inputs, config, lambda: [self._fingerprint()])):
                self._resume(self._journal)

    @property
    def episodes(self) -> int:
        """How many episodes of its own controllers it has been told. Logged ones do not count."""
        return int(self._progress.state.episodes)

    @property
    def logged(self) -> int:
        """How many logged episodes it has been told."""
        return self._progress.told - self.episodes

    @property
    def violations(self) -> int:
        """How many of its own episodes broke the constraint."""
        return int(self._progress.state.violations)

    @property
    def metrics(self) -> Arrays:
        """Each metric by its name, with a row for each episode. It is empty before the first episode."""
        return jax.tree.map(np.copy, self._progress.metrics)

    def ask(self) -> Controller:
        """Return the `Controller` for the next episode. It is the same one until that episode is told."""
        with self._turn():
            if not self._progress.asked:
                self._commit(self._planned(self._progress))
        return Controller(self._config, self._progress.state.trial.policy)

    def tell(
        self,
        flow: ArrayLike,
        positions: ArrayLike,
        actions: ArrayLike,
        landings: ArrayLike,
        *,
        logged: bool = False,
    ) -> dict[str, Any] | None:
        """Learn from an episode of the controller that was last asked for.

        Args:
            flow: The share of the population in each cell at each time, before `carry`, [T + 1, S].
            positions: Where the moves of any N agents began, [T, N, D]. They may be anywhere in a cell.
            actions: What those agents played, [T, N, A], which need not be the controller's action.
            landings: Where the moves ended, [T, N, D]. On a torus they may be wrapped.
            logged: Whether the episode ran under some other policy, as does any that is told before the first
                `ask`. Such an episode only teaches the model.

        Returns:
            The episode's metrics by name, such as "reward" and "slack", or None for a logged episode.
        """
        observed = checked_observation(self._config.game, flow, positions, actions, landings)
        with self._turn():
            before = self._progress
            if self.episodes and not (before.asked or logged):
                raise ValueError(
                    f"episode {self.episodes - 1} has been told already: call `ask` for the next controller, "
                    "or pass `logged=True` for an episode of any other policy"
                )
            logged = bool(logged) or not before.asked
            policy = None if logged else before.state.trial.policy
            record = _arrays(vars(observed) | {"logged": logged, "asked": before.asked, "policy": policy})
            self._commit(self._taught(before, observed, logged), record)
        self._warn_of_violation(before)
        self._warn_of_fleet(observed)
        return None if logged else {name: rows[-1].tolist() for name, rows in self._progress.metrics.items()}

    def result(self) -> Result:
        """Return the last policy seen to be safe, with its flow as observed. It is NaN if none is safe."""
        if not self.episodes:
            raise RuntimeError("no policy has been seen to be safe yet: `ask`, run an episode and `tell`")
        return self._config.result(self._progress.state, jax.device_put(self.metrics))

    def __repr__(self) -> str:
        return f"SafeLearner({self.episodes} episodes, {self.violations} broke the constraint)"

    def _planned(self, progress: _Progress) -> _Progress:
        if progress.state.stranded:
            raise RuntimeError(_STRANDED)
        state = _as_if_saved(_compiled(self._config, "ask", progress.state))
        return dataclasses.replace(progress, state=state, asked=True)

    def _taught(self, progress: _Progress, observed: Observation, logged: bool) -> _Progress:
        if logged:
            state = _as_if_saved(_compiled(self._config, "study", progress.state, observed))
            return dataclasses.replace(progress, state=state, told=progress.told + 1)
        state, row = _compiled(self._config, "tell", progress.state, observed)
        metrics = jax.tree.map(lambda value: np.asarray(value)[None], row)
        if progress.metrics:
            metrics = jax.tree.map(lambda *rows: np.concatenate(rows), progress.metrics, metrics)
        return _Progress(_as_if_saved(state), metrics, progress.told + 1)

    def _turn(self) -> contextlib.AbstractContextManager:
        return self._journal.unchanged() if self._journal else contextlib.nullcontext()

    def _commit(self, progress: _Progress, record: Arrays | None = None) -> None:
        """The disk goes first, so that a failed write changes nothing."""
        if self._journal:
            self._journal.save(progress.arrays(), record)
        self._progress = progress

    def _resume(self, journal: Journal) -> None:
        """Take up the saved state, and replay any episodes that were recorded after it."""
        progress, saved = self._progress, journal.state()
        try:
            if saved:
                state = _restored(progress.state, under("state", saved))
                progress = _Progress(state, under("metrics", saved), int(saved["told"]), bool(saved["asked"]))
            self._progress = before = progress
            for record in journal.records(progress.told):
                progress = self._replayed(progress, record)
        except ValueError as error:
            raise ValueError(f"{journal.path} cannot be continued, and is left as it was: {error}") from error
        if not saved or progress is not before:
            self._commit(progress)
            self._warn_of_violation(before)

    def _replayed(self, progress: _Progress, record: Arrays) -> _Progress:
        if record["asked"] and not progress.asked:
            progress = self._planned(progress)
        planned = _arrays(progress.state.trial.policy)
        if not all(np.array_equal(planned.get(name, ()), x) for name, x in under("policy", record).items()):
            raise ValueError(
                f"record {progress.told} is of another policy than the one planned here; "
                "replay it with the machine and the versions that wrote it"
            )
        observed = Observation(*(jnp.asarray(record[name]) for name in field_names(Observation)))
        return self._taught(progress, observed, bool(record["logged"]))

    def _fingerprint(self) -> str:
        """A digest of the user's functions. The drift is not among them, as nothing here reads it."""

        def rules(config: SafeUCRL, policy: Any, t: Array, flow: Array) -> tuple[Array, Array | None]:
            game, mu = config.game, flow[0]
            actions = config.controller(policy)(t, game.carry(t, mu))
            rewards = game.rewards(flow, jnp.tile(actions, (game.horizon, 1, 1)))
            return rewards, None if config.constraint is None else config.constraint(mu)

        flow = np.zeros((self._config.game.horizon + 1, self._config.game.grid.cells))
        return fingerprint(jax.make_jaxpr(rules)(self._config, self._progress.state.trial.policy, 0, flow))

    def _warn_of_violation(self, before: _Progress) -> None:
        if self.violations > before.state.violations:
            slack = self._progress.metrics["slack"]
            episode = len(slack) - 1 - np.argmin(slack[::-1] >= 0)
            sequel = _STRANDED if self._progress.state.stranded else _RETREAT
            message = (
                f"episode {episode} broke the constraint, with a slack of {slack[episode]:.3g}; {sequel}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _warn_of_fleet(self, observed: Observation) -> None:
        """Not an error, as an episode that has run must be learnt from, above all if it was unsafe."""
        counted, fleet = evident_fleet(observed.flow), self._config.fleet
        if counted and (fleet is None or 2 * counted <= fleet):
            warnings.warn(
                f"flow looks like the counts of {counted} agents, but the config has fleet={fleet}, so the "
                f"margin may not cover their fluctuation: start a learner with fleet={counted}",
                RuntimeWarning,
                stacklevel=3,
            )


_RETREAT = "the learner stops exploring, and goes back to a policy that it has seen to be safe"
_STRANDED = (
    "the safe policy itself broke the constraint, so nothing safe is left to run: "
    "start a learner with another safe_policy or a looser constraint"
)


def _arrays(tree: Any) -> Arrays:
    return {name: np.asarray(plain(leaf)) for name, leaf in by_name(tree).items()}


def _restored(like: Any, arrays: Arrays) -> Any:
    """The pytree that is shaped as `like` and holds `arrays`."""
    expected = by_name(like)
    leaves = [
        jax.random.wrap_key_data(jnp.asarray(array)) if is_key(expected[name]) else jnp.asarray(array)
        for name, array in matching(arrays, expected).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _as_if_saved(state: Any) -> Any:
    """A file keeps no weak types. Without them, a resumed learner runs the very same programs."""
    return _restored(state, _arrays(state))


@functools.partial(TunedJit, static_argnums=(1,))
def _compiled(config: SafeUCRL, method: str, *arguments: Any) -> Any:
    return getattr(config, method)(*arguments)


@TunedJit
def _act(config: SafeUCRL, policy: Any, t: Any, mu: Any) -> Array:
    return config.controller(policy)(t, mu)
