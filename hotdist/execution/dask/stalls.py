"""Notice a worker that sends heartbeats while its tasks are blocked, as on a dead network mount."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hotdist import storage

_IDLE_SHARE = 0.03  # of a core: the threads of Dask and of a waiting coordinator use about 0.01

_running: set[threading.Thread] = set()


@contextmanager
def running_task() -> Iterator[None]:
    _running.add(thread := threading.current_thread())
    try:
        yield
    finally:
        _running.discard(thread)
        storage.last_used.pop(thread, None)


class Activity(NamedTuple):
    at: float
    cpu_seconds: float
    tasks: int
    files: list[str]  # that its threads used last

    @classmethod
    def of_this_worker(cls) -> "Activity":
        """Call it on the event loop, whose own time does not count."""
        used = storage.last_used.copy()
        used.pop(threading.main_thread(), None)
        files = [used[x] for x in _running.copy() if x in used] or list(used.values())
        cpu_seconds = time.process_time() - time.thread_time()
        return cls(time.monotonic(), cpu_seconds, len(_running), sorted(map(storage.redact, files)))

    def is_stalled_since(self, earlier: "Activity") -> bool:
        idle = self.cpu_seconds - earlier.cpu_seconds < _IDLE_SHARE * (self.at - earlier.at)
        return idle and bool(self.tasks) and (self.tasks, self.files) == earlier[2:]

    def describe(self, seconds: float) -> str:
        named = f" on {', '.join(self.files[:3])}" if self.files else ""
        return f"has made no progress{named} for {seconds:g} s"
