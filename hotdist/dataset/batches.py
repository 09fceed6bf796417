"""Rows to predict or evaluate, from raw files or a dataset, featurised as a model's own were."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.repeated_ids import NOTES_SCHEMA, Edits, note_ids, settle_ids, settles_ids
from hotdist.dataset.rows import node_sets
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.featurizer import FeatureBlock
from hotdist.features.union import FeatureUnion, describe
from hotdist.io.detection import BY_SUFFIX
from hotdist.io.keys import on_side
from hotdist.io.label_map import LabelMap
from hotdist.io.label_text import LabelFault
from hotdist.io.labels import OTHER_SIDE, UNWANTED, LabelPolicy, LabelReader
from hotdist.io.pieces import Piece
from hotdist.io.planning import has_index_base, plan_pieces
from hotdist.io.readers import read_piece
from hotdist.io.records import (
    NEXT_LABEL,
    NEXT_LEVEL,
    Records,
    row_of,
    unpack,
    wanted,
    with_carried,
    with_column,
)
from hotdist.io.sources import Sources, as_list
from hotdist.io.tables.cells import Cells, fold
from hotdist.io.tables.levels import uncut
from hotdist.io.tables.where import require_columns
from hotdist.settings.ingest import BatchSettings, ReadSettings
from hotdist.taxonomy import MAX_DEPTH, ROOT, NodePath, Taxonomy, nearest_node


@dataclass
class Batch:
    features: sp.csr_array
    ids: list[str]  # the id column, the file's name, or the row's number from 1
    positions: np.ndarray  # each row's place in the sources, from 0
    keys: np.ndarray
    weights: np.ndarray
    label_paths: list[list[NodePath]] | None
    dropped: dict[str, int]
    label_sets: sp.csr_array | None = None  # as in `Rows`, of the nodes that the model knows
    texts: pa.Array | None = None  # null where a row has none
    carried: pa.StructArray | None = None  # the input columns that were asked for, as text


@dataclass
class SourceRows:
    """A batch before it is featurised."""

    records: Records
    index_base: int | np.ndarray  # one for all rows, or one for each
    label_paths: list[list[NodePath]] | None
    first_row: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    label_sets: sp.csr_array | None = None

    def featurized(self, featurizer: FeatureUnion) -> Batch:
        records = self.records
        features = featurizer.transform(records, self.index_base)
        positions = records["row"].to_numpy() + self.first_row
        numbers = pa.array(positions + 1).cast(pa.large_string())
        ids = records["id"].fill_null(numbers).to_pylist()
        keys, weights = np.array(records["key"]), np.array(records["weight"].fill_null(1))
        if not features.data.flags.writeable:
            features.data = features.data.copy()
        labels = self.label_paths, self.dropped, self.label_sets
        carried = records["carried"] if "carried" in records.column_names else None
        return Batch(features, ids, positions, keys, weights, *labels, records["text"], carried)


@dataclass(frozen=True)
class FilePiece:
    piece: Piece
    settings: BatchSettings
    first_row: int
    label_map: LabelMap | None
    edits: Edits | None  # from --repeated-ids
    in_order = True

    @property
    def labelled(self) -> bool:
        return self.piece.labelled

    def records(self, featurizer: FeatureUnion) -> Iterator[tuple[Records, int]]:
        """Yield records, each with the base of their feature ids."""
        numbered = has_index_base(self.piece.format)
        base = self.settings.index_base
        for records in read_piece(self.piece):
            starts, indices = unpack(records["indices"], np.int32)
            if numbered and base is None and not indices.all():
                line = records["line"][row_of(starts, indices.argmin())].as_py()
                raise self.piece.fault(line, "feature ids start at 0 here. Pass --index-base 0.")
            yield records, (1 if base is None else base) * numbered

    def __str__(self) -> str:
        return str(self.piece.file)

    def fault(self, line: int, problem: str) -> InputError:
        return self.piece.fault(line, problem)


@dataclass(frozen=True)
class ShardPiece:
    dataset: Dataset
    shard: int
    settings: BatchSettings
    first_row: int
    labelled: bool
    index_base: int  # of the dataset's features, as the model numbers them
    top: NodePath  # what --reroot cut from the dataset's paths
    label_map: LabelMap | None
    carried: tuple[str, ...]  # a dataset has only its text to give
    edits = None
    in_order = False

    def records(self, featurizer: FeatureUnion) -> Iterator[tuple[Records, int]]:
        """Yield the shard in source order, with the copies of a split row joined again."""
        inputs = featurizer.stored_inputs(self.dataset.featurizer)
        records, sets = self.dataset.read_records(self.shard, sorted({*inputs, *self.carried}))
        _, first, owner = np.unique(records["row"], return_index=True, return_inverse=True)
        weights = np.bincount(owner, records["weight"]).astype(np.float32)
        records = with_column(records.take(first), "weight", pa.array(weights))
        if self.labelled:
            paths = self.dataset.taxonomy.paths
            rows, nodes = sets.nonzero()
            names = {node: NEXT_LEVEL.join(self.top + paths[node]) for node in set(nodes.tolist())}
            labels = [""] * len(first)
            for row, node in zip(owner[rows].tolist(), nodes.tolist(), strict=True):
                labels[row] += names[node] + NEXT_LEVEL + NEXT_LABEL
            records = with_column(records, "label", pa.array(labels, pa.large_string()))
        yield with_carried(records, dict.fromkeys(self.carried, records["text"])), self.index_base

    def __str__(self) -> str:
        return storage.redact(self.dataset.url)

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self}, source row {line + 1}: {problem}")


BatchPiece = FilePiece | ShardPiece


def plan_batches(
    sources: Sources | Dataset,
    featurizer: FeatureUnion,
    taxonomy: Taxonomy,
    *,
    labelled: bool,
    runner: Runner,
    carried: Sequence[str] = (),
    **overrides: Any,
) -> list[BatchPiece]:
    """Cut the sources into pieces for `read_batches`. `overrides` are `BatchSettings`.

    `carried` names input columns that each batch brings along as text.
    """
    remembered = featurizer.settings.model_dump(exclude={"format", "label_file"})
    if not labelled:  # every row gets an answer, unless the caller gives conditions
        del remembered["where"]
    settings = BatchSettings.parse(remembered | overrides)
    conditions = [one for one in settings.where if one not in featurizer.settings.where]
    if labelled:
        LabelPolicy(settings, featurizer.whole_tree or taxonomy, featurizer.root_name)
    to_new = LabelMap.of(settings)
    given: list[Any] = list(sources) if isinstance(sources, list | tuple) else [sources]
    if any(isinstance(source, Dataset) or Dataset.is_at(source) for source in given):
        if conditions:
            raise InputError("--where is for raw files: a dataset keeps no columns to look at.")
        datasets = [one if isinstance(one, Dataset) else Dataset.open(one) for one in given]
        if "multi_path" not in overrides:  # the dataset's own choice has been applied
            several = "keep" if settings.multi_path == "keep" else "split"
            settings = settings.model_copy(update={"multi_path": several, "keep_unlabelled": True})
        return list(_shard_pieces(datasets, featurizer, settings, labelled, to_new, carried))
    label_file = settings.label_file and as_list(settings.label_file)[0]
    own = settings.model_dump(include=set(ReadSettings.model_fields)) | {"label_file": label_file}
    adapt = partial(_adapt, featurizer, overrides)
    plan = plan_pieces(
        given, ReadSettings.parse(own), labelled, adapt,
        label_map=settings.label_map, expected=featurizer.inputs, carried=carried,
    )  # fmt: skip
    pieces = uncut(plan.pieces)
    if plan.sample:
        require_columns(pieces[0], plan.sample, conditions)
    elif conditions:
        raise InputError(f"{pieces[0].file} is not a table, so it has no column for --where.")
    # A row's number needs the sizes of the pieces before it.
    sizes: Sequence[int] = ()
    edits: dict[int, Edits] = {}
    if labelled and settles_ids(plan.settings):
        sizes, notes = zip(*runner.map(_survey_ids, pieces), strict=True)
        tree = featurizer.whole_tree or taxonomy
        reader = LabelReader.of(settings, tree, featurizer.root_name, to_new)
        edits = settle_ids(pieces, notes, reader)
    elif len(pieces) > 1:
        sizes = list(runner.map(count_rows, pieces[:-1]))
    first_rows = np.cumsum([0, *sizes]).tolist()
    return [
        FilePiece(piece, settings, first_rows[number], to_new, edits.get(number))
        for number, piece in enumerate(pieces)
    ]


def _survey_ids(piece: Piece) -> tuple[int, pa.Table]:
    """Return a piece's number of rows, and the notes of their ids."""
    rows, notes = 0, []
    for records in read_piece(piece):
        rows += len(records)
        notes.append(note_ids(wanted(records)))
    return rows, pa.Table.from_batches(notes, NOTES_SCHEMA)


