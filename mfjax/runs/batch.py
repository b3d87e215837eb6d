"""A program compiled for several runs at once: sharded over devices, and vmapped on each."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mfjax.compiling import compiler_options
from mfjax.runs.description import Arrays, is_key, plain
from mfjax.runs.hosts import to_host
from mfjax.runs.program import Program, Shapes

LONGEST_CHUNK = 2048
"""Steps between two returns to the host, at most. Devices hold no more rows of metrics than this."""

_SPLIT, _COPIED = PartitionSpec("runs"), PartitionSpec()


class Batch:
    """Room for `width` runs on each of `devices`. Fewer runs are padded with copies of the last.

    `shared` and `varied` hold the config's leaves, each in one list and None in the other. A varied leaf has
    a leading axis of settings. A program with a mesh of its own has one run, which takes all of that mesh.
    """

    def __init__(self, shared: list, varied: list, program: Program, devices: Sequence, width: int) -> None:
        self.program, self.size, self._varied = program, len(devices) * width, varied
        self.mesh = program.mesh or Mesh(np.array(devices), ("runs",))
        self._by_run = _COPIED if program.mesh else _SPLIT
        self._shared = jax.tree.map(lambda leaf: self._place(leaf, _COPIED), shared)
        self.seat(np.zeros(1, int))
        state, metrics = self._abstract(program.state), self._abstract(program.metrics)
        seeds, bounds = self._sharded(np.zeros(1, np.uint32)), self._bounds(0, 0)

        def compiling(piece: Callable, jaxpr: Any, own: list, common: Any = None) -> Future:
            mesh = None if program.mesh else self.mesh
            with jax.set_mesh(program.mesh):
                lowered = _each_run.lower(piece, jaxpr, mesh, self._shared, common, self._own, own)
            return pool.submit(lowered.compile, compiler_options())

        with ThreadPoolExecutor() as pool:
            begin = compiling(_call, program.begin, [seeds])
            if program.mesh:  # The compiler chooses which parts of the state are split.
                state = [
                    x.update(sharding=y) for x, y in zip(state, begin.result().output_shardings, strict=True)
                ]
            advance = compiling(_loop, program.step, state, bounds)
            finish = compiling(_call, program.finish, state + metrics)
        self._begin, self._advance, self._finish = begin.result(), advance.result(), finish.result()
        self._layout = [like.sharding for like in state]

    @property
    def memory(self) -> int:
        """The most bytes that a device needs."""
        uses = (piece.memory_analysis() for piece in (self._begin, self._advance, self._finish))
        return max(
            use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes for use in uses
        )

    def seat(self, settings: np.ndarray) -> None:
        """Take on new runs, one for each of `settings` [runs]."""
        self._runs = len(settings)
        self._own = jax.tree.map(lambda leaf: self._sharded(leaf[settings]), self._varied)

    def begin(self, seeds: np.ndarray) -> None:
        self._state = self._begin(self._shared, None, self._own, [self._sharded(seeds.astype(np.uint32))])

    def resume(self, state: Arrays) -> None:
        self._state = []
        for (name, like), sharding in zip(self.program.state.items(), self._layout, strict=True):
            leaf = self._sharded(state[name], sharding.spec)
            self._state.append(jax.random.wrap_key_data(leaf) if is_key(like) else leaf)

    def advance(self, start: int, stop: int) -> Arrays:
        """Take steps start..stop − 1, and return their metrics [runs, stop − start]."""
        self._state, rows = self._advance(self._shared, self._bounds(start, stop), self._own, self._state)
        if self.program.mesh:
            self._state = jax.device_put(self._state, self._layout)
        return {name: row[:, : stop - start] for name, row in self._fetch(self.program.metrics, rows).items()}

    def state(self) -> Arrays:
        return self._fetch(self.program.state, self._state)

    def outcome(self, metrics: Arrays) -> Arrays:
        """What the runs amount to so far."""
        rows = [self._sharded(metrics[name]) for name in self.program.metrics]
        return self._fetch(
            self.program.outcome, self._finish(self._shared, None, self._own, self._state + rows)
        )

    def _fetch(self, names: Shapes, arrays: list[Array]) -> Arrays:
        return {name: to_host(plain(array))[: self._runs] for name, array in zip(names, arrays, strict=True)}

    def _place(self, array: np.ndarray, spec: PartitionSpec) -> Array:
        return jax.make_array_from_callback(array.shape, NamedSharding(self.mesh, spec), array.__getitem__)

    def _sharded(self, array: np.ndarray, spec: PartitionSpec | None = None) -> Array:
        return self._place(array[np.minimum(np.arange(self.size), len(array) - 1)], spec or self._by_run)

    def _bounds(self, start: int, stop: int) -> Array:
        return self._place(np.array([start, stop], jnp.result_type(int)), _COPIED)

    def _abstract(self, shapes: Shapes) -> list[jax.ShapeDtypeStruct]:
        sharding = NamedSharding(self.mesh, self._by_run)
        return [
            jax.ShapeDtypeStruct((self.size, *x.shape), x.dtype, sharding=sharding) for x in shapes.values()
        ]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _each_run(
    piece: Callable, jaxpr: Any, mesh: Mesh | None, shared: list, common: Any, varied: list, own: list
) -> Any:
    """`piece` for every run. With `shard_map` over a `mesh` of runs, devices never wait for one another."""

    def on_device(shared: list, common: Any, *runs: list) -> Any:
        def one_run(varied: list, own: list) -> Any:
            leaves = [fixed if leaf is None else leaf for fixed, leaf in zip(shared, varied, strict=True)]
            return piece(functools.partial(jaxpr_as_fun(jaxpr), *leaves), own, common)

        if len(jax.tree.leaves(runs)[0]) > 1:
            return jax.vmap(one_run)(*runs)
        # Even a vmap over one run costs up to a tenth more.
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[None], one_run(*jax.tree.map(lambda x: x[0], runs))
        )

    if mesh is None:
        return on_device(shared, common, varied, own)
    specs = (_COPIED, _COPIED, _SPLIT, _SPLIT)
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=_SPLIT, check_vma=False)
    return sharded(shared, common, varied, own)


def _call(function: Callable, arguments: list, _: None) -> list:
    return function(*arguments)


def _loop(step: Callable, state: list, bounds: Array) -> tuple[list, list]:
    """The bounds are data, so chunks of any length run the same code and give the same bits."""
    start, stop = bounds

    def body(index: Array, carry: tuple[list, list]) -> tuple[list, list]:
        outputs = step(*carry[0], index)
        pairs = zip(carry[1], outputs[len(state) :], strict=True)
        return outputs[: len(state)], [
            jax.lax.dynamic_update_index_in_dim(*pair, index - start, 0) for pair in pairs
        ]

    row = jax.eval_shape(step, *state, start)[len(state) :]
    return jax.lax.fori_loop(
        start, stop, body, (state, [jnp.zeros((LONGEST_CHUNK, *x.shape), x.dtype) for x in row])
    )
