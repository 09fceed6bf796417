"""Rows to predict or evaluate, from raw files or a dataset, featurised as a model's own were."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.repeated_ids import NOTES_SCHEMA, Edits, note_ids, settle_ids, settles_ids
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.union import FeatureUnion, describe
from hotdist.io.conventions import fold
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
from hotdist.io.sources import Sources, addresses, as_list
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.where import require_where_columns
from hotdist.settings.ingest import BatchSettings, ReadSettings
from hotdist.taxonomy import NodePath, Taxonomy


@dataclass
class Batch:
    """Rows as they were read. Their features are made when they are first asked for."""

    records: Records
    featurizer: FeatureUnion
    label_paths: list[list[NodePath]] | None  # None unless labels were asked for
    index_base: int | np.ndarray = 0  # of the records' feature ids: one, or one a row
    first_row: int = 0  # of the batch's piece, among all the sources' rows
    dropped: Counter[str] = field(default_factory=Counter)  # the rows left out, by reason
    source: str = "The input"

    def __post_init__(self) -> None:
        records = self.records
        self.positions: np.ndarray = records["row"].to_numpy() + self.first_row
        self.keys = np.array(records["key"])
        self.weights = np.array(records["weight"].fill_null(1))
        self.texts: pa.Array = records["text"]  # null where a row has none
        # The input columns that were asked for, as a struct of texts.
        self.carried = records["carried"] if "carried" in records.column_names else None

    @cached_property
    def ids(self) -> list[str]:
        """The id column, the file's name, or the row's number from 1."""
        numbers = pa.array(self.positions + 1).cast(pa.large_string())
        return self.records["id"].fill_null(numbers).to_pylist()

    @cached_property
    def features(self) -> sp.csr_array:
        try:
            features = self.featurizer.transform(self.records, self.index_base)
        except InputError as error:
            raise InputError(f"{self.source} does not fit the model. {error}") from None
        features.data = np.require(features.data, requirements="W")  # or kernels compile anew
        return features


@dataclass(frozen=True)
class FileRows:
    """A piece of raw files."""

    piece: Piece
    stated_base: int | None  # of feature ids, by the model or the caller

    @property
    def index_base(self) -> int:
        if not has_index_base(self.piece.format):
            return 0
        return 1 if self.stated_base is None else self.stated_base

    def records(self) -> Iterator[Records]:
        for records in read_piece(self.piece):
            starts, indices = unpack(records["indices"], np.int32)
            if self.stated_base is None and self.index_base and not indices.all():
                line = records["line"][row_of(starts, indices.argmin())].as_py()
                raise self.fault(line, "feature ids start at 0 here. Pass --index-base 0.")
            yield records

    def __str__(self) -> str:
        return str(self.piece.file)

    def fault(self, line: int, problem: str) -> InputError:
        return self.piece.fault(line, problem)


@dataclass(frozen=True)
class ShardRows:
    """A shard of a dataset, turned back into records."""

    dataset: Dataset
    shard: int
    inputs: list[str]  # the stored columns to read
    carried: Sequence[str]  # a dataset has only its text to give
    index_base: int  # of the dataset's features, as the model numbers them
    top: NodePath | None  # what --reroot cut from the dataset's paths; None for no labels

    def records(self) -> Iterator[Records]:
        """Yield the shard in source order, with the copies of a split row joined again."""
        records, sets = self.dataset.read_records(self.shard, [*self.inputs, *self.carried])
        _, first, owner = np.unique(records["row"], return_index=True, return_inverse=True)
        weights = np.bincount(owner, records["weight"]).astype(np.float32)
        records = with_column(records.take(first), "weight", pa.array(weights))
        if self.top is not None:
            paths = self.dataset.taxonomy.paths
            rows, nodes = sets.nonzero()
            names = {node: NEXT_LEVEL.join(self.top + paths[node]) for node in set(nodes.tolist())}
            labels = [""] * len(first)
            for row, node in zip(owner[rows].tolist(), nodes.tolist(), strict=True):
                labels[row] += names[node] + NEXT_LEVEL + NEXT_LABEL
            records = with_column(records, "label", pa.array(labels, pa.large_string()))
        yield with_carried(records, dict.fromkeys(self.carried, records["text"]))

    def __str__(self) -> str:
        return storage.redact(self.dataset.url)

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self}, source row {line + 1}: {problem}")


@dataclass(frozen=True)
class BatchPiece:
    """What one task reads with `read_batches`."""

    rows: FileRows | ShardRows
    first_row: int  # among all the sources' rows
    settings: BatchSettings
    labelled: bool
    label_map: LabelMap | None
    edits: Edits | None = None  # from --repeated-ids

    @property
    def in_order(self) -> bool:
        """Whether its rows all come before those of the next piece."""
        return isinstance(self.rows, FileRows)


def plan_batches(
    sources: Sources,
    featurizer: FeatureUnion,
    taxonomy: Taxonomy,
    *,
    labelled: bool,
    runner: Runner,
    carried: Sequence[str] = (),
    **overrides: Any,
) -> list[BatchPiece]:
    """Cut files or datasets into pieces for `read_batches`. `overrides` are `BatchSettings`.

    `carried` names input columns that each batch brings along as text.
    """
    remembered = featurizer.settings.model_dump(exclude={"format", "label_file"})
    if not labelled:  # every row gets an answer, unless the caller gives conditions
        del remembered["where"]
    settings = BatchSettings.parse(remembered | overrides)
    conditions = [one for one in settings.where if one not in featurizer.settings.where]
    tree, label_map = featurizer.whole_tree or taxonomy, LabelMap.of(settings)
    if labelled:  # refuse an unknown --subtree before any file is read
        LabelPolicy(settings, tree, featurizer.root_name)
    urls = as_list(sources)
    if any(map(Dataset.is_at, addresses(urls))):
        if addresses(urls) != urls:
            raise InputError("Give either datasets or tables, and not both at once.")
        if conditions:
            raise InputError("--where is for raw files: a dataset keeps no columns to look at.")
        if "multi_path" not in overrides:  # the dataset's own choice has been applied
            several = "keep" if settings.multi_path == "keep" else "split"
            settings = settings.model_copy(update={"multi_path": several, "keep_unlabelled": True})
        shards = _plan_shards(addresses(urls), featurizer, settings.index_base, labelled, carried)
        return [BatchPiece(rows, first, settings, labelled, label_map) for rows, first in shards]

    own = settings.model_dump(include=set(ReadSettings.model_fields))
    own["label_file"] = storage.absolute(settings.label_file) if settings.label_file else None
    adapt = partial(_adapt, featurizer, overrides)
    plan = plan_pieces(
        urls, ReadSettings.parse(own), labelled, adapt,
        label_map=settings.label_map, expected=featurizer.inputs, carried=carried,
    )  # fmt: skip
    pieces = plan.pieces
    if plan.sample:
        require_where_columns(plan.sample, conditions)
    elif conditions:
        raise InputError(f"{pieces[0].file} is not a table, so it has no column for --where.")
    # A row's number needs the sizes of the pieces before it, and its fate may need all the ids.
    edits: dict[int, Edits] = {}
    if labelled and settles_ids(plan.settings):
        sizes, notes = zip(*runner.map(_survey_ids, pieces), strict=True)
        reader = LabelReader.of(settings, tree, featurizer.root_name, label_map)
        edits = settle_ids(pieces, notes, reader)
    else:
        sizes = tuple(runner.map(_count_rows, pieces[:-1])) if len(pieces) > 1 else ()
    firsts = np.cumsum([0, *sizes]).tolist()
    files = [FileRows(piece, settings.index_base) for piece in pieces]
    return [
        BatchPiece(rows, firsts[number], settings, labelled, label_map, edits.get(number))
        for number, rows in enumerate(files)
    ]


def _survey_ids(piece: Piece) -> tuple[int, pa.Table]:
    """Return a piece's number of rows, and the notes of their ids."""
    rows, notes = 0, []
    for records in read_piece(piece):
        rows += len(records)
        notes.append(note_ids(wanted(records)))
    return rows, pa.Table.from_batches(notes, NOTES_SCHEMA)


