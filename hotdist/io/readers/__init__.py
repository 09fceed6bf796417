"""Readers, one file a format. A new format is a module here, and its name in `FormatName`."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import get_args

import numpy as np
import pyarrow as pa

from hotdist.errors import InputError
from hotdist.io.files import load_each
from hotdist.io.format import Format
from hotdist.io.keys import row_keys
from hotdist.io.pieces import LINES_PER_FILE, Piece, in_chunks
from hotdist.io.records import Records, with_carried, with_column
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.completion import complete
from hotdist.io.tables.conversion import table_records
from hotdist.settings.files import FormatName

FORMATS: dict[FormatName, Format] = {
    name: import_module(f"{__name__}.{name}").FORMAT for name in get_args(FormatName)
}


def read_piece(piece: Piece) -> Iterator[Records]:
    """Yield the piece's rows in order, in chunks of bounded size, each row numbered and keyed."""
    is_group = len(piece.files) > 1 and piece.format != "documents"
    done = 0
    for records in _read_group(piece) if is_group else _read(piece):
        records = with_column(records, "key", pa.array(row_keys(records)))
        yield with_column(records, "row", pa.array(np.arange(done, done + len(records))))
        done += len(records)


def read_cells(piece: Piece) -> Iterator[Cells]:
    """Yield the chunks of a table, or nothing if the piece is of another kind."""
    if read := FORMATS[piece.format].cells:
        yield from (complete(piece, cells) for cells in read(piece) if len(cells.lines))


def _read(piece: Piece) -> Iterator[Records]:
    reader = FORMATS[piece.format]
    if not reader.records:
        yield from table_records(piece, read_cells)
        return
    if others := [name for name in piece.carried if (name, reader.holds) != ("text", "text")]:
        raise InputError(f"{piece.file} is not a table, so it has no column '{others[0]}'.")
    for records in filter(len, reader.records(piece)):
        yield with_carried(records, dict.fromkeys(piece.carried, records["text"]))


def _read_group(piece: Piece) -> Iterator[Records]:
    """Join the rows of small files, since all later steps have a cost for each chunk."""

    def parts() -> Iterator[tuple[Records, int]]:
        for place, file in enumerate(load_each(piece.files)):
            for records in _read(replace(piece, files=(file,))):
                lines = records["line"].to_numpy() + place * LINES_PER_FILE
                yield with_column(records, "line", pa.array(lines)), records.get_total_buffer_size()

    return map(pa.concat_batches, in_chunks(parts()))
