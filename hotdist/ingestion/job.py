"""The coordinator's side of ingest. It sees counts and labels, never rows."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotdist import storage
from hotdist.cluster import session
from hotdist.data.dataset import Dataset, encode_features
from hotdist.data.labels import OTHER_SIDE
from hotdist.data.manifest import FORMAT, VERSION, Manifest, Shard
from hotdist.data.pieces import Piece
from hotdist.data.planning import Plan, has_index_base, plan_pieces
from hotdist.data.readers.arff import declared_paths
from hotdist.data.reading import Reading, describe
from hotdist.data.sources import Sources, as_list, source_stamps
from hotdist.data.taxonomy_files import NamedTree, read_taxonomy
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.ingestion.draft import Draft, drafting, require_free
from hotdist.ingestion.fitting import Fitted, fit_features
from hotdist.ingestion.labelling import Labelling, SeenLabels, resolve_labels
from hotdist.ingestion.parsing import PARSED_INDEX, Earlier, Parsed, ParseJob, identify, parse_piece
from hotdist.ingestion.progress import with_progress
from hotdist.ingestion.shuffle import PlacedChunk, Written, count_shards, plan_shards, write_shard
from hotdist.settings.ingest import IngestSettings, ReadSettings
from hotdist.storage import Location
from hotdist.taxonomy import Taxonomy

logger = logging.getLogger(__name__)

FILES_LISTED = 20


def ingest(
    sources: Sources,
    out: Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    reuse: Location | None = None,
    **options: Any,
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
    plan = plan_pieces(sources, reading, labelled=True, taxonomy_file=settings.taxonomy)
    tree = _given_tree(plan, settings)
    earlier = Earlier.open(reuse)
    with drafting(url) as draft, session(cluster) as runner:
        manifest = _Ingest(plan, settings, draft, runner).run(tree, earlier)
        draft.publish(manifest, overwrite)
    return Dataset(url, manifest)


def _check_sources(sources: Sequence[str], out: str) -> None:
    for source in sources:
        if out.startswith(f"{source}/"):
            raise InputError(
                f"{storage.redact(out)} lies inside the source {storage.redact(source)}, where the "
                "next ingest would read it. Choose another --out."
            )
    if len(sources) == 1 and Dataset.is_at(sources[0]):
        raise InputError(f"{storage.redact(sources[0])} is a dataset already. Name its sources.")


def _given_tree(plan: Plan, settings: IngestSettings) -> NamedTree | None:
    if settings.taxonomy:
        return read_taxonomy(settings.taxonomy, settings.encoding, settings.label_separator)
    headers = (declared_paths(piece) for piece in plan.pieces if piece.format == "arff")
    paths = [path for header in headers for path in header]
    return NamedTree(Taxonomy(paths)) if any(paths) else None


@dataclass
class _Totals:
    label_counts: np.ndarray
    label_weights: np.ndarray
    feature_counts: np.ndarray
    shards: list[Shard] = field(default_factory=list)
    empty_rows: int = 0

    def add(self, written: Written) -> None:
        self.shards.append(written.shard)
        self.label_counts[written.nodes] += written.node_rows
        self.label_weights[written.nodes] += written.node_weights
        self.feature_counts[written.features] += written.feature_rows
        self.empty_rows += written.empty_rows


@dataclass
class _Ingest:
    plan: Plan
    settings: IngestSettings
    draft: Draft
    runner: Runner
    parsed: list[Parsed] = field(default_factory=list)

    def run(self, tree: NamedTree | None, earlier: Earlier) -> Manifest:
        seen = self._parse(earlier)
        inputs, base = self._inputs(), self._index_base()
        labelling = resolve_labels(seen, self.plan.settings, tree)
        if other_side := sum(parsed.other_side for parsed in self.parsed):
            labelling.dropped[OTHER_SIDE] = other_side
        self._require_rows(labelling)
        placed = list(self._place_chunks(base))
        chunks = [one.chunk for one in placed]
        fitted = fit_features(
            chunks, inputs, labelling.table, self.settings, self.draft, self.runner
        )
        inferred = {"label_separator": labelling.separator, "index_base": base}
        reading = Reading(
            len(fitted.vocabulary or ()) + len(fitted.scaling or ()) or self._width(base),
            self.plan.settings.model_copy(update=inferred | {"include": []}),
            tuple(self.plan.formats),
            fitted.vocabulary,
            fitted.scaling,
            tree.root_name if tree else "",
            None if labelling.whole_tree is labelling.taxonomy else labelling.whole_tree,
        )
        totals = self._write_shards(placed, fitted, labelling, reading)
        return self._manifest(labelling, fitted, reading, totals)

    def _parse(self, earlier: Earlier) -> SeenLabels:
        topics = self.settings.label_file and source_stamps(self.settings.label_file)
        jobs = []
        for number, piece in enumerate(self.plan.pieces):
            identity = identify(piece, self.settings, topics) if self.settings.keep_parsed else None
            jobs.append(ParseJob(number, piece, identity, earlier.by_identity.get(identity)))
        seen = SeenLabels()
        results = self.runner.map(parse_piece, jobs, self.settings, self.draft, earlier.folder)
        with closing(with_progress(results, len(jobs), "Parsed %d of %d pieces")) as progress:
            for piece, parsed in zip(self.plan.pieces, progress, strict=True):
                seen.add(piece, parsed.labels)
                keep = self.settings.keep_parsed
                self.parsed.append(parsed if keep else parsed.model_copy(update={"labels": {}}))
        return seen

    def _filled(self) -> Iterator[tuple[Piece, Parsed]]:
        pairs = zip(self.plan.pieces, self.parsed, strict=True)
        return ((piece, parsed) for piece, parsed in pairs if parsed.rows)

    def _inputs(self) -> list[str]:
        kinds = {describe(parsed.inputs): (piece, parsed) for piece, parsed in self._filled()}
        if not kinds:
            raise InputError(f"There are no rows in {self._files()}.")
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
        if not len(labelling.table.nodes):
            dropped = ", ".join(f"{count:,} {why}" for why, count in labelling.dropped.items())
            raise InputError(f"No row of {self._files()} is kept: {dropped}.")

    def _place_chunks(self, base: int | None) -> Iterator[PlacedChunk]:
        first_row = 0
        for piece, parsed in self._filled():
            own_base = (base or 0) * has_index_base(piece.format)
            yield from (PlacedChunk(chunk, first_row, own_base) for chunk in parsed.chunks)
            first_row += parsed.rows

    def _write_shards(
        self, placed: list[PlacedChunk], fitted: Fitted, labelling: Labelling, reading: Reading
    ) -> _Totals:
        rows, size = sum(map(sum, fitted.run_rows)), sum(one.chunk.size for one in placed)
        count = count_shards(self.settings.shards, rows, fitted.nonzeros, size)
        jobs = plan_shards(placed, fitted.run_rows, count)
        nodes = len(labelling.taxonomy)
        totals = _Totals(
            np.zeros(nodes, np.int64), np.zeros(nodes), np.zeros(reading.n_features, np.int64)
        )
        shared = labelling.table, labelling.taxonomy, reading, self.draft
        results = self.runner.map(write_shard, jobs, *shared)
        for written in with_progress(results, len(jobs), "Wrote %d of %d shards"):
            if written:
                totals.add(written)
        return totals

    def _manifest(
        self, labelling: Labelling, fitted: Fitted, reading: Reading, totals: _Totals
    ) -> Manifest:
        given = self.settings.model_dump()
        for name in ("taxonomy", "label_file"):
            given[name] = given[name] and storage.redact(given[name])
        index = PARSED_INDEX.dump_json(self.parsed) if self.settings.keep_parsed else None
        features = encode_features(reading, totals.feature_counts)
        counts = {
            "split_rows": labelling.split_rows,
            "rows_without_features": totals.empty_rows,
            "empty_number_cells": fitted.empty_cells,
        }
        return Manifest(
            format=FORMAT,
            version=VERSION,
            folder=self.draft.folder_name,
            n_features=reading.n_features,
            inner_labels=self.settings.inner_labels,
            settings=given,
            understood=self._understood(reading) | counts,
            rows_read=sum(parsed.rows for parsed in self.parsed),
            dropped=dict(labelling.dropped),
            features=self.draft.store("_features.zip", features),
            parsed=self.draft.store("_parsed.json", index) if index else None,
            shards=totals.shards,
            taxonomy=labelling.taxonomy.to_json(),
            label_counts=totals.label_counts.tolist(),
            label_weights=totals.label_weights.tolist(),
        )

    def _understood(self, reading: Reading) -> dict[str, Any]:
        pairs = list(zip(self.plan.pieces, self.parsed, strict=True))
        files = list(dict.fromkeys(file for piece, _ in pairs for file in piece.files))
        reused = {file for piece, parsed in pairs if parsed.reused for file in piece.files}
        columns = ("text_columns", "number_columns", "label_columns", "id_column", "weight_column")
        return {
            "formats": self.plan.formats,
            "files": len(files),
            "files_reused": len(reused),
            "files_skipped": len(self.plan.skipped_files),
            "first_files": [str(file) for file in files[:FILES_LISTED]],
            "first_skipped": self.plan.skipped_files[:FILES_LISTED],
            **reading.settings.model_dump(include={*columns, "label_separator", "index_base"}),
            "unused_columns": self.plan.unused_columns,
            "text_features": reading.vocabulary and reading.vocabulary.settings.model_dump(),
            "scaled_numbers": reading.scaling is not None and self.settings.scale_numbers,
        }
