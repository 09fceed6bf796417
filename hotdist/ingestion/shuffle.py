"""The last pass: deal the runs out to equal shards, and featurise and write each.

Every run is a random sample of its chunk. The runs of all chunks are interleaved, and a shard is
one stretch of that sequence. So a shard draws on many places in the sources, each run is fetched
about once, and the number of fetches grows no faster than the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hotdist.data.manifest import Shard
from hotdist.data.reading import Reading
from hotdist.data.records import with_column
from hotdist.data.rows import Rows
from hotdist.data.shards import encode_shard
from hotdist.errors import InputError
from hotdist.ingestion.draft import Draft
from hotdist.ingestion.labelling import LabelTable
from hotdist.ingestion.parsing import Chunk, read_runs
from hotdist.taxonomy import Taxonomy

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
    spans: list[tuple[str, int, int]]  # the file and byte range of each run
    first_rows: list[int]
    index_bases: list[int]
    skip: int  # rows of the first run that belong to earlier shards
    rows: int


@dataclass
class Written:
    shard: Shard
    nodes: np.ndarray
    node_rows: np.ndarray
    node_weights: np.ndarray
    features: np.ndarray
    feature_rows: np.ndarray
    empty_rows: int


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
    chunks: Sequence[PlacedChunk], run_rows: Sequence[Sequence[int]], count: int
) -> list[ShardJob]:
    offsets = np.random.default_rng(0).random(len(chunks))
    runs = sorted(
        ((run + offsets[place]) / len(kept), place, run)
        for place, kept in enumerate(run_rows)
        for run in range(len(kept))
        if kept[run]
    )
    starts = np.cumsum([0] + [run_rows[place][run] for _, place, run in runs])
    jobs = []
    for number, (low, high) in enumerate(pairwise(starts[-1] * np.arange(count + 1) // count)):
        first, last = np.searchsorted(starts, low, "right") - 1, np.searchsorted(starts, high)
        own = [(chunks[place], run) for _, place, run in runs[first:last]]
        spans = [(c.chunk.name, c.chunk.run_starts[r], c.chunk.run_starts[r + 1]) for c, r in own]
        first_rows, bases = [c.first_row for c, _ in own], [c.index_base for c, _ in own]
        skip = int(low - starts[first])
        jobs.append(ShardJob(number, spans, first_rows, bases, skip, int(high - low)))
    return jobs


def write_shard(
    job: ShardJob, labels: LabelTable, taxonomy: Taxonomy, reading: Reading, draft: Draft
) -> Written | None:
    runs = read_runs(draft, job.spans)
    lengths = list(map(len, runs))
    records = pa.concat_batches(runs)
    del runs
    numbers = records["row"].to_numpy() + np.repeat(job.first_rows, lengths)
    records = with_column(records, "row", pa.array(numbers))
    first_node, copies = labels.look_up(records)
    # The copies of a split row stay together, in the shard that the first of them falls in.
    place = np.cumsum(copies) - copies - job.skip
    own = np.flatnonzero((copies > 0) & (place >= 0) & (place < job.rows))
    if not len(own):
        return None
    order = np.repeat(own, copies[own])
    nodes = labels.nodes[first_node[order] + np.arange(len(order)) - np.searchsorted(order, order)]
    shuffle = np.random.default_rng(job.number).permutation(len(order))
    order, nodes = order[shuffle], nodes[shuffle]
    records = records.take(order)
    weights = (records["weight"].fill_null(1).to_numpy() / copies[order]).astype(np.float32)
    features = reading.transform(records, np.repeat(job.index_bases, lengths)[order])
    rows = Rows(features, nodes, weights, records["key"].to_numpy())
    stored = draft.store(f"part-{job.number:05d}.parquet", encode_shard(rows, records, taxonomy))
    present, codes = np.unique(nodes, return_inverse=True)
    return Written(
        Shard(**dict(stored), rows=len(rows), nonzeros=features.nnz),
        present,
        np.bincount(codes),
        np.bincount(codes, weights),
        *_feature_rows(features.indices, reading.n_features),
        empty_rows=int(np.sum(np.diff(features.indptr) == 0)),
    )


def _feature_rows(indices: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    if width > 4 * len(indices):
        return np.unique(indices, return_counts=True)
    counts = np.zeros(width, np.int64)
    np.add.at(counts, indices, 1)
    used = np.flatnonzero(counts)
    return used, counts[used]
