"""The second pass: embed the texts, count the rows that are kept, and fit the features."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.draft import Chunk, Draft, Slice, in_slices, read_slices, store_chunk
from hotdist.dataset.ingestion.labelling import Labelling, LabelTable
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.ingestion.text_choice import Workload, choose_terms
from hotdist.dataset.node_names import has_names, name_rows
from hotdist.errors import InputError
from hotdist.execution import Runner, memory_at_hand
from hotdist.features.embedding import Embedding
from hotdist.features.featurizer import FeatureKind
from hotdist.features.union import KINDS
from hotdist.io.records import pack_matrix, unpack, with_column
from hotdist.objective.tree import ColumnTree
from hotdist.settings.ingest import IngestSettings

logger = logging.getLogger(__name__)

_DIGEST_BYTES = 16
_SAMPLED_CHUNKS, _SAMPLED_TEXTS, _SAMPLED_CHARACTERS, _LONGEST_SAMPLED = 8, 8_000, 500_000, 20_000


class Fitted(NamedTuple):
    slice_rows: list[list[int]]  # for each chunk, after rows are dropped or split
    nonzeros: int  # an upper estimate
    kinds: dict[str, FeatureKind]  # but for sparse vectors and embeddings, which need no fitting
    empty_cells: int = 0  # in the number columns


def fit_features(
    chunks: Sequence[Chunk],
    inputs: Sequence[str],
    labelling: Labelling,
    settings: IngestSettings,
    draft: Draft,
    runner: Runner,
    sparse_weights: bool,
) -> Fitted:
    """Fit each kind on the sum of the chunks' tallies. `settings` name the inferred columns too."""
    labels = labelling.table
    if inputs == ["indices"] and np.all(labels.copies == 1):  # all is known without a second look
        return Fitted([x.slice_rows for x in chunks], sum(x.nonzeros for x in chunks), {})
    names: list[str] = []
    if "text" in inputs:
        if has_names(labelling.taxonomy):  # training adds them as rows
            names = name_rows(labelling.taxonomy, labelling.label_counts, settings.inner_labels)[1]
        texts = _sample_texts(chunks, labels, draft, runner)
        options = choose_terms(
            settings, texts, _workload(labelling, len(names), sparse_weights, runner)
        )
        settings = settings.model_copy(update=asdict(options))
    slice_rows, nonzeros = [], 0
    totals: dict[str, Any] = {}
    for rows, entries, counts in runner.map(_tally, chunks, labels, settings, draft):
        slice_rows.append(rows)
        nonzeros += entries
        for name, more in counts.items():
            totals[name] = totals[name] + more if name in totals else more
    if names and settings.text_rules == "folded":
        totals["text"] = totals["text"].keeping(pa.array(names, pa.large_string()))
    kinds = {name: KINDS[name].fit(totals[name], settings) for name in KINDS if name in totals}
    empty_cells = totals["numbers"].empty_cells if "numbers" in totals else 0
    return Fitted(slice_rows, nonzeros, kinds, empty_cells)


def _workload(labelling: Labelling, n_names: int, sparse_weights: bool, runner: Runner) -> Workload:
    counts = labelling.label_counts + (labelling.taxonomy.is_leaf if n_names else 0)
    tree = ColumnTree.grow(labelling.taxonomy, counts, predict_inner=True)
    free = min(memory_at_hand(), *(worker.free for worker in runner.workers))
    return Workload.of(tree, counts, labelling.kept_rows + n_names, sparse_weights, free)


