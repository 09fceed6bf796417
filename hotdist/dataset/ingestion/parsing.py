"""The first pass: parse each piece, shuffle its rows, and store them in slices."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Self, TypeVar

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from hotdist import __version__, storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.draft import PARSED, Draft
from hotdist.dataset.manifest import VERSION, Stored, StoredFile, checksum, json_checksum
from hotdist.dataset.repeated_ids import NOTES_SCHEMA, Edits, note_ids
from hotdist.errors import InputError, StorageError
from hotdist.features.union import sources_in
from hotdist.io.keys import on_side
from hotdist.io.labels import OTHER_SIDE, UNWANTED
from hotdist.io.pieces import Piece
from hotdist.io.planning import has_index_base
from hotdist.io.readers import read_piece
from hotdist.io.records import RECORD_SCHEMA, Records, row_of, unpack, wanted, with_column
from hotdist.settings.files import FileSettings
from hotdist.settings.ingest import IngestSettings, SplitSettings

logger = logging.getLogger(__name__)

SLICES_PER_CHUNK = 32  # more would mix the shards better, for more fetches
LEAST_SLICE_ROWS = 16

File = TypeVar("File", bound=StoredFile)


class Chunk(StoredFile):
    """Shuffled records, as Arrow record batches (slices) that can be fetched one at a time."""

    slice_rows: list[int]
    slice_starts: list[int]  # in bytes, and then the end
    nonzeros: int


class Parsed(Stored):
    """What one piece held."""

    identity: str | None  # of the files and of how they were read; None if changes would not show
    rows: int
    dropped: dict[str, int]  # whatever their labels
    inputs: list[str]
    has_text: bool
    zero_line: int | None  # the first that uses feature id 0
    highest_index: int
    labels: dict[str, tuple[int, int]]  # each raw label's rows and first line
    chunks: list[Chunk]
    id_notes: StoredFile | None  # of the rows on both sides of the split
    reused: bool = False


PARSED_INDEX = TypeAdapter(list[Parsed])


@dataclass(frozen=True)
class ParseJob:
    number: int
    piece: Piece
    identity: str | None
    earlier: Parsed | None


@dataclass(frozen=True)
class Earlier:
    """The parsed files of a dataset that is being reused."""

    folder: str
    by_identity: dict[str | None, Parsed]
    dataset: Dataset | None = None  # it may have embeddings to give

    @classmethod
    def open(cls, url: storage.Location | None) -> Self:
        if url is None:
            return cls("", {})
        dataset = Dataset.open(url)
        try:
            if dataset.manifest.parsed is None:
                raise ValueError(f"{dataset} was ingested without --keep-parsed.")
            if dataset.manifest.version < VERSION:
                raise ValueError(f"{dataset} has an older format.")
            index = PARSED_INDEX.validate_json(dataset.manifest.parsed.read(dataset.folder))
        except ValueError as error:
            logger.warning("All is parsed again, since %s", error)
            return cls("", {}, dataset)
        known: dict[str | None, Parsed] = {one.identity: one for one in index if one.identity}
        return cls(storage.join(dataset.folder, PARSED), known, dataset)


def identify(piece: Piece, settings: IngestSettings, label_stamps: object) -> str | None:
    if not all(file.stamp for file in piece.files):
        return None
    fields = {*FileSettings.model_fields, "label_lists"} - {"include"}
    how = piece.settings.model_dump(include=fields)
    split = settings.model_dump(include=set(SplitSettings.model_fields))
    files = [(str(file), file.name, file.size, file.stamp) for file in piece.files]
    place = [piece.format, piece.start, piece.stop]
    return json_checksum([__version__, RECORD_SCHEMA.names, files, place, how, split, label_stamps])


def parse_piece(job: ParseJob, settings: IngestSettings, draft: Draft, earlier: str) -> Parsed:
    if job.earlier and (copied := _copy(job, job.earlier, draft, earlier)):
        return copied
    rows, dropped = 0, Counter[str]()
    zero_line, highest, has_text = None, -1, False
    inputs: list[str] = []
    labels: dict[str, tuple[int, int]] = {}
    chunks: list[Chunk] = []
    notes = []
    for read in read_piece(job.piece):
        records = wanted(read)
        rows += len(read)
        dropped[UNWANTED] += len(read) - len(records)
        if not len(records):
            continue
        if job.piece.settings.id_column:
            notes.append(note_ids(records))
        inputs = sources_in(records)
        has_text = has_text or bool(pc.match_substring_regex(records["text"], r"\S").true_count)
        starts, indices = unpack(records["indices"], np.int32)
        highest = max(highest, int(indices.max(initial=-1)))
        if zero_line is None and has_index_base(job.piece.format) and not indices.all():
            zero_line = records["line"][row_of(starts, indices.argmin())].as_py()
        kept = np.flatnonzero(on_side(records["key"].to_numpy(), settings))
        dropped[OTHER_SIDE] += len(records) - len(kept)
        if len(kept):
            records = with_column(records, "label", records["label"].fill_null(""))
            # Seeded by content, so that a rerun or a reused piece gives the very same dataset.
            shuffle = np.random.default_rng([records["key"][0].as_py(), len(records)])
            records = records.take(shuffle.permutation(kept))
            _count_labels(records, labels)
            chunks.append(_store(records, _chunk_name(job, len(chunks)), draft, settings))
    return Parsed(
        identity=job.identity,
        rows=rows,
        dropped=+dropped,
        inputs=inputs,
        has_text=has_text,
        zero_line=zero_line,
        highest_index=highest,
        labels=labels,
        chunks=chunks,
        id_notes=_store_notes(notes, _notes_name(job), draft) if notes else None,
    )


def revise_piece(
    job: tuple[Parsed, Edits | None], settings: IngestSettings, draft: Draft
) -> Parsed:
    """Apply a piece's edits and count its labels again. Its files stay, for reuse."""
    parsed, edits = job
    dropped = Counter(parsed.dropped)
    labels: dict[str, tuple[int, int]] = {}
    chunks = []
    for chunk in parsed.chunks:
        read = pa.concat_batches(read_slices(draft, [(chunk.name, 0, chunk.size)]))
        records = edits.apply(read) if edits else read
        _count_labels(records, labels)
        if not edits:
            chunks.append(chunk)
            continue
        dropped[edits.reason] += len(read) - len(records)
        if len(records):
            chunks.append(_store(records, f"{chunk.name}.revised", draft, settings))
    return parsed.model_copy(update={"dropped": +dropped, "labels": labels, "chunks": chunks})


