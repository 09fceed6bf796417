"""One connection to Dask, through which no call can wait for ever.

Dask's calls run on the client's event loop, so that they can be abandoned when a worker is lost.
The caller's thread only waits, and so stays open to Ctrl-C.
"""

import asyncio
import logging
import time
import weakref
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

import distributed

from hotdist.errors import ClusterError
from hotdist.execution.dask.internals import event_loop
from hotdist.execution.dask.monitor import Worker, WorkerMonitor
from hotdist.execution.dask.startup import open_client
from hotdist.execution.pool import CHECK_SECONDS, result_of
from hotdist.execution.protocols import Result
from hotdist.settings.cluster import ClusterSettings

logger = logging.getLogger(__name__)

CLOSE_SECONDS = 9.0
_CLOSED = "The connection to the cluster is closed."


class Fault(Exception):
    """The cluster, not the task, spoiled an attempt: the same work may be tried again."""


class Connection:
    """A client, the monitor of its workers, and whatever was started for them."""

    def __init__(self, settings: ClusterSettings, borrowed: distributed.Client | None) -> None:
        self.settings = settings
        self._sending: weakref.WeakSet[Future[distributed.Future]] = weakref.WeakSet()
        self._started = AsyncExitStack()
        with ExitStack() as stack:
            self._loop = stack.enter_context(event_loop(borrowed))
            stack.callback(self._stop)
            starting = self.begin(lambda: open_client(settings, self._started, borrowed))
            stack.callback(starting.cancel)
            self.client = result_of(starting)
            self.monitor = WorkerMonitor(self.client, settings)
            stack.callback(self.begin(self.monitor.watch).cancel)
            if settings.scheduler:
                # An adaptive cluster has workers only while a task is pending. This one never runs.
                pending = self.client.submit(int, pure=False, workers=["hotdist-nowhere"])
                stack.callback(pending.release)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self.monitor.failure = ClusterError(_CLOSED)
        self._stack.close()

    def _stop(self) -> None:
        # A value that lands after the client has gone would stay on its worker for good.
        for sent in wait(list(self._sending), timeout=1).done:
            with suppress(Exception):
                sent.result().release()
        with suppress(TimeoutError, ClusterError):  # a borrowed loop may be gone
            self.begin(self._started.aclose).result(CLOSE_SECONDS)

    def begin(self, call: Callable[[], Awaitable[Result]]) -> Future[Result]:
        """Make a call to Dask on its event loop."""

        async def run() -> Result:
            return await call()

        if self._loop.is_closed():
            raise ClusterError(_CLOSED)
        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def scatter(self, value: object, worker: Worker) -> Future[distributed.Future]:
        """Begin to send a value to a worker."""
        self.monitor.check()
        # With hashed keys, equal values would race in their release (distributed#4612).
        sending = self.begin(
            lambda: self.client.scatter(value, [worker.address], hash=False, asynchronous=True)
        )
        self._sending.add(sending)
        return sending

    def result(
        self,
        call: Future[Result],
        workers: Collection[Worker],
        when_slow: Callable[[], Any] = lambda: None,
    ) -> Result:
        """Wait for a call, and raise `Fault` if Dask fails it or one of `workers` is lost.

        `when_slow` is called now and then while the wait lasts.
        """
        since = time.monotonic()
        while not wait([call], CHECK_SECONDS).done:
            self._require(workers)
            if time.monotonic() - since > self.settings.silence_seconds / 4:
                when_slow()
                since = time.monotonic()
        try:
            return call.result()
        except Exception as error:
            self.monitor.refresh()  # a lost worker is the likeliest cause, and the best to name
            self._require(workers)
            raise Fault(f"Dask reported {error!r}") from None

    def _require(self, workers: Collection[Worker]) -> None:
        self.monitor.check()
        for worker in workers:
            if worker.lost:
                raise Fault(f"worker {worker.address} {worker.lost}")


def retry(what: str, attempts: int, attempt: Callable[[], Result]) -> Result:
    """Return `attempt()`, and call it again after a `Fault`.

    Dask's own retries cannot do this, since a task that is pinned to a lost worker waits for ever.
    """
    for _ in range(attempts):
        try:
            return attempt()
        except Fault as fault:
            last = str(fault)
            logger.debug("Lost an attempt at %s: %s.", what, last)
    raise ClusterError(
        f"Gave up on {what} after {attempts} attempts; at the last, {last}. If it ends every "
        "worker that runs it, they may lack memory: see the workers' logs."
    )
