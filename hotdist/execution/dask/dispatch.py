"""Give each task to a worker that has a free thread, and try it again if that worker is lost.

Left to itself, Dask would go on giving tasks to a frozen worker, and would start more of them on
a worker than its memory allows.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from hotdist.execution.dask.connection import Connection, Delivery, Graph, retry
from hotdist.execution.dask.monitor import Worker
from hotdist.execution.protocols import CHECK_SECONDS, Result, result_of
from hotdist.execution.resources import tasks_at_once

AHEAD_PER_THREAD = 2
MOST_ATTEMPTS = 5
MOST_PENDING = 8192  # each waits in a thread of the coordinator
# Running tasks cannot be stopped, and their caller may be about to remove what they write.
DRAIN_AFTER_ERROR_SECONDS = 30.0
DRAIN_AFTER_INTERRUPT_SECONDS = 1.0


class Dispatcher:
    """Runs tasks that all get the same `shared` arguments, inside its `with` block."""

    def __init__(
        self, connection: Connection, shared: Sequence[object], threads: int | None = None
    ) -> None:
        self._connection, self._most_threads = connection, threads
        self._shared = Delivery(connection, shared, shared=True)
        self._in_turn = ThreadPoolExecutor(1, "hotdist-turn")  # so that tasks start in order
        self._waiting = ThreadPoolExecutor(MOST_PENDING, "hotdist-task")
        self._running: Counter[Worker] = Counter()
        self._freed = threading.Condition()
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._stopped = True
        failed = isinstance(error, Exception)
        try:
            with self._freed:
                seconds = DRAIN_AFTER_ERROR_SECONDS if failed else DRAIN_AFTER_INTERRUPT_SECONDS
                self._freed.wait_for(lambda: not self._running.total(), seconds)
        finally:
            self._in_turn.shutdown(wait=False)
            self._waiting.shutdown(wait=False)
            self._shared.release()

    def start(self, task: Callable[..., Result], item: object, name: str = "") -> Future[Result]:
        """Begin `task(item, *shared)`. An error calls it by `name`."""
        call = partial(_call, item, task)
        turns = [self._in_turn.submit(self._take_thread)]

        def attempt() -> Result:
            # Only the first attempt waits for its turn.
            worker = turns.pop().result() if turns else self._take_thread()
            try:
                graph = Graph(self._connection)
                return graph.compute([graph.add("task", worker, call, self._shared.to(worker))])[0]
            finally:
                with self._freed:
                    self._running[worker] -= 1
                    self._freed.notify_all()

        return self._waiting.submit(retry, name or _name_of(task), MOST_ATTEMPTS, attempt)

    def _take_thread(self) -> Worker:
        """Wait for a free thread on the least busy worker, and count it as taken."""

        def load(worker: Worker) -> float:
            threads = min(worker.threads, self._most_threads or worker.threads)
            return self._running[worker] / tasks_at_once(threads, worker.memory_limit)

        while not self._stopped:
            workers = self._connection.monitor.wait_for_workers()
            with self._freed:
                worker = min(workers, key=load)
                if load(worker) < 1 and not self._stopped:
                    self._running[worker] += 1
                    return worker
                self._freed.wait(CHECK_SECONDS)
        raise CancelledError


def map_in_order(
    connection: Connection,
    task: Callable[..., Result],
    items: Sequence[object],
    shared: Sequence[object],
) -> Generator[Result, None, None]:
    """Implement `Runner.map`. The task is shared too, since it may be a large closure."""
    ahead: deque[Future[Result]] = deque()
    with Dispatcher(connection, (task, shared)) as dispatcher:
        for number, item in enumerate(items, 1):
            name = f"{_name_of(task)} (part {number} of {len(items)})"
            ahead.append(dispatcher.start(_call, item, name))
            threads = sum(worker.threads for worker in connection.monitor.wait_for_workers())
            while len(ahead) >= AHEAD_PER_THREAD * threads:
                yield result_of(ahead.popleft())
        while ahead:
            yield result_of(ahead.popleft())


def _name_of(task: object) -> str:
    return getattr(task, "__name__", type(task).__name__)


def _call(item: object, task: Callable[..., Result], shared: Sequence[Any]) -> Result:
    return task(item, *shared)
