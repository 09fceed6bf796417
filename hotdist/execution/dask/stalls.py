"""Notice a worker that sends heartbeats while its tasks are blocked, as on a dead network mount."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from distributed import Client

from hotdist import storage

logger = logging.getLogger(__name__)

_LOOKS_PER_STALL, _LOOKS_TO_WARN = 20, 2
_IDLE_SHARE = 0.03  # of a core: the threads of Dask and of a waiting coordinator use about 0.01

_running: set[threading.Thread] = set()


@contextmanager
def running_task() -> Iterator[None]:
    """Count the calling thread as one that runs a task."""
    thread = threading.current_thread()
    storage.last_written.pop(thread, None)
    _running.add(thread)
    try:
        yield
    finally:
        _running.discard(thread)
        storage.last_used.pop(thread, None)


class Activity(NamedTuple):
    """What a worker has done up to one moment."""

    at: float
    cpu_seconds: float
    tasks: int
    files: list[str]  # that its threads used last

    @classmethod
    def of_this_worker(cls) -> "Activity":
        """Measure this process. Call it on the event loop, whose own time does not count."""
        used = storage.last_used.copy()
        used.pop(threading.main_thread(), None)
        files = [used[x] for x in _running.copy() if x in used] or list(used.values())
        cpu_seconds = time.process_time() - time.thread_time()
        return cls(time.monotonic(), cpu_seconds, len(_running), sorted(map(storage.redact, files)))

    def is_stalled_since(self, earlier: "Activity") -> bool:
        idle = self.cpu_seconds - earlier.cpu_seconds < _IDLE_SHARE * (self.at - earlier.at)
        return idle and 0 < self.tasks == earlier.tasks and self.files == earlier.files

    def describe(self, seconds: float) -> str:
        named = f" on {', '.join(self.files[:3])}" if self.files else ""
        return f"has made no progress{named} for {seconds:g} s"


async def watch_tasks(client: Client, address: str, seconds: float) -> AsyncIterator[str | None]:
    """Look in on a worker for ever. After each look, yield a stall of `seconds`, or None."""
    step = seconds / _LOOKS_PER_STALL
    earlier, blocked = None, 0
    while True:
        await asyncio.sleep(step)
        try:
            now = (await client.run(Activity.of_this_worker, workers=[address]))[address]
        except Exception:  # it is lost, which its heartbeats show
            now = None
        blocked = blocked + 1 if now and earlier and now.is_stalled_since(earlier) else 0
        if blocked == _LOOKS_TO_WARN:
            logger.warning("Worker %s %s.", address, now.describe(step * blocked))
        yield f"{now.describe(seconds)} (--stall-seconds)" if blocked >= _LOOKS_PER_STALL else None
        earlier = now
