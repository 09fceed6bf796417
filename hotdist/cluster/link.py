"""One connection to Dask, through which no call can wait for ever.

All Dask calls are coroutines on the client's event loop, so that they can be cancelled when a
worker is lost. The caller's thread only waits, and so stays open to Ctrl-C.
"""

import asyncio
import concurrent.futures
import logging
import math
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any, cast

import dask.config
from distributed import Client, Future
from distributed.utils import silence_logging_cmgr

from hotdist.cluster.parcel import Failure, Parcel
from hotdist.cluster.roster import Member, Roster
from hotdist.cluster.startup import open_client
from hotdist.errors import ClusterError, HotdistError, StorageError
from hotdist.execution import Result
from hotdist.settings.cluster import ClusterSettings

logger = logging.getLogger(__name__)

CHECK_SECONDS = 0.1
CLOSE_SECONDS = 3.0


class Fault(Exception):
    """The cluster, not the task, spoiled an attempt: the same work may be tried again."""


class Link:
    def __init__(self, settings: ClusterSettings, borrowed: Client | None) -> None:
        self.settings = settings
        self.embedded = settings.scheduler is None and settings.workers is None
        self._closed = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._sending: set[asyncio.Task[Future]] = set()
        self.deliveries: weakref.WeakSet[Delivery] = weakref.WeakSet()
        self._started = AsyncExitStack()
        self._own = ExitStack()
        self.loop: asyncio.AbstractEventLoop = (
            cast(Any, borrowed.loop).asyncio_loop if borrowed else self._start_loop()
        )
        try:
            self.call(self._start(borrowed))
        except BaseException:
            self.close()
            raise

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        if not dask.config.get("logging", None):  # else the user has asked for Dask's logs
            self._own.enter_context(silence_logging_cmgr(logging.CRITICAL + 1))
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda _, context: logger.debug("Event loop: %s", context))

        def serve() -> None:
            loop.run_forever()
            if left := asyncio.all_tasks(loop):
                for task in left:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(left, timeout=CHECK_SECONDS))
            loop.close()

        thread = threading.Thread(target=serve, name="hotdist-cluster", daemon=True)
        thread.start()
        self._own.callback(thread.join, CLOSE_SECONDS)
        self._own.callback(loop.call_soon_threadsafe, loop.stop)
        return loop

    async def _start(self, borrowed: Client | None) -> None:
        self.client = borrowed or await open_client(self.settings, self._started)
        patience = math.inf if self.embedded else self.settings.silence_seconds
        self.roster = Roster(self.client, self.settings, patience)
        self._tasks.add(asyncio.create_task(self.roster.watch()))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with self._own, suppress(TimeoutError, RuntimeError):  # a borrowed loop may be gone
            asyncio.run_coroutine_threadsafe(self._stop(), self.loop).result(3 * CLOSE_SECONDS)

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        for delivery in self.deliveries:
            delivery.release()
        # A value that lands after the client has gone would stay on its worker for good.
        if unfinished := self._tasks | self._sending:
            await asyncio.wait(unfinished, timeout=CLOSE_SECONDS / 3)
        await self._started.aclose()

    @property
    def is_usable(self) -> bool:
        return not (self._closed or self.roster.failure)

    def begin(self, work: Coroutine[Any, Any, Result]) -> concurrent.futures.Future[Result]:
        async def tracked() -> Result:
            task = asyncio.current_task()
            assert task is not None
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await work

        if self._closed or self.loop.is_closed():
            work.close()
            raise ClusterError("The connection to the cluster is closed.")
        return asyncio.run_coroutine_threadsafe(tracked(), self.loop)

    def finish(self, work: concurrent.futures.Future[Result]) -> Result:
        while not concurrent.futures.wait([work], CHECK_SECONDS).done or work.cancelled():
            if work.cancelled() or self._closed or self.loop.is_closed():
                raise ClusterError("The connection to the cluster is closed.")
            if hasattr(self, "roster") and self.roster.failure:
                raise ClusterError(self.roster.failure)
        return work.result()

    def call(self, work: Coroutine[Any, Any, Result]) -> Result:
        begun = self.begin(work)
        try:
            return self.finish(begun)
        finally:
            begun.cancel()

    def soon(self, action: Callable[[], None]) -> None:
        """Call `action` on the event loop, if that still runs."""
        with suppress(RuntimeError):
            self.loop.call_soon_threadsafe(action)

    def pack(self, value: Any) -> Parcel:
        return Parcel(value, sealed=not self.embedded)

    def unpack(self, parcel: Parcel) -> Any:
        """Return a task's result, or raise what it raised."""
        value = parcel.open()
        failed = isinstance(value, Failure)
        if self.settings.scheduler is not None:
            if failed and value.missing_file and os.path.exists(value.missing_file):
                raise _not_shared(f"The workers cannot see {value.missing_file}")
            if parcel.written_file and not _is_visible(parcel.written_file):
                raise _not_shared(f"A worker wrote {parcel.written_file} on a disk of its own")
            if failed and isinstance(value.error, StorageError):
                # Its drivers, credentials and mounts may differ from this machine's.
                raise StorageError(f"On a worker: {value.error}")
        if failed:
            raise value.error
        return value

    async def send(self, parcel: Parcel, member: Member) -> Future:
        """Put a parcel on a worker. Equal values would share a key, hence `hash=False`."""
        sending = asyncio.ensure_future(
            self.client.scatter(parcel, workers=[member.address], hash=False, asynchronous=True)
        )
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)
        try:
            # Only a finished scatter gives the future that can release its value.
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            sending.add_done_callback(release_sent)
            raise

    async def fetch(self, future: Future) -> Parcel:
        """Await a result, in a way that may be cancelled."""
        try:
            return await future
        finally:
            # Dask batches fetches. If a batch is cancelled unsent, every later fetch joins it.
            if (batch := self.client._gather_future) and batch.cancelled():
                self.client._gather_future = None

    async def watch(self, work: Coroutine[Any, Any, Result], members: Iterable[Member]) -> Result:
        """Return what `work` returns, or raise `Fault` if Dask fails it or a member is lost."""
        attempt = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([attempt], timeout=CHECK_SECONDS))[0]:
                _require(members)
        finally:
            attempt.cancel()
        error = asyncio.CancelledError() if attempt.cancelled() else attempt.exception()
        if error is None:
            return attempt.result()
        if isinstance(error, HotdistError):
            raise error
        logger.debug("An attempt failed: %r", error)
        await self.roster.refresh()
        _require(members)
        raise error if isinstance(error, Fault) else Fault(f"Dask reported {error!r}")


