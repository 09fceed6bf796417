"""The coordinator's side of ingest. It sees counts and labels, never rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from hotdist import storage
from hotdist.dataset.dataset import Dataset, encode_features
from hotdist.dataset.ingestion.checks.columns import check_columns
from hotdist.dataset.ingestion.chunks import Chunk
from hotdist.dataset.ingestion.draft import Draft, drafting, require_free
from hotdist.dataset.ingestion.embedding import embed_chunks, open_embedding
from hotdist.dataset.ingestion.fitting import fit_features
from hotdist.dataset.ingestion.labelling import SeenLabels, resolve_labels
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
from hotdist.dataset.ingestion.shuffle import count_shards, plan_shards, write_shards
from hotdist.dataset.manifest import FORMAT, VERSION, Manifest, StoredFile, Understood
from hotdist.dataset.repeated_ids import settle_ids, settles_ids
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import open_runner
from hotdist.features.embedding import Embedding
from hotdist.features.sparse_vectors import SparseVectors
from hotdist.features.union import FeatureUnion, describe
from hotdist.io.label_map import LabelMap
from hotdist.io.labels import UNWANTED, LabelReader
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

FILES_LISTED = 20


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
    embedding = open_embedding(settings) if settings.encoder else None
    earlier, label_map = Earlier.open(reuse), LabelMap.of(settings)
    with drafting(url) as draft, open_runner(cluster) as runner:
        job = _Ingest(plan, settings, tree, label_map, earlier, draft, runner)
        manifest = job.run(embedding, leaks)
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
    """Return the tree of --taxonomy, or else that which ARFF headers declare, if any."""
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
    tree: NamedTree | None
    label_map: LabelMap | None
    earlier: Earlier
    draft: Draft
    runner: Runner

    def run(self, embedding: Embedding | None, leaks: list[str]) -> Manifest:
        """Make the passes. `leaks` are the columns left out for giving the label away."""
        plan, settings, draft, runner = self.plan, self.settings, self.draft, self.runner
        as_parsed, seen = self._parse()
        inputs, base = self._inputs(as_parsed), self._index_base(as_parsed)
        parsed, seen = self._settle_ids(as_parsed) or (as_parsed, seen)

        labelling = resolve_labels(seen, settings, self.tree, self.label_map)
        labels, taxonomy = labelling.table, labelling.taxonomy
        dropped = labelling.dropped + sum((Counter(one.dropped) for one in parsed), Counter())
        if not labels.nodes.nnz:
            reasons = ", ".join(f"{count:,} {why}" for why, count in dropped.items())
            raise InputError(f"No row of {self._files} is kept: {reasons or 'none has a label'}.")

        chunks = self._place_chunks(parsed, base)
        embedded: dict[str, int] = {}
        if embedding:
            if "text" not in inputs:
                raise InputError(
                    f"--encoder needs texts, and the rows hold {describe(inputs)}. Name a "
                    "--text-column, or leave it out."
                )
            earlier = self.earlier.dataset
            chunks, embedded = embed_chunks(chunks, embedding, labels, earlier, draft, runner)

        forgotten = {"include": [], "checks": True}  # they are about these files alone
        read = plan.settings.model_copy(
            update={**labelling.inferred, **forgotten, "index_base": base}
        )
        inferred = settings.model_copy(update=dict(read))
        fitted = fit_features(chunks, inputs, labels, inferred, draft, runner)
        kinds = (fitted.kinds | {"embedding": embedding}) if embedding else fitted.kinds
        featurizer = FeatureUnion(
            kinds or {"sparse": SparseVectors(self._width(parsed, base), base or 0)},
            read.model_dump(exclude_defaults=True),
            tuple(plan.formats),
            self.tree.root_name if self.tree else "",
            None if labelling.whole_tree is taxonomy else labelling.whole_tree,
        ).weighted(settings.block_weights or {})

        rows, size = sum(map(sum, fitted.slice_rows)), sum(chunk.size for chunk in chunks)
        nonzeros = fitted.nonzeros + (rows * embedding.width if embedding else 0)
        count = count_shards(settings.shards, rows, nonzeros, size)
        jobs = plan_shards(chunks, fitted.slice_rows, count)
        totals, feature_counts = write_shards(jobs, labels, taxonomy, featurizer, draft, runner)

        given = settings.model_dump()
        for name in ("taxonomy", "label_file", "label_map"):
            given[name] = storage.redact(given[name]) if given[name] else None
        kinds, weights = featurizer.kinds, featurizer.weights
        understood = {
            **self._file_counts(parsed),
            **dict(read),
            **labelling.counts,
            **embedded,
            "unused_columns": plan.unused_columns,
            "leaking_columns": leaks,
            "text_features": settings.term_options() if "text" in kinds else None,
            "encoder": settings.encoder if "embedding" in kinds else None,
            "block_weights": weights,
            "scaled_numbers": "numbers" in kinds and settings.scale_numbers,
            "rows_without_features": totals.empty_rows,
            "empty_number_cells": fitted.empty_cells,
        }
        return Manifest(
            format=FORMAT,
            version=VERSION,
            folder=draft.folder_name,
            n_features=featurizer.n_features,
            inner_labels=settings.inner_labels,
            settings=given,
            understood=Understood.model_validate(understood),
            rows_read=sum(one.rows for one in parsed),
            dropped=dropped,
            features=draft.store("_features.zip", encode_features(featurizer, feature_counts)),
            parsed=self._keep(as_parsed) if settings.keep_parsed else None,
            shards=totals.shards,
            taxonomy=taxonomy.to_json(),
            label_counts=totals.label_counts.tolist(),
            label_weights=totals.label_weights.tolist(),
            dense_weights={name: weights[name] for name, kind in kinds.items() if kind.dense},
            node_counts=totals.node_counts.tolist() if labels.multi_label else None,
        )

    def _parse(self) -> tuple[list[Parsed], SeenLabels]:
        settings, earlier = self.settings, self.earlier
        label_stamps = source_stamps(settings.label_file) if settings.label_file else None
        jobs = []
        for number, piece in enumerate(self.plan.pieces):
            identity = identify(piece, settings, label_stamps) if settings.keep_parsed else None
            jobs.append(ParseJob(number, piece, identity, earlier.by_identity.get(identity)))
        results = self.runner.map(parse_piece, jobs, settings, self.draft, earlier.folder)
        with closing(with_progress(results, len(jobs), "Parsed %d of %d pieces")) as progress:
            return self._gather(progress)

    def _gather(self, results: Iterable[Parsed]) -> tuple[list[Parsed], SeenLabels]:
        """Merge the pieces' labels as they come. Only a later ingest needs them by piece."""
        parsed, seen = [], SeenLabels()
        for piece, one in zip(self.plan.pieces, results, strict=True):
            seen.add(piece, one.labels)
            parsed.append(
                one if self.settings.keep_parsed else one.model_copy(update={"labels": {}})
            )
        return parsed, seen

    def _settle_ids(self, parsed: list[Parsed]) -> tuple[list[Parsed], SeenLabels] | None:
        """Apply --repeated-ids, and return the pieces and labels anew if that changes any row."""
        if not settles_ids(self.plan.settings):
            return None
        taxonomy, root_name = (self.tree.taxonomy, self.tree.root_name) if self.tree else (None, "")
        reader = LabelReader.of(self.settings, taxonomy, root_name, self.label_map)
        notes = self.runner.map(read_notes, parsed, self.draft)
        if not (edits := settle_ids(self.plan.pieces, list(notes), reader)):
            return None
        jobs = [(one, edits.get(number)) for number, one in enumerate(parsed)]
        with closing(self.runner.map(revise_piece, jobs, self.draft)) as results:
            return self._gather(results)

    def _keep(self, parsed: list[Parsed]) -> StoredFile:
        """Remove the revised and embedded copies of these parsed files, and store their index."""
        own = {file.name for one in parsed for file in (*one.chunks, one.id_notes) if file}
        for name in {*storage.list_names(self.draft.parsed_folder)} - own:
            storage.remove(storage.join(self.draft.parsed_folder, name))
        return self.draft.store("_parsed.json", PARSED_INDEX.dump_json(parsed))

    @property
    def _files(self) -> str:
        first, *others = self.plan.pieces
        return f"{first.file} and the others" if others else str(first.file)

    def _inputs(self, parsed: list[Parsed]) -> list[str]:
        """Return the records' columns that hold features, which must be the same in every file."""
        kinds = {  # a file's vectors may all be empty
            describe(name for name in one.inputs if name != "vector"): (piece, one.inputs)
            for piece, one in zip(self.plan.pieces, parsed, strict=True)
            if one.rows > one.dropped.get(UNWANTED, 0)
        }
        if not any(one.rows for one in parsed):
            raise InputError(f"There are no rows in {self._files}.")
        if not kinds:
            conditions = " --where ".join(self.settings.where)
            raise InputError(f"No row of {self._files} matches --where {conditions}.")
        texts = self.plan.settings.text_columns
        if texts and not any(one.has_text for one in parsed):
            raise InputError(
                f"The text, in {listing(texts)}, is empty in every row of {self._files}. Fill "
                "it in, or name another --text-column."
            )
        if len(kinds) > 1:
            held = (f"{piece.file} holds {kind}" for kind, (piece, _) in kinds.items())
            raise InputError(f"{', but '.join(held)}. Give one kind, or pick with --include.")
        return next(iter(kinds.values()))[1]

    def _index_base(self, parsed: list[Parsed]) -> int | None:
        """Return one base of feature ids for all files: 0 if any of them uses feature 0."""
        if not self.plan.has_feature_ids:
            return None
        for piece, one in zip(self.plan.pieces, parsed, strict=True):
            if one.zero_line is not None:
                if self.settings.index_base == 1:
                    raise piece.fault(one.zero_line, "feature 0 contradicts --index-base 1.")
                return 0
        return 1 if self.settings.index_base is None else self.settings.index_base

    def _bases(self, base: int | None) -> list[int]:
        """Return each piece's own base, since some formats always number features from 0."""
        return [base if base and has_index_base(x.format) else 0 for x in self.plan.pieces]

    def _width(self, parsed: list[Parsed], base: int | None) -> int:
        pairs = zip(parsed, self._bases(base), strict=True)
        width = max(one.highest_index + 1 - own_base for one, own_base in pairs)
        if width < 1:
            raise InputError(f"No row in {self._files} has a feature. Check --format.")
        return width

    def _place_chunks(self, parsed: list[Parsed], base: int | None) -> list[Chunk]:
        chunks, first_row = [], 0
        for one, own_base in zip(parsed, self._bases(base), strict=True):
            place = {"first_row": first_row, "index_base": own_base}
            chunks += [chunk.model_copy(update=place) for chunk in one.chunks]
            first_row += one.rows
        return chunks

    def _file_counts(self, parsed: list[Parsed]) -> dict[str, object]:
        """Return the fields of `Understood` that are about files."""
        pairs = zip(self.plan.pieces, parsed, strict=True)
        read = [(replace(file, sheet=""), one) for piece, one in pairs for file in piece.files]
        files = list(dict.fromkeys(file for file, _ in read))
        return {
            "formats": self.plan.formats,
            "files": len(files),
            "files_reused": len({file for file, one in read if one.reused}),
            "files_skipped": len(self.plan.skipped_files),
            "first_files": [str(file) for file in files[:FILES_LISTED]],
            "first_skipped": self.plan.skipped_files[:FILES_LISTED],
            "sheets": self.plan.sheets,
        }
