"""The first pass: parse each piece, shuffle its rows, and store them in slices."""

import logging
from collections import Counter
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from hotdist import __version__, storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.chunks import Chunk, in_slices, store_chunk
from hotdist.dataset.ingestion.draft import PARSED, Draft
from hotdist.dataset.manifest import VERSION, Stored, StoredFile, json_checksum
from hotdist.dataset.repeated_ids import NOTES_SCHEMA, Edits, note_ids
from hotdist.errors import InputError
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

LabelCounts = dict[str, tuple[int, int]]  # each label cell's rows, and its first line


class Parsed(Stored):
    """What one piece held."""

    identity: str | None  # see `identify`
    rows: int
    dropped: dict[str, int]  # whatever their labels
    inputs: list[str]
    has_text: bool
    zero_line: int | None  # the first that uses feature id 0
    highest_index: int
    labels: LabelCounts
    chunks: list[Chunk]
    id_notes: StoredFile | None  # of the rows on both sides of the split
    reused: bool = False


PARSED_INDEX = TypeAdapter(list[Parsed])


class ParseJob(NamedTuple):
    number: int
    piece: Piece
    identity: str | None
    earlier: Parsed | None


class Earlier(NamedTuple):
    """The parsed files of a dataset that is being reused."""

    folder: str
    parsed: dict[str | None, Parsed]  # by identity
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
    """Hash all that decides how a piece is parsed. Return None if it cannot be reused."""
    if not (settings.keep_parsed and all(file.stamp for file in piece.files)):
        return None
    fields = {*FileSettings.model_fields, "label_lists"} - {"include"}
    how = piece.settings.model_dump(include=fields)
    split = settings.model_dump(include=set(SplitSettings.model_fields))
    files = [(str(file), file.name, file.size, file.stamp) for file in piece.files]
    place = [piece.format, piece.start, piece.stop]
    return json_checksum([__version__, RECORD_SCHEMA.names, files, place, how, split, label_stamps])


def parse_piece(job: ParseJob, settings: IngestSettings, draft: Draft, earlier: str) -> Parsed:
    """Store a piece's rows in chunks, or copy those in the `earlier` folder of parsed files."""
    if job.earlier:
        with suppress(InputError):  # its files are gone or damaged
            return _copy(job, job.earlier, draft, earlier)
    rows, dropped = 0, Counter[str]()
    zero_line, highest, has_text = None, -1, False
    inputs: list[str] = []
    labels: LabelCounts = {}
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
            name = _chunk_name(job, len(chunks))
            chunks.append(store_chunk(in_slices(records), name, draft, settings.keep_parsed))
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
        id_notes=_store_notes(job, _serialized(notes), draft) if notes else None,
    )


def revise_piece(job: tuple[Parsed, Edits | None], draft: Draft) -> Parsed:
    """Apply a piece's edits and count its labels again. Its files stay, for reuse."""
    parsed, edits = job
    dropped = Counter(parsed.dropped)
    labels: LabelCounts = {}
    chunks = [] if edits else parsed.chunks
    for chunk in parsed.chunks:
        records = edits.apply(chunk.records(draft), dropped) if edits else chunk.records(draft)
        _count_labels(records, labels)
        if edits and len(records):
            chunks.append(store_chunk(in_slices(records), f"{chunk.name}.revised", draft))
    return parsed.model_copy(update={"dropped": +dropped, "labels": labels, "chunks": chunks})


def _chunk_name(job: ParseJob, place: int) -> str:
    return f"{job.number:06d}-{place:06d}.slices"


def _store_notes(job: ParseJob, content: bytes | memoryview, draft: Draft) -> StoredFile:
    return draft.store(f"{job.number:06d}.ids", content, parsed=True)


def _serialized(notes: list[pa.RecordBatch]) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, NOTES_SCHEMA) as writer:
        writer.write_table(pa.Table.from_batches(notes))
    return memoryview(sink.getvalue())


def read_notes(parsed: Parsed, draft: Draft) -> pa.Table:
    if parsed.id_notes is None:
        return NOTES_SCHEMA.empty_table()
    return pa.ipc.open_stream(parsed.id_notes.read(draft.parsed_folder)).read_all()


def _count_labels(records: Records, labels: LabelCounts) -> None:
    encoded = pc.dictionary_encode(records["label"])
    codes = encoded.indices.to_numpy()
    first = np.full(len(encoded.dictionary), np.iinfo(np.int64).max)
    np.minimum.at(first, codes, records["line"].to_numpy())
    names, counts = encoded.dictionary.to_pylist(), np.bincount(codes).tolist()
    for name, count, line in zip(names, counts, first.tolist(), strict=True):
        before, line = labels.get(name, (0, line))
        labels[name] = before + count, line


def _copy(job: ParseJob, parsed: Parsed, draft: Draft, folder: str) -> Parsed:
    """Take over an earlier parse, under the names of this piece."""
    chunks = []
    for place, chunk in enumerate(parsed.chunks):
        content, name = chunk.read(folder), _chunk_name(job, place)
        with draft.writing(name, parsed=True) as file:
            file.write(content)
        chunks.append(chunk.model_copy(update={"name": name}))
    notes = _store_notes(job, parsed.id_notes.read(folder), draft) if parsed.id_notes else None
    return parsed.model_copy(update={"chunks": chunks, "id_notes": notes, "reused": True})