class Delivery:
    """A parcel that is sent to each worker once, when that worker first needs it."""

    def __init__(self, link: Link, value: Any) -> None:
        self._link = link
        self._parcel = link.pack(value)
        self._copies: dict[Member, asyncio.Task[Future]] = {}

    async def on(self, member: Member) -> Future:
        self._link.deliveries.add(self)
        copy = self._copies.get(member)
        if copy is None or (copy.done() and not _has_arrived(copy)):
            copy = self._copies[member] = asyncio.create_task(self._link.send(self._parcel, member))
        return await asyncio.shield(copy)

    def release(self, keep: Iterable[Member] = ()) -> None:
        for member in self._copies.keys() - set(keep):
            copy = self._copies.pop(member)
            copy.cancel()
            copy.add_done_callback(release_sent)


def _has_arrived(sent: asyncio.Task[Future]) -> bool:
    return not sent.cancelled() and not sent.exception() and sent.result().status == "finished"


def release_sent(sent: asyncio.Future[Future]) -> None:
    if not sent.cancelled() and not sent.exception():
        sent.result().release()


def _require(members: Iterable[Member]) -> None:
    for member in members:
        if member.lost:
            raise Fault(f"worker {member.address} {member.lost}")


def give_up(what: str, attempts: int, fault: Fault) -> ClusterError:
    return ClusterError(
        f"Gave up on {what} after {attempts} attempts; at the last, {fault}. If it ends every "
        "worker that runs it, they may lack memory: see the workers' logs."
    )


def _is_visible(path: str) -> bool:
    """Look in the folder too, since a network file system may remember that a name was missing."""
    folder, name = os.path.split(path)
    return os.path.exists(path) or (os.path.isdir(folder) and name in os.listdir(folder))


def _not_shared(finding: str) -> ClusterError:
    return ClusterError(
        f"{finding}: this machine does not share that folder with them. Use a folder that every "
        "machine mounts at the same path, or object storage such as s3://bucket/name."
    )
