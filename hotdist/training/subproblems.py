"""Problems that share no variable, and the rows that each of them needs."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Blocks
from hotdist.kernels.layout import SparseRows
from hotdist.solvers.loss import LoadedShard
from hotdist.solvers.rounds import Bounds
from hotdist.training.shards import MappedShards


@dataclass(frozen=True, eq=False)
class Subproblem:
    name: str  # the same in every run on the same data and settings
    labels: np.ndarray | None  # it needs the rows that have one of these nodes; None means all
    cost: float  # in non-zeros, of which a thread solves about 20 million a second
    start: float  # at least its objective at zero weights, and so an upper bound
    detail: Any  # for the solver
    working_bytes: int  # the memory that solving takes, besides the rows
    round_bytes: int = 0  # the part of that which every worker needs, if it is solved in rounds


@dataclass(frozen=True, eq=False)
class Solution:
    bounds: Bounds
    arrays: Mapping[str, np.ndarray]
    rounds: int = 0  # it took this many of the rule's `max_rounds`


class SubproblemSolver(Protocol):
    """It travels once a worker, and several threads call it at once."""

    def solve(self, subproblem: Subproblem, shard: LoadedShard) -> Solution:
        """Solve on one thread. `shard` has the subproblem's rows, and must not be changed."""

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        """Solve on the coordinator, with the subproblem's rows spread over the workers."""


@dataclass(frozen=True, eq=False)
class ChosenRows:
    """A `ShardSource` of the rows that have one of `labels`, or of all rows."""

    source: MappedShards
    labels: np.ndarray | None

    @property
    def share(self) -> float:
        if self.labels is None:
            return 1.0
        data = self.source.data
        return min(1.0, data.label_counts[self.labels].sum() / sum(x.rows for x in data.shards))

    @property
    def shard_bytes(self) -> Sequence[int]:
        share = self.share
        return [int(share * size) for size in self.source.shard_bytes]

    @property
    def loading_bytes(self) -> int:
        return self.source.loading_bytes

    def load(self, shard: int) -> LoadedShard:
        loaded = self.source.load(shard)
        if self.labels is None:
            return loaded
        return RowsByLabel(loaded, len(self.source.data.taxonomy)).choose(self.labels)

    def load_all(self, threads: int) -> "RowsByLabel":
        data = self.source.data
        with ThreadPoolExecutor(threads, "hotdist") as pool:
            each = map if threads == 1 or getattr(data, "needs_task_thread", False) else pool.map
            joined = _joined(each(self.load, range(len(data.shards))))
        return RowsByLabel(joined, len(data.taxonomy))


class RowsByLabel:
    def __init__(self, shard: LoadedShard, n_nodes: int) -> None:
        self.shard, sets, n_rows = shard, shard.label_sets, len(shard.labels)
        if sets is None:
            one_each = np.ones(n_rows, bool), shard.labels, np.arange(n_rows + 1, dtype=np.int32)
            sets = sp.csr_array(one_each, (n_rows, n_nodes))
        self._rows_of = sets.T.tocsr()

    def choose(self, labels: np.ndarray | None) -> LoadedShard:
        """Return the rows that have one of `labels`, in the order of the dataset."""
        if labels is None:
            return self.shard
        shard, chosen = self.shard, np.unique(self._rows_of[labels].indices).astype(np.int64)
        sets = None if shard.label_sets is None else shard.label_sets[chosen]
        columns = shard.labels[chosen], shard.weights[chosen], shard.keys[chosen]
        return LoadedShard(shard.rows.take(chosen), *columns, sets)


def compact(shard: LoadedShard, width: int) -> tuple[LoadedShard, np.ndarray]:
    """Renumber the features that these rows have, in order, and list them."""
    rows = shard.rows
    used, numbers = np.zeros(width, bool), np.empty(width, rows.indices.dtype)
    used[rows.indices] = True
    features = np.flatnonzero(used)
    numbers[features] = np.arange(len(features))
    return replace(shard, rows=rows._replace(indices=numbers[rows.indices])), features


def _joined(shards: Iterable[LoadedShard]) -> LoadedShard:
    """Grow the entries in place, since concatenating would hold them all twice."""
    entries: list[np.ndarray] = []
    starts, columns, sets = [np.zeros(1, np.int64)], [], []
    for shard in shards:
        entries = entries or [np.empty(0, part.dtype) for part in shard.rows[1:]]
        end = len(entries[0])
        for whole, part in zip(entries, shard.rows[1:], strict=True):
            whole.resize(end + len(part), refcheck=False)
            whole[end:] = part
        starts.append(end + shard.rows.starts[1:])
        columns.append((shard.labels, shard.weights, shard.keys))
        sets += [] if shard.label_sets is None else [shard.label_sets]
    labels, weights, keys = map(np.concatenate, zip(*columns, strict=True))
    rows = SparseRows(np.concatenate(starts), *entries)
    return LoadedShard(rows, labels, weights, keys, sp.vstack(sets, "csr") if sets else None)
