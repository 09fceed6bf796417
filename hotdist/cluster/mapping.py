"""Map a task over items: in order, a bounded number ahead, and each result exactly once."""

import asyncio
import concurrent.futures
import operator
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from distributed import Future

from hotdist.cluster.link import CHECK_SECONDS, Delivery, Fault, Link, give_up
from hotdist.cluster.memory import tasks_at_once
from hotdist.cluster.parcel import Parcel
from hotdist.cluster.roster import Member
from hotdist.execution import Result

AHEAD_PER_THREAD = 2
MOST_ATTEMPTS = 5
# Running tasks cannot be stopped, and their caller may be about to remove what they write.
DRAIN_AFTER_ERROR_SECONDS = 30.0
DRAIN_AFTER_INTERRUPT_SECONDS = 1.0


@dataclass
class _BoundTask:
    task: Callable[..., Any]
    shared: tuple[Any, ...]
    is_limited: bool  # Dask pauses a worker for good on memory that Arrow has freed and keeps

    def __call__(self, item: Any) -> Any:
        try:
            return self.task(item, *self.shared)
        finally:
            if self.is_limited:
                pa.default_memory_pool().release_unused()


class _Mapping:
    """Pins each item to a free worker: left to itself, Dask would wait for a frozen one."""

    def __init__(self, link: Link, task: _BoundTask) -> None:
        self._link = link
        self._task = Delivery(link, task)
        self._running: Counter[Member] = Counter()
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()
        self.stopped = False

    async def compute(self, item: Parcel, name: str) -> Parcel | None:
        attempts = 0
        while member := await self._take_thread():
            try:
                return await self._link.watch(self._compute_on(member, item), [member])
            except Fault as fault:
                attempts += 1
                if attempts == MOST_ATTEMPTS:
                    raise give_up(name, attempts, fault) from None
            finally:
                self._running[member] -= 1
                self._freed.set()
        return None

    async def _take_thread(self) -> Member | None:
        async with self._turn:
            while not self.stopped:
                members = await self._link.roster.wait_for_members()
                lanes = {each: tasks_at_once(each.threads, each.memory_limit) for each in members}
                member = min(members, key=lambda each: self._running[each] / lanes[each])
                if self._running[member] < lanes[member]:
                    self._running[member] += 1
                    return member
                self._freed.clear()
                timer = self._link.loop.call_later(CHECK_SECONDS, self._freed.set)
                await self._freed.wait()
                timer.cancel()
        return None

    async def _compute_on(self, member: Member, item: Parcel) -> Parcel:
        task = await self._task.on(member)
        with ExitStack() as held:
            sent = item.inline() or await self._link.send(item, member)
            if isinstance(sent, Future):
                held.callback(sent.release)
            result = self._link.client.submit(
                operator.call, task, sent, workers=[member.address], pure=False
            )
            held.callback(result.release)
            return await self._link.fetch(result)

    def release(self) -> None:
        self._task.release()


def map_in_order(
    link: Link, task: Callable[..., Result], items: Sequence[Any], shared: tuple[Any, ...]
) -> Iterator[Result]:
    mapping = _Mapping(link, _BoundTask(task, shared, is_limited=not link.embedded))
    name = getattr(task, "__name__", type(task).__name__)
    ahead: deque[concurrent.futures.Future[Any]] = deque()
    begun, drain_seconds = 0, DRAIN_AFTER_INTERRUPT_SECONDS
    try:
        link.call(link.roster.wait_for_members())
        while ahead or begun < len(items):
            threads = max(1, sum(member.threads for member in link.roster.members))
            while begun < len(items) and len(ahead) < AHEAD_PER_THREAD * threads:
                what = f"{name} (part {begun + 1} of {len(items)})"
                ahead.append(link.begin(mapping.compute(link.pack(items[begun]), what)))
                begun += 1
            link.finish(ahead[0])
            yield link.unpack(ahead.popleft().result())
    except Exception:
        drain_seconds = DRAIN_AFTER_ERROR_SECONDS
        raise
    finally:
        mapping.stopped = True
        try:
            if link.is_usable:
                concurrent.futures.wait(ahead, drain_seconds)
        finally:
            for work in ahead:
                work.cancel()
            link.soon(mapping.release)
