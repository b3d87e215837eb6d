"""What each action is worth to one agent, in the crowd that a policy makes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.compiling import TunedJit
from mfjax.meanfield import exact, rules, stationary
from mfjax.meanfield.frozen import Frozen
from mfjax.meanfield.policies import along, to_internal, to_public
from mfjax.meanfield.tables import TreePolicy, without_noise
from mfjax.meanfield.tree import Tree
from mfjax.models import Game
from mfjax.numerics import largest, mask, total


def q_values(game: Game, policy: Any, *, best: bool = False, common: Any = None) -> Array:
    """Compute what each action is worth to one agent, in the crowd that a policy makes.

    An action is worth its reward and all the rewards that follow it. In a stationary game that pays the
    average reward, the values are relative ones.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        best: Whether the agent's later choices are the best ones. By default they follow `policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A game with such noise needs it.
            The values are those of an agent who knows only the path's past.

    Returns:
        The values [P, T, S, A]. That of an illegal action is −∞.
    """
    return _measured("q_values", game, policy, common, best)


def state_values(game: Game, policy: Any, *, best: bool = False, common: Any = None) -> Array:
    """Compute what each state is worth to one agent, in the crowd that a policy makes.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        best: Whether the agent makes the best choices. By default it follows `policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. A game with such noise needs it.

    Returns:
        The values [P, T, S]: the mean of `q_values` under the policy, or with `best` their maximum.
    """
    return _measured("state_values", game, policy, common, best)[..., 0]


def regret(game: Game, policy: Any, *, common: Any = None) -> Array:
    """Show at which times and in which states a policy falls short of a best response.

    Args:
        game: A game whose states can be listed.
        policy: A table of action probabilities [P, T, S, A], or a `Policy` such as a solver's
            `result.policy`.
        common: One path z_0..z_T of the common noise, of shape [T + 1, ...]. With one, each time's part is
            given the path so far. Without one, it is the mean over all paths.

    Returns:
        What the choices at each time and state add to the exploitability, [P, T, S]. The exploitability is
        their sum.
    """
    return _measured("regret", game, policy, common, True)[..., 0]


def best_response(game: Game, policy: Any) -> Any:
    """Find a policy that earns one agent the most, while the crowd keeps to another.

    Args:
        game: A game whose states can be listed.
        policy: The crowd's policy, as a table [P, T, S, A] or a `Policy`.

    Returns:
        A table [P, T, S, A] that picks one best action everywhere. With common noise it is a `Policy` that
        holds a table for each history of the noise.
    """
    problem, table = without_noise(game, policy, "best_response")
    response = _measure(problem, table, "best_response", True)
    return TreePolicy.of(problem, response) if isinstance(problem, Tree) else to_public(problem, response)


def _measured(name: str, game: Game, policy: Any, common: Any, best: bool) -> Array:
    problem, table = without_noise(game, policy, name)
    found, game = _measure(problem, table, name, best), along(game, common)
    if not isinstance(problem, Tree):
        return found.transpose(1, 0, 3, 2)
    if name == "regret" and common is None:
        return problem.mean_by_time(found).transpose(1, 0, 3, 2)
    game.require(common is not None, f"with common noise, {name} needs its path: give common=z_0..z_T")
    return TreePolicy.of(problem, found).rows(game.circumstances.path).swapaxes(0, 1)


@partial(TunedJit, static_argnums=(2, 3))
def _measure(game: Game, table: Array, name: str, best: bool) -> Array:
    """[T, P, A or 1, S]."""
    game, policy = game.on_device(), to_internal(game, table)
    flow, legal = exact.forward(game, policy), game.legal_table()
    if game.is_stationary:
        q = _stationary_q(game, flow[0], policy[0], best)[None]
    else:
        q = (exact.optimal_q if best else exact.policy_q)(game, flow, policy)
    highest = largest(mask(q, legal), -2)
    if name == "best_response":
        return jax.nn.one_hot(mask(q, legal).argmax(-2), game.num_actions, axis=-2) + 0 * highest[:, :, None]
    if name == "regret":
        lost = jax.vmap(rules.losses)(jnp.where(legal, highest[:, :, None] - q, 0), flow[:-1], policy)
        weights = (
            game.discount ** game.nodes.time[:, None] if isinstance(game, Tree) else exact.time_weights(game)
        )
        return game.weigh(weights[..., None] * lost, 1)[:, :, None]
    if name == "state_values":
        q, legal = (highest if best else total(policy * q, -2))[:, :, None], jnp.array(True)
    return jnp.where(legal & ~(q < -1e-10 * rules.INFINITE_LOSS), q, -jnp.inf)


def _stationary_q(game: Game, mu: Array, policy: Array, best: bool) -> Array:
    """[P, A, S], with the constant that solvers leave out."""
    problem = Frozen.at(game, rules.mean_field(mu, policy))
    values = stationary.optimal_values(problem) if best else stationary.policy_values(problem, policy)
    q = values.q(problem)
    backed_up = largest(mask(q, game.legal_table()), -2) if best else total(policy * q, -2)
    # V = bias + (backed_up − bias) / (1 − γ), where the second term is the same throughout a class of states.
    income = backed_up - values.bias - values.gain
    level = (values.gain + jnp.sum(mu * income, -1, keepdims=True)) * stationary.lifetime(game)
    relative = q - jnp.sum(mu * backed_up, -1)[:, None, None]
    return jnp.where(game.discount < 1, q + game.discount * level[:, None], relative)
