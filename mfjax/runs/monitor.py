"""What happens between chunks: pacing, the progress bar, and signals."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from mfjax.runs.batch import LONGEST_CHUNK
from mfjax.runs.hosts import is_leader, largest

_CHUNK_SECONDS = 0.5
_CHECKPOINT_SECONDS = 15.0
_SAVING_SHARE = 0.02


class Pace:
    """Decides how long the next chunk is, and when to save or stop. All processes decide alike."""

    def __init__(self, checkpoint_every: float | None) -> None:
        if checkpoint_every is not None and not checkpoint_every >= 0:
            raise ValueError(f"checkpoint_every must be a number of seconds >= 0, got {checkpoint_every!r}")
        self.steps, self.save_due, self._stopped = 1, False, False
        self._every, self._signal = checkpoint_every, 0
        self._next_save = time.monotonic() + self._interval(0.0)

    @contextlib.contextmanager
    def chunk(self, steps: int) -> Iterator[None]:
        start = time.monotonic()
        yield
        now = time.monotonic()
        seconds, due = largest(now - start, now >= self._next_save)
        target = min(_CHUNK_SECONDS, self._interval(0.0))
        # Growth is limited, as a solver's first step may be far cheaper than the rest.
        self.steps = max(1, int(min(steps * target / max(seconds, 1e-9), 4 * self.steps, LONGEST_CHUNK)))
        self.save_due = bool(due)

    def stopping(self) -> bool:
        """Whether any process has had a signal. All must ask at the same point."""
        self._stopped = bool(largest(self._signal)[0])
        return self._stopped

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._next_save = time.monotonic() + self._interval(time.monotonic() - start)

    @contextlib.contextmanager
    def signals_deferred(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM take effect only at the end. A second Ctrl-C does not wait."""

        def note(number: int, _: Any) -> None:
            if number == self._signal == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        heeded = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        handlers = {number: signal.signal(number, note) for number in heeded}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._signal or self._stopped:  # In a distributed job, another process may have had the signal.
            signal.raise_signal(self._signal or signal.SIGTERM)

    def _interval(self, saving_time: float) -> float:
        return max(_CHECKPOINT_SECONDS, saving_time / _SAVING_SHARE) if self._every is None else self._every


def progress_bar(done: int, total: int, wanted: bool, **options: Any) -> tqdm:
    """On standard error, and only if that is a terminal or a notebook."""
    layout = {"bar_format": "{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"}
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    quiet = (False if hasattr(shell, "kernel") else None) if wanted and is_leader() else True
    return tqdm(initial=done, total=total, disable=quiet, leave=False, dynamic_ncols=True, **layout | options)


@contextlib.contextmanager
def clock(text: str) -> Iterator[None]:
    """A line with `text` and the time so far, for one compiled program that takes more than a second."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(1):
            bar.update()

    with progress_bar(0, 0, True, desc=text, bar_format="{desc}: {elapsed}", delay=0.9, miniters=1) as bar:
        ticking = threading.Thread(target=tick)
        ticking.start()
        try:
            yield
        finally:
            done.set()
            ticking.join()
