"""Share shards among workers: evenly by bytes and threads, and moving as few as will do."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

TOLERATED_EXCESS = 1.05  # a move costs a load, so a worker this near its fair share keeps all


@dataclass(frozen=True)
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


class _Pile:
    def __init__(self, capacity: Capacity, sizes: Sequence[int]) -> None:
        self.capacity = capacity
        self.sizes = sizes
        self.shards = set(capacity.held)
        self.bytes = sum(sizes[shard] for shard in self.shards)

    def load(self, extra: int = 0) -> float:
        return (self.bytes + extra) / self.capacity.threads

    def overflows(self, extra: int = 0) -> bool:
        return self.bytes + extra > self.capacity.room

    def add(self, shard: int) -> None:
        self.shards.add(shard)
        self.bytes += self.sizes[shard]

    def remove(self, shard: int) -> None:
        self.shards.remove(shard)
        self.bytes -= self.sizes[shard]


def share_out(
    shard_bytes: Sequence[int], workers: Sequence[Capacity], blocks: int | None
) -> list[Share]:
    """Return each worker's share. Some may get nothing, but no block is empty."""
    sizes = [max(1, size) for size in shard_bytes]
    piles = [_Pile(capacity, sizes) for capacity in workers]
    by_merit = sorted(piles, key=lambda pile: (not pile.shards, -pile.capacity.threads))
    chosen = by_merit[: min(blocks or len(sizes), len(sizes))]
    homeless = set(range(len(sizes))).difference(*(pile.shards for pile in chosen))
    fits = sum(sizes) <= sum(pile.capacity.room for pile in chosen)
    for shard in sorted(homeless, key=lambda shard: (-sizes[shard], shard)):
        size = sizes[shard]
        min(chosen, key=lambda pile: (fits and pile.overflows(size), pile.load(size))).add(shard)
    _even_out(chosen, fits)
    used = [pile for pile in chosen if pile.shards]
    counts = dict.fromkeys(used, 1)
    for _ in range(min(blocks or 0, len(sizes)) - len(used)):
        divisible = (pile for pile in used if counts[pile] < len(pile.shards))
        counts[max(divisible, key=lambda pile: pile.bytes / counts[pile])] += 1
    return [
        Share(_split(pile, counts[pile]), _resident(pile)) if pile in counts else Share([], set())
        for pile in piles
    ]


def _even_out(piles: list[_Pile], fits: bool) -> None:
    """Move shards off busy workers. Where memory can hold all shards, that comes before balance."""
    fair = sum(pile.bytes for pile in piles) / sum(pile.capacity.threads for pile in piles)

    def move_one() -> bool:
        by_load = sorted(piles, key=_Pile.load)
        for giver in reversed(by_load):
            crowded = fits and giver.overflows()
            if not giver.shards or not (crowded or giver.load() > TOLERATED_EXCESS * fair):
                continue
            shard = min(giver.shards, key=lambda shard: (giver.sizes[shard], shard))
            size = giver.sizes[shard]
            for taker in by_load:
                if taker is giver or (fits and taker.overflows(size)):
                    continue
                if crowded or taker.load(size) < giver.load():
                    giver.remove(shard)
                    taker.add(shard)
                    return True
        return False

    while move_one():
        pass


def _split(pile: _Pile, count: int) -> list[list[int]]:
    blocks: list[list[int]] = [[] for _ in range(count)]
    totals = [0] * count
    for shard in sorted(pile.shards, key=lambda shard: (-pile.sizes[shard], shard)):
        lightest = totals.index(min(totals))
        blocks[lightest].append(shard)
        totals[lightest] += pile.sizes[shard]
    return [sorted(block) for block in blocks]


def _resident(pile: _Pile) -> set[int]:
    resident, room = set(), pile.capacity.room
    for shard in sorted(pile.shards, key=lambda shard: (shard not in pile.capacity.held, shard)):
        if pile.sizes[shard] <= room:
            resident.add(shard)
            room -= pile.sizes[shard]
    return resident
