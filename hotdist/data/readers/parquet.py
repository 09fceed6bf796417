"""Parquet: a table, or sparse rows."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotdist.data.files import SourceFile, open_bytes
from hotdist.data.pieces import CHUNK_BYTES, CHUNK_ROWS, Piece
from hotdist.data.readers.cells import Cells
from hotdist.errors import InputError

_BUFFER_BYTES = 1 << 20  # for each column, if it is larger
_LEAST_BYTES_A_VALUE = 4  # a dictionary may store far less than a value takes in memory


@contextmanager
def _open(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        stream = stack.enter_context(open_bytes(file))
        if file.is_compressed or file.member:  # Parquet is read from its end
            packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(packed, stream)
        try:
            # Without a buffer, Arrow loads a whole row group, which may be the whole file.
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"{file} is damaged, cut off or not Parquet ({error}).") from None


def count_row_groups(file: SourceFile) -> int:
    with _open(file) as table:
        return table.num_row_groups


def read_parquet(piece: Piece) -> Iterator[Cells]:
    with _open(piece.file) as table:
        groups = [table.metadata.row_group(group) for group in range(table.num_row_groups)]
        chosen = range(len(groups))[piece.start : piece.stop]
        done = sum(group.num_rows for group in groups[: piece.start])
        rows = sum(groups[group].num_rows for group in chosen)
        if not rows:
            return
        size = sum(
            max(column.total_uncompressed_size, _LEAST_BYTES_A_VALUE * column.num_values)
            for group in chosen
            for column in map(groups[group].column, range(groups[group].num_columns))
        )
        batch_rows = max(1, min(CHUNK_ROWS, CHUNK_BYTES * rows // max(size, 1)))
        for batch in table.iter_batches(batch_rows, row_groups=chosen, use_threads=False):
            batch.validate(full=True)
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in batch.columns
            ]
            yield Cells(batch.schema.names, columns, done + 1 + np.arange(len(batch)))
            done += len(batch)
