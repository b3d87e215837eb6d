"""Sampled agents."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.indexing import probe, strictly
from mfjax.meanfield import rules
from mfjax.meanfield.policies import Policy, over_legal_or_nan
from mfjax.meanfield.unroll import Watched, times, unroll
from mfjax.models import Game, MeanField, Simulator
from mfjax.models.tabular import TabularGame
from mfjax.numerics import draw, total
from mfjax.operators.kernels import distribution_or_nan
from mfjax.splitting import split

Behaviour = Callable[..., tuple[Array, Any]]
"""(t, population, state) → the probabilities of the actions [A], or under `action_bounds` a distrax
distribution, and anything else worth recording."""


class Episodes(NamedTuple):
    """N agents of each population, from start to end, or for T steps of a stationary game."""

    states: Any
    """[T, P, N, ...]."""
    actions: Array
    """[T, P, N], or [T, P, N, D] where an action is a vector."""
    rewards: Array
    """[T, P, N]. The last includes the discounted terminal reward, if there is one."""
    notes: Any
    """[T, P, N, ...]: what the behaviour recorded."""
    fields: Any
    """[T + 1, ...]: the crowd that the agents saw."""
    memories: Any = None
    """[T, ...]: what a policy that watched them remembered."""


class Ending(NamedTuple):
    """The agents at time T."""

    states: Any
    """[P, N, ...]."""
    rewards: Array
    """[P, N]: the terminal reward, not discounted. A stationary game pays 0."""


def follow(game: Simulator, policy: Policy) -> Callable:
    """Act by `policy` and record nothing more."""

    def behaviour(t: Array, population: Array, state: Any, memory: Any = None) -> tuple[Any, None]:
        answer = policy.respond(game.before(t), memory, t, population, state)
        if game.action_bounds is not None:
            return answer, None
        return over_legal_or_nan(answer, jnp.asarray(game.legal(state)) != 0), None

    return behaviour


def bounded_draw(game: Simulator, distribution: Any, key: Array) -> Array:
    """An action. A draw beyond a bound counts as that bound, whose derivative, unlike a clip's, is kept."""
    low, high = game.action_range()
    message = "under action_bounds a policy must give a distrax distribution, got {}"
    game.require(hasattr(distribution, "sample"), message, type(distribution).__name__)
    action = jnp.asarray(distribution.sample(seed=key), float)
    message = "the policy's actions must have the shape of action_bounds, {}, got {}"
    game.require(action.shape == low.shape, message, low.shape, action.shape)
    return jnp.where(action < low, low, jnp.where(action > high, high, action))


def public_flow(fields: Any) -> Any:
    """The distribution [P, T + 1, S] where there is one, or else a simulator's statistics as they are."""
    return fields.mu.swapaxes(0, 1) if isinstance(fields, MeanField) else fields


def over_crowd(rule: Callable, *arrays: Any) -> Any:
    """`rule(population, *entries)` for each agent of `arrays` [P, N, ...]."""
    populations = jnp.arange(len(jax.tree.leaves(arrays)[0]))
    return jax.vmap(lambda p, *rows: jax.vmap(lambda *entries: rule(p, *entries))(*rows))(
        populations, *arrays
    )