def count_rows(piece: Piece) -> int:
    if piece.format == "documents":
        return len(piece.files)
    return sum(map(len, read_piece(replace(piece, labelled=False))))


def _adapt(
    featurizer: FeatureUnion, overrides: Mapping[str, Any], piece: Piece, cells: Cells | None
) -> Piece:
    """Apply what the model remembers only as far as it fits these files."""
    trained, changes = featurizer.settings, {}
    stated = trained.format or ("lyrl" if "lyrl" in featurizer.formats else None)
    guessed = not (piece.file.suffix in BY_SUFFIX or piece.format == "documents")
    if stated and stated != "documents" and guessed and "format" not in overrides:
        piece = replace(piece, format=stated)
    if piece.format == "lyrl":
        changes["label_file"] = trained.label_file
    if piece.format not in featurizer.formats:
        changes["encoding"] = "utf-8"
    for name in ("id_column", "weight_column"):
        if cells and (column := getattr(trained, name)) and not cells.find(column):
            changes[name] = None
    changes = {name: value for name, value in changes.items() if name not in overrides}
    return replace(piece, settings=piece.settings.model_copy(update=changes))


def _shard_pieces(
    datasets: list[Dataset],
    featurizer: FeatureUnion,
    settings: BatchSettings,
    labelled: bool,
    to_new: LabelMap | None,
    carried: Sequence[str],
) -> Iterator[ShardPiece]:
    first_row = 0
    for dataset in datasets:
        own = dataset.featurizer
        unlike = [
            block.source
            for block in featurizer.blocks.values()
            if block.source != "text" and _folded(own, block) != _folded(featurizer, block)
        ]
        if featurizer.inputs != ["indices"] and not set(featurizer.inputs) <= set(own.inputs):
            problem = f"holds {describe(own.inputs)}, not {describe(featurizer.inputs)}"
        elif featurizer.inputs == ["indices"] and own.inputs != ["indices"] and featurizer.formats:
            problem = f"holds {describe(own.inputs)}, not sparse vectors"
        elif unlike:
            problem = f"has other {describe(unlike)}, or has them in another order"
        else:
            problem = ""
        if problem:
            raise InputError(f"{storage.redact(dataset.url)} does not fit the model: it {problem}.")
        for name in {*carried} - ({"text"} & {*own.inputs}):
            raise InputError(
                f"{storage.redact(dataset.url)} is a dataset, which keeps no column '{name}'. "
                "To use --carry-column, give the files that it was made from."
            )
        bases = own.settings.index_base, settings.index_base
        shift = 0 if bases[0] is None or bases[1] is None else bases[1] - bases[0]
        top = LabelPolicy(own.settings, own.whole_tree, own.root_name).top if own.whole_tree else ()
        for shard in range(len(dataset.shards)):
            yield ShardPiece(
                dataset, shard, settings, first_row, labelled, shift, top, to_new, tuple(carried)
            )
        first_row += dataset.manifest.rows_read


