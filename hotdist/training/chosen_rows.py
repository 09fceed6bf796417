"""The rows that a subproblem needs, chosen by their labels."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from hotdist.kernels.layout import SparseRows
from hotdist.solvers.loss import LoadedShard
from hotdist.training.shards import MappedShards


class RowsByLabel:
    """Rows in memory, with an index from each taxonomy node to the rows that have it."""

    def __init__(self, shard: LoadedShard, source: MappedShards) -> None:
        self._shard = shard
        self._width = source.input_map.width
        sets = shard.label_sets
        if sets is None:
            n_rows = len(shard.labels)
            one_each = np.ones(n_rows, bool), shard.labels, np.arange(n_rows + 1, dtype=np.int32)
            sets = sp.csr_array(one_each, (n_rows, len(source.data.taxonomy)))
        self._rows_of = sets.T.tocsr()

    def choose(self, labels: np.ndarray) -> LoadedShard:
        """Return the rows that have one of `labels`, in the order of the dataset."""
        shard = self._shard
        chosen = np.unique(self._rows_of[labels].indices).astype(np.int64)
        sets = None if shard.label_sets is None else shard.label_sets[chosen]
        columns = shard.labels[chosen], shard.weights[chosen], shard.keys[chosen]
        return LoadedShard(shard.rows.take(chosen), *columns, sets)

    def compacted(self, labels: np.ndarray | None) -> tuple[LoadedShard, np.ndarray]:
        """Choose rows, number from 0 the features that they have, and list those features."""
        if labels is None:
            return self._shard, np.arange(self._width)
        shard = self.choose(labels)
        indices = shard.rows.indices
        used = np.zeros(self._width, bool)
        used[indices] = True
        features = np.flatnonzero(used)
        numbers = np.empty(self._width, indices.dtype)
        numbers[features] = np.arange(len(features))
        return replace(shard, rows=shard.rows._replace(indices=numbers[indices])), features


@dataclass(frozen=True, eq=False)
class ChosenRows:
    """A `ShardSource` of the rows that have one of `labels`, or of all rows."""

    source: MappedShards
    labels: np.ndarray | None

    @property
    def shard_bytes(self) -> Sequence[int]:
        share = self.source.share_with(self.labels)
        return [int(share * size) for size in self.source.shard_bytes]

    @property
    def loading_bytes(self) -> int:
        return self.source.loading_bytes

    def load(self, shard: int) -> LoadedShard:
        loaded = self.source.load(shard)
        if self.labels is None:
            return loaded
        return RowsByLabel(loaded, self.source).choose(self.labels)

    def load_all(self, threads: int) -> RowsByLabel:
        """Load every shard into this process, as one."""
        data = self.source.data
        shards = range(len(data.shards))
        # Rows of a Dask collection can be fetched only from the task's own thread.
        if threads == 1 or getattr(data, "needs_task_thread", False):
            return RowsByLabel(_joined(map(self.load, shards)), self.source)
        with ThreadPoolExecutor(threads, "hotdist") as pool:
            return RowsByLabel(_joined(pool.map(self.load, shards)), self.source)


def _joined(shards: Iterable[LoadedShard]) -> LoadedShard:
    """Join shards. The entries grow in place, since concatenating would hold them all twice."""
    entries: list[np.ndarray] = []  # the indices, and the values
    starts = [np.zeros(1, np.int64)]
    columns, sets = [], []
    for shard in shards:
        parts = shard.rows.indices, shard.rows.values
        entries = entries or [np.empty(0, part.dtype) for part in parts]
        end = len(entries[0])
        for whole, part in zip(entries, parts, strict=True):
            whole.resize(end + len(part), refcheck=False)
            whole[end:] = part
        starts.append(end + shard.rows.starts[1:])
        columns.append((shard.labels, shard.weights, shard.keys))
        if shard.label_sets is not None:
            sets.append(shard.label_sets)
    labels, weights, keys = map(np.concatenate, zip(*columns, strict=True))
    rows = SparseRows(np.concatenate(starts), *entries)
    return LoadedShard(rows, labels, weights, keys, sp.vstack(sets, "csr") if sets else None)