def _count_rows(piece: Piece) -> int:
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


def _plan_shards(
    urls: list[str], model: FeatureUnion, base: int | None, labelled: bool, carried: Sequence[str]
) -> Iterator[tuple[ShardRows, int]]:
    """Yield each shard of the datasets, with the number of source rows before its dataset."""
    first_row = 0
    for dataset in map(Dataset.open, urls):
        own, name = dataset.featurizer, storage.redact(dataset.url)
        if problem := _misfit(own, model):
            raise InputError(f"{name} does not fit the model: it {problem}.")
        if absent := [column for column in carried if column != "text" or not own.is_text]:
            raise InputError(
                f"{name} is a dataset, which keeps no column '{absent[0]}'. To use "
                "--carry-column, give the files that it was made from."
            )
        own_base = own.settings.index_base
        shift = 0 if base is None or own_base is None else base - own_base
        top = LabelPolicy(own.settings, own.whole_tree, own.root_name).top if own.whole_tree else ()
        reading = model.stored_inputs(own), carried, shift, top if labelled else None
        for shard in range(len(dataset.shards)):
            yield ShardRows(dataset, shard, *reading), first_row
        first_row += dataset.manifest.rows_read


def _misfit(dataset: FeatureUnion, model: FeatureUnion) -> str:
    """Say why a model cannot make its features from a dataset's rows, if it cannot."""
    if model.inputs == ["indices"] and not model.formats:  # trained on a matrix, so any will do
        return ""
    if not set(model.inputs) <= set(dataset.inputs):
        return f"holds {describe(dataset.inputs)}, not {describe(model.inputs)}"
    unlike = [
        kind.source
        for name, kind in model.kinds.items()
        if kind.source != "text"
        and [*map(fold, dataset.columns[name])] != [*map(fold, model.columns[name])]
    ]
    return f"has other {describe(unlike)}, or has them in another order" if unlike else ""


