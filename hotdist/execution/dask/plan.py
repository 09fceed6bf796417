"""Share shards among workers: evenly by bytes and threads, and moving as few as will do."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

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
    """Return each worker's share. Some may get nothing, but no block is empty."""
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
