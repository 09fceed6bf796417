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
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Self

from dask.task_spec import Task, TaskRef

from hotdist.errors import ClusterError, InputError
from hotdist.execution.dask.connection import (
    Argument,
    Connection,
    CutLink,
    Delivery,
    Fault,
    Graph,
    measure,
    retry,
)
from hotdist.execution.dask.monitor import Worker
from hotdist.execution.dask.payload import Template
from hotdist.execution.inline import InlineBlocks
from hotdist.execution.protocols import Block, BlockCount, Result, ShardSource
from hotdist.execution.resources import WorkerResources, describe_bytes

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 10
TOLERATED_EXCESS = 1.05  # a move costs a load, so a worker this near its fair share keeps all


@dataclass(frozen=True, eq=False)
class Capacity:
    threads: int
    room: int  # bytes for resident shards
    held: Collection[int] = ()  # shards that it has now


@dataclass
class Share:
    blocks: list[list[int]]
    resident: set[int]

    @property
    def shards(self) -> list[int]:
        return [shard for block in self.blocks for shard in block]


def share_out(
    shard_bytes: Sequence[int], workers: Sequence[Capacity], blocks: int | None
) -> list[Share]:
    """Share shards evenly by bytes and threads, and move as few as will do.

    Some workers may get nothing, but no block is empty.
    """
    sizes = [max(1, size) for size in shard_bytes]
    by_merit = sorted(workers, key=lambda worker: (-worker.threads, not worker.held))
    chosen = by_merit[: min(blocks or len(sizes), len(sizes))]
    # Where memory can hold all shards, that comes before balance.
    fits = sum(sizes) <= sum(worker.room for worker in chosen)
    room = {worker: worker.room if fits else sum(sizes) for worker in chosen}
    # Each worker keeps what it holds, up to its fair share.
    fair = TOLERATED_EXCESS * sum(sizes) / sum(worker.threads for worker in chosen)
    piles = {x: _within(x.held, sizes, min(room[x], fair * x.threads)) for x in chosen}
    loads = {worker: sum(sizes[shard] for shard in pile) for worker, pile in piles.items()}
    # The rest go, largest first, to the least loaded worker that has room.
    unplaced = set(range(len(sizes))).difference(*piles.values())
    for shard in sorted(unplaced, key=lambda shard: -sizes[shard]):
        after = {worker: loads[worker] + sizes[shard] for worker in chosen}
        taker = min(
            chosen, key=lambda x: (after[x] > room[x], after[x] / x.threads, shard not in x.held)
        )
        piles[taker].append(shard)
        loads[taker] = after[taker]
    # Blocks beyond one for each worker go where the blocks are largest.
    counts = {worker: 1 for worker in chosen if piles[worker]}
    for _ in range(min(blocks or 0, len(sizes)) - len(counts)):
        divisible = (worker for worker in counts if counts[worker] < len(piles[worker]))
        counts[max(divisible, key=lambda worker: loads[worker] / counts[worker])] += 1

    def share_of(worker: Capacity) -> Share:
        pile, count = piles.get(worker, []), counts.get(worker, 0)
        dealt = sorted(pile, key=lambda shard: (-sizes[shard], shard))
        resident = _within(pile, sizes, worker.room)  # those that it holds come first
        return Share([sorted(dealt[i::count]) for i in range(count)], set(resident))

    return [share_of(worker) for worker in workers]


def _within(shards: Collection[int], sizes: Sequence[int], room: float) -> list[int]:
    """Return those of the shards, taken in order, that fit in `room`."""
    kept = []
    for shard in shards:
        if sizes[shard] <= room:
            kept.append(shard)
            room -= sizes[shard]
    return kept


@dataclass(frozen=True)
class _Kept:
    """Stands for a shard's state where that is the multipliers which its worker returned."""

    round: str


@dataclass
class _Holding:
    """What a worker keeps between rounds. Only `source` travels: the rest can be loaded again."""

    source: ShardSource
    shards: dict[int, Any] = field(default_factory=dict)
    multipliers: dict[_Kept, Mapping[int, object]] = field(default_factory=dict)  # of one round

    def recall(self, shard: int, state: object) -> object:
        if not isinstance(state, _Kept):
            return state
        try:
            return self.multipliers[state][shard]
        except KeyError:
            raise Fault("a worker no longer had its multipliers") from None


