"""The directory of a `SafeLearner`. docs/experiments.md states its format."""

import contextlib
import hashlib
from collections.abc import Iterator

from mfjax.runs.description import Arrays
from mfjax.runs.store import Identity, Store

STATE, EPISODES = "state.npz", "episodes"


class Journal(Store):
    """A record of each episode that was told, and the latest state.

    A record is written before the state that counts it, so a kill between the two loses nothing.
    """

    kind, format_version, contents = "learner", 1, (STATE, EPISODES)
    remedy = f"restore it from a copy. Without {STATE}, a learner rebuilds its state from {EPISODES}/"

    @contextlib.contextmanager
    def claimed(self, identity: Identity) -> Iterator[bool]:
        with super().claimed(identity) as proven:
            (self.path / EPISODES).mkdir(exist_ok=True)
            self._seen = self._mark()
            yield proven

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Lock the directory for one call, or refuse if someone else has written to it since the last."""
        with self.locked():
            if self._mark() != self._seen:
                raise RuntimeError(
                    f"{self.path} has changed since this learner last used it, so this one is out of date: "
                    "build a new SafeLearner on the directory"
                )
            yield

    def state(self) -> Arrays | None:
        return self.read_arrays(STATE) if (self.path / STATE).exists() else None

    def records(self, start: int) -> Iterator[Arrays]:
        """From number `start` to the last. One that is missing raises an error."""
        return (self.read_arrays(_record(number)) for number in range(start, self._length()))

    def save(self, state: Arrays, record: Arrays | None = None) -> None:
        """Write both or neither. `record` is the last of the episodes that `state` has been told."""
        name = _record(state["told"].item() - 1)
        if record:
            self.write_arrays(name, record)
        try:
            self.write_arrays(STATE, state)
        except OSError:
            if record:
                (self.path / name).unlink()
            raise
        self._seen = self._mark()

    def _length(self) -> int:
        stems = (path.stem for path in (self.path / EPISODES).glob("*.npz"))
        return max((int(stem) + 1 for stem in stems if stem.isdecimal()), default=0)

    def _mark(self) -> tuple[int, bytes | None]:
        """What changes whenever any learner writes."""
        state = self.path / STATE
        return self._length(), hashlib.sha256(state.read_bytes()).digest() if state.exists() else None


def _record(number: int) -> str:
    return f"{EPISODES}/{number:06}.npz"