def _folded(featurizer: FeatureUnion, block: FeatureBlock) -> list[str]:
    return [fold(name) for name in featurizer.read_options.get(block.columns_option, [])]


def read_batches(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy
) -> Iterator[Batch]:
    """Yield a piece's rows in batches of bounded size. This runs on a worker."""
    for rows in read_source_rows(piece, featurizer, taxonomy):
        try:
            batch = rows.featurized(featurizer)
        except InputError as error:
            raise InputError(f"{piece} does not fit the model. {error}") from None
        yield batch


def read_source_rows(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy
) -> Iterator[SourceRows]:
    settings, tree = piece.settings, featurizer.whole_tree or taxonomy
    if piece.labelled:
        policy = LabelPolicy(settings, tree, featurizer.root_name)
        names = LabelReader.of(settings, tree, featurizer.root_name, piece.label_map)
    for records, index_base in piece.records(featurizer):
        records, dropped = _chosen_rows(piece, records)
        paths = sets = None
        if piece.labelled:
            verdicts = _judge(piece, records, names, policy)
            dropped.update(verdict for verdict in verdicts if isinstance(verdict, str))
            paths = [verdict for verdict in verdicts if not isinstance(verdict, str)]
            if len(paths) < len(records):
                records = records.filter([not isinstance(verdict, str) for verdict in verdicts])
            if settings.multi_path == "keep":
                sets = _known_sets(paths, taxonomy)
        yield SourceRows(records, index_base, paths, piece.first_row, dict(dropped), sets)


