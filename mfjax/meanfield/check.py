"""Find the faults in a game's rules before they become wrong numbers."""

import functools
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.barriers import opaque
from mfjax.compiling import TunedJit
from mfjax.indexing import misreading
from mfjax.meanfield import rules
from mfjax.meanfield.check_samples import check_samples, check_shapes, require_bounds
from mfjax.meanfield.control import propagate
from mfjax.models import CommonNoise, ControlEnvironment, Environment
from mfjax.models.game import Game, MeanField
from mfjax.models.simulator import Simulator
from mfjax.numerics import normalise, total
from mfjax.operators.kernels import TOLERANCE

_PATHS = 16
_MANY = 256
"""So many calls take about as long as compiling one more program."""


def check(game: Environment) -> None:
    """Look for faults in a game's rules, such as probabilities that do not sum to 1.

    In a `Game`, every state and legal action is checked at every time, in the crowd of the uniform policy. In
    a simulator, a sample of agents is checked. In a control environment, every cell is checked at rest and at
    both limits of the action. With common noise, all this is done along sixteen paths. If nothing is wrong,
    the function returns None.

    Args:
        game: Any game, simulator or control environment.

    Raises:
        ValueError: At the first fault, naming its time, state and action.

    Examples:
        >>> import mfjax
        >>> mfjax.check(mfjax.make("sis", horizon=5))
    """
    if not isinstance(game, Environment):
        raise ValueError(f"check needs a mean-field game or environment, got {type(game).__name__}")
    _check_parameters(game)
    if isinstance(game, ControlEnvironment):
        return _check_cells(game)
    assert isinstance(game, Simulator)
    require_bounds(game)
    return _check_rules(game) if game.common is None else _check_along_paths(game)


