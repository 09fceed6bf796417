"""Turn any table's cells into records, once its columns have their roles."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.data.pieces import Piece
from hotdist.data.readers.cells import Cells
from hotdist.data.readers.columns import no_column
from hotdist.data.readers.numbers import NumberReader, trimmed
from hotdist.data.readers.vector_cells import is_list, read_vectors
from hotdist.data.records import (
    NEXT_ITEM,
    NEXT_LABEL,
    NEXT_LEVEL,
    Records,
    make_records,
    pack_matrix,
)
from hotdist.errors import InputError


def table_records(piece: Piece, chunks: Iterator[Cells]) -> Iterator[Records]:
    settings = piece.settings
    numbers = NumberReader(piece)
    for cells in chunks:
        columns: dict[str, pa.Array] = {}
        features = settings.text_columns + settings.number_columns
        if features and not any(map(cells.find, features)):
            raise no_column(piece, cells, features[0], "--text-column or --number-column")
        if settings.text_columns:
            texts = [_text(piece, cells, name, "--text-column") for name in settings.text_columns]
            joined = _join([trimmed(text).fill_null("") for text in texts], "\n")
            columns["text"] = pc.replace_substring(joined, "\r\n", "\n")
        named = {n: _column(piece, cells, n, "--number-column") for n in settings.number_columns}
        if settings.weight_column and piece.labelled:
            name = settings.weight_column
            named[name] = _column(piece, cells, name, "--weight-column")
        matrix = numbers.read(named, cells.lines)
        if settings.weight_column and piece.labelled:
            columns["weight"] = _weights(piece, cells, matrix[:, list(named).index(name)])
        if settings.number_columns:
            columns["numbers"] = pack_matrix(matrix[:, : len(settings.number_columns)])
        if not features:
            columns |= read_vectors(piece, cells)
        if settings.id_column:
            columns["id"] = trimmed(_text(piece, cells, settings.id_column, "--id-column"))
        if piece.labelled:
            columns["label"] = _labels(piece, cells)
        yield make_records(cells.lines, **columns)


def _column(piece: Piece, cells: Cells, name: str, flag: str) -> pa.Array:
    places = cells.find(name)
    if len(places) > 1:
        raise InputError(f"{piece.file} has {len(places)} columns named '{name}'. Rename one.")
    if not places and not cells.keyed:
        raise no_column(piece, cells, name, flag)
    return cells.columns[places[0]] if places else pa.nulls(len(cells.lines))


def _text(piece: Piece, cells: Cells, name: str, flag: str, between: str = " ") -> pa.Array:
    column = _column(piece, cells, name, flag)
    try:
        if not is_list(column):
            return column.cast(pa.large_string())
        items = column.cast(pa.large_list(pa.large_string()))
    except pa.ArrowException:
        raise InputError(f"{piece.file}: column '{name}' is {column.type}, not text.") from None
    items = pa.LargeListArray.from_arrays(items.offsets, items.values.fill_null(""))
    return pc.binary_join(items, pa.scalar(between, pa.large_string()))


def _join(columns: list[pa.Array], between: str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, pa.scalar(between, pa.large_string()))


def _weights(piece: Piece, cells: Cells, weights: np.ndarray) -> np.ndarray:
    for row in np.flatnonzero(~(weights >= 0))[:1]:
        raise piece.fault(cells.lines[row], "the weight is empty or negative. Give 0 or more.")
    return weights.astype(np.float32)


def _labels(piece: Piece, cells: Cells) -> pa.Array:
    names, several = piece.settings.label_columns, piece.settings.label_delimiter
    levels = [_text(piece, cells, name, "--label-column", NEXT_ITEM) for name in names]
    if len(levels) > 1:
        return _join([level.fill_null("") for level in levels], NEXT_LEVEL)
    return pc.replace_substring(levels[0], several, NEXT_LABEL) if several else levels[0]
