"""The cores and memory that a process may use, within its container's or job's limits.

Dask reads the same limits, but a model must predict without importing it.
"""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

# A Dask worker spills at 70% of its limit and is killed at 95%.
RESIDENT_FRACTION = 0.65
PEAK_FRACTION = 0.9
LIBRARY_BYTES = 400_000_000  # a worker with the kernels, which it may not have loaded yet
TASK_BYTES = 300_000_000  # to parse a piece of a source, or to write a shard

worker_limit = 0  # of the Dask worker that this process is; 0 means none

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _control_groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """Yield the folder of this process's cgroup and of each above it, and whether it is v2."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, names, group = line.split(":", 2)
        if not names or controller in names.split(","):
            for level in [Path(group), *Path(group).parents]:
                yield _MOUNT / names / level.relative_to("/"), not names


@cache
def _cpu_quota() -> float:
    quotas = [math.inf]
    for folder, is_v2 in _control_groups("cpu"):
        files = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):  # no such level, or "max" for no limit
            quota, period = map(int, " ".join((folder / x).read_text() for x in files).split())
            quotas.append(math.ceil(quota / period) if quota > 0 else math.inf)
    return min(quotas)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, _cpu_quota()))


def memory_at_hand() -> int:
    """Return the bytes that this process can still take. The file cache counts as free."""
    left = [psutil.virtual_memory().available]
    for folder, is_v2 in _control_groups("memory"):
        files = ["max", "current"] if is_v2 else ["limit_in_bytes", "usage_in_bytes"]
        with suppress(OSError, ValueError, KeyError):
            limit, usage = (int((folder / f"memory.{name}").read_text()) for name in files)
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            cached = [f"{'' if is_v2 else 'total_'}{kind}_file" for kind in ("active", "inactive")]
            left.append(limit - usage + sum(int(counts[name]) for name in cached))
    return max(0, min(left))


def may_keep_mapped(size: int) -> bool:
    """Tell whether a file's pages may stay. The system takes them back, but Dask counts them."""
    return not worker_limit or size + LIBRARY_BYTES + TASK_BYTES <= RESIDENT_FRACTION * worker_limit


def release_freed_memory() -> None:
    """Give back the memory that glibc keeps for other threads, which a large array cannot use."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def tasks_at_once(threads: int, limit: int) -> int:
    """Return how many threads a worker has memory for. A `limit` of 0 means none, as in Dask."""
    room = int(PEAK_FRACTION * limit) - LIBRARY_BYTES
    return max(1, min(threads, room // TASK_BYTES)) if limit else threads


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


@dataclass(frozen=True)
class WorkerResources:
    threads: int
    used: int  # bytes that its process holds now
    limit: int  # the most that it may hold

    @classmethod
    def measure(cls, threads: int, limit: int = 0, workers_on_host: int = 1) -> "WorkerResources":
        """Measure the calling process. A `limit` of 0 means none, as in Dask."""
        release_freed_memory()
        used = psutil.Process().memory_info().rss
        possible = used + memory_at_hand() // workers_on_host
        return cls(threads, max(used, LIBRARY_BYTES), min(limit or possible, possible))

    @property
    def free(self) -> int:
        """The bytes that work may take at its peak."""
        return max(0, int(PEAK_FRACTION * self.limit) - self.used)

    @property
    def room(self) -> int:
        """The bytes that work may take for long."""
        return max(0, int(RESIDENT_FRACTION * self.limit) - self.used)