def check_alike(games: Sequence[Environment]) -> None:
    """`check` games that differ only in their arrays. Many listed ones take one program, not a call each."""
    check(first := games[0])
    if len(games) < _MANY or not isinstance(first, Game) or first.common is not None:
        for game in games[1:]:
            check(game)
        return
    shared, varied = shared_and_varied(games)
    # Only one time's tables are held at once.
    width = max(1, 2**20 // (first.num_populations * first.num_actions * first.num_states))
    followed = jax.device_get(
        _follow_each(jax.tree.structure(first), len(games), min(width, len(games)), shared, varied)
    )
    for game, *found in zip(games, *followed, strict=True):
        _check_parameters(game)
        _raise_any_fault(cast(Game, game), *found)


def shared_and_varied(trees: Sequence) -> tuple[list, list]:
    """Each leaf is in one list and None in the other: whole if all `trees` agree on it, or else stacked."""
    shared, varied = [], []
    for column in zip(*map(jax.tree.leaves, trees), strict=True):
        same = all(leaf is column[0] or np.array_equal(leaf, column[0]) for leaf in column)
        dtype = jax.typeof(column[0]).dtype
        shared.append(np.asarray(column[0], dtype) if same else None)
        varied.append(None if same else np.asarray(column, dtype))
    return shared, varied


def _check_parameters(game: Environment) -> None:
    if isinstance(game, Game):
        game.require_memory()
    game.require_scalars()
    game.require_sound()
    game.scene()  # It checks the names.
    masses = np.asarray(game.masses)
    valid = masses.shape == (game.num_populations,) and masses.min() >= 0 and 0 < masses.sum() < np.inf
    game.require(
        valid, "masses must be {} (num_populations) numbers >= 0, got {}", game.num_populations, masses
    )


def _check_along_paths(game: Simulator) -> None:
    valid = isinstance(game.common, CommonNoise)
    game.require(valid, "common must be a MarkovNoise or a CommonNoise, got {!r:.60}", game.common)
    game.require_horizon("Common noise")
    paths = jax.device_get(_some_paths(game))
    game.require(all(np.isfinite(x).all() for x in jax.tree.leaves(paths)), "the common noise is not finite")
    for index in range(_PATHS):
        path = jax.tree.map(itemgetter(index), paths)
        try:
            _check_rules(game.along(path))
        except ValueError as error:
            raise ValueError(
                f"{error}, along the noise {jax.tree.map(np.ndarray.tolist, path)!s:.200}"
            ) from None


@TunedJit
def _some_paths(game: Simulator) -> Any:
    return game.on_device().common.paths(jax.random.key(0), _PATHS, game.periods)


def _check_rules(game: Simulator) -> None:
    check_shapes.trace(game)
    if not isinstance(game, Game):
        return check_samples(game)
    return _raise_any_fault(game, *jax.device_get(_follow_until_a_fault(game)))


def _check_cells(game: ControlEnvironment) -> None:
    shares = np.array([0.0, -1.0, 1.0])
    for share, faults in zip(shares, jax.device_get(_cell_faults(game, shares)), strict=True):
        for t, kind, cell in np.argwhere(faults)[:1]:
            where = f"at time {t}, cell {cell}" + f", action {share * game.action_limit}" * int(
                t < game.periods
            )
            cause = "it divides by 0, leaves a function's domain or reads past the end of an array"
            game.require(False, f"the {('drift', 'reward')[kind]} is not finite {where}: {cause}")


@TunedJit
def _cell_faults(game: ControlEnvironment, shares: Any) -> Array:
    """[len(shares), T + 1, drift or reward, S], while all play these shares of the action limit."""
    game = game.on_device()

    def faults(share: Array) -> Array:
        actions = jnp.tile(share * game.action_limit, (game.periods, game.grid.cells, 1))
        drift = game.displacements if game.drift else lambda *_: jnp.zeros_like(game.grid.centres)
        rollout = propagate(game, lambda t, _: actions[t], drift)
        moves = jax.vmap(drift)(jnp.arange(game.periods), rollout.seen, actions).sum(-1)
        rewards = game.cell_rewards(rollout.flow, actions)
        return ~jnp.isfinite(jnp.stack([jnp.pad(moves, ((0, 1), (0, 0))), rewards], 1))

    return jax.lax.map(faults, shares)


def _raise_any_fault(game: Game, start: Any, has_action: Any, t: Any, mu: Any) -> None:
    game.require_distribution("the initial distribution", start, start.shape)
    for state in np.flatnonzero(~has_action)[:1]:
        game.require(False, f"state {state} has no legal action{misreading(game.on_device().legal, state)}")
    if t > game.periods:
        return
    game = game.on_device()
    field = rules.mean_field(jnp.asarray(mu), rules.uniform_policy(game)[0])

    def applied(t: Array, population: Array, state: Array, action: Array) -> Any:
        if t == game.periods:
            return game.before(t).terminal_reward(population, state, field)
        now = game.during(t)
        return [rule(jnp.asarray(t), population, state, action, field) for rule in (now.reward, now.outcomes)]

    for name, (bad, values) in sorted(jax.device_get(_inspect(game, t, mu)[0]).items()):
        for population, action, state in np.argwhere(bad)[:1]:
            where = f"at time {t}, state {state}" + (f", action {action}" if t < game.periods else "")
            where += f", population {population}" if game.num_populations > 1 else ""
            where += misreading(functools.partial(applied, t), population, state, action)
            game.require(False, f"{name.format(f'{values[population, action, state]:g}')} {where}")


@TunedJit
def _follow_until_a_fault(game: Game) -> tuple[Array, Array, Array, Array]:
    """μ_0, whether each state has an action, and the first faulty time (or T + 1) with its μ."""

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, t, mu = carry
        faults, later = _inspect(game, t, mu)
        faulty = functools.reduce(jnp.logical_or, [bad for bad, _ in faults.values()]).any()
        return ~faulty & (t < game.periods), t + ~faulty, jnp.where(faulty, mu, later)

    game = game.on_device()
    start = game.first_law()
    _, t, mu = jax.lax.while_loop(
        lambda carry: carry[0], advance, (jnp.array(True), jnp.zeros((), int), start)
    )
    return start, opaque(game.legal_table()).any(0), t, mu


@functools.partial(TunedJit, static_argnums=(0, 1, 2))
def _follow_each(structure: Any, count: int, width: int, shared: list, varied: list) -> tuple[Array, ...]:
    def follow(index: Array) -> tuple[Array, ...]:
        leaves = [fixed if own is None else own[index] for fixed, own in zip(shared, varied, strict=True)]
        return _follow_until_a_fault(structure.unflatten(leaves))

    # The last turn is padded, as a shorter one would be compiled apart.
    turns = np.minimum(np.arange(-(-count // width) * width), count - 1).reshape(-1, width)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], jax.lax.map(jax.vmap(follow), turns))


@jax.jit
def _inspect(game: Game, t: Array, mu: Array) -> tuple[dict[str, tuple[Array, Array]], Array]:
    """For each kind of fault, where it occurs and with what value, both [P, A, S]. Also the next μ."""
    game = game.on_device()
    legal = opaque(game.legal_table())  # Otherwise XLA folds the tables as constants, which is slow.
    joint = mu[:, None] * normalise(legal.astype(float), 0)
    field, acting = MeanField(mu, joint.swapaxes(1, 2)), legal & (t < game.periods)
    decision = jnp.minimum(t, game.periods - 1)
    end, game = game.before(game.periods), game.during(decision)
    successors, probabilities = opaque(game.outcome_table(decision, field))
    outside = ((successors < 0) | (successors >= game.num_states)) & (probabilities != 0)
    lowest, totals = probabilities.min(0), total(probabilities, 0)
    rewards = game.reward_table(decision, field)
    terminal = jnp.broadcast_to(end.terminal_table(field)[:, None], rewards.shape)
    forbidden = jnp.isneginf(rewards) & (legal & jnp.isfinite(rewards)).any(1, keepdims=True)
    ended = (t == game.periods) & (not game.is_stationary)
    faults = {
        "a probability is negative ({})": (acting & (lowest < 0), lowest),
        "probabilities sum to {}, not 1,": (acting & ~(jnp.abs(totals - 1) <= TOLERANCE), totals),
        "next state {} is out of range": (
            acting & outside.any(0),
            jnp.take_along_axis(successors, outside.argmax(0)[None], 0)[0],
        ),
        "the reward is not finite ({})": (acting & ~jnp.isfinite(rewards) & ~forbidden, rewards),
        "the terminal reward is not finite ({})": (ended & ~jnp.isfinite(terminal), terminal),
    }
    return faults, game.kernel(decision, field).push(joint)
