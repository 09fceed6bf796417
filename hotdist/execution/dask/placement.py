"""Shards loaded on workers, and the rounds that run on them.

The remedy for every fault is the same: share out the shards again, load those that moved, and run
the same round once more. In a round the job spreads down a binomial tree and the sums come back up
it, so the coordinator sends one job and gets one sum, whatever the number of workers.

A job's constants, and the multipliers that a worker returned last, do not travel to it again.
"""

import logging
import operator
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Self

from hotdist.errors import ClusterError, InputError
from hotdist.execution.dask.connection import Connection, Fault, retry
from hotdist.execution.dask.graph import Argument, Delivery, Graph, measure
from hotdist.execution.dask.internals import find_unreached
from hotdist.execution.dask.monitor import Worker
from hotdist.execution.dask.payload import Template
from hotdist.execution.dask.plan import Capacity, Share, share_out
from hotdist.execution.inline import InlineBlocks
from hotdist.execution.protocols import Block, BlockCount, Partial, ShardSource
from hotdist.execution.resources import WorkerResources, describe_bytes

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 10


@dataclass
class _Holding:
    """What a worker keeps between rounds. Only `source` travels: the rest can be loaded again."""

    source: ShardSource
    shards: dict[int, Any] = field(default_factory=dict)
    multipliers: dict[tuple[str, int], object] = field(default_factory=dict)  # by round and shard


@dataclass(frozen=True)
class _States:
    """What a round starts from on one worker."""

    round: str
    sent: Mapping[int, object]
    kept: Sequence[tuple[str, int]]  # among the holding's multipliers


@dataclass(frozen=True)
class Assignment:
    """A worker's part in the rounds. Its methods are the worker's tasks."""

    share: Share
    first_block: int
    n_blocks: int
    threads: int
    loaders: int  # as many as there is memory for

    def load(self, first: int, step: int, holding: _Holding) -> None:
        for shard in set(holding.shards) - self.share.resident:
            holding.shards.pop(shard, None)
        for shard in sorted(self.share.resident)[first::step]:
            if shard not in holding.shards:
                holding.shards[shard] = holding.source.load(shard)

    def run(self, states: _States, holding: _Holding, job: Any, *constants: Any) -> Any:
        kept = holding.multipliers
        if not all(key in kept for key in states.kept):
            raise Fault("a worker no longer had its multipliers")
        own = {**states.sent, **{key[1]: kept[key] for key in states.kept}}
        self.load(0, 1, holding)  # after a restart, or if Dask has spilled them
        blocks, held = [], dict(holding.shards)
        for index, shards in enumerate(self.share.blocks, self.first_block):
            resident = {shard: held[shard] for shard in shards if shard in held}
            streamed = [shard for shard in shards if shard not in held]
            blocks.append(
                Block(index, self.n_blocks, self.threads, holding.source, resident, streamed)
            )
        total = InlineBlocks(blocks).run(job.fill(*constants) if constants else job, own)
        if found := getattr(total, "multipliers", None):
            holding.multipliers = {(states.round, shard): x for shard, x in found.items()}
        return total