def _known_sets(rows: list[list[NodePath]], taxonomy: Taxonomy) -> sp.csr_array:
    """A label that the model does not know still gives the ancestors that it does."""
    nearest = ({nearest_node(taxonomy, path[:MAX_DEPTH]) for path in paths} for paths in rows)
    nodes = [sorted(each - {ROOT}) for each in nearest]
    return taxonomy.close(node_sets(nodes, len(taxonomy)))


def _chosen_rows(piece: BatchPiece, read: Records) -> tuple[Records, Counter[str]]:
    """Apply --where, the split and --repeated-ids, and count the rows that each leaves out."""
    records = wanted(read)
    kept = on_side(records["key"].to_numpy(), piece.settings)
    dropped = Counter({UNWANTED: len(read) - len(records), OTHER_SIDE: int((~kept).sum())})
    if not kept.all():
        records = records.filter(kept)
    if piece.edits:
        records = piece.edits.apply(records)
        dropped[piece.edits.reason] = int(kept.sum()) - len(records)
    return records, +dropped


def _judge(
    piece: BatchPiece, records: Records, names: LabelReader, policy: LabelPolicy
) -> list[list[NodePath] | str]:
    encoded = records["label"].fill_null("").dictionary_encode()
    codes = encoded.indices.to_pylist()
    verdicts = []
    for code, raw in enumerate(encoded.dictionary.to_pylist()):
        try:
            verdicts.append(policy.keep(names.read(raw)))
        except LabelFault as fault:
            raise piece.fault(records["line"][codes.index(code)].as_py(), str(fault)) from None
    return [verdicts[code] for code in codes]


def read_batch(piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy) -> Batch:
    """Return all of a piece's rows at once."""
    parts = list(read_batches(piece, featurizer, taxonomy))
    if len(parts) == 1:
        return parts[0]
    nothing = sp.csr_array((0, featurizer.n_features), dtype=np.float32)
    return Batch(
        sp.vstack([nothing, *(part.features for part in parts)], format="csr"),
        [name for part in parts for name in part.ids],
        np.concatenate([np.zeros(0, np.int64), *(part.positions for part in parts)]),
        np.concatenate([np.zeros(0, np.uint64), *(part.keys for part in parts)]),
        np.concatenate([np.zeros(0, np.float32), *(part.weights for part in parts)]),
        [paths for part in parts for paths in part.label_paths or ()] if piece.labelled else None,
        dict(sum((Counter(part.dropped) for part in parts), Counter())),
    )
