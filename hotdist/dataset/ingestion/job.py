"""The coordinator's side of ingest. It sees counts and labels, never rows."""

from collections.abc import Sequence
from dataclasses import replace

from hotdist import storage
from hotdist.dataset.dataset import Dataset, encode_features
from hotdist.dataset.ingestion.column_checks import check_columns
from hotdist.dataset.ingestion.draft import drafting, require_free
from hotdist.dataset.ingestion.fitting import embed_chunks, fit_features
from hotdist.dataset.ingestion.labelling import Labelling, resolve_labels
from hotdist.dataset.ingestion.parsing import ParsedSources
from hotdist.dataset.ingestion.shuffle import count_shards, plan_shards, write_shards
from hotdist.dataset.manifest import FORMAT, VERSION, Manifest, Understood
from hotdist.dataset.repeated_ids import settles_ids
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import open_runner
from hotdist.features.embedding import Embedding
from hotdist.features.union import FeatureUnion, describe
from hotdist.features.vectors import SparseVectors
from hotdist.io.label_map import LabelMap
from hotdist.io.labels import LabelReader
from hotdist.io.planning import Plan, plan_pieces
from hotdist.io.readers import FORMATS
from hotdist.io.readers.arff import declared_paths
from hotdist.io.sources import Sources, addresses, as_list
from hotdist.io.taxonomy_files import read_taxonomy
from hotdist.io.taxonomy_files.outline import NamedTree, Outline
from hotdist.settings.ingest import IngestSettings, ReadSettings
from hotdist.storage import Location


def ingest(
    sources: Sources,
    out: Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    reuse: Location | None = None,
    **options: object,
) -> Dataset:
    """Read `sources` (a path, URL, glob or table, or a list of them) and write a dataset at `out`.

    `options` are the fields of `IngestSettings`. `reuse` names a dataset that was ingested with
    `keep_parsed=True`: files that have not changed since are not parsed again.
    """
    settings = IngestSettings.parse(options | ({"keep_parsed": True} if reuse else {}))
    return write_dataset(sources, out, settings, cluster, overwrite, reuse)


def write_dataset(
    sources: Sources,
    out: Location,
    settings: IngestSettings,
    cluster: Runner | None,
    overwrite: bool,
    reuse: Location | None = None,
    sparse_weights: bool = True,
) -> Dataset:
    """Do an `ingest`. Without `sparse_weights`, the method to come can afford fewer features."""
    if settings.label_file:
        settings = settings.model_copy(update={"label_file": storage.absolute(settings.label_file)})
    url = storage.absolute(out)
    require_free(url, overwrite)
    sources = as_list(sources)
    _check_sources(addresses(sources), url)
    reading = ReadSettings.parse(settings.model_dump(include=set(ReadSettings.model_fields)))
    plan = plan_pieces(
        sources, reading, True, taxonomy_file=settings.taxonomy, label_map=settings.label_map
    )
    _require_columns(plan)
    leaks = check_columns(plan, reading) if settings.checks else []
    plan = _without_columns(plan, leaks)
    tree = _given_tree(plan, settings)
    embedding = None
    if encoder := settings.encoder:  # opened now, to fail before the files are parsed
        embedding = Embedding.named(encoder, settings.encoder_pooling, settings.encoder_prompt)
    earlier = None if reuse is None else Dataset.open(reuse)
    label_map = LabelMap.of(settings)
    with drafting(url) as draft, open_runner(cluster) as runner:
        parsed = ParsedSources(plan, settings, earlier, draft, runner)
        labelling = _label(parsed, tree, label_map)
        manifest = _write(parsed, labelling, embedding, leaks, sparse_weights)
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


def _label(parsed: ParsedSources, tree: NamedTree | None, label_map: LabelMap | None) -> Labelling:
    """Settle the repeated ids, and then resolve the labels of the rows that are left."""
    if settles_ids(parsed.plan.settings):
        taxonomy, root_name = (tree.taxonomy, tree.root_name) if tree else (None, "")
        parsed.settle_ids(LabelReader.of(parsed.settings, taxonomy, root_name, label_map))
    labelling = resolve_labels(parsed.labels, parsed.settings, tree, label_map)
    labelling.dropped += parsed.dropped
    if not labelling.table.nodes.nnz:
        reasons = ", ".join(f"{count:,} {why}" for why, count in labelling.dropped.items())
        raise InputError(f"No row of {parsed.name} is kept: {reasons or 'none has a label'}.")
    return labelling


def _write(
    parsed: ParsedSources,
    labelling: Labelling,
    embedding: Embedding | None,
    leaks: list[str],
    sparse_weights: bool,
) -> Manifest:
    """Embed the texts, fit the features and write the shards. Return the manifest to publish."""
    settings, draft, runner = parsed.settings, parsed.draft, parsed.runner
    labels, taxonomy = labelling.table, labelling.taxonomy
    chunks, embedded = parsed.chunks(), dict[str, int]()
    if embedding:
        if "text" not in parsed.inputs:
            raise InputError(
                f"--encoder needs texts, and the rows hold {describe(parsed.inputs)}. Name a "
                "--text-column, or leave it out."
            )
        chunks, embedded = embed_chunks(chunks, embedding, labels, parsed.earlier, draft, runner)

    forgotten = {"include": [], "checks": True}  # they are about these files alone
    inferred = {**labelling.inferred, "index_base": parsed.index_base, **forgotten}
    reading = parsed.plan.settings.model_copy(update=inferred)
    named = settings.model_copy(update=dict(reading))
    fitted = fit_features(chunks, parsed.inputs, labelling, named, draft, runner, sparse_weights)
    kinds = (fitted.kinds | {"embedding": embedding}) if embedding else fitted.kinds
    featurizer = FeatureUnion(
        kinds or {"sparse": SparseVectors(parsed.width(), parsed.index_base or 0)},
        reading.model_dump(exclude_defaults=True),
        tuple(parsed.plan.formats),
        labelling.root_name,
        None if labelling.whole_tree is taxonomy else labelling.whole_tree,
    ).weighted(settings.block_weights or {})

    rows = sum(map(sum, fitted.slice_rows))
    nonzeros = fitted.nonzeros + (rows * embedding.width if embedding else 0)
    count = count_shards(settings.shards, rows, nonzeros, sum(chunk.size for chunk in chunks))
    jobs = plan_shards(chunks, fitted.slice_rows, count)
    written, feature_counts = write_shards(jobs, labels, taxonomy, featurizer, draft, runner)

    given = settings.model_dump()
    for name in ("taxonomy", "label_file", "label_map"):
        given[name] = storage.redact(given[name]) if given[name] else None
    weights = featurizer.weights
    understood = {
        **parsed.understood(),
        **dict(reading),
        **labelling.counts,
        **embedded,
        "leaking_columns": leaks,
        "text_features": featurizer.term_options,
        "encoder": settings.encoder if "embedding" in weights else None,
        "block_weights": weights,
        "scaled_numbers": "numbers" in weights and settings.scale_numbers,
        "rows_without_features": written.empty_rows,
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
        rows_read=parsed.rows,
        dropped=labelling.dropped,
        features=draft.store("_features.zip", encode_features(featurizer, feature_counts)),
        parsed=parsed.keep() if settings.keep_parsed else None,
        shards=written.shards,
        taxonomy=taxonomy.to_json(),
        label_counts=written.label_counts.tolist(),
        label_weights=written.label_weights.tolist(),
        dense_weights={name: weights[name] for name in weights if featurizer.kinds[name].dense},
        node_counts=written.node_counts.tolist() if labels.multi_label else None,
    )
