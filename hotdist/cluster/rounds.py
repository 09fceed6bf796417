"""One round as a Dask graph: the job spreads down a binomial tree, and the sums come back up it.

The job leaves the coordinator once and one sum returns, whatever the number of workers. No worker
sends or receives more than log2(workers) of either.
"""

import asyncio
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import Future, Worker

from hotdist.cluster.link import Fault, Link
from hotdist.cluster.memory import Memory
from hotdist.cluster.parcel import LoadedShard, Parcel
from hotdist.cluster.roster import Member
from hotdist.execution import Block, ShardSource, sum_over_blocks

Argument = TaskRef | bytes


@dataclass
class ShardHost:
    """What a worker does for a placement. A task names the method, and then its arguments."""

    source: ShardSource

    def __call__(self, method: str, *arguments: Any) -> Any:
        return getattr(self, method)(*arguments)

    def measure(self, limit: int, workers_on_host: int) -> Memory:
        return Memory.measure(limit, workers_on_host)

    def load(self, shard: int) -> LoadedShard:
        return LoadedShard(self.source.load(shard))

    def run(
        self,
        job: Callable[[Block, Mapping[int, Any]], Any],
        states: Mapping[int, Any],
        layout: tuple[Any, ...],
        *loaded: Any,
    ) -> Any:
        first, count, threads, shares, resident = layout
        rows = {shard: x for shard, x in zip(resident, loaded, strict=True) if x is not None}
        blocks = [
            Block(
                first + offset,
                count,
                threads,
                self.source,
                {shard: rows[shard] for shard in shards if shard in rows},
                [shard for shard in shards if shard not in rows],
            )
            for offset, shards in enumerate(shares)
        ]
        return sum_over_blocks(job, blocks, states)


@dataclass
class Post:
    """A worker, ready for rounds."""

    member: Member
    host: Future
    blocks: list[list[int]]
    loaded: dict[int, Future]


class PeersApart(Fault):
    """Two workers that both reach the scheduler cannot reach each other."""


def _parent(index: int) -> int:
    return index & (index - 1)


class _Graph:
    def __init__(self) -> None:
        self._token = uuid.uuid4().hex
        self._tasks: dict[Any, Task] = {}
        self._workers: dict[Any, list[str]] = {}

    def add(self, name: str, post: Post, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"hotdist-{name}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, function, *arguments)
        self._workers[key] = [post.member.address]
        return TaskRef(key)

    def submit(self, link: Link, wanted: Sequence[TaskRef]) -> list[Future]:
        layer = MaterializedLayer(self._tasks, annotations={"workers": self._workers.get})
        graph = HighLevelGraph({self._token: layer}, {self._token: set()})
        return list(link.client.get(graph, [each.key for each in wanted], sync=False))


async def run_round(
    link: Link, posts: Sequence[Post], job: Parcel, states: Mapping[int, Any], through_peers: bool
) -> list[Parcel]:
    """Return the one sum, or each worker's own if the workers cannot reach each other."""
    own_states = [
        link.pack({i: states[i] for block in post.blocks for i in block if i in states})
        for post in posts
    ]
    with ExitStack() as held:

        async def send(parcel: Parcel, post: Post) -> Argument:
            if inline := parcel.inline():
                return inline
            future = await link.send(parcel, post.member)
            held.callback(future.release)
            return TaskRef(future.key)

        async with asyncio.TaskGroup() as group:
            entries = posts[:1] if through_peers else posts
            sent_jobs = [group.create_task(send(job, post)) for post in entries]
            sent_states = [group.create_task(each) for each in map(send, own_states, posts)]
        graph = _Graph()
        jobs = _spread(graph, posts, [each.result() for each in sent_jobs])
        sums = _add_blocks(graph, posts, jobs, [each.result() for each in sent_states])
        if through_peers:
            sums = [_add_up(graph, posts, sums)]
        futures = graph.submit(link, sums)
        for future in futures:
            held.callback(future.release)
        if len(futures) < len(posts):
            return [await _unless_apart(link, posts, futures[0])]
        return [await link.fetch(future) for future in futures]


def _spread(graph: _Graph, posts: Sequence[Post], jobs: list[Argument]) -> list[Argument]:
    """Give each worker that has no job yet its parent's, under a new key if it has children."""
    for index in range(len(jobs), len(posts)):
        job = jobs[_parent(index)]
        if isinstance(job, TaskRef) and index % 2 == 0 and index + 1 < len(posts):
            job = graph.add("relay", posts[index], operator.methodcaller("relay"), job)
        jobs.append(job)
    return jobs


def _add_blocks(
    graph: _Graph, posts: Sequence[Post], jobs: list[Argument], states: list[Argument]
) -> list[TaskRef]:
    sums, first, count = [], 0, sum(len(post.blocks) for post in posts)
    for post, job, own in zip(posts, jobs, states, strict=True):
        layout = (first, count, post.member.threads, post.blocks, list(post.loaded))
        loaded = [TaskRef(future.key) for future in post.loaded.values()]
        host = TaskRef(post.host.key)
        sums.append(graph.add("round", post, operator.call, host, "run", job, own, layout, *loaded))
        first += len(post.blocks)
    return sums


def _add_up(graph: _Graph, posts: Sequence[Post], sums: list[TaskRef]) -> TaskRef:
    step = 1
    while step < len(posts):
        for i in range(0, len(posts) - step, 2 * step):
            sums[i] = graph.add("sum", posts[i], operator.add, sums[i], sums[i + step])
        step *= 2
    return sums[0]


async def _unless_apart(link: Link, posts: Sequence[Post], total: Future) -> Parcel:
    """Wait for the sum, and test the tree's links if it is slow: Dask retries a fetch for ever."""
    addresses = [post.member.address for post in posts]
    neighbours: dict[str, list[str]] = {address: [] for address in addresses}
    for index, child in enumerate(addresses[1:], 1):
        neighbours[child].append(addresses[_parent(index)])
        neighbours[addresses[_parent(index)]].append(child)

    async def until_apart() -> None:
        patience = link.settings.silence_seconds
        while True:
            await asyncio.sleep(patience / 4)
            # Two seconds more than a silent worker gets, so that it is not taken for a cut link.
            answers = await link.client.run(
                _reach_neighbours, neighbours, patience + 2, workers=addresses
            )
            for address, unreached in answers.items():
                if unreached:
                    raise PeersApart(f"worker {address} cannot reach worker {unreached}")

    waiting, testing = asyncio.create_task(link.fetch(total)), asyncio.create_task(until_apart())
    try:
        await asyncio.wait([waiting, testing], return_when=asyncio.FIRST_COMPLETED)
        if not waiting.done():
            testing.result()
        return waiting.result()
    finally:
        waiting.cancel()
        testing.cancel()


async def _reach_neighbours(
    neighbours: dict[str, list[str]], patience: float, dask_worker: Worker
) -> str | None:
    for address in neighbours[dask_worker.address]:
        try:
            await asyncio.wait_for(dask_worker.rpc(address).identity(), patience)
        except OSError:
            return address
    return None
