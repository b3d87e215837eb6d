"""A network that starts out as a given policy."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mfjax.meanfield.policies import Policy, Recalled
from mfjax.meanfield.sampling import follow, roll_out
from mfjax.models import Game, Simulator
from mfjax.numerics import log_softmax, mask, normalise, total
from mfjax.parts.networks import ActionScores, fit, muon, trainable
from mfjax.parts.q_learning import Rule, flatten
from mfjax.parts.sights import as_one_batch, scorer

_STEPS, _BATCH, _EXAMPLES = 1500, 1024, 2**16
_STRAYING = 0.3
"""The share of random actions, which shows the policy in states that its own crowd avoids."""


def demonstrations(
    game: Simulator, policy: Policy, key: Array, agents: int, steps: int, watches: bool
) -> tuple:
    """Situations, the probabilities of `policy` there and, if the network `watches`, the views."""
    crowd_key, stray_key = jax.random.split(key)
    crowd = roll_out(game, follow(game, policy), crowd_key, 2000, steps=steps, watcher=policy)
    teacher = Recalled(policy, crowd.memories)

    def straying(t: Array, population: Array, state: Any) -> tuple[Array, Array]:
        taught, legal = teacher.probabilities(game, t, population, state), game.legal(state).astype(float)
        return (1 - _STRAYING) * taught + _STRAYING * normalise(legal, 0), taught

    episodes = roll_out(game, straying, stray_key, agents, crowd.fields, steps=steps)
    examples = flatten(game, episodes, episodes.notes)
    if not watches:
        return examples
    seen = crowd.fields.mu[:-1] if isinstance(game, Game) else crowd.states
    return *examples, jax.vmap(lambda t, crowd: game.before(t).view(crowd))(jnp.arange(game.periods), seen)


def cross_entropy(game: Simulator, scores: Rule, situations: tuple, taught: Array) -> Array:
    """[B]: −Σ_a taught(a) log π(a|s), for probabilities `taught` [B, A] and π the softmax of the `scores`."""
    logits, legal = jax.vmap(scores)(*situations), jax.vmap(game.legal)(situations[-1])
    return -total(taught * log_softmax(mask(logits, legal), -1), -1)


def imitated(solver: Any, network: ActionScores, params: Any, policy: Policy, key: Array) -> Any:
    """`params`, fitted so that the softmax of the scores is `policy`."""
    game, (play_key, batch_key) = solver.game, jax.random.split(key)
    histories = 256 if solver.watches else 1
    agents = solver.episodes_for(_EXAMPLES, histories)

    def examples(game: Simulator, key: Array) -> tuple:
        return demonstrations(game, policy, key, agents, solver.episode_steps, solver.watches)

    def loss(params: Any, picked: Array) -> Array:
        situations, taught, sights = as_one_batch(game, *jax.tree.map(lambda column: column[picked], data))
        return cross_entropy(game, scorer(network, params, game, sights), situations, taught)

    data = (
        solver.over_scenarios(examples, play_key, histories) if solver.watches else examples(game, play_key)
    )
    batches = jax.random.randint(batch_key, (_STEPS, 4 if solver.watches else _BATCH), 0, len(data[1]))
    optimizer = muon(optax.linear_schedule(5e-3, 0, _STEPS))
    return fit(loss, optimizer, params, optimizer.init(trainable(params)), batches)[0]
