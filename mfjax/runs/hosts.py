"""Keeping the processes of a `jax.distributed` job in step. In one process, each function is trivial."""

import pickle
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_leader() -> bool:
    """Process 0 alone touches the disk, so the hosts need no shared file system."""
    return jax.process_index() == 0


def by_leader[Answer](task: Callable[[], Answer]) -> Answer:
    """Run `task` in process 0. All processes return its answer or raise its error, so none waits."""
    if jax.process_count() == 1:
        return task()
    answer: Any = None
    failure: Exception | None = None
    try:
        answer = task() if is_leader() else None
    except Exception as error:
        failure = error
    builtin = next(cls for cls in type(failure).__mro__ if cls.__module__ == "builtins")
    message = np.frombuffer(pickle.dumps((answer, builtin, str(failure))), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(message.size)))
    message = multihost_utils.broadcast_one_to_all(message if is_leader() else np.zeros(size, np.uint8))
    answer, builtin, text = pickle.loads(np.asarray(message, np.uint8).tobytes())
    if issubclass(builtin, Exception):
        raise failure or builtin(text)
    return answer


def largest(*numbers: float) -> list[float]:
    """The largest value that any process has for each of `numbers`."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(axis=0).tolist()


def to_host(array: jax.Array) -> np.ndarray:
    """All of an array that is spread over devices."""
    if array.is_fully_addressable:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)
