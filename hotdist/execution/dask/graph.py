"""Tasks that are each pinned to a worker, and the values that are sent to them."""

import asyncio
import operator
import pickle
import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from hotdist.execution.dask.connection import Connection, Fault
from hotdist.execution.dask.internals import fetch, find_unreached
from hotdist.execution.dask.monitor import Worker
from hotdist.execution.dask.payload import Payload, apply, unpack_result
from hotdist.execution.resources import WorkerResources

MOST_INLINE_BYTES = 64_000

# A value that is in the graph, is computed by another of its tasks, or is being sent.
Argument = Task | TaskRef | Future[distributed.Future]


class CutLink(Fault):
    """One worker cannot reach another."""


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
