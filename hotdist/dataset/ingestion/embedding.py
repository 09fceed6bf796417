"""The pass that embeds each distinct text once, unless an earlier dataset has it already.

Workers do the embedding. The coordinator keeps the vectors in a temporary file and puts them beside
their rows, which takes a thousandth of the time.
"""

import hashlib
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.draft import PARSED, Draft
from hotdist.dataset.ingestion.labelling import LabelTable
from hotdist.dataset.ingestion.parsing import Chunk, read_slices
from hotdist.dataset.ingestion.progress import SECONDS_BETWEEN_REPORTS
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.embedding import Embedding
from hotdist.io.records import Records, pack_matrix, unpack, with_column

logger = logging.getLogger(__name__)

_DIGEST_BYTES = 16
_BAR_WIDTH = 20

_Slice = tuple[tuple[str, int, int], np.ndarray]  # a file's byte range, and the rows to embed in it


def embed_chunks(
    chunks: Sequence[Chunk],
    embedding: Embedding,
    labels: LabelTable,
    earlier: Dataset | None,
    draft: Draft,
    runner: Runner,
) -> tuple[list[Chunk], dict[str, int]]:
    """Return copies of the chunks with their embeddings, and counts of the texts."""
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
        results = runner.map(_embed_slice, list(_slices_with(rows, chunks)), embedding, draft)
        for done, fresh in _with_bar(results, len(rows)):
            vectors[owners[rows[done : done + len(fresh)]]] = fresh
        bounds = pairwise(np.cumsum([0, *(sum(chunk.slice_rows) for chunk in chunks)]))
        copies = [
            _store_with(chunk, vectors, owners[start:stop], draft)
            for chunk, (start, stop) in zip(chunks, bounds, strict=True)
        ]
    return copies, {"texts_embedded": len(rows), "embeddings_reused": wanted - len(rows)}


def _digests(texts: Sequence[str | None]) -> np.ndarray:
    hashes = (hashlib.blake2b((t or "").encode(), digest_size=_DIGEST_BYTES) for t in texts)
    return np.array([each.digest() for each in hashes], f"S{_DIGEST_BYTES}")


def _digest_chunk(chunk: Chunk, labels: LabelTable, draft: Draft) -> np.ndarray:
    """A row that is dropped counts as empty, which costs nothing to embed."""
    records = pa.concat_batches(read_slices(draft, [(chunk.name, 0, chunk.size)]))
    pairs = zip(records["text"].to_pylist(), labels.look_up(records)[1], strict=True)
    return _digests([text if copies else "" for text, copies in pairs])


def _stored_in(
    earlier: Dataset | None, embedding: Embedding, runner: Runner
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    try:
        if earlier and earlier.featurizer.has_embedding(embedding):
            yield from runner.map(_read_stored, range(len(earlier.shards)), earlier)
    except InputError as error:
        logger.warning("Some texts are embedded again, since %s", error)


def _read_stored(shard: int, earlier: Dataset) -> tuple[np.ndarray, np.ndarray]:
    records, _ = earlier.read_records(shard, ["text", "embedding"])
    vectors = unpack(records["embedding"], np.float32)[1].reshape(len(records), -1)
    return _digests(records["text"].to_pylist()), vectors


def _slices_with(rows: np.ndarray, chunks: Sequence[Chunk]) -> Iterator[_Slice]:
    first = 0
    for chunk in chunks:
        for count, span in zip(chunk.slice_rows, pairwise(chunk.slice_starts), strict=True):
            own = rows[slice(*np.searchsorted(rows, [first, first + count]))]
            if len(own):
                yield (chunk.name, *span), own - first
            first += count


def _embed_slice(part: _Slice, embedding: Embedding, draft: Draft) -> np.ndarray:
    span, rows = part
    return embedding.embed(read_slices(draft, [span])[0]["text"].take(rows).to_pylist())


def _with_bar(results: Iterator[np.ndarray], total: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each result with the number of texts before it."""
    done, started = 0, time.monotonic()
    reported = started
    for vectors in results:
        yield done, vectors
        done, now = done + len(vectors), time.monotonic()
        if now - reported > SECONDS_BETWEEN_REPORTS or done == total:
            bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
            left = f", about {(now - started) * (total - done) / done:,.0f} s left" * (done < total)
            logger.info("%s", f"Embedding [{bar}] {done:,} of {total:,} texts{left}")
            reported = now


def _store_with(chunk: Chunk, vectors: np.ndarray, owners: np.ndarray, draft: Draft) -> Chunk:
    slices: list[Records] = read_slices(draft, [(chunk.name, 0, chunk.size)])
    name, starts = f"{chunk.name}.embedded", [0]
    with draft.writing(f"{PARSED}/{name}", durable=False) as file:
        for part, own in zip(
            slices, np.split(owners, np.cumsum(chunk.slice_rows)[:-1]), strict=True
        ):
            content = with_column(part, "embedding", pack_matrix(vectors[own])).serialize()
            starts.append(starts[-1] + file.write(content))
    return chunk.model_copy(update={"name": name, "size": starts[-1], "slice_starts": starts})
