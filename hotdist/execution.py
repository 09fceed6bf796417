"""What the library asks of a cluster, and the same in one process with no cluster at all."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import psutil


class Summable(Protocol):
    def __add__(self, other: Self, /) -> Self:
        """Return the sum, and leave both sides as they were: a task may run twice."""


Result = TypeVar("Result")
Partial = TypeVar("Partial", bound=Summable)


class ShardSource(Protocol):
    """A picklable recipe for shards, so that any worker can load any of them again."""

    @property
    def shard_bytes(self) -> Sequence[int]:
        """About how much memory each shard takes once loaded."""

    @property
    def loading_bytes(self) -> int:
        """The most memory that loading one shard takes, with the shard itself."""

    def load(self, shard: int) -> Any: ...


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
    """Loaded shards. Workers hold nothing else between rounds, so a round can be run again."""

    def run(
        self, job: Callable[[Block, Mapping[int, Any]], Partial], states: Mapping[int, Any]
    ) -> Partial:
        """Sum `job(block, states)` over blocks that together hold every shard exactly once.

        `job` is pure and carries the weights. `states` has an entry for some or all shards; a
        block needs only the entries of its own.
        """


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def map(
        self, task: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> Iterator[Result]:
        """Yield `task(item, *shared)` for each item, in order, a bounded number ahead.

        `shared` travels once a worker. A task may run twice, even late, so what it writes must
        be the same each time.
        """

    def place(
        self, source: ShardSource, working_bytes: int, blocks: int | None = None
    ) -> AbstractContextManager[Blocks]:
        """Load the shards, leaving each worker `working_bytes` for a round, or refuse."""


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def sum_over_blocks(
    job: Callable[[Block, Mapping[int, Any]], Partial],
    blocks: Sequence[Block],
    states: Mapping[int, Any],
) -> Partial:
    """Run one worker's blocks in turn, and reduce their results before any of them travels."""
    total = job(blocks[0], states)
    for block in blocks[1:]:
        total = total + job(block, states)
    return total


@dataclass
class InlineBlocks:
    blocks: list[Block]

    def run(
        self, job: Callable[[Block, Mapping[int, Any]], Partial], states: Mapping[int, Any]
    ) -> Partial:
        return sum_over_blocks(job, self.blocks, states)


class InlineRunner:
    """Runs everything in the calling process, for data that is already in its memory."""

    slots = 1

    def map(
        self, task: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> Iterator[Result]:
        return (task(item, *shared) for item in items)

    @contextmanager
    def place(
        self, source: ShardSource, working_bytes: int, blocks: int | None = None
    ) -> Iterator[Blocks]:
        shards = range(len(source.shard_bytes))
        count = min(blocks or 1, len(shards))
        shares = ({shard: source.load(shard) for shard in shards[i::count]} for i in range(count))
        yield InlineBlocks(
            [Block(i, count, usable_cores(), source, share) for i, share in enumerate(shares)]
        )
