"""One run, traced once, in the three pieces that a sweep calls: begin, step and finish."""

import functools
import hashlib
import math
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.sharding import Mesh

from mfjax.meanfield.policies import Policy, plain_table
from mfjax.models import Game
from mfjax.runs.description import plain
from mfjax.runs.named import by_name
from mfjax.solvers.base import Metrics, Result, Solver

Shapes = dict[str, jax.ShapeDtypeStruct]


class Program:
    """For all configs with the same static fields and shapes. Each piece takes and gives flat lists."""

    def __init__(self, config: Solver, mesh: Mesh | None = None) -> None:
        """With a `mesh`, whose axes are automatic, a run is split over all its devices."""
        self.config, self.mesh = config, mesh
        self.num_steps, self.whole_steps = config.num_steps, config.whole_steps
        with jax.set_mesh(mesh):
            begin = _begin.trace(config, np.uint32(0))
            state = _shapes(begin.out_info)
            step = _step.trace(config, state, jax.ShapeDtypeStruct((), jnp.result_type(int)))
            metrics = _shapes(step.out_info[1], self.num_steps)
            finish = _finish.trace(config, state, metrics)
        self.begin, self.step, self.finish = begin.jaxpr, step.jaxpr, finish.jaxpr
        self.state, self.metrics, self.outcome = map(by_name, (state, metrics, _shapes(finish.out_info)))
        self.outcome_structure: Any = jax.tree.structure(finish.out_info)

    @functools.cached_property
    def uses_seed(self) -> bool:
        """Exact solvers don't, so one run serves all their seeds."""
        *leaves, seed = self.begin.in_avals
        over_seeds = jax.vmap(core.jaxpr_as_fun(self.begin), (None,) * len(leaves) + (0,), None)
        try:
            jax.eval_shape(over_seeds, *leaves, jax.ShapeDtypeStruct((2,), seed.dtype))
        except ValueError:  # Part of the state differs between seeds.
            return True
        return False

    @functools.cached_property
    def footprint(self) -> int:
        """A lower bound, known before compiling, on the bytes that a run works in."""
        values = (value.aval for eqn in _equations(self.step) for value in eqn.outvars)
        return size_of(self.state) + max(
            (size_of(aval) for aval in values if hasattr(aval, "dtype")), default=0
        )

    @property
    def is_split(self) -> bool:
        """Whether it has anything for its mesh to split."""
        return any(eqn.primitive.name == "sharding_constraint" for eqn in _equations(self.step))

    def fingerprint(self) -> str:
        return fingerprint(self.begin, self.step, self.finish)


def fingerprint(*pieces: Any) -> str:
    """A digest of jaxprs, which changes with users' functions and the values that they read."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(re.sub(r"0x[0-9a-f]+", "", str(piece)).encode())
        inputs = (value for eqn in _equations(piece) for value in eqn.invars)
        constants = [value.val for value in inputs if isinstance(value, core.Literal)]
        constants += [constant for jaxpr in _nested(piece) for constant in getattr(jaxpr, "consts", ())]
        for constant in constants:
            digest.update(np.asarray(plain(constant)).tobytes())
    return digest.hexdigest()[:32]


def size_of(shapes: Any) -> int:
    """The bytes in a pytree of arrays or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


@jax.jit
def _begin(config: Solver, seed: Array) -> Any:
    return config.on_device().init(jax.random.key(seed))


@jax.jit
def _step(config: Solver, state: Any, index: Array) -> tuple[Any, Metrics]:
    return config.on_device().step(state, index)


@jax.jit
def _finish(config: Solver, state: Any, metrics: Metrics) -> dict[str, Any]:
    config = config.on_device()
    return kept_of(getattr(config, "game", None), config.result(state, metrics))


def kept_of(game: Any, result: Result) -> dict[str, Any]:
    """What is kept of a run: its result, and what a picture of it needs."""
    outcome = {name: getattr(result, name) for name in ("metrics", "policy", "flow", "actions")}
    if isinstance(game, Game) and isinstance(result.policy, Policy) and not result.policy.watches:
        # A table means the same in any process and any release, whoever wrote the network.
        outcome |= {"policy": plain_table(game, result.policy), "network": result.policy}
    elif isinstance(result.policy, Policy):
        outcome["policy"] = result.policy.storable()
    outcome["scene"] = {} if game is None else game.scene()
    # NumPy's files hold no bfloat16.
    return jax.tree.map(lambda x: x.astype(jnp.float32) if jnp.result_type(x) == jnp.bfloat16 else x, outcome)


def _shapes(tree: Any, *leading: int) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*leading, *leaf.shape), leaf.dtype), tree)


def _nested(jaxpr: Any) -> Iterator[Any]:
    """`jaxpr` and all those inside it, closed where they have constants."""
    yield jaxpr
    for eqn in jaxpr.eqns:
        for value in eqn.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from _nested(inner)


def _equations(jaxpr: Any) -> Iterator[core.JaxprEqn]:
    return (eqn for inner in _nested(jaxpr) for eqn in inner.eqns)
