"""Turn any table's cells into records, once its columns have their roles."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.pieces import Piece
from hotdist.io.records import (
    NEXT_LEVEL,
    Records,
    make_records,
    pack_matrix,
    with_carried,
    with_column,
)
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.dense import DenseReader
from hotdist.io.tables.label_cells import read_labels
from hotdist.io.tables.levels import with_levels_filled
from hotdist.io.tables.lookup import column, join, no_column, text
from hotdist.io.tables.nested import as_text
from hotdist.io.tables.numbers import NumberReader, trimmed
from hotdist.io.tables.vector_cells import read_vectors
from hotdist.io.tables.where import matching_rows, wanted_values

ReadCells = Callable[[Piece], Iterator[Cells]]


def table_records(piece: Piece, read: ReadCells) -> Iterator[Records]:
    settings = piece.settings
    numbers = NumberReader(piece, partial(_mark_above, piece, read) if piece.start else None)
    dense = DenseReader(piece)
    # A reader may skip the columns that a piece does not name.
    chunks = read(replace(piece, carried=(*piece.carried, *wanted_values(settings.where))))
    if settings.fill_levels and settings.label_columns and piece.labelled:
        chunks = with_levels_filled(piece, chunks)
    for cells in chunks:
        matches = matching_rows(piece, cells)
        if matches.all():
            yield _records(piece, cells, numbers, dense)
        elif matches.any():
            records = _records(piece, cells.filter(matches), numbers, dense)
            # The other rows keep their places, so that they are counted and no row's number moves.
            records = records.take(pa.array(np.cumsum(matches) - 1, mask=~matches))
            records = with_column(records, "line", pa.array(cells.lines, pa.int64()))
            yield with_column(records, "unwanted", pa.array(~matches, mask=matches))
        else:
            carried = {name: _carried(piece, cells, name) for name in piece.carried}
            yield with_carried(make_records(cells.lines, unwanted=~matches), carried)


def _records(piece: Piece, cells: Cells, numbers: NumberReader, dense: DenseReader) -> Records:
    settings = piece.settings
    features = settings.feature_columns
    if features and not any(map(cells.find, features)):
        raise no_column(piece, cells, features[0], "--text-column or --number-column")
    columns = _words(piece, cells) if features else read_vectors(piece, cells)
    if named := _number_columns(piece, cells):
        columns |= _numbers(piece, cells, numbers.read(named, cells.lines), list(named))
    if cells.weights is not None and piece.labelled:
        columns.setdefault("weight", cells.weights)
    if names := settings.vector_columns:
        lists = {name: column(piece, cells, name, "--vector-column") for name in names}
        columns["vector"] = dense.read(lists, cells.lines)
    if settings.id_column:
        columns["id"] = trimmed(text(piece, cells, settings.id_column, "--id-column"))
    if piece.labelled:
        columns["label"] = read_labels(piece, cells)
    carried = {name: _carried(piece, cells, name) for name in piece.carried}
    return with_carried(make_records(cells.lines, **columns), carried)


def _words(piece: Piece, cells: Cells) -> dict[str, pa.Array]:
    def joined(names: list[str], flag: str, between: str) -> pa.Array:
        parts = [text(piece, cells, name, flag) for name in names]
        return join([pc.utf8_trim_whitespace(part).fill_null("") for part in parts], between)

    columns = {}
    if names := piece.settings.text_columns:
        columns["text"] = pc.replace_substring(joined(names, "--text-column", "\n"), "\r\n", "\n")
    if names := piece.settings.category_columns:
        columns["categories"] = joined(names, "--category-column", NEXT_LEVEL)
    return columns


def _number_columns(piece: Piece, cells: Cells) -> dict[str, pa.Array]:
    flags = dict.fromkeys(piece.settings.number_columns, "--number-column")
    if piece.settings.weight_column and piece.labelled:
        flags[piece.settings.weight_column] = "--weight-column"
    return {name: column(piece, cells, name, flag) for name, flag in flags.items()}


def _numbers(
    piece: Piece, cells: Cells, matrix: np.ndarray, names: list[str]
) -> dict[str, pa.Array]:
    settings, columns = piece.settings, {}
    if settings.number_columns:
        columns["numbers"] = pack_matrix(matrix[:, : len(settings.number_columns)])
    if settings.weight_column and piece.labelled:
        weights = matrix[:, names.index(settings.weight_column)]
        for row in np.flatnonzero(~(weights >= 0))[:1]:
            raise piece.fault(cells.lines[row], "the weight is empty or negative. Give 0 or more.")
        columns["weight"] = pa.array(weights.astype(np.float32))
    return columns


def _mark_above(piece: Piece, read: ReadCells) -> str | None:
    """Return the decimal mark that the file settles on before this piece of it."""
    conditions = tuple(wanted_values(piece.settings.where))
    above = replace(piece, start=0, stop=piece.start, carried=conditions)
    numbers = NumberReader(above)
    for cells in read(above):
        matching = cells.filter(matching_rows(above, cells))
        numbers.read(_number_columns(above, matching), matching.lines)
        if numbers.mark:
            break
    return numbers.mark


def _carried(piece: Piece, cells: Cells, name: str) -> pa.Array:
    flag = "--carry-column"
    if pa.types.is_nested((found := column(piece, cells, name, flag)).type):
        return pa.array(map(as_text, found.to_pylist()), pa.large_string())
    return text(piece, cells, name, flag)