class Agents(NamedTuple):
    """`size` agents of each population, in the crowd `fields` [T + 1, ...] or else themselves the crowd."""

    game: Simulator
    size: int
    fields: Any = None
    pay: Callable[..., Array] = operator.call
    """(rule, *situation) ↦ what an agent is paid."""
    steps: int | None = None
    """Where the episodes of a stationary game are cut."""
    law: Array | None = None
    """[P, S]: where they start, if not where the game does."""
    nudges: Array | None = None
    """[T, P, N, ...]: each agent's own last argument to the behaviour."""
    hold: Callable = lambda crowd: crowd
    """Applied to the crowd before anyone reads it. `stop_gradient` leaves one agent's derivative."""

    @property
    def _length(self) -> int:
        return len(times(self.game, self.steps))

    @property
    def _draws_ahead(self) -> bool:
        """The numbers are the same either way. One large draw is faster than many, but takes memory."""
        return self._length * self.game.num_populations * self.size <= 2**16

    def _randomness(self, key: Array) -> tuple[Array, Array]:
        action_keys, move_keys = jax.random.split(key, (2, self.game.num_populations, self.size))
        if self.game.action_bounds is not None:
            return action_keys, move_keys
        return over_crowd(lambda _, key: jax.random.uniform(key), action_keys), move_keys

    def _act(self, answer: Any, chance: Array) -> tuple[Array, Array]:
        """An action, and whether the behaviour's `answer` was a distribution."""
        if self.game.action_bounds is None:
            return draw(chance, answer), total(answer, -1) > 0
        action = bounded_draw(self.game, answer, chance)
        return action, ~jnp.isnan(action).any()

    def paying(self, rule: Callable, limits: tuple[int, ...]) -> Callable[..., Array]:
        def pay(*situation: Any) -> Array:
            return jnp.asarray(self.pay(rule, *situation), float)

        return pay if self.game.is_built_in else strictly(pay, limits)

    def field_at(self, t: Array | int, states: Any, actions: Array) -> Any:
        if self.fields is None:
            return self.game.before(t).summarise(*self.hold((states, actions)))
        return jax.tree.map(lambda field: field[t], self.fields)

    def as_seen(self, states: Any) -> Any:
        """What `Simulator.view` is given."""
        if not isinstance(self.game, Game):
            return self.hold(states)
        return self.game.summarise(states, jnp.zeros_like(states)).mu

    def start(self, key: Array) -> tuple[Any, Any]:
        game, (reset_key, step_key) = self.game, jax.random.split(key)
        starts = jax.random.split(reset_key, (game.num_populations, self.size))
        keys = jax.random.split(step_key, self._length)
        given = jax.vmap(self._randomness)(keys) if self._draws_ahead else keys
        states = over_crowd(self._reset, starts)
        return split(states, "particles", axis=1) if self.fields is None else states, given

    def _reset(self, population: Array, key: Array) -> Any:
        if self.law is None:
            return self.game.before(0).reset(key, population)
        return draw(jax.random.uniform(key), self.law[population])

    def advance(self, states: Any, t: Array, decide: Callable, given: Any) -> tuple[Any, Episodes]:
        def act(population: Array, chance: Array, *agent: Any) -> tuple[tuple[Array, Array], Any]:
            answer, notes = decide(population, *agent)
            return self._act(answer, chance), notes

        game, (chance, keys) = self.game.during(t), given if self._draws_ahead else self._randomness(given)
        nudges = () if self.nudges is None else (self.nudges[t],)
        (actions, drawn), notes = over_crowd(act, chance, states, *nudges)
        field, reward = self.field_at(t, states, actions), self.paying(game.reward, _limits(game))
        rewards = over_crowd(lambda p, x, a: reward(t, p, x, a, field), states, actions)
        moved, sound = over_crowd(
            lambda p, key, x, a: _step(game, key, t, p, x, a, field), keys, states, actions
        )
        # A state cannot be NaN, so the reward shows that the policy or the move was no distribution.
        return moved, Episodes(states, actions, jnp.where(drawn & sound, rewards, jnp.nan), notes, field)

    def walk(
        self, behaviour: Behaviour, key: Array, watcher: Policy | None = None
    ) -> tuple[Episodes, Ending]:
        """Whole episodes, but with the terminal reward apart.

        A `watcher` sees the agents before each step, and `behaviour` then gets its memory as a last argument.
        """
        game = self.game
        if watcher is None:
            last, episodes = unroll(game, self, behaviour, key, self.steps)
        else:
            watched = Watched(game, self, watcher, self.as_seen)
            (last, _), (episodes, memories) = unroll(
                game, watched, lambda t, memory, *agent: behaviour(t, *agent, memory), key, self.steps
            )
            episodes = episodes._replace(memories=memories)
        final = self.field_at(game.periods, last, episodes.actions[-1])
        paid = jnp.zeros_like(episodes.rewards[-1])
        if not game.is_stationary:
            terminal_reward = self.paying(game.before(game.periods).terminal_reward, _limits(game)[1:3])
            paid = over_crowd(lambda p, x: terminal_reward(p, x, final), last)
        unsound_start = 0 * rules.start(game).sum() if isinstance(game, Game) else 0
        rewards, fields = episodes.rewards + unsound_start, appended(episodes.fields, final)
        return episodes._replace(rewards=rewards, fields=fields), Ending(last, paid)