@dataclass(frozen=True)
class Assignment:
    """A worker's part in the rounds. Its methods are the worker's tasks."""

    share: Share
    first_block: int
    n_blocks: int
    threads: int
    loaders: int  # as many as there is memory for

    def load(self, first: int, step: int, holding: _Holding) -> None:
        """Drop the shards that have moved, and load every `step`th of the resident ones."""
        for shard in set(holding.shards) - self.share.resident:
            holding.shards.pop(shard, None)
        for shard in sorted(self.share.resident)[first::step]:
            if shard not in holding.shards:
                holding.shards[shard] = holding.source.load(shard)

    def run(
        self, name: _Kept, states: dict[int, object], holding: _Holding, job: Any, *constants: Any
    ) -> Any:
        """Sum the job over this worker's blocks, and keep the sum's multipliers under `name`."""
        states = {shard: holding.recall(shard, state) for shard, state in states.items()}
        self.load(0, 1, holding)  # after a restart, or if Dask has spilled them
        blocks, held = [], dict(holding.shards)
        for index, shards in enumerate(self.share.blocks, self.first_block):
            resident = {shard: held[shard] for shard in shards if shard in held}
            streamed = [shard for shard in shards if shard not in held]
            blocks.append(
                Block(index, self.n_blocks, self.threads, holding.source, resident, streamed)
            )
        total = InlineBlocks(blocks).run(job.fill(*constants) if constants else job, states)
        if found := getattr(total, "multipliers", None):
            holding.multipliers = {name: dict(found)}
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
        self._holding = Delivery(connection, _Holding(source), shared=True)
        self._resources: dict[Worker, WorkerResources] = {}  # before it held any shard
        self._assignments: dict[Worker, Assignment] = {}
        self._planned_for: list[Worker] = []
        self._planning = threading.Lock()
        self._constants = Delivery(connection, (), shared=True)
        self._returned: dict[int, tuple[object, _Kept]] = {}  # multipliers that workers also hold
        self._through_peers = True

    def __enter__(self) -> Self:
        try:
            retry("loading the shards", MOST_ATTEMPTS, self._settle)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._holding.release()
        self._constants.release()
        self._returned = {}
        self._holding.value.shards.clear()  # the embedded worker fills this very object
        self._holding.value.multipliers = {}

    def run(self, job: Callable[..., Result], states: Mapping[int, object]) -> Result:
        connection = self._connection
        constants = () if connection.settings.is_embedded else getattr(job, "constants", ())
        if constants:
            sent = self._constants
            if list(map(id, constants)) != list(map(id, sent.value)):
                sent = self._constants = Delivery(connection, constants, shared=True)
            inputs = [Delivery(connection, Template(job, constants)), sent]
        else:
            inputs = [Delivery(connection, job)]
        return retry("a round", MOST_ATTEMPTS, lambda: self._play(states, *inputs))

    def _play(self, states: Mapping[int, object], job: Delivery, *constants: Delivery) -> Any:
        """Make one attempt at a round."""
        assignments = self._settle()
        graph, name = Graph(self._connection), _Kept(uuid.uuid4().hex)
        # Should this attempt fail, the next sends every state: some workers will have moved on.
        returned, self._returned = self._returned, {}
        states = dict(states)
        for shard, (multipliers, kept) in returned.items():
            if states.get(shard) is multipliers:
                states[shard] = kept

        def add_round(worker: Worker, job_copy: Argument) -> TaskRef:
            assignment = assignments[worker]
            own = {shard: states[shard] for shard in assignment.share.shards if shard in states}
            given = [self._holding.to(worker), job_copy, *(each.to(worker) for each in constants)]
            return graph.add("round", worker, partial(assignment.run, name, own), *given)

        workers = list(assignments)
        # Between two workers, the tree would only add a hop.
        is_direct = len(workers) <= 2 and self._connection.client.direct_to_workers
        if self._through_peers and not is_direct:
            sums = [_add_tree(graph, workers, job.to(workers[0]), add_round)]
        else:
            sums = [add_round(worker, job.to(worker)) for worker in workers]
        try:
            total = reduce(operator.add, graph.compute(sums))
        except CutLink as fault:
            logger.warning("Rounds now go through the coordinator, since %s.", fault)
            self._through_peers = False
            raise
        found = getattr(total, "multipliers", {})
        self._returned = {shard: (state, name) for shard, state in found.items()} or returned
        return total

    def _settle(self) -> dict[Worker, Assignment]:
        """Return assignments that hold every shard, for the workers that there are now."""
        with self._planning:
            workers = self._connection.monitor.wait_for_workers()
            if workers != self._planned_for:
                self._assignments = self._assign(self._able(workers))
                self._returned = {}  # shards may have moved away from their multipliers
                graph, loads = Graph(self._connection), []
                for worker, assignment in self._assignments.items():
                    for loader in range(assignment.loaders):
                        load = partial(assignment.load, loader, assignment.loaders)
                        loads.append(graph.add("load", worker, load, self._holding.to(worker)))
                graph.compute(loads)
                self._planned_for = workers
            return {worker: x for worker, x in self._assignments.items() if x.share.blocks}

    def _able(self, workers: list[Worker]) -> dict[Worker, WorkerResources]:
        """Return the workers that have the memory for a round, or refuse if there is none."""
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
        if streamed := len(self._sizes) - sum(len(share.resident) for share in shares):
            logger.warning(
                "%d of %d shards (%s in all) do not fit in the workers' memory, and are read "
                "again in every round.",
                *(streamed, len(self._sizes), describe_bytes(sum(self._sizes))),
            )
        count = sum(len(share.blocks) for share in shares)
        assignments, first = {}, 0
        for (worker, each), share in zip(able.items(), shares, strict=True):
            spare = each.free - self._round_bytes - sum(self._sizes[i] for i in share.resident)
            loaders = min(each.threads, 1 + spare // self._loading_bytes)
            assignments[worker] = Assignment(share, first, count, each.threads, loaders)
            first += len(share.blocks)
        return assignments


def _add_tree(
    graph: Graph,
    workers: list[Worker],
    job: Argument,
    add_round: Callable[[Worker, Argument], TaskRef],
) -> TaskRef:
    """Add the rounds of some workers, and their sum on the first of them, which has the job."""
    if len(workers) == 1:
        return add_round(workers[0], job)
    half = 1 << ((len(workers) - 1).bit_length() - 1)  # the highest power of two below the count
    near, far = workers[:half], workers[half:]
    near_sum = _add_tree(graph, near, job, add_round)
    if len(far) > 1 and not isinstance(job, Task):  # else it is small, and in the graph
        # The job gets a new key, so that the far workers fetch it from the first of them.
        job = graph.add("relay", far[0], lambda same: same, job)
    far_sum = _add_tree(graph, far, job, add_round)
    return graph.add("sum", near[0], operator.add, near_sum, far_sum)
