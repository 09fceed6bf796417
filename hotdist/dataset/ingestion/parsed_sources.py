"""The coordinator's side of the first pass: what all the pieces held, taken together."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from hotdist import storage
from hotdist.dataset.ingestion import parsing
from hotdist.dataset.ingestion.chunks import Chunk
from hotdist.dataset.ingestion.draft import Draft
from hotdist.dataset.ingestion.labelling import SeenLabels
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.manifest import StoredFile
from hotdist.dataset.repeated_ids import settle_ids
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.union import describe
from hotdist.io.labels import UNWANTED, LabelReader
from hotdist.io.pieces import Piece
from hotdist.io.planning import Plan, has_index_base
from hotdist.io.sources import source_stamps
from hotdist.io.tables.names import listing
from hotdist.settings.ingest import IngestSettings

FILES_LISTED = 20


class ParsedSources:
    """Parses every piece on the workers, and refuses sources that cannot make one dataset."""

    def __init__(
        self,
        plan: Plan,
        settings: IngestSettings,
        earlier: parsing.Earlier,
        draft: Draft,
        runner: Runner,
    ) -> None:
        self.plan, self.settings, self.draft, self.runner = plan, settings, draft, runner
        first, *others = plan.pieces
        self.name = f"{first.file} and the others" if others else str(first.file)
        label_stamps = source_stamps(settings.label_file) if settings.label_file else None
        jobs = []
        for number, piece in enumerate(plan.pieces):
            identity = parsing.identify(piece, settings, label_stamps)
            jobs.append(parsing.ParseJob(number, piece, identity, earlier.parsed.get(identity)))
        results = runner.map(parsing.parse_piece, jobs, settings, draft, earlier.folder)
        with closing(with_progress(results, len(jobs), "Parsed %d of %d pieces")) as progress:
            self._gather(progress)
        self._unrevised = self._parsed
        self.rows = sum(parsed.rows for _, parsed in self._parsed)
        self.inputs = self._inputs()
        self.index_base = self._index_base()

    def _gather(self, results: Iterable[parsing.Parsed]) -> None:
        """Merge the pieces' labels as they come. Only a later ingest needs them by piece."""
        self.labels = SeenLabels()
        self.dropped: Counter[str] = Counter()
        self._parsed: list[tuple[Piece, parsing.Parsed]] = []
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
        if not self.plan.has_feature_ids:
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
        notes = list(self.runner.map(parsing.read_notes, pieces, self.draft))
        if edits := settle_ids(self.plan.pieces, notes, reader):
            jobs = [(parsed, edits.get(number)) for number, parsed in enumerate(pieces)]
            with closing(self.runner.map(parsing.revise_piece, jobs, self.draft)) as results:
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
        return self.draft.store("_parsed.json", parsing.PARSED_INDEX.dump_json(pieces))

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
