"""Resolve every distinct label cell once, on the coordinator, for all workers to look up."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.ingestion import label_checks
from hotdist.dataset.rows import node_sets
from hotdist.errors import InputError
from hotdist.io.label_map import LabelMap
from hotdist.io.label_text import (
    LabelFault,
    infer_lists,
    infer_separator,
    is_missing_word,
    shown,
    single_labels,
    unwrap,
)
from hotdist.io.labels import MULTI_PATH_REMEDY, NO_LABEL, LabelPolicy, LabelReader, Labels
from hotdist.io.pieces import Piece
from hotdist.io.records import Records
from hotdist.io.taxonomy_files.outline import NamedTree
from hotdist.io.taxonomy_files.prefixes import by_prefixes
from hotdist.settings.ingest import IngestSettings
from hotdist.taxonomy import NodePath, Taxonomy, plain_number
from hotdist.wording import listed

logger = logging.getLogger(__name__)

MAX_DISTINCT_LABELS = 5_000_000
UNKNOWN_LISTED = 200  # enough for an edition's retired codes; more means the wrong taxonomy

Result = TypeVar("Result")


@dataclass
class SeenLabels:
    """The distinct label cells, in source order."""

    rows: Counter[str] = field(default_factory=Counter)
    first_seen: dict[str, tuple[Piece, int]] = field(default_factory=dict)

    def add(self, piece: Piece, cells: Mapping[str, tuple[int, int]]) -> None:
        for cell, (count, line) in sorted(cells.items(), key=lambda item: item[1][1]):
            self.rows[cell] += count
            self.first_seen.setdefault(cell, (piece, line))
        if len(self.rows) > MAX_DISTINCT_LABELS:
            raise InputError(
                f"There are more than {MAX_DISTINCT_LABELS:,} different labels. Check "
                "--label-column or --format."
            )

    def fault(self, cell: str, problem: str) -> InputError:
        piece, line = self.first_seen[cell]
        return piece.fault(line, problem)

    def each(self, action: Callable[[str], Result]) -> dict[str, Result]:
        """Apply `action` to each cell, and blame the first row of one that it refuses."""
        results = {}
        for cell in self.rows:
            try:
                results[cell] = action(cell)
            except LabelFault as fault:
                raise self.fault(cell, str(fault)) from None
        return results


@dataclass(frozen=True)
class LabelTable:
    """A row whose label is `cells[i]` has the nodes `nodes[i]`, and is stored `copies[i]` times."""

    cells: pa.Array
    nodes: sp.csr_array
    copies: np.ndarray  # 0 if it is dropped; one for each node if it is split
    multi_label: bool

    def look_up(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """Return each record's place in the table, and its copies."""
        places = pc.index_in(records["label"], self.cells).to_numpy()
        return places, self.copies[places]


@dataclass
class Labelling:
    taxonomy: Taxonomy
    whole_tree: Taxonomy
    root_name: str
    inferred: dict[str, str | None]  # settings that a model must remember
    table: LabelTable
    kept_rows: int
    label_counts: np.ndarray  # the rows that name each node
    dropped: Counter[str]
    counts: dict[str, int]  # of rows, for the summary


def resolve_labels(
    seen: SeenLabels, settings: IngestSettings, given: NamedTree | None, label_map: LabelMap | None
) -> Labelling:
    """Build the tree, and decide the nodes of every label cell or why its rows are dropped."""
    inferred = {} if given else _infer_forms(seen, settings)
    guessed_paths = inferred.get("label_lists") == "path" and not settings.label_lists
    stated_paths = bool(settings.label_separator) or settings.label_lists == "path"
    settings = settings.model_copy(update=inferred)
    root_name = given.root_name if given else ""
    tree, labels = _read_labels(seen, settings, given, label_map)
    counts = _count_mapped(seen, labels, settings)
    policy = LabelPolicy(settings, tree, root_name)
    taxonomy, multi_label = policy.kept_tree(), settings.multi_path == "keep"
    dropped: Counter[str] = Counter()
    nodes: list[list[int]] = []
    copies = []
    for cell, kept in seen.each(lambda cell: policy.keep(labels[cell])).items():
        if isinstance(kept, str):
            if kept == NO_LABEL and not dropped[kept]:
                _warn_of_unlabelled(*seen.first_seen[cell], multi_label)
            dropped[kept] += seen.rows[cell]
            nodes.append([])
            copies.append(0)
        else:
            nodes.append([taxonomy.index[path] for path in kept])
            copies.append(1 if multi_label else len(kept))
    cells = pa.array(list(labels), pa.large_string())
    table = LabelTable(cells, node_sets(nodes, len(taxonomy)), np.array(copies, int), multi_label)
    rows = np.fromiter(seen.rows.values(), int)
    counts["split_rows"] = int(rows[table.copies > 1].sum())
    if settings.checks:
        # Only nodes that have rows count, so that leaving one out is a remedy too.
        ends = np.bincount(table.nodes.indices, minlength=len(taxonomy))
        used = np.flatnonzero(taxonomy.subtree_sums(ends))[1:]
        label_checks.check_alike(taxonomy, used)
        if not given:
            label_checks.check_missing_words(taxonomy, used)
        if not given and settings.side == "train":
            classes = 0 if multi_label else int(np.count_nonzero(ends))
            in_column = any(piece.settings.label_columns for piece, _ in seen.first_seen.values())
            guessed = in_column and not settings.label_columns
            label_checks.check_shape(taxonomy, int(rows @ table.copies), classes, guessed)
        if not (given or stated_paths or settings.code_prefixes):
            label_checks.check_unordered(tree)
        if guessed_paths:
            label_checks.check_listed_paths(tree)
    if multi_label:
        counts["rows_with_several_labels"] = int(rows[np.diff(table.nodes.indptr) > 1].sum())
        counts["rows_with_no_label"] = int(rows[np.diff(table.nodes.indptr) < table.copies].sum())
        if guessed_paths:  # other rows' sets need not be paths by chance
            del inferred["label_lists"]
    sizes = int(rows @ table.copies), rows @ table.nodes
    return Labelling(taxonomy, tree, root_name, inferred, table, *sizes, dropped, counts)


