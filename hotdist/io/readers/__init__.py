"""Readers, one file a format. A new format is a module here, and its name in `FormatName`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import get_args

import numpy as np
import pyarrow as pa

from hotdist.errors import InputError
from hotdist.io.files import load_each
from hotdist.io.keys import row_keys
from hotdist.io.pieces import LINES_PER_FILE, Format, Piece, in_chunks
from hotdist.io.records import Records, with_carried, with_column
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.conversion import decimal_mark, table_records, with_derived_columns
from hotdist.io.tables.where import wanted_values
from hotdist.settings.files import FormatName

FORMATS: dict[FormatName, Format] = {
    name: import_module(f"{__name__}.{name}").FORMAT for name in get_args(FormatName)
}


def read_piece(piece: Piece) -> Iterator[Records]:
    """Yield the piece's rows in order, in chunks of bounded size, each row numbered and keyed."""
    if len(piece.files) > 1 and piece.format != "documents":
        # The rows of small files are joined, since all later steps have a cost for each chunk.
        parts = in_chunks(_read_each_file(piece), Records.get_total_buffer_size)
        chunks: Iterator[Records] = map(pa.concat_batches, parts)
    else:
        chunks = _read(piece)
    done = 0
    for records in chunks:
        records = with_column(records, "key", pa.array(row_keys(records)))
        yield with_column(records, "row", pa.array(np.arange(done, done + len(records))))
        done += len(records)


def read_cells(piece: Piece) -> Iterator[Cells]:
    """Yield the chunks of a table in any format, or nothing if the piece is no table."""
    if read := FORMATS[piece.format].cells:
        partitions = piece.file.partitions()
        yield from (
            with_derived_columns(cells, partitions) for cells in read(piece) if len(cells.lines)
        )


def _read(piece: Piece) -> Iterator[Records]:
    reader = FORMATS[piece.format]
    if not reader.records:
        # A reader may skip the columns that a piece does not name.
        table = replace(piece, carried=(*piece.carried, *wanted_values(piece.settings.where)))
        mark_above = partial(_mark_above, table) if piece.start else None
        yield from table_records(piece, read_cells(table), mark_above)
        return
    for name in piece.carried:
        if name != "text" or reader.holds != "text":
            raise InputError(f"{piece.file} is not a table, so it has no column '{name}'.")
    for records in filter(len, reader.records(piece)):
        yield with_carried(records, dict.fromkeys(piece.carried, records["text"]))


def _mark_above(piece: Piece) -> str | None:
    return decimal_mark(read_cells(replace(piece, start=0, stop=piece.start)))


def _read_each_file(piece: Piece) -> Iterator[Records]:
    for place, file in enumerate(load_each(piece.files)):
        for records in _read(replace(piece, files=(file,))):
            lines = records["line"].to_numpy() + place * LINES_PER_FILE
            yield with_column(records, "line", pa.array(lines))
