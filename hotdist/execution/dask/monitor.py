"""Which workers can be given work, from the scheduler's view of their heartbeats.

Dask's `worker-ttl` is the scheduler's setting, five minutes by default, and it ends the worker.
Here a silent worker is set aside after `silence_seconds`, but not closed, since the cluster may be
shared; if it speaks again, it joins again. The same goes for one whose tasks are blocked for
`stall_seconds`, as on a dead network mount.
"""

import asyncio
import logging
import math
import pkgutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from distributed import Client

import hotdist
from hotdist import compile_notice, storage
from hotdist.errors import ClusterError
from hotdist.execution.dask.internals import worker_reports
from hotdist.settings.cluster import ClusterSettings

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
BRIEF_SECONDS = 0.01  # between looks at what is about to change
COMPILING = "hotdist-compiling"  # a metric in a worker's heartbeats
_VERSION, _SOURCE = "hotdist:__version__", "hotdist.execution.installation:SOURCE_DIGEST"
_LOOKS_PER_STALL, _LOOKS_TO_WARN = 20, 2
_IDLE_SHARE = 0.03  # of a core: the threads of Dask and of a waiting coordinator use about 0.01

_running: set[threading.Thread] = set()


@dataclass(eq=False)
class Worker:
    """A worker, for as long as it is usable. One that comes back after a break is a new one."""

    address: str
    host: str
    threads: int
    memory_limit: int  # the lower of Dask's and --worker-memory; 0 if there is neither
    lost: str | None = None  # why, as the end of a sentence


@dataclass
class _Listing:
    """A worker that the scheduler lists. Times are on the monitor's clock."""

    examining: asyncio.Task[None]
    listed_at: float
    unpaused_at: float
    heard_at: float = 0.0
    last_seen: float | None = None  # on the scheduler's clock
    is_compared: bool = False  # its installation, with this one
    finding: str | None = None  # another installation, or a stall
    worker: Worker | None = None  # while it is usable
    obstacle: str | None = None  # while it is not


