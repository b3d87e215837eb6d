"""Find by trial the sizes of a game's actions and features, so that no default depends on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield.policies import Policy
from mfjax.meanfield.sampling import Agents, bounded_draw, returns
from mfjax.models import Game, Simulator
from mfjax.numerics import normalise
from mfjax.parts.actor import Ruler, Sight, Units, at, surely
from mfjax.parts.scenes import Scene, over_scenes

type Prior = Callable[[Simulator, Scene, Array, Array, Any], Array]
"""(game, scene, t, population, state) → the action, or the logits, that a learner starts from."""

_HALVINGS = 24
_TRIALS = 64


class Wanderer(Policy):
    """Normal about the centre of `action` [P, ...], with its unit, or else uniform over the legal actions."""

    action: Ruler | None

    def probabilities(self, game: Simulator, t: Array, population: Array, state: Any) -> Array:
        return normalise((jnp.asarray(game.legal(state)) != 0).astype(float), 0)

    def distribution(self, game: Simulator, t: Array, population: Array, state: Any) -> Any:
        import distrax

        assert self.action is not None
        return distrax.Normal(self.action.centre[population], self.action.unit[population])


def prior_of(policy: Policy) -> Prior:
    """Its mean action or its logits, in scenes whose crowd follows it."""

    def prior(game: Simulator, scene: Scene, t: Array, population: Array, state: Any) -> Array:
        answer = policy.respond(game.before(t), at(scene.memories, t), t, population, state)
        if game.action_bounds is None:
            return jnp.log(answer + 0.02 / len(answer))  # So that it can try any action.
        keys = jax.random.split(jax.random.key(0), 16)  # Not every distribution knows its mean.
        draws = jax.vmap(lambda key: bounded_draw(game, answer, key))(keys)
        return draws[0] + (draws - draws[0]).mean(0)

    return prior


def idle_action(game: Simulator) -> Array:
    """The action nearest to 0 that is not on a bound, where a rule such as log(a) may fail."""
    low, high = game.action_range()
    margin = (high - low) / 1000
    return jnp.where((low < 0) & (high > 0), 0, jnp.clip(0, low + margin, high - margin))


def useful_shifts(game: Simulator, scenes: Scene, prior: Prior, key: Array) -> Ruler:
    """[P, ...]: how far an agent would like to shift its `prior` actions, on the whole and in a typical case.

    Bounds say little of that. So agents try shifts of all sizes, each over a stretch of time and with the
    same luck, and name the one that paid best.
    """
    low, high = game.action_range()
    sizes = 0.5 ** jnp.arange(_HALVINGS)
    ladder = jnp.concatenate([jnp.zeros(1), sizes[::-1], -sizes[::-1]])
    agents = max(_TRIALS // len(jax.tree.leaves(scenes)[0]), 1)

    def best_shifts(game: Simulator, scene: Scene, key: Array, axis: Array) -> tuple[Array, Array]:
        key, stretch_key = jax.random.split(key)
        ends = jax.random.randint(stretch_key, (2, game.num_populations, agents), 0, game.periods)
        t = jnp.arange(game.periods)[:, None, None]
        stretches = (t >= ends.min(0)) & (t <= ends.max(0))

        def trial(size: Array) -> tuple[Array, Array]:
            def behaviour(t: Array, population: Array, state: Any, shifts: Array) -> tuple[Any, Array]:
                usual = prior(game, scene, t, population, state)
                action = jnp.clip(usual + shifts * size * axis * (high - low), low, high)
                return surely(action), jnp.sum(action - usual)

            episodes, ending = Agents(game, agents, scene.fields, nudges=stretches).walk(behaviour, key)
            return returns(game, episodes, ending), episodes.notes.sum(0)

        earned, moved = jax.vmap(trial)(ladder)
        best = jnp.where(jnp.isnan(earned), -jnp.inf, earned).argmax(0)
        moved = jnp.take_along_axis(moved, best[None], 0)[0]
        return moved / game.periods, jnp.abs(moved) / stretches.sum(0)

    def along(axis: Array) -> Ruler:
        overall, typical = over_scenes(partial(best_shifts, axis=axis), game, scenes, key)
        moves = jnp.where(typical > 0, typical, jnp.nan)
        return Ruler(jnp.median(overall, (0, 2)), jnp.nanmedian(moves, (0, 2)))

    found = jax.lax.map(along, jnp.eye(low.size).reshape(-1, *low.shape))
    centre, unit = (array.T.reshape(-1, *low.shape) for array in found)
    return Ruler(centre, jnp.where(unit > 0, unit, jnp.where(high > low, (high - low) / 4, 1)))


def units_of(game: Simulator, action: Ruler | None, states: Any, sights: Sight | None) -> Units:
    """From wandering agents' `states` [M, T + 1, P, N, ...], and `sights` [M, T + 1, ...] of their crowds."""
    populations, view = game.num_populations, None
    if isinstance(game, Game):  # Its features are of order 1 already, and the rare ones must stay so.
        ones = jnp.ones((populations, len(game.observe(jnp.zeros((), int)))))
        if sights is not None:
            view = Ruler(*(jnp.full((populations, sights.view.shape[-1]), x) for x in (0.0, 1.0)))
        return Units(None, Ruler(0 * ones, ones), ones, view)
    seen = jax.vmap(jax.vmap(jax.vmap(jax.vmap(game.observe))))(states).astype(float)
    features = _ruler(seen, (0, 1, 3))
    spread = jnp.sqrt(seen.var(3).mean((0, 1)))
    if sights is not None:
        view = jax.tree.map(lambda x: jnp.tile(x, (populations, 1)), _ruler(sights.view, (0, 1)))
    return Units(action, features, jnp.where(spread > features.unit / 100, spread, features.unit), view)


def _ruler(values: Array, axes: tuple[int, ...]) -> Ruler:
    """The mean and the deviation, which is widened for a rare feature and replaced for a constant one."""
    mean, width = values.mean(axes), jnp.ptp(values, axes)
    varies = width > 4 * jnp.finfo(values.dtype).eps * jnp.abs(mean)
    return Ruler(mean, jnp.where(varies, jnp.maximum(values.std(axes), width / 10), 1 + jnp.abs(mean)))
