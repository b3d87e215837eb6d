"""The policy π_t(s, μ) of the safe solvers, with the hallucinated control η as extra outputs."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from mfjax.config import saved
from mfjax.meanfield.control import Controller
from mfjax.meanfield.policies import Policy, within_horizon
from mfjax.models import ControlEnvironment
from mfjax.models.constraints import Constraint
from mfjax.operators.cells import Grid
from mfjax.operators.precision import matmul
from mfjax.parts.dynamics.features import position_basis
from mfjax.parts.safe_start import AgentPolicy, safe_actions, slack_of

_POSITION_FEATURES = 45


class PolicyNetwork(NamedTuple):
    """An MLP of (s, t, μ) with outputs in [−1, 1], which are exactly 0 when its weights are.

    Its first layer is a sum of parts, so that what is the same for every step, or for every cell, is
    multiplied once. It also reads h(μ): feedback on the constraint is what lets a plan's margin be small.
    Products are in full precision, or a GPU would run another policy than the one that was found safe.
    """

    params: dict[str, Any]
    embedding: Array
    """[S, width]: the part of the first layer that depends on s alone, smooth plus cell by cell."""
    readout: Array
    """[outputs, width]: the last kernel, whose gradient is the cheaper product this way round."""

    @classmethod
    def of(cls, params: dict[str, Any], grid: Grid) -> Self:
        return cls(
            params,
            matmul(_position_features(grid), params["position"]["kernel"]) + params["cell"],
            params["last"]["kernel"].T,
        )

    def __call__(self, t: Array, mu: Array, h: Array) -> Array:
        """[S, outputs], for `mu` [S] and the constraints' values `h` [C] at it."""
        params, population, last = self.params, self.params["population"], self.params["last"]
        shared = matmul(jnp.concatenate([mu, h]), population["kernel"]) + population["bias"]
        x = jax.nn.leaky_relu(self.embedding + (jnp.asarray(params["time"])[t] + shared))
        for n in range(sum(name.startswith("kernel_") for name in params)):
            x = jax.nn.leaky_relu(matmul(x, params[f"kernel_{n}"]) + params[f"bias_{n}"])
        # Scaled so that one step of Adam moves an output about as far at any width.
        return jnp.tanh((matmul(x, self.readout.T) + last["bias"]) / x.shape[1] ** 0.5)


def _position_features(grid: Grid) -> np.ndarray:
    """[S, ·]."""
    basis, degrees = position_basis(grid, _POSITION_FEATURES)
    return basis.T / np.sqrt(1 + degrees)


def _first_params(game: ControlEnvironment, widths: tuple[int, ...], constraints: int, key: Array) -> Any:
    """The kernels are cut from one normal draw, as each draw takes long to compile."""
    (cells, features), first = _position_features(game.grid).shape, widths[0]
    outputs, hidden = len(game.action_limit) + game.grid.dimensions, list(itertools.pairwise(widths))
    shapes = [(features, first), (cells + constraints, first), (widths[-1], outputs), *hidden]
    ends = np.cumsum(np.prod(shapes, axis=1))
    draws = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])
    position, population, last, *kernels = map(jnp.reshape, draws, shapes)
    params = {
        "position": {"kernel": position / features**0.5},
        "cell": jnp.zeros((cells, first)),
        "time": jnp.zeros((game.horizon, first)),
        "population": {"kernel": 0.3 * population, "bias": jnp.zeros(first)},
        "last": {"kernel": 0.01 * last, "bias": jnp.zeros(outputs)},
    }
    for n, kernel in enumerate(kernels):
        params |= {f"kernel_{n}": kernel * (2 / len(kernel)) ** 0.5, f"bias_{n}": jnp.zeros(kernel.shape[1])}
    return params


class Rules(struct.PyTreeNode):
    """What of its solver a policy acts by."""

    constraint: Constraint | None
    safe_policy: AgentPolicy | None = struct.field(pytree_node=False)


@saved
class SafePolicy(Policy):
    """A change to the safe policy: an output of 0 plays that, and ±1 the action's limits."""

    weights: Any
    unit: Array
    """[C]: each constraint's mean slack under the safe policy. The network reads h(μ) in this unit."""
    rules: Rules | None = None
    """They may be the user's code, so a run directory keeps only the constraint's numbers, in `levels`."""
    levels: Any = None

    def storable(self) -> Policy:
        return self.replace(rules=None, levels=tuple(jax.tree.leaves(self.rules)))

    def under(self, constraint: Constraint | None, safe_policy: AgentPolicy | None) -> Self:
        """With these rules unless it has its own, at the levels that it was trained for."""
        if self.rules:
            return self
        rules = Rules(constraint, safe_policy)
        if self.levels is not None:
            rules = jax.tree.unflatten(jax.tree.structure(rules), self.levels)
        return self.replace(rules=rules, levels=None)

    def controller(
        self, game: ControlEnvironment, hallucinate: bool = False, guard: Callable = jnp.asarray
    ) -> Controller:
        """`hallucinate` appends the D columns of η. μ passes through `guard` to the user's code."""
        if (rules := self.rules) is None:
            raise ValueError(
                "this policy lacks its solver's rules: use config.controller(runs.result().policy)"
            )
        params, limit = self.weights["params"], game.action_limit
        network, horizon = PolicyNetwork.of(params, game.grid), len(params["time"])

        def act(t: Array, mu: Array) -> Array:
            h = jnp.arcsinh(slack_of(rules.constraint, guard(mu)) / self.unit)
            change, eta = jnp.split(within_horizon(game, horizon, t, network(t, mu, h)), [len(limit)], 1)
            actions = change * limit
            if rules.safe_policy is not None:
                actions += (1 - jnp.abs(change)) * safe_actions(game, rules.safe_policy, t, guard(mu))
            return jnp.concatenate([actions, eta], axis=1) if hallucinate else actions

        return act


def first_policies(
    game: ControlEnvironment, widths: tuple[int, ...], unit: Array, key: Array
) -> tuple[SafePolicy, SafePolicy]:
    """The safe policy, whose last layer is 0, and one just off it, where a drift like a·|a| has a slope."""
    params = _first_params(game, widths, len(unit), key)
    still = params | {"last": optax.tree.zeros_like(params["last"])}
    return SafePolicy({"params": still}, unit), SafePolicy({"params": params}, unit)