class WorkerMonitor:
    """The usable workers. `watch` runs on the client's event loop; any thread may call the rest."""

    def __init__(self, client: Client, settings: ClusterSettings) -> None:
        self._client, self._settings = client, settings
        self._patience = math.inf if settings.is_embedded else settings.silence_seconds
        self._listings: dict[str, _Listing] = {}
        self._clock = self._answered_at = 0.0
        self._polls = 0
        self._ready = False  # every worker that was there at first has been judged
        self._began = False  # work has been given out
        self._warned = False  # that there is no worker
        self.workers: list[Worker] = []
        self.failure: BaseException | None = None

    async def watch(self) -> None:
        """Follow the cluster until the scheduler is lost, and then set `failure`."""
        polling = asyncio.create_task(self._poll())
        try:
            while self._clock <= self._answered_at + self._patience:
                if self._client.status == "closed" or polling.done():
                    break
                started = time.monotonic()
                await asyncio.wait([polling], timeout=POLL_SECONDS)
                # The clock counts only time in which this process ran, so as not to blame others.
                self._clock += min(time.monotonic() - started, 4 * POLL_SECONDS)
            address = storage.redact(self._settings.scheduler or "this machine")
            lost = ClusterError(
                f"Lost the scheduler at {address}: it has closed, or has not answered for "
                f"{self._patience:g} s (--silence-seconds)."
            )
            self.failure = self.failure or (polling.exception() if polling.done() else lost)
        finally:
            polling.cancel()
            for listing in self._listings.values():
                listing.examining.cancel()

    async def _poll(self) -> None:
        while True:
            with suppress(OSError, RuntimeError):  # the scheduler may yet come back
                if self._client.status == "running":
                    self._update(await worker_reports(self._client))
            await asyncio.sleep(POLL_SECONDS if self._ready or self._began else BRIEF_SECONDS)

    def _update(self, reports: dict[str, dict[str, Any]]) -> None:
        for address in self._listings.keys() - reports.keys():
            self._set_aside(address, "has left")
            self._listings.pop(address).examining.cancel()
        for address, report in reports.items():
            if address not in self._listings:
                examining = asyncio.create_task(self._examine(address))
                self._listings[address] = _Listing(examining, self._clock, self._clock)
            if report["metrics"].get(COMPILING):
                compile_notice.note()
            listing = self._listings[address]
            if obstacle := self._find_obstacle(listing, report):
                self._set_aside(address, obstacle)
            elif listing.is_compared and not listing.worker:
                limits = filter(None, [report["memory_limit"], self._settings.worker_memory])
                limit = int(min(limits, default=0))
                listing.worker = Worker(address, report["host"], report["nthreads"], limit)
                listing.obstacle = None
                if self._began:
                    logger.info("Worker %s has joined.", address)
        self.workers = [each.worker for each in self._listings.values() if each.worker]
        self._ready = all(each.worker or each.obstacle for each in self._listings.values())
        self._answered_at = self._clock
        self._polls += 1

    def _find_obstacle(self, listing: _Listing, report: dict[str, Any]) -> str | None:
        """Take in the scheduler's report on a worker, and return why it cannot be used, if so."""
        if report["last_seen"] != listing.last_seen:
            listing.last_seen, listing.heard_at = report["last_seen"], self._clock
        busy = report["metrics"].get("task_counts", {}).get("executing")
        if report["status"] != "paused" or busy:
            listing.unpaused_at = self._clock
        long_ago = self._clock - self._patience
        if listing.heard_at < long_ago:
            return f"has been silent for {self._patience:g} s"
        if listing.unpaused_at < long_ago:
            return "is paused for lack of memory"
        if report["status"] not in ("init", "running", "paused"):
            return "is retiring"
        if not listing.is_compared and listing.listed_at < long_ago:
            return "cannot be reached from the scheduler"
        return listing.finding

    async def _examine(self, address: str) -> None:
        """Compare a worker's installation with this one, and then watch it for stalls."""
        listing = self._listings[address]
        if self._settings.scheduler:  # else the worker was started from this installation
            listing.finding = await self._find_difference(address)
        listing.is_compared = True
        if not listing.finding:
            await self._watch_tasks(address, listing)
        elif not self._began:
            self.failure = self.failure or ClusterError(
                f"Worker {address} {listing.finding}, and this machine has hotdist "
                f"{hotdist.__version__} with the source {pkgutil.resolve_name(_SOURCE)}. Install "
                "the same hotdist on every worker, and start the workers again."
            )

    async def _find_difference(self, address: str) -> str | None:
        version = await self._look_up(_VERSION, address)
        if version != hotdist.__version__:
            return f"has hotdist {version}" if version else "does not have hotdist installed"
        source = await self._look_up(_SOURCE, address)
        if source != pkgutil.resolve_name(_SOURCE):
            return f"has hotdist {version} with another source ({source or 'unknown'})"
        return None

    async def _look_up(self, name: str, address: str) -> str | None:
        """Return the value that a name has on a worker, or None if it has none."""
        while True:
            try:
                asked = self._client.run(pkgutil.resolve_name, name, workers=[address])
                return (await asked)[address]
            except (ImportError, AttributeError):
                return None
            except Exception as error:
                logger.debug("Worker %s did not give %s: %r", address, name, error)
                await asyncio.sleep(POLL_SECONDS)

    async def _watch_tasks(self, address: str, listing: _Listing) -> None:
        most = self._settings.stall_seconds
        step = most / _LOOKS_PER_STALL
        earlier, blocked = None, 0
        while True:
            await asyncio.sleep(step)
            try:
                now = (await self._client.run(Activity.of_this_worker, workers=[address]))[address]
            except Exception:  # it is lost, which its heartbeats show
                now = None
            blocked = blocked + 1 if now and earlier and now.is_stalled_since(earlier) else 0
            if blocked == _LOOKS_TO_WARN:
                logger.warning("Worker %s %s.", address, now.describe(step * blocked))
            stalled = blocked >= _LOOKS_PER_STALL
            listing.finding = f"{now.describe(most)} (--stall-seconds)" if stalled else None
            earlier = now

    def _set_aside(self, address: str, reason: str) -> None:
        listing = self._listings[address]
        if self._began and (listing.worker or not listing.obstacle):
            logger.warning("Worker %s %s. Going on without it.", address, reason)
        if listing.worker:
            listing.worker.lost = reason
        listing.worker, listing.obstacle = None, reason

    def check(self) -> None:
        """Raise if the scheduler is lost, or the connection closed."""
        if self.failure:
            raise self.failure

    def refresh(self) -> None:
        """Wait for a view that was asked for after this call."""
        until = self._polls + 2
        while self._polls < until:
            self.check()
            time.sleep(BRIEF_SECONDS)

    def wait_for_workers(self) -> list[Worker]:
        """Return the usable workers, once there is one."""
        seconds = self._settings.wait_seconds
        deadline = self._clock + seconds
        while True:
            self.check()
            if self._ready or self._began:
                if workers := [worker for worker in self.workers if not worker.lost]:
                    self._began, self._warned = True, False
                    return workers
                if self._clock >= deadline:
                    first = list(self._listings.items())[:3]
                    reasons = [f" Worker {name} {x.obstacle}." for name, x in first if x.obstacle]
                    raise ClusterError(
                        f"The cluster has had no usable worker for {seconds:g} s."
                        f"{''.join(reasons)} Start workers, or raise --wait-seconds."
                    )
                if not self._warned:
                    self._warned = True
                    logger.warning("No worker. Waiting up to %g s for one.", seconds)
            time.sleep(BRIEF_SECONDS)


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
