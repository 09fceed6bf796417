"""Parquet as its writers mean it: a table, or sparse rows."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.files import SourceFile, open_bytes
from hotdist.io.pieces import CHUNK_BYTES, CHUNK_ROWS, Format, Piece
from hotdist.io.tables.arrays import STRING, is_list
from hotdist.io.tables.cells import Cells

_BUFFER_BYTES = 1 << 20  # for each column, if it is larger
_LEAST_BYTES_PER_VALUE = 4  # a dictionary may store far less than a value takes in memory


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


def _read(piece: Piece) -> Iterator[Cells]:
    with _open(piece.file) as table:
        groups = [table.metadata.row_group(group) for group in range(table.num_row_groups)]
        chosen = range(len(groups))[piece.start : piece.stop]
        done = sum(group.num_rows for group in groups[: piece.start])
        rows = sum(groups[group].num_rows for group in chosen)
        if not rows:
            return
        size = sum(
            max(column.total_uncompressed_size, _LEAST_BYTES_PER_VALUE * column.num_values)
            for group in chosen
            for column in map(groups[group].column, range(groups[group].num_columns))
        )
        batch_rows = max(1, min(CHUNK_ROWS, CHUNK_BYTES * rows // max(size, 1)))
        classes = _class_names(table)
        wanted = _wanted(piece, table.schema_arrow.names)
        for batch in table.iter_batches(batch_rows, chosen, wanted, use_threads=False):
            batch.validate(full=True)
            names, lines = batch.schema.names, done + 1 + np.arange(len(batch))
            columns = [*map(_plain, batch.columns)]
            for place, name in enumerate(names):
                if name in classes and name not in piece.settings.number_columns:
                    columns[place] = _named(piece, name, columns[place], classes[name])
            yield Cells(piece, names, columns, lines)
            done += len(batch)


def _wanted(piece: Piece, names: list[str]) -> list[str] | None:
    """Return the columns in use, or None for all: to guess from, or to list in a message."""
    named = {*map(fold, piece.named_columns)}
    if not (piece.planned and piece.settings.feature_columns and named <= {*map(fold, names)}):
        return None
    return [name for name in dict.fromkeys(names) if fold(name) in named]


def _plain(column: pa.Array) -> pa.Array:
    """Undo the ways of storing a column that later steps need not know."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if column.type == pa.binary(16):  # not every writer marks a UUID as one
        texts = (cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist())
        return pa.array(texts, STRING)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _class_names(table: pq.ParquetFile) -> dict[str, pa.Array]:
    """Return the names of each column that Hugging Face's `datasets` stored as a ClassLabel."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # no such metadata
        stored = json.loads(table.schema_arrow.metadata[b"huggingface"])
        for name, feature in stored["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if item.get("_type") == "ClassLabel" and item.get("names"):
                found[name] = pa.array(map(str, item["names"]), STRING)
    return found


def _named(piece: Piece, name: str, column: pa.Array, classes: pa.Array) -> pa.Array:
    """Replace the numbers of a ClassLabel by their names."""
    if is_list(column):
        lists = column.cast(pa.large_list(column.type.value_type))
        items = _named(piece, name, lists.values, classes)
        return pa.LargeListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
    if not pa.types.is_integer(column.type):
        return column
    if (highest := pc.max(column).as_py() or 0) >= len(classes):
        raise InputError(
            f"{piece.file}: column '{name}' has class {highest}, but its ClassLabel names only "
            f"{len(classes)} classes. Save it again with features that match."
        )
    return classes.take(pc.if_else(pc.less(column, 0), None, column))  # -1 means no label


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    return lines[0].startswith("PAR1")


def _cut(piece: Piece, count: int) -> list[Piece]:
    if count <= 2:  # not worth opening the file for
        return [piece]
    with _open(piece.file) as table:
        groups = table.num_row_groups
    return piece.cut_at(groups * part // count for part in range(count))


FORMAT = Format("Parquet", ("parquet", "pq"), cells=_read, recognise=_recognise, cut=_cut)
