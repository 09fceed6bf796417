"""Tasks that are submitted as earlier ones finish, and what they keep on a worker."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

CHECK_SECONDS = 0.1  # waits are cut into steps, since a bare one is deaf to some signals


def result_of(future: Future[Value], meanwhile: Callable[[], None] = lambda: None) -> Value:
    """Wait for a result, and call `meanwhile` after each step of the wait."""
    while not wait([future], CHECK_SECONDS).done:
        meanwhile()
    return future.result()


class Pool:
    """Tasks start in the order of their submission, as threads come free."""

    def __init__(self, start: Callable[[Callable[..., Any], Any], Future[Any]]) -> None:
        self._start = start
        self._finished: queue.SimpleQueue[tuple[Any, Future[Any]]] = queue.SimpleQueue()
        self.pending = 0

    def submit(self, task: Callable[..., object], item: object) -> None:
        """Run `task(item, *shared)`."""
        self._start(task, item).add_done_callback(lambda done: self._finished.put((item, done)))
        self.pending += 1

    def completed(self) -> Iterator[tuple[Any, Any]]:
        """Yield each item with its result, until none is pending. More may be added meanwhile."""
        while self.pending:
            try:
                item, done = self._finished.get(timeout=CHECK_SECONDS)
            except queue.Empty:
                continue
            self.pending -= 1
            yield item, done.result()


class Cached(Generic[Value]):
    """A value that each worker makes once, for all its tasks. Only the recipe travels."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._making = threading.Lock()
        self.value: Value | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Cached, (self._make,)

    def get(self) -> Value:
        with self._making:
            if self.value is None:
                self.value = self._make()
            return self.value
