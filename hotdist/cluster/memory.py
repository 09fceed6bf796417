"""How much memory there is, and how much of it shards may take."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# A Dask worker spills at 70% of its limit and is killed at 95%.
RESIDENT_FRACTION = 0.65
PEAK_FRACTION = 0.9
LIBRARY_BYTES = 400_000_000  # a worker with the kernels, which it may not have loaded yet
TASK_BYTES = 300_000_000  # to parse a piece of a source, or to write a shard

# By controller, for cgroups v2 and v1: the limit's file, the usage's file, and the counts' prefix.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def memory_at_hand() -> int:
    """Return the bytes that this process can still take, within its container's or job's limit."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_control_groups()]))


def _left_in_control_groups(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """Return what is left under each limit, from this process's group up, for cgroups v2 and v1."""
    left = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit, usage, prefix = _GROUP_FILES[controller]
        for level in [Path(group), *Path(group).parents]:
            folder = mount / controller / level.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # no such level, or "max" for no limit
                words = (folder / "memory.stat").read_text().split()
                counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                cache = counts[f"{prefix}active_file"] + counts[f"{prefix}inactive_file"]
                used = int((folder / usage).read_text()) - cache
                left.append(int((folder / limit).read_text()) - used)
    return left


def tasks_at_once(threads: int, limit: int) -> int:
    """Return how many threads a worker has memory for. A `limit` of 0 means none, as in Dask."""
    room = int(PEAK_FRACTION * limit) - LIBRARY_BYTES
    return max(1, min(threads, room // TASK_BYTES)) if limit else threads


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


@dataclass(frozen=True)
class Memory:
    """A worker's memory in bytes: what its process holds now, and the most that it may hold."""

    used: int
    limit: int

    @classmethod
    def measure(cls, limit: int, workers_on_host: int) -> "Memory":
        """Measure the calling process. A `limit` of 0 means none, as in Dask."""
        used = psutil.Process().memory_info().rss
        possible = used + memory_at_hand() // workers_on_host
        return cls(max(used, LIBRARY_BYTES), min(limit or possible, possible))

    @property
    def free(self) -> int:
        """What a round may take at its peak."""
        return max(0, int(PEAK_FRACTION * self.limit) - self.used)

    def room_for_shards(self, round_bytes: int) -> int:
        return max(0, int(RESIDENT_FRACTION * self.limit) - self.used - round_bytes)