def read_batches(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy
) -> Iterator[Batch]:
    """Yield a piece's rows in batches of bounded size. This runs on a worker."""
    rows, settings, tree = piece.rows, piece.settings, featurizer.whole_tree or taxonomy
    if piece.labelled:
        policy = LabelPolicy(settings, tree, featurizer.root_name)
        reader = LabelReader.of(settings, tree, featurizer.root_name, piece.label_map)
    for read in rows.records():
        records = wanted(read)
        kept = on_side(records["key"].to_numpy(), settings)
        dropped = Counter({UNWANTED: len(read) - len(records), OTHER_SIDE: int((~kept).sum())})
        if not kept.all():
            records = records.filter(kept)
        if piece.edits:
            records = piece.edits.apply(records, dropped)
        paths = None
        if piece.labelled:
            verdicts = _judge(rows, records, reader, policy)
            dropped.update(verdict for verdict in verdicts if isinstance(verdict, str))
            paths = [verdict for verdict in verdicts if not isinstance(verdict, str)]
            if len(paths) < len(records):
                records = records.filter([not isinstance(verdict, str) for verdict in verdicts])
        yield Batch(
            records, featurizer, paths, rows.index_base, piece.first_row, +dropped, str(rows)
        )


def _judge(
    rows: FileRows | ShardRows, records: Records, reader: LabelReader, policy: LabelPolicy
) -> list[list[NodePath] | str]:
    """Return each row's paths, or the reason to drop it."""
    encoded = records["label"].fill_null("").dictionary_encode()
    codes = encoded.indices.to_pylist()
    verdicts = []
    for code, cell in enumerate(encoded.dictionary.to_pylist()):
        try:
            verdicts.append(policy.keep(reader.read(cell)))
        except LabelFault as fault:
            raise rows.fault(records["line"][codes.index(code)].as_py(), str(fault)) from None
    return [verdicts[code] for code in codes]