def _chunk_name(job: ParseJob, place: int) -> str:
    return f"{job.number:06d}-{place:06d}.slices"


def _notes_name(job: ParseJob) -> str:
    return f"{job.number:06d}.ids"


def _store_notes(notes: list[pa.RecordBatch], name: str, draft: Draft) -> StoredFile:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, NOTES_SCHEMA) as writer:
        writer.write_table(pa.Table.from_batches(notes))
    content = memoryview(sink.getvalue())
    with draft.writing(f"{PARSED}/{name}", durable=False) as file:
        file.write(content)
    return StoredFile(name=name, size=len(content), sha256=checksum(content))


def read_notes(parsed: Parsed, draft: Draft) -> pa.Table:
    if parsed.id_notes is None:
        return NOTES_SCHEMA.empty_table()
    return pa.ipc.open_stream(parsed.id_notes.read(draft.parsed_folder)).read_all()


def _count_labels(records: Records, labels: dict[str, tuple[int, int]]) -> None:
    encoded = pc.dictionary_encode(records["label"])
    codes = encoded.indices.to_numpy()
    first = np.full(len(encoded.dictionary), np.iinfo(np.int64).max)
    np.minimum.at(first, codes, records["line"].to_numpy())
    names, counts = encoded.dictionary.to_pylist(), np.bincount(codes).tolist()
    for name, count, line in zip(names, counts, first.tolist(), strict=True):
        before, line = labels.get(name, (0, line))
        labels[name] = before + count, line


def _store(records: Records, name: str, draft: Draft, settings: IngestSettings) -> Chunk:
    length = max(LEAST_SLICE_ROWS, -(-len(records) // SLICES_PER_CHUNK))
    slices = [records[start : start + length] for start in range(0, len(records), length)]
    starts, digest = [0], hashlib.sha256()
    with draft.writing(f"{PARSED}/{name}", durable=False) as file:
        for content in (part.serialize() for part in slices):
            starts.append(starts[-1] + file.write(content))
            if settings.keep_parsed:
                digest.update(content)
    return Chunk(
        name=name,
        size=starts[-1],
        sha256=digest.hexdigest() if settings.keep_parsed else "",
        slice_rows=list(map(len, slices)),
        slice_starts=starts,
        nonzeros=len(unpack(records["indices"], np.int32)[1]),
    )


def _copy(job: ParseJob, parsed: Parsed, draft: Draft, folder: str) -> Parsed | None:
    """Take over an earlier parse, unless its files are gone or damaged."""

    def copy(stored: File, name: str) -> File:
        content = stored.read(folder)
        with draft.writing(f"{PARSED}/{name}", durable=False) as file:
            file.write(content)
        return stored.model_copy(update={"name": name})

    try:
        chunks = [copy(chunk, _chunk_name(job, place)) for place, chunk in enumerate(parsed.chunks)]
        notes = parsed.id_notes and copy(parsed.id_notes, _notes_name(job))
    except InputError:
        return None
    return parsed.model_copy(update={"chunks": chunks, "id_notes": notes, "reused": True})


def read_slices(draft: Draft, spans: list[tuple[str, int, int]]) -> list[Records]:
    """Fetch the slices in these byte ranges of chunks, all at once where the store allows."""
    names, starts, stops = map(list, zip(*spans, strict=True))

    def fetch(filesystem: fsspec.AbstractFileSystem, path: str) -> list[bytes]:
        blocks = filesystem.cat_ranges([f"{path}/{name}" for name in names], starts, stops)
        for block in blocks:
            if isinstance(block, Exception):
                raise block
        return blocks

    blocks = storage.attempt("read", draft.parsed_folder, fetch)
    try:
        return [
            pa.ipc.read_record_batch(message, RECORD_SCHEMA)
            for block in blocks
            for message in pa.ipc.MessageReader.open_stream(block)
        ]
    except (OSError, pa.ArrowException) as error:
        folder = storage.redact(draft.parsed_folder)
        raise StorageError(f"A file in {folder} came back damaged ({error}). Try again.") from None
