"""Records: rows as every reader gives them, before labels are resolved or features fitted."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

# While Arrow parses on the main thread it would take SIGINT and SIGTERM itself, and can lose one.
pa.enable_signal_handlers(False)

# A raw label is one string. These characters mark its structure where the file gave it one.
NEXT_LEVEL = "\x1f"  # from one column a level, or from folders
NEXT_LABEL = "\x1e"
NEXT_ITEM = "\x1d"  # from a list, which may hold a path's levels or several labels

# Arrays of numbers are kept as bytes, because Arrow reorders those with one copy a row.
RECORD_SCHEMA = pa.schema(
    {
        "line": pa.int64(),  # a line, a row or a document's number, which `Piece.where` spells out
        "row": pa.int64(),  # counted from 0 within the piece
        "key": pa.uint64(),
        "unwanted": pa.bool_(),  # true if --where leaves the row out; it then holds only its place
        "id": pa.large_string(),
        "label": pa.large_string(),
        "weight": pa.float32(),
        "text": pa.large_string(),
        "numbers": pa.large_binary(),  # float64; NaN stands for an empty cell
        "categories": pa.large_string(),  # the category columns' cells, joined by NEXT_LEVEL
        "vector": pa.large_binary(),  # float32, from the vector columns; null for an empty cell
        "embedding": pa.large_binary(),  # float32, of the text; added by ingest, not by readers
        "indices": pa.large_binary(),  # int32, ascending, as the file numbers them
        "values": pa.large_binary(),  # float32
    }
)

Records: TypeAlias = pa.RecordBatch


def make_records(line: Any, **columns: Any) -> Records:
    """Build records from the columns that a reader has; the others are null."""
    arrays = []
    for field in RECORD_SCHEMA:
        given = line if field.name == "line" else columns.get(field.name)
        if given is None:
            given = pa.nulls(len(line), field.type)
        is_arrow = isinstance(given, pa.Array)
        arrays.append(given.cast(field.type) if is_arrow else pa.array(given, field.type))
    return pa.record_batch(arrays, schema=RECORD_SCHEMA)


def with_column(records: Records, name: str, values: Any) -> Records:
    field = RECORD_SCHEMA.field(name)
    return records.set_column(RECORD_SCHEMA.get_field_index(name), field, values)


def with_carried(records: Records, columns: dict[str, pa.Array]) -> Records:
    """Add the struct `carried`, of any input columns that a prediction is to repeat."""
    if not columns:
        return records
    return records.append_column("carried", pa.StructArray.from_arrays(columns.values(), columns))


def wanted(records: Records) -> Records:
    """Return the rows that --where does not leave out."""
    return records.filter(records["unwanted"].is_null()) if has(records, "unwanted") else records


def has(records: Records, name: str) -> bool:
    """Tell whether any row has a value in this column."""
    return records[name].null_count < len(records)


def pack(starts: np.ndarray, values: np.ndarray) -> pa.Array:
    """View `values[starts[i]:starts[i + 1]]` as row i of a column of bytes."""
    offsets = starts.astype(np.int64) * values.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)


def unpack(column: pa.Array, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Undo `pack`, without copying the values. This also gives the bytes of a column of text."""
    _, offset_buffer, content = column.buffers()
    if not len(column) or not content:
        return np.zeros(len(column) + 1, np.int64), np.zeros(0, dtype)
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, 8 * column.offset)
    values = np.frombuffer(content, np.uint8)[offsets[0] : offsets[-1]].view(dtype)
    return (offsets - offsets[0]) // values.itemsize, values


def pack_matrix(matrix: np.ndarray) -> pa.Array:
    """View each row of a matrix as one cell of a column of bytes."""
    return pack(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def row_of(starts: np.ndarray, place: Any) -> int:
    """Return the row that holds the entry at `place`."""
    return int(np.searchsorted(starts, place, side="right")) - 1
