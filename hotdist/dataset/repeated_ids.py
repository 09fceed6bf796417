"""`--repeated-ids`: what becomes of rows that share an id.

The rule is applied to the rows of both sides of a split, since a correction that changes a text
may move its row to the other side. Workers note each row in 28 bytes, and the coordinator sorts.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.conventions import fold
from hotdist.io.label_text import LabelFault, infer_separator, shown, unwrap
from hotdist.io.labels import LabelReader
from hotdist.io.pieces import LINES_PER_FILE, Piece
from hotdist.io.readers import read_piece
from hotdist.io.records import NEXT_LABEL, Records, row_of, with_column
from hotdist.settings.ingest import ReadSettings
from hotdist.taxonomy import NodePath

REPLACED = "replaced by a later row with its id"
MERGED = "merged into an earlier row with its id"
NOTES_SCHEMA = pa.schema(
    {
        "id": pa.uint64(),  # a hash
        "id_is_number": pa.bool_(),  # or ends in one
        "key": pa.uint64(),
        "line": pa.int64(),
        "label": pa.dictionary(pa.int32(), pa.large_string()),
    }
)
_FEW_ROWS = 20
_NO_ID = [None, "n/a", "na", "null", "nan", "none", "-"]

Result = TypeVar("Result")


@dataclass(frozen=True)
class Edits:
    """The rows of one piece that are dropped, or that gain the labels of others."""

    lines: np.ndarray  # ascending
    labels: pa.Array  # null where the row is dropped
    reason: str  # for which rows are dropped

    def apply(self, records: Records, dropped: Counter[str]) -> Records:
        """Return the edited rows, and count those that are dropped."""
        lines = records["line"].to_numpy()
        places = np.searchsorted(self.lines, lines).clip(max=len(self.lines) - 1)
        edited = self.lines[places] == lines
        labels = pc.if_else(edited, self.labels.take(places), records["label"].fill_null(""))
        dropped[self.reason] += labels.null_count
        return with_column(records, "label", labels).filter(labels.is_valid())


def note_ids(records: Records) -> pa.RecordBatch:
    """Return what `settle_ids` must know of the rows that have an id."""
    is_blank = pc.is_in(pc.utf8_lower(records["id"]), pa.array(_NO_ID, pa.large_string()))
    rows = records.select(["id", "key", "line", "label"]).filter(pc.invert(is_blank))
    ids = rows["id"].cast(pa.large_binary()).to_pylist()
    hashes = np.frombuffer(b"".join([blake2b(one, digest_size=8).digest() for one in ids]), "<u8")
    labels = rows["label"].fill_null("").dictionary_encode()
    is_number = pc.utf8_is_digit(pc.utf8_slice_codeunits(rows["id"], -1))
    columns = [hashes, is_number, rows["key"], rows["line"], labels]
    return pa.record_batch(columns, schema=NOTES_SCHEMA)


def settles_ids(settings: ReadSettings) -> bool:
    return settings.id_column is not None and settings.repeated_ids != "keep"


def settle_ids(
    pieces: Sequence[Piece], notes: Sequence[pa.Table], reader: LabelReader
) -> dict[int, Edits]:
    """Return the edits of each piece that needs any, by its number, or stop at a conflict."""
    rows, settings = _NotedRows(pieces, notes, reader), pieces[0].settings
    ordered = np.sort(rows.ids)
    if np.all(ordered[1:] != ordered[:-1]):
        return {}
    del ordered
    if settings.repeated_ids == "last":
        return _keep_last(rows, settings.checks)
    if settings.checks:
        _refuse_conflicts(rows, merging=settings.multi_path == "keep")
    return _merge_copies(rows) if settings.multi_path == "keep" else {}


def _repeats(values: np.ndarray, among: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with the last before it that has its value. Return the earlier, the later."""
    if among is None:
        order = np.argsort(values, kind="stable")
    else:
        order = among[np.argsort(values[among], kind="stable")]
    ordered = values[order]
    same = ordered[1:] == ordered[:-1]
    return order[:-1][same], order[1:][same]


class _NotedRows:
    """The notes of all pieces, with rows numbered in source order."""

    def __init__(
        self, pieces: Sequence[Piece], notes: Sequence[pa.Table], reader: LabelReader
    ) -> None:
        self.pieces, self.reader, self.table = pieces, reader, pa.concat_tables(notes)
        self.starts = np.cumsum([0, *map(len, notes)])
        self.ids: np.ndarray = self.table["id"].to_numpy()

    @cached_property
    def ids_with_content(self) -> np.ndarray:
        return self.ids * np.uint64(3) + self.table["key"].to_numpy()

    @cached_property
    def labels(self) -> pa.DictionaryArray:
        return self.table["label"].unify_dictionaries().combine_chunks()

    def place(self, row: int) -> tuple[Piece, int]:
        piece = self.pieces[row_of(self.starts, row)]
        return piece, self.table["line"][row].as_py()

    def files(self) -> np.ndarray:
        """Number each row's file."""
        new_files = [0 if piece.start else len(piece.files) for piece in self.pieces]
        firsts = np.cumsum(new_files) - [len(piece.files) for piece in self.pieces]
        within_piece = self.table["line"].to_numpy() // LINES_PER_FILE
        return np.repeat(firsts, np.diff(self.starts)) + within_piece

    def each_label(self, action: Callable[[str], Result]) -> list[Result]:
        """Apply `action` to each distinct label cell, and blame a row of one that it refuses."""
        results = []
        for code, cell in enumerate(self.labels.dictionary.to_pylist()):
            try:
                results.append(action(cell))
            except LabelFault as fault:
                piece, line = self.place(pc.index(self.labels.indices, code).as_py())
                raise piece.fault(line, str(fault)) from None
        return results

    def cells(self) -> list[str]:
        return self.each_label(lambda cell: unwrap(cell, self.reader.delimiter))

    def meanings(self) -> list[tuple[NodePath, ...]]:
        """Return the paths of each distinct label cell, which may be spelt in several ways."""
        reader = self.reader
        if reader.tree is None and reader.separator is None:
            reader = replace(reader, separator=infer_separator(self.cells()))
        return self.each_label(lambda cell: tuple(reader.read(cell).paths))

    def edits(self, rows: np.ndarray, labels: pa.Array, reason: str) -> dict[int, Edits]:
        """Divide these rows and their new labels among the pieces."""
        order = np.argsort(rows)
        lines, labels = self.table["line"].to_numpy()[rows[order]], labels.take(order)
        bounds = np.searchsorted(rows[order], self.starts)
        return {
            # Arrow would send a worker the whole array behind a slice.
            number: Edits(lines[start:stop], pa.concat_arrays([labels[start:stop]]), reason)
            for number, (start, stop) in enumerate(pairwise(bounds))
            if stop > start
        }