def _infer_forms(seen: SeenLabels, settings: IngestSettings) -> dict[str, str | None]:
    """Infer how labels are written, which without a taxonomy only all of them together show."""
    cells = seen.each(lambda cell: unwrap(cell, settings.label_delimiter)).values()
    filled = [cell for cell in cells if cell.strip() not in settings.missing]
    separator = settings.label_separator or infer_separator(filled)
    if settings.checks:
        label_checks.check_spelling(single_labels(filled), separator)
    several = settings.multi_path in ("keep", "split")
    try:
        lists = settings.label_lists or infer_lists(filled, separator, several)
    except LabelFault as fault:
        raise seen.fault(next(iter(seen.rows)), str(fault)) from None
    return {"label_separator": separator, "label_lists": lists}


def _read_labels(
    seen: SeenLabels, settings: IngestSettings, given: NamedTree | None, label_map: LabelMap | None
) -> tuple[Taxonomy, dict[str, Labels]]:
    """Return the whole tree, as given or as the labels make it, and what each cell means in it."""
    if given:
        tree = given.taxonomy
    else:
        labels = seen.each(LabelReader.of(settings, None, "", label_map).read)
        paths = {path for some in labels.values() for path in some.paths}
        repeats = _repeated_numbers(paths, seen)
        tree = Taxonomy(paths - repeats)
        if not (repeats or settings.code_prefixes):
            return tree, labels
    if settings.code_prefixes:
        tree = by_prefixes(tree, settings.code_prefixes)
    if given and settings.checks:
        label_checks.check_given_tree(tree)
    reader = LabelReader.of(settings, tree, given.root_name if given else "", label_map)
    labels = seen.each(reader.read)
    _require_known(seen, labels, reader)
    return tree, labels


def _repeated_numbers(paths: set[NodePath], seen: SeenLabels) -> set[NodePath]:
    """LIBSVM's labels are numbers: of `+1`, `1` and `1.0`, return all but the shortest."""
    if any(piece.format != "libsvm" for piece, _ in seen.first_seen.values()):
        return set()
    names = sorted((path[0] for path in paths if len(path) == 1), key=lambda one: (len(one), one))
    first: dict[str, str] = {}
    return {(name,) for name in names if first.setdefault(plain_number(name), name) != name}


def _require_known(seen: SeenLabels, labels: Mapping[str, Labels], reader: LabelReader) -> None:
    unknown: Counter[NodePath] = Counter()
    for cell, some in labels.items():
        for path in some.unknown:
            unknown[path] += seen.rows[cell]
    if not unknown:
        return
    first = next(cell for cell, some in labels.items() if some.unknown)
    problem = reader.why_unknown(labels[first].unknown[0])
    if labels[first].mapped:
        problem += " The label map gives that label."
    commonest = [f"{shown(path)} ({rows:,})" for path, rows in unknown.most_common(UNKNOWN_LISTED)]
    remedy = "Add them to the taxonomy, or rename them with --label-map."
    spelt = single_labels(seen.rows)
    if advice := label_checks.delimiter_advice(spelt, reader.separator or infer_separator(spelt)):
        remedy += f" {advice}"
    if any(is_missing_word(name) for path in unknown for name in (*path, "/".join(path))):
        remedy += " Name a word for an empty cell with --missing."
    raise seen.fault(
        first,
        f"{problem} The unknown labels, with their rows, are {len(unknown):,} in all: "
        f"{listed(commonest, UNKNOWN_LISTED, len(unknown))}. {remedy}",
    )


def _count_mapped(
    seen: SeenLabels, labels: Mapping[str, Labels], settings: IngestSettings
) -> dict[str, int]:
    if not settings.label_map:
        return {}
    mapped = sum(seen.rows[cell] for cell, some in labels.items() if some.mapped)
    split = [cell for cell, some in labels.items() if some.split]
    split_rows = sum(seen.rows[cell] for cell in split)
    if not mapped:
        logger.warning(
            "No row has a label in the first column of %s.", storage.redact(settings.label_map)
        )
    several = [cell for cell in split if len(labels[cell].paths) > 1]
    if several and settings.multi_path == "error":
        among = ", ".join(map(shown, labels[several[0]].paths[:4]))
        raise seen.fault(
            several[0],
            f"the label map splits this row's label among {among}. In all it splits the labels of "
            f"{split_rows:,} rows. {MULTI_PATH_REMEDY}",
        )
    return {"rows_mapped": mapped, "rows_split_by_map": split_rows}


def _warn_of_unlabelled(piece: Piece, line: int, multi_label: bool) -> None:
    hint = " If an empty label repeats the one above it, pass --fill-levels."
    if multi_label:
        hint = " If they are known to have none, pass --keep-unlabelled."
    logger.warning("Rows with no label are dropped. The first is %s.%s", piece.where(line), hint)
