"""The last pass: deal the slices out to equal shards, and featurise and write each.

Every slice is a random sample of its chunk. The slices of all chunks are interleaved, and a shard
is one stretch of that sequence. So a shard draws on many places in the sources, each slice is
fetched about once, and the number of fetches grows no faster than the data.
"""

from collections.abc import Sequence
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hotdist.dataset.ingestion.draft import Chunk, Draft, Slice, read_slices
from hotdist.dataset.ingestion.labelling import LabelTable
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.manifest import Shard
from hotdist.dataset.rows import UNKNOWN_LABEL, Rows
from hotdist.dataset.shards import encode_shard
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.union import FeatureUnion
from hotdist.io.records import with_column
from hotdist.taxonomy import ROOT, Taxonomy

SHARD_ROWS = 50_000
SHARD_NONZEROS = 4_000_000
SHARD_BYTES = 64 << 20
LEAST_SHARDS = 4
MAX_SHARD_NONZEROS = 250_000_000


class ShardJob(NamedTuple):
    number: int
    slices: list[Slice]
    skip: int  # rows of the first slice that belong to earlier shards
    rows: int


class Written(NamedTuple):
    """Some shards, and the counts of their rows."""

    shards: list[Shard]
    label_counts: np.ndarray  # these three are by node, as in `Manifest`
    label_weights: np.ndarray
    node_counts: np.ndarray
    empty_rows: int


def count_shards(wanted: int | None, rows: int, nonzeros: int, size: int) -> int:
    """Return the number of shards: that which is `wanted`, or one that suits the data's size."""
    if wanted and nonzeros > wanted * MAX_SHARD_NONZEROS:
        raise InputError(
            f"--shards {wanted} would put over {MAX_SHARD_NONZEROS:,} non-zeros in a shard. "
            "Ask for more, or leave the option out."
        )
    needed = max(rows / SHARD_ROWS, nonzeros / SHARD_NONZEROS, size / SHARD_BYTES, LEAST_SHARDS)
    # An even number divides between two workers.
    return min(wanted or 2 * int(np.ceil(needed / 2)), rows)


def plan_shards(chunks: Sequence[Chunk], slice_rows: list[list[int]], count: int) -> list[ShardJob]:
    """Interleave the chunks' slices, and cut that sequence into `count` runs of equal rows."""
    offsets = np.random.default_rng(0).random(len(chunks))
    turns = []
    for chunk, kept, offset in zip(chunks, slice_rows, offsets, strict=True):
        for number, (part, rows) in enumerate(zip(chunk.slices, kept, strict=True)):
            if rows:
                turns.append(((number + offset) / len(kept), part, rows))
    _, slices, sizes = zip(*sorted(turns), strict=True)
    starts = np.cumsum([0, *sizes])
    jobs = []
    for number, (low, high) in enumerate(pairwise(starts[-1] * np.arange(count + 1) // count)):
        first, stop = np.searchsorted(starts, low, "right") - 1, np.searchsorted(starts, high)
        skip = int(low - starts[first])
        jobs.append(ShardJob(number, list(slices[first:stop]), skip, int(high - low)))
    return jobs


def write_shards(
    jobs: list[ShardJob],
    labels: LabelTable,
    taxonomy: Taxonomy,
    featurizer: FeatureUnion,
    draft: Draft,
    runner: Runner,
) -> tuple[Written, np.ndarray]:
    """Return the sum of what the jobs wrote, and how many rows use each feature."""
    total, feature_counts = None, np.zeros(featurizer.n_features, np.int64)
    results = runner.map(_write_shard, jobs, labels, taxonomy, featurizer, draft)
    results = with_progress(results, len(jobs), "Wrote %d of %d shards")
    for written, features, feature_rows in filter(None, results):
        total = Written(*map(add, total, written)) if total else written
        feature_counts[features] += feature_rows
    assert total
    return total, feature_counts


def _write_shard(
    job: ShardJob, labels: LabelTable, taxonomy: Taxonomy, featurizer: FeatureUnion, draft: Draft
) -> tuple[Written, np.ndarray, np.ndarray] | None:
    """Shuffle, featurise and store a job's rows, if any. Also return their `_feature_rows`."""
    slices = read_slices(draft, job.slices)
    lengths = list(map(len, slices))
    records = pa.concat_batches(slices)
    del slices
    numbers = records["row"].to_numpy() + np.repeat([x.first_row for x in job.slices], lengths)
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
    index_bases = np.repeat([x.index_base for x in job.slices], lengths)
    features = featurizer.transform(records, index_bases[order])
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
    label_weights = np.bincount(ends, weights[owners], len(taxonomy)).astype(float)
    label_weights[ROOT] = weights[nodes == UNKNOWN_LABEL].sum(dtype=float)
    node_counts = np.bincount(ends[:0] if sets is None else sets.indices, minlength=len(taxonomy))
    node_counts[ROOT] = len(rows)
    shard = Shard(**dict(stored), rows=len(rows), nonzeros=features.nnz)
    label_counts = np.bincount(ends, minlength=len(taxonomy))
    empty_rows = int(np.sum(np.diff(features.indptr) == 0))
    written = Written([shard], label_counts, label_weights, node_counts, empty_rows)
    return written, *_feature_rows(features.indices, featurizer.n_features)


def _feature_rows(indices: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Count each feature in use. Sorting takes over twice as long, but suits a huge width."""
    if width > 4 * len(indices):
        return np.unique(indices, return_counts=True)
    counts = np.zeros(width, np.int64)
    np.add.at(counts, indices, 1)
    used = np.flatnonzero(counts)
    return used, counts[used]
