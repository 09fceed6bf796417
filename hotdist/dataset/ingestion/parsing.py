"""The first pass: parse each piece, shuffle its rows, and store them in chunks."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from hotdist import __version__, storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.draft import PARSED, Chunk, Draft, in_slices, store_chunk
from hotdist.dataset.ingestion.labelling import SeenLabels
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.manifest import VERSION, Stored, StoredFile, json_checksum
from hotdist.dataset.repeated_ids import NOTES_SCHEMA, Edits, note_ids, settle_ids
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.union import describe, sources_in
from hotdist.io.keys import on_side
from hotdist.io.labels import OTHER_SIDE, UNWANTED, LabelReader
from hotdist.io.pieces import Piece
from hotdist.io.planning import Plan, has_index_base
from hotdist.io.readers import read_piece
from hotdist.io.records import RECORD_SCHEMA, Records, row_of, unpack, wanted, with_column
from hotdist.io.sources import source_stamps
from hotdist.io.tables.names import listing
from hotdist.settings.files import FileSettings
from hotdist.settings.ingest import IngestSettings, SplitSettings

logger = logging.getLogger(__name__)

LabelCounts = dict[str, tuple[int, int]]  # each label cell's rows, and its first line
FILES_LISTED = 20
_CHUNK_NAME, _NOTES_NAME = "{:06d}-{:06d}.slices", "{:06d}.ids"  # by the number of their piece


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


def _reusable(earlier: Dataset | None) -> dict[str | None, Parsed]:
    """Return the parsed pieces that a dataset has kept, by their identities."""
    if earlier is None:
        return {}
    try:
        if earlier.manifest.parsed is None:
            raise ValueError(f"{earlier} was ingested without --keep-parsed.")
        if earlier.manifest.version < VERSION:
            raise ValueError(f"{earlier} has an older format.")
        index = PARSED_INDEX.validate_json(earlier.manifest.parsed.read(earlier.folder))
    except ValueError as error:
        logger.warning("All is parsed again, since %s", error)
        return {}
    return {parsed.identity: parsed for parsed in index if parsed.identity}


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
            name = _CHUNK_NAME.format(job.number, len(chunks))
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
        id_notes=_store_notes(notes, job.number, draft) if notes else None,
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


def _store_notes(notes: list[pa.RecordBatch], number: int, draft: Draft) -> StoredFile:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, NOTES_SCHEMA) as writer:
        writer.write_table(pa.Table.from_batches(notes))
    return draft.store(_NOTES_NAME.format(number), memoryview(sink.getvalue()), parsed=True)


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
        content, name = chunk.read(folder), _CHUNK_NAME.format(job.number, place)
        with draft.writing(name, parsed=True) as file:
            file.write(content)
        chunks.append(chunk.model_copy(update={"name": name}))
    if notes := parsed.id_notes:
        notes = draft.store(_NOTES_NAME.format(job.number), notes.read(folder), parsed=True)
    return parsed.model_copy(update={"chunks": chunks, "id_notes": notes, "reused": True})


class ParsedSources:
    """Parses every piece on the workers, and refuses sources that cannot make one dataset."""

    def __init__(
        self,
        plan: Plan,
        settings: IngestSettings,
        earlier: Dataset | None,
        draft: Draft,
        runner: Runner,
    ) -> None:
        self.plan, self.settings, self.earlier = plan, settings, earlier
        self.draft, self.runner = draft, runner
        first, *others = plan.pieces
        self.name = f"{first.file} and the others" if others else str(first.file)
        label_stamps = source_stamps(settings.label_file) if settings.label_file else None
        reusable, jobs = _reusable(earlier), []
        for number, piece in enumerate(plan.pieces):
            identity = identify(piece, settings, label_stamps)
            jobs.append(ParseJob(number, piece, identity, reusable.get(identity)))
        folder = storage.join(earlier.folder, PARSED) if earlier else ""
        results = runner.map(parse_piece, jobs, settings, draft, folder)
        with closing(with_progress(results, len(jobs), "Parsed %d of %d pieces")) as progress:
            self._gather(progress)
        self._unrevised = self._parsed
        self.rows = sum(parsed.rows for _, parsed in self._parsed)
        self.inputs = self._inputs()
        self.index_base = self._index_base()

    def _gather(self, results: Iterable[Parsed]) -> None:
        """Merge the pieces' labels as they come. Only a later ingest needs them by piece."""
        self.labels = SeenLabels()
        self.dropped: Counter[str] = Counter()
        self._parsed: list[tuple[Piece, Parsed]] = []
        for piece, parsed in zip(self.plan.pieces, results, strict=True):
            self.labels.add(piece, parsed.labels)
            self.dropped.update(parsed.dropped)
            if not self.settings.keep_parsed:
                parsed = parsed.model_copy(update={"labels": {}})
            self._parsed.append((piece, parsed))

    def _inputs(self) -> list[str]:
        """Return the records' columns that hold features, which must be the same in every file."""
        if not self.rows:
            raise InputError(f"There are no rows in {self.name}.")
        kinds = {  # a file's vectors may all be empty
            describe(name for name in parsed.inputs if name != "vector"): (piece, parsed.inputs)
            for piece, parsed in self._parsed
            if parsed.rows > parsed.dropped.get(UNWANTED, 0)
        }
        if not kinds:
            conditions = " --where ".join(self.settings.where)
            raise InputError(f"No row of {self.name} matches --where {conditions}.")
        texts = self.plan.settings.text_columns
        if texts and not any(parsed.has_text for _, parsed in self._parsed):
            raise InputError(
                f"The text, in {listing(texts)}, is empty in every row of {self.name}. Fill "
                "it in, or name another --text-column."
            )
        if len(kinds) > 1:
            held = (f"{piece.file} holds {kind}" for kind, (piece, _) in kinds.items())
            raise InputError(f"{', but '.join(held)}. Give one kind, or pick with --include.")
        return next(iter(kinds.values()))[1]

    def _index_base(self) -> int | None:
        """Return one base of feature ids for all files: 0 if any of them uses feature 0."""
        if not any(map(has_index_base, self.plan.formats)):
            return None
        for piece, parsed in self._parsed:
            if parsed.zero_line is not None:
                if self.settings.index_base == 1:
                    raise piece.fault(parsed.zero_line, "feature 0 contradicts --index-base 1.")
                return 0
        return 1 if self.settings.index_base is None else self.settings.index_base

    def _base_of(self, piece: Piece) -> int:
        return self.index_base if self.index_base and has_index_base(piece.format) else 0

    def width(self) -> int:
        """Return the number of features, where rows are sparse vectors."""
        width = max(one.highest_index + 1 - self._base_of(piece) for piece, one in self._parsed)
        if width < 1:
            raise InputError(f"No row in {self.name} has a feature. Check --format.")
        return width

    def settle_ids(self, reader: LabelReader) -> None:
        """Apply --repeated-ids, and count the labels anew if that changes any row."""
        pieces = [parsed for _, parsed in self._parsed]
        notes = list(self.runner.map(read_notes, pieces, self.draft))
        if edits := settle_ids(self.plan.pieces, notes, reader):
            jobs = [(parsed, edits.get(number)) for number, parsed in enumerate(pieces)]
            with closing(self.runner.map(revise_piece, jobs, self.draft)) as results:
                self._gather(results)

    def chunks(self) -> list[Chunk]:
        chunks, first_row = [], 0
        for piece, parsed in self._parsed:
            place = {"first_row": first_row, "index_base": self._base_of(piece)}
            chunks += [chunk.model_copy(update=place) for chunk in parsed.chunks]
            first_row += parsed.rows
        return chunks

    def keep(self) -> StoredFile:
        """Store an index of the parsed files, and remove their revised and embedded copies."""
        pieces = [parsed for _, parsed in self._unrevised]
        own = {file.name for one in pieces for file in (*one.chunks, one.id_notes) if file}
        for name in {*storage.list_names(self.draft.parsed_folder)} - own:
            storage.remove(storage.join(self.draft.parsed_folder, name))
        return self.draft.store("_parsed.json", PARSED_INDEX.dump_json(pieces))

    def understood(self) -> dict[str, object]:
        """Return the fields of `Understood` that are about files."""
        read = [(replace(x, sheet=""), one) for piece, one in self._parsed for x in piece.files]
        files = list(dict.fromkeys(file for file, _ in read))
        return {
            "formats": self.plan.formats,
            "files": len(files),
            "files_reused": len({file for file, parsed in read if parsed.reused}),
            "files_skipped": len(self.plan.skipped_files),
            "first_files": [str(file) for file in files[:FILES_LISTED]],
            "first_skipped": self.plan.skipped_files[:FILES_LISTED],
            "sheets": self.plan.sheets,
            "unused_columns": self.plan.unused_columns,
        }