def appended(earlier: Any, last: Any) -> Any:
    """[T + 1, ...] from [T, ...] and [...]."""
    return jax.tree.map(lambda before, end: jnp.concatenate([before, end[None]]), earlier, last)


def returns(game: Simulator, episodes: Episodes, ending: Ending) -> Array:
    """[P, N]: the discounted sum of rewards of each agent of a `walk`."""
    weights = game.discount ** jnp.arange(game.periods + 1)
    return jnp.sum(weights[:, None, None] * appended(episodes.rewards, ending.rewards), 0)


def roll_out(
    game: Simulator,
    behaviour: Behaviour,
    key: Array,
    agents: int,
    fields: Any = None,
    pay: Callable = operator.call,
    steps: int | None = None,
    law: Array | None = None,
    watcher: Policy | None = None,
) -> Episodes:
    """As `Agents.walk`, with the terminal reward in the last step's."""
    episodes, ending = Agents(game, agents, fields, pay, steps, law).walk(behaviour, key, watcher)
    return episodes._replace(rewards=episodes.rewards.at[-1].add(game.discount * ending.rewards))


def live(game: Simulator, policy: Policy, key: Array, agents: int, steps: int | None = None) -> Episodes:
    """Agents who are themselves the crowd follow any `policy`."""
    return roll_out(game, follow(game, policy), key, agents, steps=steps, watcher=policy)


def crowd_fields(game: Simulator, behaviour: Behaviour, key: Array, agents: int, steps: int) -> Any:
    """[T + 1, ...]: what the rules see of a cloud of `agents`.

    A stationary game's cloud takes `steps` steps. Its law is the mean over their second half, held twice.
    """
    fields = roll_out(game, behaviour, key, agents, steps=steps).fields
    if not game.is_stationary:
        return fields
    return jax.tree.map(lambda field: jnp.stack([field[steps // 2 : steps].mean(0)] * 2), fields)


def moves_repeat(game: Simulator, episodes: Episodes, key: Array, agents: int = 32) -> Array:
    """Whether the first `agents` of each population land where they did if they make each move again."""
    states, actions = jax.tree.map(lambda array: array[:, :, :agents], (episodes.states, episodes.actions))

    def move(t: Array, *moves: Any) -> Any:
        field = jax.tree.map(lambda f: f[t], episodes.fields)
        return over_crowd(lambda p, key, x, a: game.during(t).step(key, t, p, x, a, field), *moves)

    keys = jax.random.split(key, actions.shape)
    again = jax.vmap(move)(times(game, len(actions)), keys, states, actions)
    same = jax.tree.map(lambda new, old: jnp.isclose(new[:-1], old[1:]).all(), again, states)
    return jnp.array(jax.tree.leaves(same)).all()


def _limits(game: Simulator) -> tuple[int, ...]:
    """The bounds on a rule's time and population and, if they are indices, on its state and action."""
    agent = (game.num_states, game.num_actions) if isinstance(game, Game) else ()
    return game.periods, game.num_populations, *agent


def _step(game: Simulator, key: Array, *situation: Any) -> tuple[Any, Array | bool]:
    """The next state from (t, population, state, action, field), and whether the rule was sound there."""
    if game.is_built_in and not isinstance(game, TabularGame):
        return game.step(key, *situation), True
    if not isinstance(game, Game):
        moved, wrong = probe(partial(game.step, key), _limits(game), *situation)
        return moved, ~jnp.any(jnp.array([leaf.any() for leaf in jax.tree.leaves(wrong)]))
    outcomes = strictly(lambda *given: tuple(map(jnp.asarray, game.outcomes(*given))), _limits(game))
    successors, probabilities = outcomes(*situation)
    possible = ((successors >= 0) & (successors < game.num_states)) | (probabilities == 0)
    sound = ~jnp.isnan(distribution_or_nan(jnp.where(possible, probabilities, jnp.nan), 0)[0])
    return game.step(key, *situation), sound
