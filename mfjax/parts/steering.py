"""The policy π_t(s, μ) of the safe solvers, with the hallucinated control η as extra outputs."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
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
from mfjax.parts.dynamics.features import position_basis
from mfjax.parts.safe_start import AgentPolicy, safe_actions, slack_of

_POSITION_FEATURES = 45


class PolicyNetwork(nn.Module):
    """An MLP of (s, t, μ) with outputs in [−1, 1], which are exactly 0 when its weights are.

    Its first layer is a sum of parts, so that what is the same for every step, or for every cell, is
    multiplied once. It also reads h(μ): feedback on the constraint is what lets a plan's margin be small.
    """

    grid: Grid
    horizon: int
    widths: tuple[int, ...]
    outputs: int

    def setup(self) -> None:
        # In full precision, or a GPU would run another policy than the one that was found safe.
        dense = functools.partial(nn.Dense, param_dtype=jnp.result_type(float), precision="highest")
        init, first = nn.initializers, self.widths[0]
        self.position = dense(first, use_bias=False)
        self.cell = self.param("cell", init.zeros, (self.grid.cells, first), float)
        self.time = self.param("time", init.zeros, (self.horizon, first), float)
        self.population = dense(first, kernel_init=init.normal(0.3))
        self.hidden = [
            (
                self.param(f"kernel_{number}", init.he_normal(), shape, float),
                self.param(f"bias_{number}", init.zeros, shape[1:], float),
            )
            for number, shape in enumerate(itertools.pairwise(self.widths))
        ]
        self.last = dense(self.outputs, kernel_init=init.normal(0.01))

    def embed(self) -> Array:
        """The part of the first layer that depends on s alone, smooth plus cell by cell: [S, ·]."""
        basis, degrees = position_basis(self.grid, _POSITION_FEATURES)
        return self.position(basis.T / np.sqrt(1 + degrees)) + self.cell

    def __call__(self, t: Array, mu: Array, h: Array, embedding: Array | None = None) -> Array:
        """[S, outputs], for `mu` [S] and the constraints' values `h` [C] at it."""
        x = self.embed() if embedding is None else embedding
        x = nn.leaky_relu(x + (self.time[t] + self.population(jnp.concatenate([mu, h]))))
        for kernel, bias in self.hidden:
            x = nn.leaky_relu(jnp.matmul(x, kernel, precision="highest") + bias)
        # Scaled so that one step of Adam moves an output about as far at any width.
        return jnp.tanh(self.last(x) / self.widths[-1] ** 0.5)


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
        layers = ["time", *(f"bias_{n}" for n in range(len(params)) if f"bias_{n}" in params)]
        widths, horizon = tuple(params[layer].shape[-1] for layer in layers), len(params["time"])
        network = PolicyNetwork(game.grid, horizon, widths, len(limit) + game.grid.dimensions)
        embedding = network.apply(self.weights, method=network.embed)

        def act(t: Array, mu: Array) -> Array:
            h = jnp.arcsinh(slack_of(rules.constraint, guard(mu)) / self.unit)
            outputs: Any = network.apply(self.weights, t, mu, h, embedding)
            change, eta = jnp.split(within_horizon(game, horizon, t, outputs), [len(limit)], 1)
            actions = change * limit
            if rules.safe_policy is not None:
                actions += (1 - jnp.abs(change)) * safe_actions(game, rules.safe_policy, t, guard(mu))
            return jnp.concatenate([actions, eta], axis=1) if hallucinate else actions

        return act


def first_policies(
    game: ControlEnvironment, widths: tuple[int, ...], unit: Array, key: Array
) -> tuple[SafePolicy, SafePolicy]:
    """The safe policy, whose last layer is 0, and one just off it, where a drift like a·|a| has a slope."""
    network = PolicyNetwork(game.grid, game.horizon, widths, len(game.action_limit) + game.grid.dimensions)
    weights = network.init(key, 0, game.start(), unit)
    still = {"params": weights["params"] | {"last": optax.tree.zeros_like(weights["params"]["last"])}}
    return SafePolicy(still, unit), SafePolicy(weights, unit)
