"""Refuse rules whose derivative would mislead: it is 0 between jumps, and knows nothing of the jumps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxprs_in_params

from mfjax.compiling import TunedJit
from mfjax.config import is_traced
from mfjax.dependence import only_jumps
from mfjax.meanfield.sampling import Agents, returns
from mfjax.models import Simulator
from mfjax.parts.actor import at, surely
from mfjax.parts.watcher import Watching
from mfjax.solvers.gradient.sampled import wandering

_ROUGH = {"floor", "ceil", "round", "sign", "rem", "stop_gradient"}
_TOLERATED = 0.02
_AGENTS, _POINTS = 128, 65


def _refuse(game: Simulator, cause: str) -> None:
    name = type(game).__name__
    raise ValueError(
        f"PolicyGradient differentiates a simulator's rules, but {name} {cause}. Use PPO instead"
    )


def require_smooth(game: Simulator, social: bool) -> None:
    """Raise if the rules have no derivative, or if a trial shows that it misses much of what they do."""
    if game.action_bounds is None:
        _refuse(game, "has listed actions in place of action_bounds")
    try:
        game = game.on_device()
    except ValueError:  # A batch of games, which `require_derivative` sees one at a time.
        return
    require_derivative(game, social)
    rules, agent, crowd = _rules(game, social)
    program = jax.make_jaxpr(rules)(agent, crowd).jaxpr
    if is_traced(game, jnp.zeros(())) or not _may_jump(program):
        return
    for through_crowd in range(1 + social):
        missed = _missed(Watching(game), bool(through_crowd))
        if not is_traced(missed) and missed > _TOLERATED:
            what = "welfare as the crowd acts" if through_crowd else "an agent's return as it acts"
            cause = "as rounding, a threshold, a random choice or stop_gradient would make it"
            _refuse(game, f"has a derivative that misses {missed:.0%} of the change in {what}, {cause}")


def require_derivative(game: Simulator, social: bool) -> None:
    """The part of `require_smooth` that needs no values, and so works under `jit`."""
    rules, (state, action), crowd = _rules(game, social)
    jax.eval_shape(rules, (state, action), crowd)  # A fault here is not the derivative's.

    def total(*situation: Any) -> Array:
        return jnp.array([jnp.sum(leaf).astype(float) for leaf in jax.tree.leaves(rules(*situation))]).sum()

    try:
        jax.eval_shape(jax.grad(total, (0, 1), allow_int=True), (state, action), crowd)
    except (ValueError, TypeError, NotImplementedError) as error:
        _refuse(game, f"has one that JAX cannot differentiate ({error!s:.120})")
    for name in ("step", "reward"):
        if only_jumps(lambda action, name=name: rules((state, action), crowd)[name], action):
            _refuse(game, f"has a `{name}` that reads the action only through rounding or comparisons")


def _rules(game: Simulator, social: bool) -> tuple[Callable, Any, Any]:
    """All rules as one function of an agent and a crowd, each (state, action), and samples of both."""
    game, key, zero = game.with_some_noise(), jax.random.key(0), jnp.zeros((), int)
    agent = game.reset(key, zero), game.action_range()[0]
    some = jax.tree.map(lambda x: jnp.broadcast_to(x, (game.num_populations, 2, *jnp.shape(x))), agent)

    def rules(agent: Any, crowd: Any) -> dict[str, Any]:
        (state, action), field = agent, game.summarise(*(crowd if social else some))
        return {
            "step": game.step(key, zero, zero, state, action, field),
            "reward": game.reward(zero, zero, state, action, field),
            "terminal_reward": game.terminal_reward(zero, state, field),
        }

    return rules, agent, some


def _may_jump(program: Any) -> bool:
    """Whether what follows from its arguments is rounded, compared or cut off from its derivative."""

    def is_rough(equation: Any) -> bool:
        before, after = (
            any(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in values)
            for values in (equation.invars, equation.outvars)
        )
        inner = (part for inside in jaxprs_in_params(equation.params) for part in inside.eqns)
        return equation.primitive.name in _ROUGH or (before and not after) or any(map(is_rough, inner))

    reached = set(map(id, program.invars))
    for equation in program.eqns:
        if reached.intersection(map(id, equation.invars)):
            if is_rough(equation):
                return True
            reached.update(map(id, equation.outvars))
    return False


def _missed_share(settings: Watching, through_crowd: bool) -> Array:
    """Agents slide their actions along a line. This much of the change in returns is not in ∫ derivative."""
    wander_key, noise_key, key = jax.random.split(jax.random.key(0), 3)
    action, scenes = wandering(settings, wander_key)
    assert action is not None
    game, fields = at(scenes, 0).of(settings.game), None if through_crowd else at(scenes.fields, 0)
    centre, unit = (array[:, None] for array in action)
    noise = jax.random.normal(noise_key, (game.periods + 1, len(unit), _AGENTS, *unit.shape[2:]))

    def earned(places: Array) -> tuple[Array, Array]:
        slide = places.reshape(places.shape + (1,) * (unit.ndim - 2)) * (1 + noise[-1])
        agents = Agents(game, _AGENTS, fields, nudges=centre + unit * (noise[:-1] / 2 + slide))
        values = returns(game, *agents.walk(lambda *given: (surely(given[-1]), None), key))
        return values.sum(), values

    places = jnp.linspace(-0.5, 0.5, _POINTS)[:, None, None] * jnp.ones((len(unit), _AGENTS))
    slopes, values = jax.lax.map(jax.grad(earned, has_aux=True), places)
    changes = jnp.diff(values, axis=0)
    explained = jnp.nan_to_num(slopes[1:] + slopes[:-1], posinf=0, neginf=0) / (2 * (_POINTS - 1))
    sound = jnp.isfinite(values).all(0)
    changes, explained = (jnp.where(sound, x, 0) for x in (changes, explained))
    if through_crowd:
        changes, explained = (x.sum((1, 2), keepdims=True) for x in (changes, explained))
    missed, whole = jnp.abs((changes - explained).sum(0)), jnp.maximum(abs(changes), abs(explained)).sum(0)
    return jnp.max(jnp.where(whole > 0, missed / whole, 0).mean(1))


_missed = TunedJit(_missed_share, static_argnums=(1,))
