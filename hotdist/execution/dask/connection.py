"""One connection to Dask, and the graphs of tasks that run through it, each pinned to a worker.

No call can wait for ever. Dask's calls run on the client's event loop, so that they can be
abandoned when a worker is lost. The caller's thread only waits, and so stays open to Ctrl-C.
"""

import asyncio
import logging
import operator
import pickle
import threading
import time
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import Any

import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from hotdist.errors import ClusterError
from hotdist.execution.dask.internals import event_loop, fetch, find_unreached
from hotdist.execution.dask.monitor import Worker, WorkerMonitor
from hotdist.execution.dask.payload import Payload, apply, unpack_result
from hotdist.execution.dask.startup import open_client
from hotdist.execution.protocols import CHECK_SECONDS, Result, result_of
from hotdist.execution.resources import WorkerResources
from hotdist.settings.cluster import ClusterSettings

logger = logging.getLogger(__name__)

CLOSE_SECONDS = 9.0
_CLOSED = "The connection to the cluster is closed."
MOST_INLINE_BYTES = 64_000

# A value that is in the graph, is computed by another of its tasks, or is being sent.
Argument = Task | TaskRef | Future[distributed.Future]


class Fault(Exception):
    """The cluster, not the task, spoiled an attempt: the same work may be tried again."""


class CutLink(Fault):
    """One worker cannot reach another."""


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


def _inline(value: object) -> Task:
    """Put a value in a graph as bytes: the scheduler unpickles a graph, and may have no hotdist."""
    return Task(None, pickle.loads, pickle.dumps(value))


class Delivery:
    """A value that is sent to a worker when that first needs it, and stays while this lives.

    A small one goes with each task, which saves a scatter, unless it is `shared`: then all the
    tasks on a worker get the very same object.
    """

    def __init__(self, connection: Connection, value: Any, shared: bool = False) -> None:
        self._connection, self.value = connection, value
        self._payload = Payload(value, travels=not connection.settings.is_embedded)
        self.is_inline = self._payload.nbytes <= (0 if shared else MOST_INLINE_BYTES)
        self._copies: dict[Worker, Future[distributed.Future]] = {}
        self._sending = threading.Lock()

    def to(self, worker: Worker) -> Argument:
        if self.is_inline:
            return _inline(self._payload)
        with self._sending:
            self._copies = {each: copy for each, copy in self._copies.items() if not each.lost}
            if worker not in self._copies or _has_failed(self._copies[worker]):
                self._copies[worker] = self._connection.scatter(self._payload, worker)
            return self._copies[worker]

    def release(self) -> None:
        self._copies = {}  # Dask frees a value along with its last future


def _has_failed(sending: Future[distributed.Future]) -> bool:
    """Tell whether a value failed to arrive, or has been lost since."""
    if not sending.done():
        return False
    return sending.cancelled() or bool(sending.exception()) or sending.result().status != "finished"


class Graph:
    """Tasks that go to the scheduler together, and fail together if a worker of theirs is lost."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token = uuid.uuid4().hex
        self._homes: dict[Any, Worker] = {}  # by the task's key
        self._arguments: dict[Any, list[Argument]] = {}
        self._functions: list[Delivery] = []  # which must live as long as the graph
        self._neighbours: dict[str, set[str]] = defaultdict(set)  # workers that exchange results

    def add(
        self, name: str, worker: Worker, function: Callable[..., Any], *arguments: Argument
    ) -> TaskRef:
        """Add the task `function(*arguments)`, to be run on `worker`."""
        key = (f"hotdist-{name}-{self._token}", len(self._homes))
        self._functions.append(Delivery(self._connection, function))
        self._homes[key] = worker
        self._arguments[key] = [self._functions[-1].to(worker), *arguments]
        for source in [self._homes[each.key] for each in arguments if isinstance(each, TaskRef)]:
            if source is not worker:
                self._neighbours[worker.address].add(source.address)
                self._neighbours[source.address].add(worker.address)
        return TaskRef(key)

    def compute(self, wanted: Sequence[TaskRef]) -> list[Any]:
        """Return the values of some tasks, or raise what a task raised."""
        connection, workers = self._connection, set(self._homes.values())

        def arrived(argument: Argument) -> Task | TaskRef:
            if isinstance(argument, Future):
                return TaskRef(connection.result(argument, workers).key)
            return argument

        tasks = {
            key: Task(key, operator.call, _inline(apply), *map(arrived, arguments))
            for key, arguments in self._arguments.items()
        }
        running = connection.begin(lambda: self._run(tasks, [each.key for each in wanted]))
        try:
            payloads = connection.result(running, workers, when_slow=self._test_links)
        finally:
            running.cancel()
        is_remote = connection.settings.scheduler is not None
        return [unpack_result(payload, is_remote) for payload in payloads]

    async def _run(self, tasks: dict[Any, Task], wanted: list[Any]) -> list[Payload]:
        client = self._connection.client
        pinned = {key: [worker.address] for key, worker in self._homes.items()}
        layer = MaterializedLayer(tasks, annotations={"workers": pinned.get})
        graph = HighLevelGraph({self._token: layer}, {self._token: set()})
        futures = client.get(graph, wanted, sync=False)
        fetches = [asyncio.create_task(fetch(client, each, *pinned[each.key])) for each in futures]
        try:
            return await asyncio.gather(*fetches)
        finally:
            for future, fetching in zip(futures, fetches, strict=True):
                fetching.cancel()
                future.release()

    def _test_links(self) -> None:
        """Raise `CutLink` if need be. Dask would retry a transfer between workers for ever."""
        connection, neighbours = self._connection, dict(self._neighbours)
        if not neighbours:
            return
        # Two seconds more than a silent worker gets, so that it is not taken for a cut link.
        seconds = connection.settings.silence_seconds + 2
        testing = connection.begin(
            lambda: connection.client.run(
                find_unreached, neighbours, seconds, workers=list(neighbours)
            )
        )
        for address, unreached in connection.result(testing, set(self._homes.values())).items():
            if unreached:
                raise CutLink(f"worker {address} cannot reach worker {unreached}")


def measure(connection: Connection, workers: Sequence[Worker]) -> list[WorkerResources]:
    """Measure the memory of each worker, which it shares with the others on its host."""
    graph, tasks = Graph(connection), []
    on_host = Counter(worker.host for worker in connection.monitor.workers)
    for worker in workers:
        limits = worker.threads, worker.memory_limit, on_host[worker.host] or 1
        tasks.append(graph.add("measure", worker, partial(WorkerResources.measure, *limits)))
    return graph.compute(tasks)
