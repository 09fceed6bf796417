"""Fetch a named column from a table's cells, or say why there is none."""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import Cells, fold
from hotdist.io.tables.names import is_familiar, listing
from hotdist.io.tables.nested import column_of, dotted_names
from hotdist.io.tables.vector_cells import is_list
from hotdist.wording import did_you_mean

BY_NUMBER = (
    "pass --no-header and name its columns by number, as in --label-column 1 --text-column 2."
)


def column(piece: Piece, cells: Cells, name: str, flag: str) -> pa.Array:
    places = cells.find(name)
    if len(places) > 1:
        problem = f"has {len(places)} columns named '{name}'. Rename one."
        raise InputError(f"{piece.file} {problem}{header_hint(piece, cells)}")
    if not places and not cells.keyed:
        raise no_column(piece, cells, name, flag)
    return cells.columns[places[0]] if places else pa.nulls(len(cells.lines))


def text(piece: Piece, cells: Cells, name: str, flag: str, between: str = " ") -> pa.Array:
    """Return a column as text. A list's items are joined, and anything deeper becomes JSON."""
    found = column(piece, cells, name, flag)
    if pa.types.is_nested(found.type.value_type if is_list(found) else found.type):
        found = column_of(found.to_pylist())
    try:
        if not is_list(found):
            return found.cast(pa.large_string())
        items = found.cast(pa.large_list(pa.large_string()))
    except pa.ArrowException:
        raise InputError(f"{piece.file}: column '{name}' is {found.type}, not text.") from None
    items = pa.LargeListArray.from_arrays(items.offsets, items.values.fill_null(""))
    return pc.binary_join(items, _scalar(between))


def join(columns: list[pa.Array], between: str) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*columns, _scalar(between))


@cache
def _scalar(word: str) -> pa.Scalar:
    return pa.scalar(word, pa.large_string())


def no_column(piece: Piece, cells: Cells, name: str, flag: str) -> InputError:
    names = dotted_names(cells)
    is_among_others = piece.planned and not piece.expected
    other = " If the file holds no rows, leave it out with --include." if is_among_others else ""
    return InputError(
        f"{piece.file} has no column '{name}'.{did_you_mean(name, names)} Its columns are "
        f"{listing(names)}; choose with {flag}.{header_hint(piece, cells)}{other}"
    )


def has_header_row(piece: Piece) -> bool:
    return piece.format in ("csv", "workbook") and piece.settings.header


def header_hint(piece: Piece, cells: Cells) -> str:
    doubtful = has_header_row(piece) and not any(is_familiar(fold(name)) for name in cells.names)
    return f" If it has no header, {BY_NUMBER}" if doubtful else ""
