"""How many workers shorten a solve of the dual solver.

More workers share a round's work, but the solve then takes more rounds, and each round moves the
weights to more machines. docs/benchmarks.md has the measurements behind the constants.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotdist.execution import Runner, WorkerResources

logger = logging.getLogger(__name__)

_ROUNDS_ALONE, _ROUNDS_APART = 7, 9  # to a gap of 1%; the second is times √workers
# Seconds in a round. They are those of a fast machine, which errs towards fewer workers.
_SECONDS_PER_NONZERO_ALONE, _SECONDS_PER_NONZERO_APART = 25e-9, 19e-9  # on one thread
_SECONDS_PER_WEIGHT = 15e-9  # the coordinator's step, and each worker's copies
_BYTES_PER_WEIGHT = 8  # float32 weights out, and float32 sums back
_PROBE_BYTES = 8_000_000


class Link(NamedTuple):
    task_seconds: float
    bytes_per_second: float


_BEST_LINK = Link(task_seconds=0.01, bytes_per_second=math.inf)


def measure_link(runner: Runner) -> Link:
    """Time an empty task, and one with a large result."""

    def seconds(size: int) -> float:
        started = time.perf_counter()
        next(runner.map(np.zeros, [size], np.uint8))
        return time.perf_counter() - started

    empty = min(seconds(0), seconds(0))
    return Link(empty, _PROBE_BYTES / max(seconds(_PROBE_BYTES) - empty, 1e-4))


def solve_seconds(threads: Sequence[int], nonzeros: float, weights: int, link: Link) -> float:
    """Estimate a solve on workers with these numbers of threads."""
    count = len(threads)
    rounds = _ROUNDS_ALONE if count == 1 else _ROUNDS_APART * math.sqrt(count)
    per_nonzero = _SECONDS_PER_NONZERO_ALONE if count == 1 else _SECONDS_PER_NONZERO_APART
    hop = link.task_seconds + _BYTES_PER_WEIGHT * weights / link.bytes_per_second
    fixed = _SECONDS_PER_WEIGHT * weights + (1 + math.log2(count)) * hop
    return rounds * (per_nonzero * nonzeros / sum(threads) + fixed)


@dataclass
class WorkerCount:
    """Chooses how many workers to use. The runner calls it whenever they change."""

    runner: Runner
    nonzeros: float
    weights: int
    shard_bytes: Sequence[int]
    round_bytes: int
    _said: tuple[int, int] = 1, 1  # the last count, and of how many

    def __call__(self, workers: Sequence[WorkerResources]) -> int:
        count = self._fastest(workers, _BEST_LINK)
        if count > self._fewest(workers):  # only then can the real link change the answer
            count = self._fastest(workers, self._link)
        if self._said != (count, len(workers)) and count < len(workers):
            logger.info(
                "The solver uses %d of the %d workers, since more would not be faster for these "
                "rows. --blocks sets the number.",
                count,
                len(workers),
            )
        self._said = count, len(workers)
        return count

    @cached_property
    def _link(self) -> Link:
        return measure_link(self.runner)

    def _fewest(self, workers: Sequence[WorkerResources]) -> int:
        """Count the workers that keep the rows in memory. Reading them each round costs more."""
        room = min(worker.room for worker in workers) - self.round_bytes
        if sum(self.shard_bytes) <= room:
            return 1
        shards_each = max(1, room // max(self.shard_bytes))
        return min(len(workers), math.ceil(len(self.shard_bytes) / shards_each))

    def _fastest(self, workers: Sequence[WorkerResources], link: Link) -> int:
        threads = sorted((worker.threads for worker in workers), reverse=True)
        counts = range(self._fewest(workers), min(len(workers), len(self.shard_bytes)) + 1)
        return min(
            counts, key=lambda n: solve_seconds(threads[:n], self.nonzeros, self.weights, link)
        )
