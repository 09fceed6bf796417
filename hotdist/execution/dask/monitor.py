"""Which workers can be given work, from the scheduler's view of their heartbeats.

Dask drops a silent worker only after five minutes. Here it is set aside after `silence_seconds`,
but not closed, since the cluster may be shared; if it speaks again, it joins again. The same
goes for one whose tasks are blocked for `stall_seconds`.
"""

import asyncio
import logging
import math
import pkgutil
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client

import hotdist
from hotdist.errors import ClusterError
from hotdist.execution.dask.internals import worker_reports
from hotdist.execution.dask.stalls import Activity
from hotdist.settings.cluster import ClusterSettings
from hotdist.storage import redact

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
BRIEF_SECONDS = 0.01  # between looks at what is about to change
_LOOKS_PER_STALL, _LOOKS_TO_WARN = 20, 2
_VERSION, _SOURCE = "hotdist:__version__", "hotdist.execution.installation:SOURCE_DIGEST"


@dataclass(eq=False)
class Worker:
    """A worker for as long as it is usable without a break."""

    address: str
    host: str
    threads: int
    memory_limit: int  # the lower of Dask's and --worker-memory; 0 if there is neither
    lost: str | None = None  # why, as the end of a sentence


@dataclass
class _Listing:
    """A worker that the scheduler lists. Times are on the monitor's clock."""

    difference: asyncio.Task[str | None]  # from this installation
    listed_at: float
    heard_at: float = 0.0
    unpaused_at: float = 0.0
    last_seen: float | None = None
    worker: Worker | None = None
    obstacle: str | None = None
    watching: asyncio.Task[None] | None = None
    stall: str | None = None

    def forget(self) -> None:
        for task in filter(None, [self.difference, self.watching]):
            task.cancel()


class WorkerMonitor:
    """`watch` runs on the client's event loop, and any thread may call the rest."""

    def __init__(self, client: Client, settings: ClusterSettings) -> None:
        self._client, self._settings = client, settings
        self._patience = math.inf if settings.is_embedded else settings.silence_seconds
        self._listings: dict[str, _Listing] = {}
        self._clock, self._polls = 0.0, 0
        self._began = self._decided = self._warned = False
        self.workers: list[Worker] = []
        self.failure: Exception | None = None

    async def watch(self) -> None:
        try:
            while True:
                self._update(await self._ask_scheduler())
                await self._pause(POLL_SECONDS if self._decided or self._began else BRIEF_SECONDS)
        except Exception as error:
            self.failure = self.failure or error
        finally:
            for listing in self._listings.values():
                listing.forget()

    async def _pause(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        """The clock counts only time in which this process ran, so as not to blame others."""
        started = time.monotonic()
        await asyncio.wait([until or asyncio.Future()], timeout=seconds)
        self._clock += min(time.monotonic() - started, 4 * POLL_SECONDS)

    async def _ask_scheduler(self) -> dict[str, dict[str, Any]]:
        async def ask() -> dict[str, dict[str, Any]]:
            while True:
                with suppress(OSError, RuntimeError):
                    if self._client.status == "running":
                        return await worker_reports(self._client)
                await asyncio.sleep(POLL_SECONDS)

        asking, deadline = asyncio.create_task(ask()), self._clock + self._patience
        try:
            while self._clock <= deadline and self._client.status != "closed":
                await self._pause(POLL_SECONDS, asking)
                if asking.done():
                    return asking.result()
        finally:
            asking.cancel()
        raise ClusterError(
            f"Lost the scheduler at {redact(self._settings.scheduler or 'this machine')}: it has "
            f"closed, or has not answered for {self._patience:g} s (--silence-seconds)."
        )

    def _update(self, reports: dict[str, dict[str, Any]]) -> None:
        for address in self._listings.keys() - reports.keys():
            self._set_aside(address, "has left")
            self._listings.pop(address).forget()
        for address, report in reports.items():
            if address not in self._listings:
                comparing = asyncio.create_task(self._compare_installations(address))
                self._listings[address] = _Listing(comparing, self._clock, unpaused_at=self._clock)
            listing = self._listings[address]
            if obstacle := self._find_obstacle(address, report):
                self._set_aside(address, obstacle)
            elif listing.difference.done() and not listing.worker:
                limits = filter(None, [report["memory_limit"], self._settings.worker_memory])
                limit, listing.obstacle = int(min(limits, default=0)), None
                listing.worker = Worker(address, report["host"], report["nthreads"], limit)
                if self._began:
                    logger.info("Worker %s has joined.", address)
        self.workers = [each.worker for each in self._listings.values() if each.worker]
        self._decided = all(each.worker or each.obstacle for each in self._listings.values())
        self._polls += 1

    def _find_obstacle(self, address: str, report: dict[str, Any]) -> str | None:
        listing = self._listings[address]
        if report["last_seen"] != listing.last_seen:
            listing.last_seen, listing.heard_at = report["last_seen"], self._clock
        busy = report["metrics"].get("task_counts", {}).get("executing")
        if report["status"] != "paused" or busy:
            listing.unpaused_at = self._clock
        if busy and (not listing.watching or listing.watching.done()):
            listing.watching = asyncio.create_task(self._watch_tasks(address, listing))
        long_ago = self._clock - self._patience
        if listing.heard_at < long_ago:
            return f"has been silent for {self._patience:g} s"
        if listing.unpaused_at < long_ago:
            return "is paused for lack of memory"
        if report["status"] not in ("init", "running", "paused"):
            return "is retiring"
        if not listing.difference.done():
            return "cannot be reached from the scheduler" if listing.listed_at < long_ago else None
        difference = listing.difference.result()
        if difference and not self._began:
            raise ClusterError(
                f"Worker {address} {difference}, and this machine has hotdist "
                f"{hotdist.__version__} with the source {pkgutil.resolve_name(_SOURCE)}. Install "
                "the same hotdist on every worker, and start the workers again."
            )
        return difference or listing.stall

    async def _compare_installations(self, address: str) -> str | None:
        if not self._settings.scheduler:  # the worker was started from this installation
            return None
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
        """Look in on a worker for as long as it has tasks."""
        most, earlier, blocked = self._settings.stall_seconds, None, 0
        while not earlier or earlier.tasks:
            await asyncio.sleep(most / _LOOKS_PER_STALL)
            try:
                now = (await self._client.run(Activity.of_this_worker, workers=[address]))[address]
            except Exception:  # it is lost, or has no hotdist: both are found otherwise
                break
            blocked = blocked + 1 if earlier and now.is_stalled_since(earlier) else 0
            if blocked == _LOOKS_TO_WARN:
                seconds = most * blocked / _LOOKS_PER_STALL
                logger.warning("Worker %s %s.", address, now.describe(seconds))
            given_up = f"{now.describe(most)} (--stall-seconds)"
            earlier, listing.stall = now, given_up if blocked >= _LOOKS_PER_STALL else None
        listing.stall = None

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
            if self._began or self._decided:
                if workers := [worker for worker in self.workers if not worker.lost]:
                    self._began, self._warned = True, False
                    return workers
                if self._clock >= deadline:
                    listings = list(self._listings.items())[:3]
                    reasons = [
                        f" Worker {name} {x.obstacle}." for name, x in listings if x.obstacle
                    ]
                    raise ClusterError(
                        f"The cluster has had no usable worker for {seconds:g} s."
                        f"{''.join(reasons)} Start workers, or raise --wait-seconds."
                    )
                if not self._warned:
                    self._warned = True
                    logger.warning("No worker. Waiting up to %g s for one.", seconds)
            time.sleep(BRIEF_SECONDS)