def _sample_texts(
    chunks: Sequence[Chunk], labels: LabelTable, draft: Draft, runner: Runner
) -> pa.Array:
    """Take the first kept texts of a few chunks, whose rows are shuffled."""
    chosen = chunks[:: -(-len(chunks) // _SAMPLED_CHUNKS)]
    parts = runner.map(_first_texts, chosen, 1 / len(chosen), labels, draft)
    return pa.array([text for part in parts for text in part], pa.large_string())


def _first_texts(chunk: Chunk, share: float, labels: LabelTable, draft: Draft) -> list[str]:
    records = chunk.records(draft)
    texts = records["text"].filter(labels.look_up(records)[1] > 0).fill_null("")
    texts = pc.utf8_slice_codeunits(texts[: int(share * _SAMPLED_TEXTS)], 0, _LONGEST_SAMPLED)
    ends = np.cumsum(pc.utf8_length(texts))
    return texts[: 1 + np.searchsorted(ends, share * _SAMPLED_CHARACTERS)].to_pylist()


def _tally(
    chunk: Chunk, labels: LabelTable, settings: IngestSettings, draft: Draft
) -> tuple[list[int], int, dict[str, Any]]:
    """Return the rows that each slice will give, their non-zeros, and each kind's counts."""
    records = chunk.records(draft)
    copies = labels.look_up(records)[1]
    slices = pairwise(np.cumsum([0, *chunk.slice_rows]))
    slice_rows = [int(copies[start:stop].sum()) for start, stop in slices]
    nonzeros = int(copies @ np.diff(unpack(records["indices"], np.int32)[0]))
    kept = records if copies.all() else records.filter(copies > 0)
    counts = {}
    for name, kind in KINDS.items():
        if len(kept) and (tally := kind.tally(kept, settings)):
            counts[name], entries = tally
            nonzeros += entries * sum(slice_rows) // len(kept)
    return slice_rows, nonzeros, counts


def embed_chunks(
    chunks: Sequence[Chunk],
    embedding: Embedding,
    labels: LabelTable,
    earlier: Dataset | None,
    draft: Draft,
    runner: Runner,
) -> tuple[list[Chunk], dict[str, int]]:
    """Return copies of the chunks with their embeddings, and counts of the texts.

    Workers embed each distinct text once, unless the `earlier` dataset has it. The coordinator
    keeps the vectors in a temporary file and puts them beside their rows, in a thousandth of the
    time.
    """
    digests = np.concatenate(list(runner.map(_digest_chunk, chunks, labels, draft)))
    distinct, first_rows, owners = np.unique(digests, return_index=True, return_inverse=True)
    missing = distinct != _digests([""])[0]
    wanted = int(missing.sum())
    with tempfile.TemporaryFile() as file:
        vectors = np.memmap(file, np.float32, "w+", shape=(len(distinct), embedding.width))
        for known, stored in _stored_in(earlier, embedding, runner):
            places = np.searchsorted(distinct, known).clip(max=len(distinct) - 1)
            found = distinct[places] == known
            vectors[places[found]], missing[places[found]] = stored[found], False
        rows = np.sort(first_rows[missing])
        jobs = list(_by_slice(rows, chunks))
        results = runner.map(_embed_slice, jobs, embedding, draft)
        done = 0
        for fresh in with_progress(results, len(rows), "Embedded %d of %d texts", len):
            vectors[owners[rows[done : done + len(fresh)]]] = fresh
            done += len(fresh)
        ends = np.cumsum([sum(chunk.slice_rows) for chunk in chunks])
        pairs = zip(chunks, np.split(owners, ends[:-1]), strict=True)
        copies = [_store_with(chunk, vectors, own, draft) for chunk, own in pairs]
    return copies, {"texts_embedded": len(rows), "embeddings_reused": wanted - len(rows)}


def _digests(texts: Sequence[str | None]) -> np.ndarray:
    hashes = (hashlib.blake2b((t or "").encode(), digest_size=_DIGEST_BYTES) for t in texts)
    return np.array([each.digest() for each in hashes], f"S{_DIGEST_BYTES}")


def _digest_chunk(chunk: Chunk, labels: LabelTable, draft: Draft) -> np.ndarray:
    """Hash each row's text. A row that is dropped counts as empty, which costs nothing."""
    records = chunk.records(draft)
    pairs = zip(records["text"].to_pylist(), labels.look_up(records)[1], strict=True)
    return _digests([text if copies else "" for text, copies in pairs])


def _stored_in(
    earlier: Dataset | None, embedding: Embedding, runner: Runner
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the digests and embeddings of each shard of a dataset that has the same encoder."""
    try:
        if earlier and earlier.featurizer.embeds_as(embedding):
            yield from runner.map(_read_stored, range(len(earlier.shards)), earlier)
    except InputError as error:
        logger.warning("Some texts are embedded again, since %s", error)


def _read_stored(shard: int, earlier: Dataset) -> tuple[np.ndarray, np.ndarray]:
    records, _ = earlier.read_records(shard, ["text", "embedding"])
    vectors = unpack(records["embedding"], np.float32)[1].reshape(len(records), -1)
    return _digests(records["text"].to_pylist()), vectors


def _by_slice(rows: np.ndarray, chunks: Sequence[Chunk]) -> Iterator[tuple[Slice, np.ndarray]]:
    """Yield each slice that holds any of these rows of all the chunks, and their places in it."""
    first = 0
    for chunk in chunks:
        for part, count in zip(chunk.slices, chunk.slice_rows, strict=True):
            start, stop = np.searchsorted(rows, [first, first + count])
            if stop > start:
                yield part, rows[start:stop] - first
            first += count


def _embed_slice(job: tuple[Slice, np.ndarray], embedding: Embedding, draft: Draft) -> np.ndarray:
    part, rows = job
    return embedding.embed(read_slices(draft, [part])[0]["text"].take(rows).to_pylist())


def _store_with(chunk: Chunk, vectors: np.ndarray, owners: np.ndarray, draft: Draft) -> Chunk:
    """Copy a chunk, with `vectors[owners]` as its rows' embeddings."""
    by_slice = np.split(owners, np.cumsum(chunk.slice_rows)[:-1])
    slices = (
        with_column(records, "embedding", pack_matrix(vectors[own]))
        for records, own in zip(in_slices(chunk.records(draft)), by_slice, strict=True)
    )
    copy = store_chunk(slices, f"{chunk.name}.embedded", draft)
    return copy.model_copy(update={"first_row": chunk.first_row})
