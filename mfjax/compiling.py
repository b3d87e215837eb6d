"""`jax.jit` with the compiler options that suit mfjax's programs."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import psutil

_PROGRAMS_KEPT = 50
"""Each takes hundreds of memory maps, and Linux ends a process that has 65,530. JAX alone would keep all."""


def on_cpu() -> bool:
    """A CPU wants work that stays in its cache. An accelerator wants few kernels, however large."""
    return jax.default_backend() == "cpu"


def compiler_options() -> dict[str, Any]:
    """Return the options that `train` compiles with, for the `compiler_options` of your own `jax.jit`.

    They suit the default backend. Those named in `XLA_FLAGS` are left as you set them.
    """
    options: dict[str, Any] = {}
    if jax.default_backend() == "gpu":
        # Otherwise kernels are picked by timing and scatters add in any order, so one key has many results.
        options = {"xla_gpu_deterministic_ops": True}
    elif on_cpu() and not jax.config.read("jax_disable_most_optimizations"):
        # LLVM's higher levels take a quarter longer and gain nothing. By default it uses half of AVX-512.
        options = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    if on_cpu() and psutil.LINUX and len(os.sched_getaffinity(0)) == 1:
        # On one core, YNNPACK's buffers are freed only when the program ends, which a long one never does.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    chosen = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in chosen and _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """A release of JAX may drop an option, and then refuses every program that names it."""
    try:
        jax.jit(lambda x: x).lower(0).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def traced_once[**Arguments, Answer](function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """The same program as `function` makes, but Python runs only once for each kind of arguments."""
    return jax.jit(function, inline=True)


class TunedJit[**Arguments, Answer]:
    """`jax.jit(function)` with the `compiler_options`. Inside another compiled program, that one's hold."""

    def __init__(self, function: Callable[Arguments, Answer], static_argnums: tuple[int, ...] = ()) -> None:
        functools.update_wrapper(self, function)
        self._jit: Callable[..., Any] = functools.cache(
            lambda **options: jax.jit(function, static_argnums=static_argnums, compiler_options=options)
        )
        self._structures: set = set()

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> Answer:
        structure = jax.tree.structure((arguments, named))
        if structure not in self._structures and len(self._structures) >= _PROGRAMS_KEPT:
            self._structures.clear()
            self._jit(**compiler_options()).clear_cache()
        self._structures.add(structure)
        try:
            return self._jit(**compiler_options())(*arguments, **named)
        except ValueError as error:  # JAX has no other public way to say that a call is nested.
            if "compiler_options" not in str(error):
                raise
        return self._jit()(*arguments, **named)

    def __reduce__(self) -> str:
        """Pickled by name, like any function."""
        return self.__qualname__

    def __getattr__(self, name: str) -> Any:
        """`lower` and the like. Any other name must not start the backend, which fixes the devices."""
        if not hasattr(type(self._jit()), name) or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._jit(**compiler_options()), name)
