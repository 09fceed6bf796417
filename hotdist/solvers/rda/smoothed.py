"""A block's part in a round of accelerated RDA: the loss, and a smoothed plane under it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.layout import Examples, SparseRows
from hotdist.kernels.smoothing import Moments, add_smoothed_planes
from hotdist.solvers.jobs import AtWeights
from hotdist.solvers.loss import Totals, by_class, thread_map, threads_worth

_SHARE_OF_ROWS = 0.25  # of their memory, which the threads' own sums may take


@dataclass
class PlaneSums:
    """Its size depends on the weights alone, however many rows were summed."""

    totals: Totals
    height: float  # of the plane at the weights that were sent; smoothing put it below the loss
    moments: Moments

    def __add__(self, other: "PlaneSums") -> "PlaneSums":
        moments = Moments(*map(np.add, self.moments, other.moments))
        return PlaneSums(self.totals + other.totals, self.height + other.height, moments)

    @property
    def nbytes(self) -> int:
        return self.totals.nbytes + sum(array.nbytes for array in self.moments)


@dataclass(frozen=True)
class SmoothedPlanes(AtWeights):
    """Each thread sums a slice of every shard into arrays of its own, so there is no race."""

    mu: float
    with_moments: bool
    may_round: bool  # see `Totals`

    def __call__(self, block: Block, _: Mapping[int, object]) -> PlaneSums:
        parts = [self._zero()]
        for batch in block.batches():
            shards = [batch[number] for number in sorted(batch)]
            # The room that is kept for loading a shard is free while the rows are summed.
            room = block.source.loading_bytes + _SHARE_OF_ROWS * sum(x.nbytes for x in shards)
            most = min(self.threads or block.threads, 1 + int(room // parts[0].nbytes))
            threads = threads_worth(shards, most)
            parts += [self._zero() for _ in range(threads - len(parts))]
            with thread_map(threads) as each:
                rows = [shard.rows for shard in shards]
                work = list(zip(rows, each(self.loss.examples, shards), strict=True))
                each(partial(self._add_slices, work, parts, threads), range(threads))
            del batch, shards, rows, work  # a streamed shard goes before the next one comes
        total = sum(parts[1:], parts[0])
        total.totals.blocks, total.totals.may_round = 1, self.may_round
        return total

    def _zero(self) -> PlaneSums:
        panels = self.loss.panels
        sums, squares = np.zeros((2, panels.size if self.with_moments else 0), np.float32)
        moments = Moments(np.zeros(len(panels.of_column)), sums, squares)
        return PlaneSums(Totals.zero(self.loss), 0.0, moments)

    def _add_slices(
        self,
        shards: list[tuple[SparseRows, Examples]],
        parts: list[PlaneSums],
        threads: int,
        thread: int,
    ) -> None:
        part, totals = parts[thread], parts[thread].totals
        for rows, examples in shards:
            size = len(examples.costs)
            order = by_class(examples, size * thread // threads, size * (thread + 1) // threads)
            scratch = np.empty(np.diff(rows.starts).max(initial=0), rows.indices.dtype)
            loss, linear, height = add_smoothed_planes(
                rows,
                examples,
                order,
                self.weights,
                self.loss.constraints,
                self.mu,
                scratch,
                totals.sums,
                totals.mass,
                part.moments,
            )
            totals.loss += loss
            totals.linear += linear
            part.height += height
