"""One writer for each directory, on any file system."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

LEASE = 30.0
"""Where there is no `flock`, the seconds of silence after which a writer counts as lost."""
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


@contextlib.contextmanager
def exclusive(folder: Path, on_loss: Callable[..., None]) -> Iterator[None]:
    """Calls `on_loss` if this process was silent for so long that another took the folder over."""
    lock: contextlib.AbstractContextManager
    try:
        try:
            lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False).acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            lease = filelock.SoftFileLease(folder / ".lease", lease_duration=LEASE, on_compromise=on_loss)
            lock = lease.acquire(timeout=1.5 * LEASE)
    except filelock.Timeout:
        raise ValueError(f"{folder} is in use by another sweep or learner") from None
    with lock:
        yield
