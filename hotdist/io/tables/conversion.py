"""Turn any table's cells into records, once its columns have their roles."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.records import (
    NEXT_LEVEL,
    Records,
    make_records,
    pack_matrix,
    with_carried,
    with_column,
)
from hotdist.io.tables.arrays import STRING, first_true, is_text, join, trimmed, word
from hotdist.io.tables.cells import Cells, Origin
from hotdist.io.tables.label_cells import read_labels, with_levels_filled
from hotdist.io.tables.nested import as_text
from hotdist.io.tables.numbers import NumberReader
from hotdist.io.tables.vectors import read_sparse_vectors, read_vector_columns
from hotdist.io.tables.where import matching_rows


def table_records(
    origin: Origin, chunks: Iterable[Cells], mark_above: Callable[[], str | None] | None = None
) -> Iterator[Records]:
    """Yield the records of each chunk of one table.

    If the chunks are a later part of the table, `mark_above` gives the decimal mark before them.
    """
    settings = origin.settings
    numbers = NumberReader(settings.decimal, mark_above)
    vector_lengths: dict[str, int] = {}
    if settings.fill_levels and settings.label_columns and origin.labelled:
        chunks = with_levels_filled(chunks, settings.label_columns)
    for cells in chunks:
        matches = matching_rows(cells)
        wanted = cells.filter(matches)
        columns = _convert(wanted, numbers, vector_lengths) if matches.any() else {}
        carried = {name: _carried(wanted, name) for name in origin.carried}
        records = with_carried(make_records(wanted.lines, **columns), carried)
        if not matches.all():
            # The other rows keep their places, so that they are counted and no row's number moves.
            records = records.take(pa.array(np.cumsum(matches) - 1, mask=~matches))
            records = with_column(records, "line", pa.array(cells.lines, pa.int64()))
            records = with_column(records, "unwanted", pa.array(~matches, mask=matches))
        yield records


def decimal_mark(chunks: Iterable[Cells]) -> str | None:
    """Return the decimal mark that these chunks of a table settle on, if any."""
    numbers = NumberReader()
    for cells in chunks:
        numbers.read(cells.filter(matching_rows(cells)))
        if numbers.mark:
            break
    return numbers.mark


def _convert(
    cells: Cells, numbers: NumberReader, vector_lengths: dict[str, int]
) -> dict[str, pa.Array]:
    """Return the columns of the records."""
    settings, labelled = cells.origin.settings, cells.origin.labelled
    features = settings.feature_columns
    if features and not any(map(cells.find, features)):
        raise cells.no_column(features[0], "--text-column or --number-column")
    columns = {} if features else read_sparse_vectors(cells)
    if settings.text_columns:
        text = _joined(cells, settings.text_columns, "--text-column", "\n")
        columns["text"] = pc.replace_substring(text, "\r\n", "\n")
    if names := settings.category_columns:
        columns["categories"] = _joined(cells, names, "--category-column", NEXT_LEVEL)
    parsed = numbers.read(cells)
    if names := settings.number_columns:
        columns["numbers"] = pack_matrix(np.column_stack([parsed[name] for name in names]))
    if labelled and settings.weight_column:
        weights = parsed[settings.weight_column]
        if (row := first_true(~(weights >= 0))) is not None:
            raise cells.fault(row, "the weight is empty or negative. Give 0 or more.")
        columns["weight"] = pa.array(weights.astype(np.float32))
    elif labelled:
        columns["weight"] = cells.weights
    if settings.vector_columns:
        columns["vector"] = read_vector_columns(cells, vector_lengths)
    if settings.id_column:
        columns["id"] = trimmed(cells.text(settings.id_column, "--id-column"))
    if labelled:
        columns["label"] = read_labels(cells)
    return columns


def _joined(cells: Cells, names: list[str], flag: str, between: str) -> pa.Array:
    parts = [pc.utf8_trim_whitespace(cells.text(name, flag)) for name in names]
    return join([part.fill_null(word("")) for part in parts], between)


def _carried(cells: Cells, name: str) -> pa.Array:
    """Return a column that predictions repeat, as text. Lists and objects become JSON."""
    column = cells.column(name, "--carry-column")
    if pa.types.is_nested(column.type):
        return pa.array(map(as_text, column.to_pylist()), STRING)
    return cells.text(name, "--carry-column")


def with_derived_columns(cells: Cells, partitions: dict[str, str | None]) -> Cells:
    """Add a column for each partition and each dotted name in use, and apply --missing."""
    constants = {
        name: pa.repeat(pa.scalar(value, STRING), len(cells.lines))
        for name, value in partitions.items()
        if not cells.find(name)
    }
    dotted = [name for name in cells.origin.named_columns if "." in name and not cells.find(name)]
    fields = {name: found for name in dotted if (found := cells.nested_field(name)) is not None}
    cells = replace(cells.with_columns(constants | fields), partitions=list(constants))
    if words := cells.origin.settings.missing:
        cells = replace(cells, columns=[_blanked(column, words) for column in cells.columns])
    return cells


def _blanked(column: pa.Array, words: list[str]) -> pa.Array:
    """Empty the cells that hold one of the words or, among stored numbers, its value."""
    if is_text(column):
        text = column.cast(STRING)
        return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(text), pa.array(words)), None, text)
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return column
    numbers = column.cast(pa.float64(), safe=False)
    for one in words:
        with suppress(ValueError):
            value = pa.scalar(float(one)).cast(column.type).as_py()  # rounded as the column is
            same = pc.is_nan(numbers) if math.isnan(value) else pc.equal(numbers, float(value))
            column = pc.if_else(same, None, column)
    return column
