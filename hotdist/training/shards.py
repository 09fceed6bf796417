"""Rows as training sees them, and the map that turns their features into the rows of W."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist.dataset.rows import TrainingData
from hotdist.execution import Runner
from hotdist.features.nystroem import Kernel, NystroemMap
from hotdist.kernels.layout import index_type
from hotdist.lazy_sparse import SparseRows
from hotdist.model.input_map import InputMap
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import LoadedShard, seeded_places

_BYTES_PER_ROW = 24  # its start, label, weight and key
_READING_BYTES_PER_NONZERO = 40  # measured: the file, and Arrow's buffers as it decodes


@dataclass(frozen=True, eq=False)
class MappedShards:
    """A `ShardSource` of a dataset's rows, with the features that the weights are for."""

    data: TrainingData
    input_map: InputMap
    labels: np.ndarray | None = None  # only the rows that have one of these nodes; None means all

    def share_with(self, labels: np.ndarray | None) -> float:
        """Return at most what share of the rows has one of `labels`. None stands for all."""
        if labels is None:
            return 1.0
        return min(1.0, self.data.label_counts[labels].sum() / self.data.n_rows)

    @property
    def shard_bytes(self) -> list[int]:
        share = self.share_with(self.labels)
        return [int(share * size) for size in self._whole_shard_bytes()]

    @property
    def _entry_bytes(self) -> int:
        return 4 + index_type(self.input_map.width).itemsize

    def _whole_shard_bytes(self) -> list[int]:
        width, entry = self.input_map.width, self._entry_bytes
        return [
            _BYTES_PER_ROW * each.rows
            + entry * (each.rows * width if self.input_map.kernel else each.nonzeros + each.rows)
            for each in self.data.shards
        ]

    @property
    def loading_bytes(self) -> int:
        most_nonzeros = max(each.nonzeros for each in self.data.shards)
        return max(self._whole_shard_bytes()) + _READING_BYTES_PER_NONZERO * most_nonzeros

    def load(self, shard: int) -> LoadedShard:
        loaded = self._load(shard)
        # Arrow would keep several times the shard in each thread, and Dask counts that.
        pa.default_memory_pool().release_unused()
        return loaded

    def _load(self, shard: int) -> LoadedShard:
        rows = self.data.read_shard(shard)
        features = self.input_map.map_rows(rows.features)
        mapped = LoadedShard(features, rows.labels, rows.weights, rows.keys, rows.label_sets)
        del rows
        return mapped if self.labels is None else RowsByLabel(mapped, self).choose(self.labels)

    def load_all(self, threads: int) -> "RowsByLabel":
        """Load every shard into this process, as one."""
        shards = range(len(self.data.shards))
        room = sum(self.shard_bytes) // self._entry_bytes
        with ThreadPoolExecutor(threads, "hotdist") as pool:
            is_alone = threads == 1 or self.data.needs_task_thread
            joined = _joined((map if is_alone else pool.map)(self._load, shards), room)
        pa.default_memory_pool().release_unused()  # only now, since fresh pages are slow
        return RowsByLabel(joined, self)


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
        chosen = np.sort(self._rows_of[labels].indices).astype(np.int64)
        chosen = chosen[np.diff(chosen, prepend=-1) > 0]  # far quicker than np.unique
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


def _joined(shards: Iterable[LoadedShard], room: int) -> LoadedShard:
    """Join shards with about `room` entries, in place: concatenating would hold them twice."""
    entries: list[np.ndarray] = []  # the indices, and the values
    starts, end = [np.zeros(1, np.int64)], 0
    columns, sets = [], []
    for shard in shards:
        parts = shard.rows.indices, shard.rows.values
        entries = entries or [np.empty(room, part.dtype) for part in parts]
        starts.append(end + shard.rows.starts[1:])
        first, end = end, end + len(shard.rows.values)
        for whole, part in zip(entries, parts, strict=True):
            whole.resize(max(end, len(whole)), refcheck=False)
            whole[first:end] = part
        columns.append((shard.labels, shard.weights, shard.keys))
        if shard.label_sets is not None:
            sets.append(shard.label_sets)
    labels, weights, keys = map(np.concatenate, zip(*columns, strict=True))
    rows = SparseRows(np.concatenate(starts), *(whole[:end] for whole in entries))
    return LoadedShard(rows, labels, weights, keys, sp.vstack(sets, "csr") if sets else None)


def fit_input_map(data: TrainingData, settings: TrainSettings, runner: Runner) -> InputMap:
    """Choose the features to have weights for: those in use, or those of a kernel's map."""
    if settings.kernel == "linear":
        linear = InputMap.linear(data.feature_counts, settings.bias, data.featurizer.n_dense)
        return linear.with_faint(data.featurizer.faint_features())
    landmarks = _draw_landmarks(data, settings, runner)
    gamma = settings.gamma or default_gamma(landmarks, settings.kernel)
    kernel = NystroemMap.fit(Kernel(settings.kernel, gamma, settings.degree), landmarks)
    return InputMap(np.zeros(0, np.int32), settings.bias, kernel)


def default_gamma(rows: sp.csr_array, kernel: str) -> float:
    """Return one over the rows' mean squared distance from their centre (rbf) or from 0 (poly)."""
    rows = rows.astype(np.float64)
    spread = rows.data @ rows.data / rows.shape[0]
    if kernel == "rbf":
        centre = rows.mean(axis=0)
        spread -= centre @ centre
    return float(1 / spread) if spread > 1e-30 else 1.0


def _draw_landmarks(data: TrainingData, settings: TrainSettings, runner: Runner) -> sp.csr_array:
    """Draw the rows that span a kernel's map, by their keys and the seed alone."""
    # Twice a shard's fair share all but surely holds its rows among the first drawn.
    counts = [2 * settings.landmarks * shard.rows // data.n_rows + 16 for shard in data.shards]
    parts = list(runner.map(_first_drawn, list(enumerate(counts)), data, settings.seed))
    places = np.concatenate([places for places, _ in parts])
    drawn = np.argsort(places, kind="stable")[: settings.landmarks]
    return sp.vstack([rows for _, rows in parts], format="csr")[drawn]


def _first_drawn(
    job: tuple[int, int], data: TrainingData, seed: int
) -> tuple[np.ndarray, sp.csr_array]:
    shard, count = job
    rows = data.read_shard(shard)
    # Apart from the held-out rows' places, or the landmarks would be just those rows.
    places = seeded_places(rows.keys, seed + 1)
    drawn = np.argsort(places, kind="stable")[:count]
    return places[drawn], rows.features[drawn]
