"""`jax.jit` with the compiler options that suit mfjax's programs."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def compiler_options() -> dict[str, Any]:
    """For a program of many small kernels."""
    if jax.default_backend() != "cpu" or jax.config.read("jax_disable_most_optimizations"):
        return {}
    # LLVM's higher levels take a quarter longer and gain nothing. By default it uses half of AVX-512's width.
    return {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


class TunedJit(Generic[Arguments, Answer]):
    """`jax.jit(function)` with the `compiler_options`. Inside another compiled program, that one's hold."""

    def __init__(self, function: Callable[Arguments, Answer]) -> None:
        functools.update_wrapper(self, function)
        self._jit = functools.cache(lambda **options: jax.jit(function, compiler_options=options))

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> Answer:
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
