"""Shards loaded on workers, and placed anew whenever the workers change.

Workers hold nothing but shards between rounds. So the remedy for every fault is the same: share
out the shards again, load those that moved, and run the same round once more.
"""

import asyncio
import logging
import operator
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

from distributed import Future

from hotdist.cluster.link import Delivery, Fault, Link, give_up
from hotdist.cluster.memory import Memory, describe_bytes
from hotdist.cluster.parcel import Parcel
from hotdist.cluster.plan import Capacity, Share, share_out
from hotdist.cluster.roster import Member
from hotdist.cluster.rounds import PeersApart, Post, ShardHost, run_round
from hotdist.errors import ClusterError, InputError
from hotdist.execution import Block, Partial, ShardSource

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 10


class _TaskFailed(ClusterError):
    """Carries a task's own exception, of any type, past the handling of faults."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


@dataclass
class _Holding:
    memory: Memory
    host: Future
    share: Share = field(default_factory=lambda: Share([], set()))
    loaded: dict[int, Future] = field(default_factory=dict)

    def keep_only(self, shards: set[int]) -> None:
        for shard in self.loaded.keys() - shards:
            self.loaded.pop(shard).release()


async def _together(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Unlike a `TaskGroup`, raise the first failure as it is."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Placement:
    """Implements `hotdist.execution.Blocks`, inside its `with` block."""

    def __init__(
        self, link: Link, source: ShardSource, working_bytes: int, blocks: int | None
    ) -> None:
        self._link = link
        self._sizes = [int(size) for size in source.shard_bytes]
        if not self._sizes:
            raise InputError("There are no rows to work on.")
        self._loading_bytes = max(1, source.loading_bytes)
        self._round_bytes = working_bytes + self._loading_bytes
        self._blocks = blocks
        self._host = Delivery(link, ShardHost(source))
        self._holdings: dict[Member, _Holding] = {}
        self._planned_for: list[Member] | None = None
        self._posts: list[Post] = []
        self._through_peers = True
        self._streamed = 0
        self._planning = asyncio.Lock()
        self._released = False

    def __enter__(self) -> Self:
        try:
            self._call(self._settle())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._released = True
        self._link.soon(lambda: self._forget_all_but([]))

    def run(
        self, job: Callable[[Block, Mapping[int, Any]], Partial], states: Mapping[int, Any]
    ) -> Partial:
        sums = self._call(self._run(self._link.pack(job), states))
        return reduce(operator.add, map(self._link.unpack, sums))

    def _call(self, work: Any) -> Any:
        try:
            return self._link.call(work)
        except _TaskFailed as failed:
            raise failed.error from None

    async def _run(self, job: Parcel, states: Mapping[int, Any]) -> list[Parcel]:
        attempts = 0
        while True:
            posts = await self._settle()
            work = run_round(self._link, posts, job, states, self._through_peers)
            try:
                return await self._link.watch(work, [post.member for post in posts])
            except PeersApart as fault:
                logger.warning("Rounds now go through the coordinator, since %s.", fault)
                self._through_peers = False
            except Fault as fault:
                attempts += 1
                if attempts == MOST_ATTEMPTS:
                    raise give_up("a round", attempts, fault) from None
                self._planned_for = None

    async def _settle(self) -> list[Post]:
        """Return posts that hold every shard, for the workers that there are now."""
        async with self._planning:
            attempts, most_loaded = 0, 0
            while (members := await self._link.roster.wait_for_members()) != self._planned_for:
                if self._released:
                    raise ClusterError("These shards are no longer loaded.")
                try:
                    await self._link.watch(self._replan(members), members)
                    self._planned_for = members
                    break
                except Fault as fault:
                    # A long load on many machines may meet many faults, and still be advancing.
                    loaded = self._count_loaded()
                    attempts = 1 if loaded > most_loaded else attempts + 1
                    most_loaded = max(most_loaded, loaded)
                    self._planned_for = None
                    if attempts == MOST_ATTEMPTS:
                        raise give_up("loading the shards", attempts, fault) from None
            return self._posts

    def _count_loaded(self) -> int:
        holdings = self._holdings.values()
        return sum(each.status == "finished" for held in holdings for each in held.loaded.values())

    def _forget_all_but(self, members: list[Member]) -> None:
        self._planned_for, self._posts = None, []
        for member in self._holdings.keys() - set(members):
            self._holdings.pop(member).keep_only(set())
        self._host.release(keep=members)

    async def _replan(self, members: list[Member]) -> None:
        # A worker may have restarted at its old address, and then has lost what it held.
        intact = [m for m, held in self._holdings.items() if held.host.status == "finished"]
        self._forget_all_but([member for member in members if member in intact])
        newcomers = [member for member in members if member not in self._holdings]
        await _together(self._greet(member, members) for member in newcomers)
        able = self._able(members)
        capacities = [
            Capacity(m.threads, held.memory.room_for_shards(self._round_bytes), held.share.shards)
            for m, held in able.items()
        ]
        shares = share_out(self._sizes, capacities, self._blocks)
        for held, share in zip(able.values(), shares, strict=True):
            held.share = share
            sound = {i for i, each in held.loaded.items() if each.status in ("pending", "finished")}
            held.keep_only(share.resident & sound)
        self._report_streaming(len(self._sizes) - sum(len(share.resident) for share in shares))
        await _together(self._load(member, held) for member, held in able.items())
        self._posts = [
            Post(member, held.host, held.share.blocks, dict(held.loaded))
            for member, held in able.items()
            if held.share.blocks
        ]

    async def _load(self, member: Member, held: _Holding) -> None:
        """Load as many shards at once as there is memory for, whatever the worker's threads."""
        resident_bytes = sum(self._sizes[shard] for shard in held.share.resident)
        at_once = 1 + (held.memory.free - self._round_bytes - resident_bytes) // self._loading_bytes
        loading = deque(held.loaded.values())
        for shard in sorted(held.share.resident - held.loaded.keys()):
            while len(loading) >= at_once:
                await self._result(loading.popleft())
            held.loaded[shard] = self._submit(member, held.host, "load", shard)
            loading.append(held.loaded[shard])
        for future in loading:
            await self._result(future)

    def _submit(self, member: Member, host: Future, method: str, *arguments: int) -> Future:
        return self._link.client.submit(
            operator.call, host, method, *arguments, workers=[member.address], pure=False
        )

    async def _result(self, future: Future) -> Any:
        parcel = await self._link.fetch(future)
        try:
            return self._link.unpack(parcel)
        except Exception as error:
            raise _TaskFailed(error) from None

    async def _greet(self, member: Member, members: list[Member]) -> None:
        host = await self._host.on(member)
        neighbours = Counter(each.host for each in members)[member.host]
        measured = self._submit(member, host, "measure", member.memory_limit, neighbours)
        try:
            self._holdings[member] = _Holding(await self._result(measured), host)
        finally:
            measured.release()

    def _able(self, members: list[Member]) -> dict[Member, _Holding]:
        holdings = {member: self._holdings[member] for member in members}
        able = {m: held for m, held in holdings.items() if held.memory.free >= self._round_bytes}
        if not able:
            best = max((held.memory for held in holdings.values()), key=lambda each: each.free)
            raise ClusterError(
                f"A round needs {describe_bytes(self._round_bytes)} of memory on each worker, for "
                f"the weights and one shard, but the roomiest has {describe_bytes(best.free)} free "
                f"of {describe_bytes(best.limit)}. Use workers with more memory, fewer features, "
                "or more and smaller shards."
            )
        return able

    def _report_streaming(self, streamed: int) -> None:
        if streamed and streamed != self._streamed:
            logger.warning(
                "%d of %d shards (%s in all) do not fit in the workers' memory, and are read "
                "again in every round.",
                *(streamed, len(self._sizes), describe_bytes(sum(self._sizes))),
            )
        self._streamed = streamed
