"""The coordinator's side of ingest. It sees counts and labels, never rows."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from hotdist import storage
from hotdist.dataset.dataset import Dataset, encode_features
from hotdist.dataset.ingestion.checks.columns import check_columns
from hotdist.dataset.ingestion.draft import Draft, drafting, require_free
from hotdist.dataset.ingestion.embedding import embed_chunks
from hotdist.dataset.ingestion.fitting import Fitted, fit_features
from hotdist.dataset.ingestion.labelling import Labelling, SeenLabels, resolve_labels
from hotdist.dataset.ingestion.parsing import (
    PARSED_INDEX,
    Earlier,
    Parsed,
    ParseJob,
    identify,
    parse_piece,
    read_notes,
    revise_piece,
)
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.ingestion.shuffle import (
    PlacedChunk,
    Totals,
    count_shards,
    plan_shards,
    write_shard,
)
from hotdist.dataset.manifest import FORMAT, VERSION, Manifest
from hotdist.dataset.repeated_ids import settle_ids, settles_ids
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import session
from hotdist.features.embedding import Embedding
from hotdist.features.sparse_vectors import SparseVectors
from hotdist.features.union import FeatureUnion, describe
from hotdist.io.label_map import LabelMap
from hotdist.io.labels import UNWANTED, LabelReader
from hotdist.io.pieces import Piece
from hotdist.io.planning import Plan, has_index_base, plan_pieces
from hotdist.io.readers import FORMATS
from hotdist.io.readers.arff import declared_paths
from hotdist.io.sources import Sources, as_list, source_stamps
from hotdist.io.tables.levels import uncut
from hotdist.io.tables.names import listing
from hotdist.io.taxonomy_files import read_taxonomy
from hotdist.io.taxonomy_files.outline import NamedTree, Outline
from hotdist.settings.ingest import IngestSettings, ReadSettings
from hotdist.storage import Location

logger = logging.getLogger(__name__)

FILES_LISTED = 20
_INFERRED = """text_columns number_columns category_columns vector_columns label_columns id_column
    indicator_columns weight_column label_separator label_lists index_base"""


def ingest(
    sources: Sources,
    out: Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    reuse: Location | None = None,
    **options: object,
) -> Dataset:
    """Read `sources` (a path, URL or glob, or a list of them) and write a dataset at `out`.

    `options` are the fields of `IngestSettings`. `reuse` names a dataset that was ingested with
    `keep_parsed=True`: files that have not changed since are not parsed again.
    """
    settings = IngestSettings.parse(options | ({"keep_parsed": True} if reuse else {}))
    if settings.label_file:
        settings = settings.model_copy(update={"label_file": storage.absolute(settings.label_file)})
    url = storage.absolute(out)
    require_free(url, overwrite)
    _check_sources(as_list(sources), url)
    reading = ReadSettings.parse(settings.model_dump(include=set(ReadSettings.model_fields)))
    plan = plan_pieces(
        sources, reading, True, taxonomy_file=settings.taxonomy, label_map=settings.label_map
    )
    _require_columns(plan)
    leaks = check_columns(plan, reading) if settings.checks else []
    plan = _without_columns(replace(plan, pieces=uncut(plan.pieces)), leaks)
    tree = _given_tree(plan, settings)
    if settings.encoder:
        Embedding.of(settings)  # fail before the files are parsed
    earlier, to_new = Earlier.open(reuse), LabelMap.of(settings)
    with drafting(url) as draft, session(cluster) as runner:
        manifest = _Ingest(plan, settings, draft, runner, leaks).run(tree, to_new, earlier)
        draft.publish(manifest, overwrite)
    return Dataset(url, manifest)


def _check_sources(sources: Sequence[str], out: str) -> None:
    for source in sources:
        real_source, real_out = storage.real(source), storage.real(out)
        if real_source.startswith(f"{real_out}/shards-"):
            raise InputError(f"{storage.redact(source)} lies inside --out. Choose another --out.")
        if real_out.startswith(f"{real_source}/"):
            raise InputError(
                f"{storage.redact(out)} lies inside the source {storage.redact(source)}, where the "
                "next ingest would read it. Choose another --out."
            )
    if len(sources) == 1 and Dataset.is_at(sources[0]):
        raise InputError(f"{storage.redact(sources[0])} is a dataset already. Name its sources.")


def _require_columns(plan: Plan) -> None:
    """Refuse the options that would do nothing for want of a column."""
    settings, file = plan.settings, plan.pieces[0].file
    for piece in plan.pieces if settings.where else ():
        if not FORMATS[piece.format].cells:
            raise InputError(f"{piece.file} is not a table, so it has no column for --where.")
    if settings.repeated_ids == "last" and not settings.id_column:
        raise InputError(f"--repeated-ids last needs the ids of {file}. Name their --id-column.")


def _without_columns(plan: Plan, names: Sequence[str]) -> Plan:
    kept = {
        role: [name for name in getattr(plan.settings, role) if name not in names]
        for role in ("text_columns", "number_columns")
    }
    settings = plan.settings.model_copy(update=kept)
    pieces = [replace(piece, settings=settings) for piece in plan.pieces]
    return replace(plan, settings=settings, pieces=pieces)


def _given_tree(plan: Plan, settings: IngestSettings) -> NamedTree | None:
    several = settings.multi_path == "keep"
    if settings.taxonomy:
        return read_taxonomy(
            settings.taxonomy,
            settings.encoding,
            settings.label_separator,
            columns=settings.taxonomy_columns,
            sheet=settings.taxonomy_sheet,
            codes=bool(settings.code_prefixes),
            several_parents=several,
            fill_levels=settings.fill_levels,
            checks=settings.checks,
        )
    headers = (declared_paths(piece) for piece in plan.pieces if piece.format == "arff")
    paths = [path for header in headers for path in header]
    try:
        return Outline(paths).tree(several) if any(paths) else None
    except ValueError as error:
        raise InputError(f"The hierarchy of {plan.pieces[0].file}: {error}") from None


@dataclass
class _Ingest:
    plan: Plan
    settings: IngestSettings
    draft: Draft
    runner: Runner
    leaks: list[str]  # the columns that were left out for giving the label away
    parsed: list[Parsed] = field(default_factory=list)
    embedded: dict[str, int] = field(default_factory=dict)  # counts of texts

    def run(self, tree: NamedTree | None, to_new: LabelMap | None, earlier: Earlier) -> Manifest:
        seen = self._parse(earlier)
        reusable = self.parsed
        inputs, base = self._inputs(), self._index_base()
        if settles_ids(self.plan.settings):
            seen = self._settle_ids(tree, to_new) or seen
        labelling = resolve_labels(seen, self.settings, tree, to_new)
        labelling.dropped += sum((Counter(parsed.dropped) for parsed in self.parsed), Counter())
        self._require_rows(labelling)
        placed = list(self._place_chunks(base))
        if self.settings.encoder:
            placed = self._embed(placed, inputs, labelling, earlier)
        chunks = [one.chunk for one in placed]
        forgotten = {"include": [], "checks": True}  # they are about these files alone
        inferred = {**labelling.inferred, "index_base": base, **forgotten}
        read = self.plan.settings.model_copy(update=inferred)
        settings = self.settings.model_copy(update=dict(read))
        fitted = fit_features(chunks, inputs, labelling.table, settings, self.draft, self.runner)
        featurizer = FeatureUnion(
            fitted.blocks or {"sparse": SparseVectors.fit(self._width(base), settings)},
            read.model_dump(exclude_defaults=True),
            tuple(self.plan.formats),
            tree.root_name if tree else "",
            None if labelling.whole_tree is labelling.taxonomy else labelling.whole_tree,
        ).weighted(self.settings.block_weights)
        totals = self._write_shards(placed, fitted, labelling, featurizer)
        index = self._keep(reusable) if self.settings.keep_parsed else None
        return self._manifest(labelling, fitted, featurizer, totals, index)

    def _parse(self, earlier: Earlier) -> SeenLabels:
        topics = self.settings.label_file and source_stamps(self.settings.label_file)
        jobs = []
        for number, piece in enumerate(self.plan.pieces):
            identity = identify(piece, self.settings, topics) if self.settings.keep_parsed else None
            jobs.append(ParseJob(number, piece, identity, earlier.by_identity.get(identity)))
        results = self.runner.map(parse_piece, jobs, self.settings, self.draft, earlier.folder)
        with closing(with_progress(results, len(jobs), "Parsed %d of %d pieces")) as progress:
            return self._take_in(progress)

    def _take_in(self, results: Iterable[Parsed]) -> SeenLabels:
        seen, self.parsed = SeenLabels(), []
        for piece, parsed in zip(self.plan.pieces, results, strict=True):
            seen.add(piece, parsed.labels)
            keep = self.settings.keep_parsed
            self.parsed.append(parsed if keep else parsed.model_copy(update={"labels": {}}))
        return seen

    def _settle_ids(self, tree: NamedTree | None, to_new: LabelMap | None) -> SeenLabels | None:
        """Apply --repeated-ids, and return the labels anew if that changes any row."""
        taxonomy, root_name = (tree.taxonomy, tree.root_name) if tree else (None, "")
        reader = LabelReader.of(self.settings, taxonomy, root_name, to_new)
        notes = self.runner.map(read_notes, self.parsed, self.draft)
        if not (edits := settle_ids(self.plan.pieces, list(notes), reader)):
            return None
        jobs = [(parsed, edits.get(number)) for number, parsed in enumerate(self.parsed)]
        with closing(self.runner.map(revise_piece, jobs, self.settings, self.draft)) as results:
            return self._take_in(results)

    def _keep(self, reusable: list[Parsed]) -> bytes:
        """Remove the revised and embedded copies of these parsed files, and return their index."""
        own = {file.name for one in reusable for file in (*one.chunks, one.id_notes) if file}
        for name in {*storage.list_names(self.draft.parsed_folder)} - own:
            storage.remove(storage.join(self.draft.parsed_folder, name))
        return PARSED_INDEX.dump_json(reusable)

    def _embed(
        self, placed: list[PlacedChunk], inputs: list[str], labelling: Labelling, earlier: Earlier
    ) -> list[PlacedChunk]:
        if "text" not in inputs:
            raise InputError(
                f"--encoder needs texts, and the rows hold {describe(inputs)}. Name a "
                "--text-column, or leave it out."
            )
        embedding, chunks = Embedding.of(self.settings), [p.chunk for p in placed]
        chunks, self.embedded = embed_chunks(
            chunks, embedding, labelling.table, earlier.dataset, self.draft, self.runner
        )
        return [replace(one, chunk=chunk) for one, chunk in zip(placed, chunks, strict=True)]

    def _filled(self) -> Iterator[tuple[Piece, Parsed]]:
        pairs = zip(self.plan.pieces, self.parsed, strict=True)
        return ((piece, parsed) for piece, parsed in pairs if parsed.rows)

    def _inputs(self) -> list[str]:
        kinds = {  # a file's vectors may all be empty
            describe(name for name in parsed.inputs if name != "vector"): (piece, parsed)
            for piece, parsed in self._filled()
            if parsed.rows > parsed.dropped.get(UNWANTED, 0)
        }
        if not kinds and any(self._filled()):
            conditions = " --where ".join(self.settings.where)
            raise InputError(f"No row of {self._files()} matches --where {conditions}.")
        if not kinds:
            raise InputError(f"There are no rows in {self._files()}.")
        texts = self.plan.settings.text_columns
        if texts and not any(parsed.has_text for parsed in self.parsed):
            raise InputError(
                f"The text, in {listing(texts)}, is empty in every row of {self._files()}. Fill "
                "it in, or name another --text-column."
            )
        if len(kinds) > 1:
            held = (f"{piece.file} holds {kind}" for kind, (piece, _) in kinds.items())
            raise InputError(f"{', but '.join(held)}. Give one kind, or pick with --include.")
        return next(iter(kinds.values()))[1].inputs

    def _files(self) -> str:
        return str(self.plan.pieces[0].file) + " and the others" * (len(self.plan.pieces) > 1)

    def _index_base(self) -> int | None:
        """One base for all files: 0 if any of them uses feature 0."""
        if not self.plan.has_feature_ids:
            return None
        for piece, parsed in self._filled():
            if parsed.zero_line is not None:
                if self.settings.index_base == 1:
                    raise piece.fault(parsed.zero_line, "feature 0 contradicts --index-base 1.")
                return 0
        return 1 if self.settings.index_base is None else self.settings.index_base

    def _width(self, base: int | None) -> int:
        width = max(
            parsed.highest_index + 1 - (base or 0) * has_index_base(piece.format)
            for piece, parsed in self._filled()
        )
        if width < 1:
            raise InputError(f"No row in {self._files()} has a feature. Check --format.")
        return width

    def _require_rows(self, labelling: Labelling) -> None:
        if not labelling.table.nodes.nnz:
            dropped = ", ".join(f"{count:,} {why}" for why, count in labelling.dropped.items())
            raise InputError(f"No row of {self._files()} is kept: {dropped or 'none has a label'}.")

    def _place_chunks(self, base: int | None) -> Iterator[PlacedChunk]:
        first_row = 0
        for piece, parsed in self._filled():
            own_base = (base or 0) * has_index_base(piece.format)
            yield from (PlacedChunk(chunk, first_row, own_base) for chunk in parsed.chunks)
            first_row += parsed.rows

    def _write_shards(
        self,
        placed: list[PlacedChunk],
        fitted: Fitted,
        labelling: Labelling,
        featurizer: FeatureUnion,
    ) -> Totals:
        rows, size = sum(map(sum, fitted.slice_rows)), sum(one.chunk.size for one in placed)
        count = count_shards(self.settings.shards, rows, fitted.nonzeros, size)
        jobs = plan_shards(placed, fitted.slice_rows, count)
        totals = Totals(len(labelling.taxonomy), featurizer.n_features)
        shared = labelling.table, labelling.taxonomy, featurizer, self.draft
        results = self.runner.map(write_shard, jobs, *shared)
        for written in with_progress(results, len(jobs), "Wrote %d of %d shards"):
            if written:
                totals.add(written)
        return totals

    def _manifest(
        self,
        labelling: Labelling,
        fitted: Fitted,
        featurizer: FeatureUnion,
        totals: Totals,
        index: bytes | None,
    ) -> Manifest:
        given = self.settings.model_dump()
        for name in ("taxonomy", "label_file", "label_map"):
            given[name] = given[name] and storage.redact(given[name])
        features = encode_features(featurizer, totals.feature_counts)
        empty = {
            "rows_without_features": totals.empty_rows,
            "empty_number_cells": fitted.empty_cells,
        }
        return Manifest(
            format=FORMAT,
            version=VERSION,
            folder=self.draft.folder_name,
            n_features=featurizer.n_features,
            inner_labels=self.settings.inner_labels,
            settings=given,
            understood=self._understood(featurizer) | labelling.counts | self.embedded | empty,
            rows_read=sum(parsed.rows for parsed in self.parsed),
            dropped=dict(labelling.dropped),
            features=self.draft.store("_features.zip", features),
            parsed=self.draft.store("_parsed.json", index) if index else None,
            shards=totals.shards,
            taxonomy=labelling.taxonomy.to_json(),
            label_counts=totals.label_counts.tolist(),
            label_weights=totals.label_weights.tolist(),
            dense_weights={
                kind: featurizer.weights[kind]
                for kind, block in featurizer.blocks.items()
                if block.dense
            },
            node_counts=totals.node_counts.tolist() if labelling.table.multi_label else None,
        )

    def _understood(self, featurizer: FeatureUnion) -> dict[str, Any]:
        pairs = list(zip(self.plan.pieces, self.parsed, strict=True))
        read = [(replace(x, sheet=""), parsed) for piece, parsed in pairs for x in piece.files]
        files = list(dict.fromkeys(file for file, _ in read))
        reused = {file for file, parsed in read if parsed.reused}
        return {
            "formats": self.plan.formats,
            "files": len(files),
            "files_reused": len(reused),
            "files_skipped": len(self.plan.skipped_files),
            "first_files": [str(file) for file in files[:FILES_LISTED]],
            "sheets": self.plan.sheets,
            "first_skipped": self.plan.skipped_files[:FILES_LISTED],
            **featurizer.settings.model_dump(include=set(_INFERRED.split())),
            "unused_columns": self.plan.unused_columns,
            "leaking_columns": self.leaks,
            "text_features": self.settings.term_options() if "text" in featurizer.blocks else None,
            "encoder": self.settings.encoder if "embedding" in featurizer.blocks else None,
            "block_weights": featurizer.weights,
            "scaled_numbers": "numbers" in featurizer.blocks and self.settings.scale_numbers,
        }