def _restarted_ids(rows: _NotedRows) -> int:
    """Count the ids that recur only because the rows are numbered afresh, as in each file.

    Such ids come back with other content, and they are the first ids of all, whereas corrections
    are scattered. Ids that are not numbers restart only if most of them come back.
    """
    earlier, later = _repeats(rows.ids)
    is_first = np.ones(len(rows.ids), bool)
    is_first[later] = False
    firsts, seconds = earlier[is_first[earlier]], later[is_first[earlier]]
    recurring = firsts[rows.ids_with_content[firsts] != rows.ids_with_content[seconds]]
    count = len(recurring)
    if count < 2 or 2 * count <= len(firsts):
        return 0
    are_first = np.median(np.cumsum(is_first)[recurring]) <= count
    are_numbers = pc.all(rows.table["id_is_number"].take(recurring)).as_py()
    return count if are_first and (are_numbers or 2 * count > is_first.sum()) else 0


def _keep_last(rows: _NotedRows, checks: bool) -> dict[int, Edits]:
    earlier, later = _repeats(rows.ids)
    lost = len(earlier)
    if checks and lost >= max(_FEW_ROWS, len(rows.ids) / 4) and _restarted_ids(rows):
        piece, line = rows.place(later.min())
        raise piece.fault(
            line,
            f"the ids seem to start again here, so --repeated-ids last would replace {lost:,} rows "
            "with unrelated ones. Give each row an id of its own, or pass --no-checks.",
        )
    return rows.edits(earlier, pa.nulls(lost, pa.large_string()), REPLACED)


def _refuse_conflicts(rows: _NotedRows, merging: bool) -> None:
    """Stop at one id with different labels, unless they are the parts of one row's set."""
    meanings, codes = rows.meanings(), rows.labels.indices.to_numpy()
    numbers: dict[tuple[NodePath, ...], int] = {(): 0}
    labels = np.array([numbers.setdefault(paths, len(numbers)) for paths in meanings])[codes]
    # A column such as customer_id may name something that has many rows.
    may_be_shared = fold(str(rows.pieces[0].settings.id_column)).endswith("_id")
    needs_content = may_be_shared or _restarted_ids(rows)
    identities = rows.ids_with_content if needs_content else rows.ids
    earlier, later = _repeats(identities, np.flatnonzero(labels))
    conflicts = labels[earlier] != labels[later]
    if merging:
        mergeable = rows.ids_with_content[earlier] == rows.ids_with_content[later]
        if any(len(paths) > 1 for paths in meanings):  # a later file then restates a whole set
            files = rows.files()
            mergeable &= files[earlier] == files[later]
        conflicts &= ~mergeable
    if not conflicts.any():
        return
    first = np.flatnonzero(conflicts)[later[conflicts].argmin()]
    pair = earlier[first], later[first]
    old, new = (", ".join(map(shown, meanings[codes[row]][:4])) for row in pair)
    count = len(np.unique(rows.ids[later[conflicts]]))
    (before, line_before), (piece, line) = map(rows.place, pair)
    ids = (records["id"].filter(pc.equal(records["line"], line)) for records in read_piece(piece))
    name = next((found[0].as_py() for found in ids if len(found)), "")
    others = f" In all, {count:,} ids have different labels." if count > 1 else ""
    as_sets = "" if merging else " If each row gives one of several labels, pass --multi-path keep."
    raise piece.fault(
        line,
        f"the id {name[:60]!r} has the label {new} here, and {old} in "
        f"{before.where(line_before)}.{others} Pass --repeated-ids last to let a later row win, or "
        f"--repeated-ids keep to use every row.{as_sets}",
    )


def _merge_copies(rows: _NotedRows) -> dict[int, Edits]:
    """Give the first row of each id and content the labels of all, and drop the others."""
    earlier, later = _repeats(rows.ids_with_content)
    if not len(later):
        return {}
    starts_group = np.append(True, earlier[1:] != later[:-1])
    heads, cells = earlier[starts_group], pa.array(rows.cells(), pa.large_string())
    groups = np.append(np.arange(len(heads)), np.cumsum(starts_group) - 1)
    codes = rows.labels.indices.to_numpy()[np.append(heads, later)]
    groups, codes = np.divmod(np.unique(groups * len(cells) + codes), len(cells))
    offsets = np.searchsorted(groups, np.arange(len(heads) + 1))
    sets = pa.LargeListArray.from_arrays(offsets, cells.take(codes))
    merged = pc.binary_join(sets, pa.scalar(NEXT_LABEL, pa.large_string()))
    labels = pa.concat_arrays([merged, pa.nulls(len(later), pa.large_string())])
    return rows.edits(np.append(heads, later), labels, MERGED)
