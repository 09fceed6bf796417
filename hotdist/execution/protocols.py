"""What the library asks of a cluster."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from hotdist.execution.pool import Pool
from hotdist.execution.resources import WorkerResources


class Summable(Protocol):
    def __add__(self, other: Self, /) -> Self:
        """Return the sum, and leave both sides as they were: a task may run twice."""


Result = TypeVar("Result")
Partial = TypeVar("Partial", bound=Summable)
# A number of blocks; or what chooses it for given workers; or None, for one on each worker.
BlockCount = int | Callable[[Sequence[WorkerResources]], int] | None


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

    def run(self, job: Callable[..., Partial], states: Mapping[int, object]) -> Partial:
        """Sum `job(block, states)` over blocks that together hold every shard once.

        `job` is pure and carries the weights. `states` has an entry for some or all shards; a
        block gets only the entries of its own.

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
