"""How a block works through its rows in a round, under any solver.

A *job* is a pure function of a block's shards and of their multipliers. It takes the shards in
*batches*: those that are in memory together, and then each streamed one alone.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.hinge import ColumnTerms, add_terms, find_worst, sort_by_column
from hotdist.kernels.layout import Examples, Multipliers, Worst
from hotdist.kernels.panels import PackedWeights
from hotdist.solvers.loss import LoadedShard, Loss, Totals

ThreadMap = Callable[..., list[Any]]

_NONZEROS_PER_THREAD = 200_000  # with less, starting a thread costs more than it saves
_ROWS_PER_SCAN = 25_000  # more are sorted into longer runs of a class; fewer balance threads


@contextmanager
def thread_map(threads: int) -> Iterator[ThreadMap]:
    """Give a function like `map` that runs on some threads, and returns a list."""
    with ThreadPoolExecutor(threads, thread_name_prefix="hotdist") as pool:
        run = pool.map if threads > 1 else map
        yield lambda function, *items: list(run(function, *items))


def by_class(examples: Examples, first: int, stop: int) -> np.ndarray:
    """List the examples of the rows `first:stop` that have a cost, in an order for the cache.

    Rows of one class follow each other, as they read the same panels. A row's examples are
    adjacent, so that it is fetched once.
    """
    per_row = examples.per_row
    classes = examples.columns[first * per_row : stop * per_row : per_row].astype(np.uint16)
    order = (first + np.argsort(classes, kind="stable")) * per_row
    if per_row > 1:
        order = (order[:, None] + np.arange(per_row)).ravel()
    return order[examples.costs[order] > 0]


class ShardBatch:
    """Some shards, and the threads that work on them. Lists have an item for each shard."""

    def __init__(
        self, loss: Loss, shards: dict[int, LoadedShard], threads: int, each: ThreadMap
    ) -> None:
        self.loss, self.shards, self.threads, self.each = loss, shards, threads, each
        self.examples: list[Examples] = each(loss.examples, shards.values())

    def scan(self, weights: PackedWeights) -> tuple[float, list[Worst]]:
        """Return the loss at `weights`, and every example's worst competitor."""
        worst = self.each(Worst.unknown, [len(examples.costs) for examples in self.examples])
        sizes = [len(shard.labels) for shard in self.shards.values()]
        step = min(_ROWS_PER_SCAN, sum(sizes) // self.threads + 1)

        def scan_part(part: tuple[int, int]) -> float:
            at, first = part
            order = by_class(self.examples[at], first, first + step)
            return find_worst(self.examples[at], order, weights, self.loss.constraints, worst[at])

        parts = [(at, first) for at, size in enumerate(sizes) for first in range(0, size, step)]
        return sum(self.each(scan_part, parts)), worst

    def add_multipliers(self, multipliers: list[Multipliers], totals: Totals) -> None:
        """Add the shards' multipliers, their V and Σ a·Δ. Each column has one thread: no race."""
        trees = [self.loss.constraints] * len(multipliers)
        terms: list[ColumnTerms] = self.each(sort_by_column, multipliers, self.examples, trees)
        totals.multipliers.update(zip(self.shards, multipliers, strict=True))
        totals.linear += sum(each.linear for each in terms)
        totals.mass += sum(each.mass for each in terms)
        counts = np.sum([np.diff(each.starts) for each in terms], axis=0)
        # A few columns at a time stay in the cache while every shard adds to them.
        n_parts = min(len(counts), 8 * self.threads)
        heaviest_first = np.argsort(-counts, kind="stable")

        def add_part(part: int) -> None:
            columns = np.ascontiguousarray(heaviest_first[part::n_parts])
            for examples, own_terms in zip(self.examples, terms, strict=True):
                add_terms(examples, own_terms, columns, self.loss.panels, totals.sums)

        self.each(add_part, range(n_parts))


@dataclass(frozen=True)
class Job:
    """The base of every job on a loss. `Blocks.run` says how one is called."""

    loss: Loss
    threads: int | None

    @property
    def constants(self) -> tuple[object, ...]:
        return self.loss, self.loss.panels

    def each_batch(
        self, block: Block, work: Callable[[ShardBatch], Any], share: float = 1
    ) -> list[Any]:
        """Return `work(batch)` for each batch, with the first `share` of each shard's rows."""
        results = []
        for loaded in block.batches():
            shards = {number: loaded[number].first(share) for number in sorted(loaded)}
            nonzeros = sum(len(shard.rows.values) for shard in shards.values())
            threads = max(1, min(self.threads or block.threads, nonzeros // _NONZEROS_PER_THREAD))
            with thread_map(threads) as each:
                results.append(work(ShardBatch(self.loss, shards, threads, each)))
            del loaded, shards  # a streamed shard goes before the next one comes
        return results


class Repair(Job):
    """Make multipliers from another fit or a file feasible, so that they prove a true bound."""

    def __call__(self, block: Block, states: Mapping[int, Multipliers]) -> Totals:
        totals = Totals.zero(self.loss)

        def repair(batch: ShardBatch) -> None:
            given = [states.get(number, Multipliers.none()) for number in batch.shards]
            batch.add_multipliers(batch.each(self._feasible, given, batch.examples), totals)

        self.each_batch(block, repair)
        return totals

    def _feasible(self, given: Multipliers, examples: Examples) -> Multipliers:
        """Drop what is no constraint of its example, and scale down what passes its cost."""
        tree = self.loss.constraints
        n_columns = len(tree.parents)
        known = (given.examples >= 0) & (given.examples < len(examples.costs))
        known &= (given.competitors >= 0) & (given.competitors < n_columns)
        given = given.where(known & (given.values > 0) & np.isfinite(given.values))
        places = given.examples.astype(np.int64) * n_columns + given.competitors
        given = given.where(np.unique(places, return_index=True)[1])
        truth, other = examples.columns[given.examples], given.competitors
        if tree.among_leaves:
            comparable = np.isin(other, tree.leaves)
        else:
            while tree.whole_path and (deeper := tree.depths[truth] > tree.depths[other]).any():
                truth = np.where(deeper, tree.parents[truth], truth)
            comparable = tree.parents[truth] == tree.parents[other]
        given = given.where(comparable & (truth != other) & (examples.costs[given.examples] > 0))
        spent = np.bincount(given.examples, given.values)[given.examples]
        shrink = np.minimum(1, examples.costs[given.examples] / spent)
        return given._replace(values=given.values * shrink)
