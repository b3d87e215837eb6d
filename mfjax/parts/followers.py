"""The crowd that a learner plays in."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import exact, rules
from mfjax.meanfield.paths import course
from mfjax.meanfield.policies import over_situations, to_internal
from mfjax.meanfield.sampling import crowd_fields, live
from mfjax.models import Game, MeanField, Simulator
from mfjax.models.simulator import Circumstances
from mfjax.numerics import total
from mfjax.parts.networks import NetworkPolicy
from mfjax.parts.sights import Sights, over_histories


class Followers(NamedTuple):
    """Everyone following one policy."""

    policy: NetworkPolicy
    fields: Any
    """[T + 1, ...]: what the rules see at each time. A stationary game holds its law twice."""
    cache: Array | None
    """[P, T, S, A]: the network's outputs, where computing them all once is cheaper."""
    sights: Sights | None = None
    """If the policy watches, its E histories. `fields` is then [E, T + 1, ...], and P stands for E·P."""

    def scores(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        """[A]: the output of the policy's network."""
        if self.cache is not None:
            return self.cache[population, t, state]
        if self.sights is None:
            return self.policy.scores(game, t, population, state)
        return self.sights.scores(self.policy.network, self.policy.params, game)(t, population, state)

    def log_policy(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        """[A]."""
        return self.policy.log_probabilities(self.scores(game, t, population, state), game.legal(state))

    def table(self, game: Game) -> Array:
        """[T, P, A, S]: the policy."""
        scores = over_situations(game, partial(self.scores, game)) if self.cache is None else self.cache
        return jnp.exp(self.policy.log_probabilities(to_internal(game, scores), game.legal_table(), -2))


def blend(fields: Any, other: Any, share: Array | float) -> Any:
    """μ + share · (other − μ) at each time. A negative share extrapolates, but at most halves a mass.

    A simulator's own statistics stay as they are, as nothing says that they can be mixed.
    """
    if not isinstance(fields, MeanField):
        return fields
    joint = jnp.maximum(fields.joint + share * (other.joint - fields.joint), (share < 0) * fields.joint / 2)
    joint /= joint.sum((-2, -1), keepdims=True)
    return MeanField(joint.sum(-1), joint)


def forecast(earlier: Any, before: Any, now: Any, steps: Array | float) -> Any:
    """The crowd `steps` iterations on, if its last two changes agree in direction.

    They do in a cycle. Where the crowd only jitters or overshoots they don't, and a forecast would add to it.
    """
    if not isinstance(now, MeanField):
        return now
    return blend(now, before, -steps * _cosine(now.joint - before.joint, before.joint - earlier.joint))


def crowding(game: Game, before: MeanField, now: MeanField) -> Array:
    """From 0 to 1: how well the rewards' last change is described by "they fell where the crowd grew".

    At 1 the game is monotone in Lasry and Lions's sense, with nothing that turns, and so cannot cycle.
    """

    def changes(t: Array, before: MeanField, now: MeanField) -> tuple[Array, Array]:
        fall = game.reward_table(t, before) - game.reward_table(t, now)
        paid = total(jnp.where(now.joint > 0, now.joint * fall.swapaxes(1, 2), 0), -1)
        scale = jax.lax.rsqrt(now.mu + before.mu + 1e-12)
        return scale * paid, scale * (now.mu - before.mu)

    steps = jax.tree.map(lambda field: field[:-1], (before, now))
    return jnp.nan_to_num(_cosine(*jax.vmap(changes)(jnp.arange(game.periods), *steps)))


def _cosine(x: Array, y: Array) -> Array:
    """The cosine of the angle between `x` and `y` if it is acute, or else 0."""
    return jnp.maximum(jnp.sum(x * y), 0) / (jnp.linalg.norm(x) * jnp.linalg.norm(y) + 1e-20)


def exact_crowd(game: Game, policy: NetworkPolicy) -> Followers:
    """With the exact flow."""
    crowd = Followers(policy, None, over_situations(game, partial(policy.scores, game)))
    table = crowd.table(game)
    return crowd._replace(fields=rules.fields_of(exact.forward(game, table), table))


def watched_crowds(
    game: Simulator, policy: NetworkPolicy, circumstances: Circumstances, keys: Any, particles: int | None
) -> Followers:
    """In each of E histories, with the exact flow or with `particles`."""

    def crowd(game: Any, key: Array) -> tuple[Any, Any]:
        if particles is None:
            flow, table, memories = course(game, policy)
            return rules.fields_of(flow, table), memories
        episodes = live(game, policy, key, particles)
        return episodes.fields, episodes.memories

    fields, seen = over_histories(game, circumstances, crowd, keys)
    return _cached(game, Followers(policy, fields, None, Sights(circumstances, seen)))


def _cached(game: Simulator, crowd: Followers) -> Followers:
    """With the scores of all histories, unless they are many more than agents will look up."""
    assert crowd.sights is not None
    histories = len(crowd.sights.seen.view)
    if (
        not isinstance(game, Game)
        or histories * game.periods * game.num_populations * game.num_states > 2**14
    ):
        return crowd

    def table(first: Array) -> Array:
        return over_situations(game, lambda t, p, x: crowd.scores(game, t, first + p, x))

    return crowd._replace(
        cache=jax.lax.collapse(jax.vmap(table)(game.num_populations * jnp.arange(histories)), 0, 2)
    )


def onlookers(game: Simulator, policy: NetworkPolicy, crowd: Followers) -> Followers:
    """Those who follow `policy`, but see the watched `crowd`. Only a listed game gives them a flow."""
    assert crowd.sights is not None
    few = _cached(
        game, Followers(policy, crowd.fields, None, crowd.sights.reread(policy.network, policy.params))
    )
    if not isinstance(game, Game):
        return few

    def flow(own: Game, _: Any, __: Array, first: Array) -> MeanField:
        scores = over_situations(game, lambda t, p, x: few.scores(game, t, first + p, x))
        table = Followers(policy, None, scores).table(game)
        return rules.fields_of(exact.forward(own, table), table)

    return few._replace(fields=crowd.sights.in_each(game, flow, None, jax.random.key(0)))


def sampled_crowd(
    game: Simulator, policy: NetworkPolicy, key: Array, particles: int, steps: int
) -> Followers:
    """With a cloud of particles for each population, which in a stationary game has `steps` to settle."""
    crowd = Followers(policy, None, None)
    if isinstance(game, Game) and game.num_states < particles:
        crowd = crowd._replace(cache=over_situations(game, partial(policy.scores, game)))
    fields = crowd_fields(
        game, lambda *situation: (jnp.exp(crowd.log_policy(game, *situation)), None), key, particles, steps
    )
    return crowd._replace(fields=fields)