class Placement:
    """Implements `hotdist.execution.Blocks`, inside its `with` block."""

    def __init__(
        self, connection: Connection, source: ShardSource, working_bytes: int, blocks: BlockCount
    ) -> None:
        self._connection, self._blocks = connection, blocks
        self._sizes = [int(size) for size in source.shard_bytes]
        if not self._sizes:
            raise InputError("There are no rows to work on.")
        self._loading_bytes = max(1, source.loading_bytes)
        self._round_bytes = working_bytes + self._loading_bytes
        self._embedded_holding = _Holding(source)
        self._holding = Delivery(connection, self._embedded_holding, shared=True)
        self._resources: dict[Worker, WorkerResources] = {}  # before it held any shard
        self._assignments: dict[Worker, Assignment] = {}
        self._planned_for: list[Worker] = []
        self._planning = threading.Lock()
        self._streamed = 0
        self._constants: tuple[Sequence[object], list[Delivery]] = (), []
        self._returned: dict[tuple[Worker, int], tuple[str, object]] = {}  # round and multipliers
        self._through_peers, self._released = True, False

    def __enter__(self) -> Self:
        try:
            retry("loading the shards", MOST_ATTEMPTS, self._settle)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._released = True
        self._holding.release()
        self._constants, self._returned = ((), []), {}
        self._embedded_holding.shards.clear()
        self._embedded_holding.multipliers = {}

    def run(self, job: Callable[..., Partial], states: Mapping[int, object]) -> Partial:
        constants = () if self._connection.settings.is_embedded else getattr(job, "constants", ())
        known, sent = self._constants if constants else ((), [])
        if list(map(id, known)) != list(map(id, constants)):
            sent = [Delivery(self._connection, constants, shared=True)]
            self._constants = constants, sent
        delivery = Delivery(self._connection, Template(job, constants) if constants else job)
        return retry("a round", MOST_ATTEMPTS, lambda: self._run(delivery, sent, states))

    def _run(self, job: Delivery, constants: list[Delivery], states: Mapping[int, object]) -> Any:
        assignments, graph, name = self._settle(), Graph(self._connection), uuid.uuid4().hex
        # Should this attempt fail, the next sends every state: some workers will have moved on.
        returned, self._returned = self._returned, {}
        workers = list(assignments)
        # Between two workers, the tree would only add a hop.
        direct = len(workers) <= 2 and self._connection.client.direct_to_workers
        in_tree = self._through_peers and not direct
        jobs: list[Argument] = []
        sums = []
        for index, (worker, assignment) in enumerate(assignments.items()):
            if index == 0 or job.is_inline or not in_tree:
                jobs.append(job.to(worker))
            elif index % 2 or index + 1 == len(workers):  # it has no children
                jobs.append(jobs[_parent(index)])
            else:
                jobs.append(graph.relay(worker, jobs[_parent(index)]))
            sent, kept = {}, []
            for shard in filter(states.__contains__, assignment.share.shards):
                when, multipliers = returned.get((worker, shard), ("", None))
                if when and multipliers is states[shard]:
                    kept.append((when, shard))
                else:
                    sent[shard] = states[shard]
            play = partial(assignment.run, _States(name, sent, kept))
            given = self._holding.to(worker), jobs[index], *(x.to(worker) for x in constants)
            sums.append(graph.add("round", worker, play, *given))
        if in_tree:
            for child in sorted(range(1, len(workers)), key=lambda child: child & -child):
                at = _parent(child)
                sums[at] = graph.add("sum", workers[at], operator.add, sums[at], sums[child])
            [total] = graph.compute(sums[:1], when_slow=lambda: self._test_links(workers))
        else:
            total = reduce(operator.add, graph.compute(sums))
        homes = {shard: worker for worker, x in assignments.items() for shard in x.share.shards}
        found = getattr(total, "multipliers", {}).items()
        self._returned = {(homes[shard], shard): (name, x) for shard, x in found} or returned
        return total

    def _test_links(self, workers: Sequence[Worker]) -> None:
        connection, addresses = self._connection, [worker.address for worker in workers]
        neighbours: dict[str, list[str]] = {address: [] for address in addresses}
        for index, child in enumerate(addresses[1:], 1):
            neighbours[child].append(addresses[_parent(index)])
            neighbours[addresses[_parent(index)]].append(child)
        # Two seconds more than a silent worker gets, so that it is not taken for a cut link.
        seconds = connection.settings.silence_seconds + 2
        test = partial(
            connection.client.run, find_unreached, neighbours, seconds, workers=addresses
        )
        for address, unreached in connection.result(connection.begin(test), workers).items():
            if unreached:
                fault = Fault(f"worker {address} cannot reach worker {unreached}")
                logger.warning("Rounds now go through the coordinator, since %s.", fault)
                self._through_peers = False
                raise fault

    def _settle(self) -> dict[Worker, Assignment]:
        """Return assignments that hold every shard, for the workers that there are now."""
        if self._released:
            raise ClusterError("These shards are no longer loaded.")
        with self._planning:
            workers = self._connection.monitor.wait_for_workers()
            if workers != self._planned_for:
                self._assignments = self._assign(self._able(workers))
                graph = Graph(self._connection)
                loads = [
                    graph.add(
                        "load", worker, partial(x.load, i, x.loaders), self._holding.to(worker)
                    )
                    for worker, x in self._assignments.items()
                    for i in range(x.loaders)
                ]
                graph.compute(loads)
                self._planned_for = workers
            return {worker: x for worker, x in self._assignments.items() if x.share.blocks}

    def _able(self, workers: list[Worker]) -> dict[Worker, WorkerResources]:
        if new := [worker for worker in workers if worker not in self._resources]:
            self._resources |= zip(new, measure(self._connection, new), strict=True)
        known = {worker: self._resources[worker] for worker in workers}
        if able := {worker: x for worker, x in known.items() if x.free >= self._round_bytes}:
            return able
        best = max(known.values(), key=lambda each: each.free)
        raise ClusterError(
            f"A round needs {describe_bytes(self._round_bytes)} of memory on each worker, for "
            f"the weights and one shard, but the roomiest has {describe_bytes(best.free)} free "
            f"of {describe_bytes(best.limit)}. Use workers with more memory, fewer features, "
            "or more and smaller shards."
        )

    def _assign(self, able: dict[Worker, WorkerResources]) -> dict[Worker, Assignment]:
        held = {worker: each.share.shards for worker, each in self._assignments.items()}
        capacities = [
            Capacity(each.threads, max(0, each.room - self._round_bytes), held.get(worker, ()))
            for worker, each in able.items()
        ]
        blocks = self._blocks(list(able.values())) if callable(self._blocks) else self._blocks
        shares = share_out(self._sizes, capacities, blocks)
        streamed = len(self._sizes) - sum(len(share.resident) for share in shares)
        if streamed and streamed != self._streamed:
            logger.warning(
                "%d of %d shards (%s in all) do not fit in the workers' memory, and are read "
                "again in every round.",
                *(streamed, len(self._sizes), describe_bytes(sum(self._sizes))),
            )
        self._streamed = streamed
        assignments, first, count = {}, 0, sum(len(share.blocks) for share in shares)
        for (worker, each), share in zip(able.items(), shares, strict=True):
            spare = each.free - self._round_bytes - sum(self._sizes[i] for i in share.resident)
            loaders = min(each.threads, 1 + spare // self._loading_bytes)
            assignments[worker] = Assignment(share, first, count, each.threads, loaders)
            first += len(share.blocks)
        return assignments


def _parent(index: int) -> int:
    return index & (index - 1)
