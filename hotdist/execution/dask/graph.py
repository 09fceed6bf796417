"""Tasks that are each pinned to a worker, and the values that are sent to them."""

import asyncio
import operator
import os
import pickle
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from hotdist.errors import ClusterError, StorageError
from hotdist.execution.dask.connection import Connection
from hotdist.execution.dask.internals import fetch
from hotdist.execution.dask.monitor import Worker
from hotdist.execution.dask.payload import Failure, Payload, apply
from hotdist.execution.resources import WorkerResources

MOST_INLINE_BYTES = 64_000

Argument = Task | TaskRef | Future[distributed.Future]  # in the graph, computed, or being sent


def _inline(value: object) -> Task:
    """The scheduler unpickles a graph, and may have no hotdist."""
    return Task(None, pickle.loads, pickle.dumps(value))


class Delivery:
    """A value that is sent to a worker when that first needs it, and stays while this lives.

    A small one goes with each task, which saves a scatter, unless tasks must share one object.
    """

    def __init__(self, connection: Connection, value: object, shared: bool = False) -> None:
        self._connection = connection
        self._payload = Payload(value, travels=not connection.settings.is_embedded)
        self.is_inline = self._payload.nbytes <= (0 if shared else MOST_INLINE_BYTES)
        self._copies: dict[Worker, Future[distributed.Future]] = {}
        self._sending = threading.Lock()

    def to(self, worker: Worker) -> Argument:
        if self.is_inline:
            return _inline(self._payload)
        with self._sending:
            for gone in [each for each in self._copies if each.lost]:
                del self._copies[gone]
            copy = self._copies.get(worker)
            if copy is None or (copy.done() and not _is_held(copy)):
                copy = self._copies[worker] = self._connection.scatter(self._payload, worker)
            return copy

    def release(self) -> None:
        self._copies = {}  # Dask frees a value along with its last future


def _is_held(sent: Future[distributed.Future]) -> bool:
    return not sent.cancelled() and not sent.exception() and sent.result().status == "finished"


class Graph:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token = uuid.uuid4().hex
        self._steps: dict[Any, tuple[Worker, list[Argument] | Argument]] = {}
        self._functions: list[Delivery] = []

    def add(
        self, name: str, worker: Worker, function: Callable[..., Any], *arguments: Argument
    ) -> TaskRef:
        self._functions.append(Delivery(self._connection, function))
        return self._pin(name, worker, [self._functions[-1].to(worker), *arguments])

    def relay(self, worker: Worker, value: Argument) -> TaskRef:
        """Give a worker's copy of a value a new key, so that others fetch it from that worker."""
        return self._pin("relay", worker, value)

    def _pin(self, name: str, worker: Worker, step: list[Argument] | Argument) -> TaskRef:
        key = (f"hotdist-{name}-{self._token}", len(self._steps))
        self._steps[key] = worker, step
        return TaskRef(key)

    def compute(
        self, wanted: Sequence[TaskRef], when_slow: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """Return the values, or raise what a task raised. Now and then, call `when_slow`."""
        connection, client = self._connection, self._connection.client
        workers = {worker for worker, _ in self._steps.values()}
        homes = {key: [worker.address] for key, (worker, _) in self._steps.items()}

        def arrived(part: Argument) -> Task | TaskRef:
            is_sent = isinstance(part, Future)
            return TaskRef(connection.result(part, workers).key) if is_sent else part  # type: ignore

        tasks = {
            key: Task(key, operator.call, _inline(apply), *map(arrived, step))
            if isinstance(step, list)
            else Task(key, operator.getitem, List(arrived(step)), 0)
            for key, (_, step) in self._steps.items()
        }
        layer = MaterializedLayer(tasks, annotations={"workers": homes.get})
        graph = HighLevelGraph({self._token: layer}, {self._token: set()})

        async def run() -> list[Payload]:
            futures = client.get(graph, [each.key for each in wanted], sync=False)
            fetches = [asyncio.ensure_future(fetch(client, x, *homes[x.key])) for x in futures]
            try:
                return await asyncio.gather(*fetches)
            finally:
                for future, fetching in zip(futures, fetches, strict=True):
                    fetching.cancel()
                    future.release()

        running = connection.begin(run)
        try:
            while not connection.is_done(running, workers, connection.settings.silence_seconds / 4):
                when_slow()
        finally:
            running.cancel()
        return [self._open(payload) for payload in running.result()]

    def _open(self, payload: Payload) -> Any:
        value = payload.open()
        failed = isinstance(value, Failure)
        if self._connection.settings.scheduler is not None:
            if failed and value.missing_file and os.path.exists(value.missing_file):
                raise _not_shared(f"The workers cannot see {value.missing_file}")
            if payload.written_file and not _is_visible(payload.written_file):
                raise _not_shared(f"A worker wrote {payload.written_file} on a disk of its own")
            if failed and isinstance(value.error, StorageError):
                # Its drivers, credentials and mounts may differ from this machine's.
                raise StorageError(f"On a worker: {value.error}")
        if failed:
            raise value.error
        return value


def measure(connection: Connection, workers: Sequence[Worker]) -> list[WorkerResources]:
    graph, hosts = Graph(connection), Counter(each.host for each in connection.monitor.workers)
    measuring = [
        partial(WorkerResources.measure, each.threads, each.memory_limit, hosts[each.host] or 1)
        for each in workers
    ]
    return graph.compute(list(map(partial(graph.add, "measure"), workers, measuring)))


def _is_visible(path: str) -> bool:
    """Look in the folder too, since a network file system may remember that a name was missing."""
    folder, name = os.path.split(path)
    return os.path.exists(path) or (os.path.isdir(folder) and name in os.listdir(folder))


def _not_shared(finding: str) -> ClusterError:
    return ClusterError(
        f"{finding}: this machine does not share that folder with them. Use a folder that every "
        "machine mounts at the same path, or object storage such as s3://bucket/name."
    )
