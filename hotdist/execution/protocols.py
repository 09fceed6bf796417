"""What the library asks of a cluster, and the objects that every runner hands out."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from hotdist.execution.resources import WorkerResources

Result = TypeVar("Result")
# A number of blocks; or what chooses it for given workers; or None, for one on each worker.
BlockCount = int | Callable[[Sequence[WorkerResources]], int] | None

CHECK_SECONDS = 0.1  # waits are cut into steps, since a bare one is deaf to some signals


def result_of(future: Future[Result], meanwhile: Callable[[], None] = lambda: None) -> Result:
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


class Cached(Generic[Result]):
    """A value that each worker makes once, for all its tasks. Only the recipe travels."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self._make = make
        self._making = threading.Lock()
        self.value: Result | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Cached, (self._make,)

    def get(self) -> Result:
        with self._making:
            if self.value is None:
                self.value = self._make()
            return self.value


class ShardSource(Protocol):
    """A picklable recipe for shards, so that any worker can load any of them again."""

    @property
    def shard_bytes(self) -> Sequence[int]:
        """About how much memory each shard takes once loaded."""

    @property
    def loading_bytes(self) -> int:
        """The most memory that loading one shard takes, with the shard itself."""

    def load(self, shard: int) -> object: ...


@dataclass
class Block:
    """One worker's share of the shards. Those that do not fit its memory are streamed."""

    index: int
    count: int
    threads: int
    source: ShardSource
    resident: dict[int, Any]
    streamed: Sequence[int] = ()

    def batches(self) -> Iterator[dict[int, Any]]:
        """Yield the resident shards together, then each streamed one alone, by shard number."""
        if self.resident:
            yield self.resident
        for shard in self.streamed:
            yield {shard: self.source.load(shard)}


class Blocks(Protocol):
    """Loaded shards. Workers hold nothing that cannot be replaced, so a round can be run again."""

    def run(self, job: Callable[..., Result], states: Mapping[int, object]) -> Result:
        """Sum `job(block, states)` over blocks that together hold every shard once.

        `job` is pure and carries the weights. `+` must leave both sides as they were, since a task
        may run twice. `states` has an entry for some or all shards; a block gets only its own.

        Two attributes are optional, and spare traffic. A job's `constants` are parts of it that
        never change: while they are the very same objects, they travel once a worker. A sum's
        `multipliers` are states by shard: one that is handed back as it is does not travel again.
        """


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    @property
    def workers(self) -> list[WorkerResources]:
        """Measure each usable worker."""

    def map(
        self, task: Callable[..., Result], items: Sequence[object], *shared: object
    ) -> Generator[Result, None, None]:
        """Yield `task(item, *shared)` for each item, in order, a bounded number ahead.

        `shared` travels once a worker. A task may run twice, even late, so what it writes must
        be the same each time.
        """

    def pool(self, *shared: object, threads: int | None = None) -> AbstractContextManager[Pool]:
        """Take tasks one by one, as `map` would, and run at most `threads` on each worker.

        All tasks on a worker get the very same `shared` objects: see `Cached`.
        """

    def place(
        self, source: ShardSource, working_bytes: int, blocks: BlockCount = None
    ) -> AbstractContextManager[Blocks]:
        """Load the shards, leaving each worker `working_bytes` for a round, or refuse.

        Fewer `blocks` than workers use only the workers with most threads.
        """
