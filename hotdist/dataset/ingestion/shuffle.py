"""The last pass: deal the slices out to equal shards, and featurise and write each.

Every slice is a random sample of its chunk. The slices of all chunks are interleaved, and a shard
is one stretch of that sequence. So a shard draws on many places in the sources, each slice is
fetched about once, and the number of fetches grows no faster than the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hotdist.dataset.ingestion.draft import Draft
from hotdist.dataset.ingestion.labelling import LabelTable
from hotdist.dataset.ingestion.parsing import Chunk, read_slices
from hotdist.dataset.manifest import Shard
from hotdist.dataset.rows import UNKNOWN_LABEL, Rows
from hotdist.dataset.shards import encode_shard
from hotdist.errors import InputError
from hotdist.features.union import FeatureUnion
from hotdist.io.records import with_column
from hotdist.taxonomy import ROOT, Taxonomy

SHARD_ROWS = 50_000
SHARD_NONZEROS = 4_000_000
SHARD_BYTES = 64 << 20
LEAST_SHARDS = 4
MAX_SHARD_NONZEROS = 250_000_000


@dataclass(frozen=True)
class PlacedChunk:
    chunk: Chunk
    first_row: int  # of its piece, among all the sources' rows
    index_base: int


@dataclass(frozen=True)
class ShardJob:
    number: int
    spans: list[tuple[str, int, int]]  # the file and byte range of each slice
    first_rows: list[int]
    index_bases: list[int]
    skip: int  # rows of the first slice that belong to earlier shards
    rows: int


@dataclass
class Written:
    shard: Shard
    labels: np.ndarray  # the nodes at which rows end
    label_rows: np.ndarray
    label_weights: np.ndarray
    nodes: np.ndarray  # those in the rows' sets of labels, if they have such
    node_rows: np.ndarray
    features: np.ndarray
    feature_rows: np.ndarray
    empty_rows: int
    unlabelled_weight: float


class Totals:
    def __init__(self, n_nodes: int, n_features: int) -> None:
        self.label_counts, self.node_counts = np.zeros((2, n_nodes), np.int64)
        self.label_weights = np.zeros(n_nodes)
        self.feature_counts = np.zeros(n_features, np.int64)
        self.shards: list[Shard] = []
        self.empty_rows = 0

    def add(self, written: Written) -> None:
        self.shards.append(written.shard)
        self.label_counts[written.labels] += written.label_rows
        self.label_weights[written.labels] += written.label_weights
        self.label_weights[ROOT] += written.unlabelled_weight
        self.node_counts[ROOT] += written.shard.rows
        self.node_counts[written.nodes] += written.node_rows
        self.feature_counts[written.features] += written.feature_rows
        self.empty_rows += written.empty_rows


def count_shards(wanted: int | None, rows: int, nonzeros: int, size: int) -> int:
    if wanted and nonzeros > wanted * MAX_SHARD_NONZEROS:
        raise InputError(
            f"--shards {wanted} would put over {MAX_SHARD_NONZEROS:,} non-zeros in a shard. "
            "Ask for more, or leave the option out."
        )
    needed = max(rows / SHARD_ROWS, nonzeros / SHARD_NONZEROS, size / SHARD_BYTES, LEAST_SHARDS)
    # An even number divides between two workers.
    return min(wanted or 2 * int(np.ceil(needed / 2)), rows)


def plan_shards(
    chunks: Sequence[PlacedChunk], slice_rows: Sequence[Sequence[int]], count: int
) -> list[ShardJob]:
    offsets = np.random.default_rng(0).random(len(chunks))
    slices = sorted(
        ((part + offsets[place]) / len(kept), place, part)
        for place, kept in enumerate(slice_rows)
        for part in range(len(kept))
        if kept[part]
    )
    starts = np.cumsum([0] + [slice_rows[place][part] for _, place, part in slices])
    jobs = []
    for number, (low, high) in enumerate(pairwise(starts[-1] * np.arange(count + 1) // count)):
        first, last = np.searchsorted(starts, low, "right") - 1, np.searchsorted(starts, high)
        own = [(chunks[place], part) for _, place, part in slices[first:last]]
        spans = [
            (c.chunk.name, c.chunk.slice_starts[r], c.chunk.slice_starts[r + 1]) for c, r in own
        ]
        first_rows, bases = [c.first_row for c, _ in own], [c.index_base for c, _ in own]
        skip = int(low - starts[first])
        jobs.append(ShardJob(number, spans, first_rows, bases, skip, int(high - low)))
    return jobs


def write_shard(
    job: ShardJob, labels: LabelTable, taxonomy: Taxonomy, featurizer: FeatureUnion, draft: Draft
) -> Written | None:
    slices = read_slices(draft, job.spans)
    lengths = list(map(len, slices))
    records = pa.concat_batches(slices)
    del slices
    numbers = records["row"].to_numpy() + np.repeat(job.first_rows, lengths)
    records = with_column(records, "row", pa.array(numbers))
    entries, copies = labels.look_up(records)
    # The copies of a split row stay together, in the shard that the first of them falls in.
    place = np.cumsum(copies) - copies - job.skip
    own = np.flatnonzero((copies > 0) & (place >= 0) & (place < job.rows))
    if not len(own):
        return None
    order = np.repeat(own, copies[own])
    copy = np.arange(len(order)) - np.searchsorted(order, order)
    shuffle = np.random.default_rng(job.number).permutation(len(order))
    order, copy = order[shuffle], copy[shuffle]
    records = records.take(order)
    weights = (records["weight"].fill_null(1).to_numpy() / copies[order]).astype(np.float32)
    features = featurizer.transform(records, np.repeat(job.index_bases, lengths)[order])
    if labels.multi_label:
        sets = taxonomy.close(labels.nodes[entries[order]])
        owners, ends = taxonomy.deepest(sets).nonzero()
        nodes = np.full(len(order), UNKNOWN_LABEL, np.int32)
        np.maximum.at(nodes, owners, ends)
    else:
        sets, owners = None, np.arange(len(order))
        nodes = ends = labels.nodes.indices[labels.nodes.indptr[entries[order]] + copy]
    rows = Rows(features, nodes, weights, records["key"].to_numpy(), sets)
    content = encode_shard(rows, records, taxonomy, featurizer.n_dense)
    stored = draft.store(f"part-{job.number:05d}.parquet", content)
    present, codes = np.unique(ends, return_inverse=True)
    return Written(
        Shard(**dict(stored), rows=len(rows), nonzeros=features.nnz),
        present,
        np.bincount(codes),
        np.bincount(codes, weights[owners]),
        *np.unique(ends[:0] if sets is None else sets.indices, return_counts=True),
        *_feature_rows(features.indices, featurizer.n_features),
        empty_rows=int(np.sum(np.diff(features.indptr) == 0)),
        unlabelled_weight=float(weights[nodes == UNKNOWN_LABEL].sum(dtype=float)),
    )


def _feature_rows(indices: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    if width > 4 * len(indices):
        return np.unique(indices, return_counts=True)
    counts = np.zeros(width, np.int64)
    np.add.at(counts, indices, 1)
    used = np.flatnonzero(counts)
    return used, counts[used]
