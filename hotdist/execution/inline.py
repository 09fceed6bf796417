"""A runner with no cluster at all."""

import operator
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from hotdist.execution.protocols import Block, BlockCount, Blocks, Pool, Result, ShardSource
from hotdist.execution.resources import WorkerResources, usable_cores


@dataclass
class InlineBlocks:
    blocks: list[Block]

    def run(self, job: Callable[..., Result], states: Mapping[int, object]) -> Result:
        return reduce(operator.add, (job(block, states) for block in self.blocks))


class InlineRunner:
    """Runs everything in the calling process: for rows that are in its memory, or inside a task."""

    def __init__(self, threads: int | None = None) -> None:
        self.slots = threads or usable_cores()

    @property
    def workers(self) -> list[WorkerResources]:
        return [WorkerResources.measure(self.slots)]

    def map(
        self, task: Callable[..., Result], items: Sequence[object], *shared: object
    ) -> Generator[Result, None, None]:
        return (task(item, *shared) for item in items)

    @contextmanager
    def pool(self, *shared: object, threads: int | None = None) -> Iterator[Pool]:
        executor = ThreadPoolExecutor(min(threads or self.slots, self.slots), "hotdist")
        try:
            yield Pool(lambda task, item: executor.submit(task, item, *shared))
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def place(
        self, source: ShardSource, working_bytes: int, blocks: BlockCount = None
    ) -> Iterator[Blocks]:
        shards = range(len(source.shard_bytes))
        count = min(blocks, len(shards)) if isinstance(blocks, int) else 1
        shares = ({shard: source.load(shard) for shard in shards[i::count]} for i in range(count))
        yield InlineBlocks(
            [Block(i, count, self.slots, source, share) for i, share in enumerate(shares)]
        )
