"""Vectors in a table's cells.

A row's only features may be `indices` and `values`, Spark ML's struct, or one plain list: these
are read as sparse. A `--vector-column` is dense, and may also hold its lists as text.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.conventions import MAX_FEATURES
from hotdist.io.records import pack, row_of
from hotdist.io.tables.arrays import STRING, first_true, is_list, is_text, trimmed
from hotdist.io.tables.cells import Cells, Origin
from hotdist.io.tables.numbers import PLAIN_NUMBER
from hotdist.lazy_sparse import SparseRows

PAIRED_LISTS = ("indices", "values")
LONE_LISTS = ("features", "vector", "embedding")


def vector_names(cells: Cells) -> list[str]:
    """Return the one or two columns that hold each row's vector, if there are such."""
    if all(is_list(cells.get(name)) for name in PAIRED_LISTS):
        return [cells.exact_name(name) for name in PAIRED_LISTS]
    structs = [
        name
        for name, column in zip(cells.names, cells.columns, strict=True)
        if pa.types.is_struct(column.type)
        and {*PAIRED_LISTS} <= {field.name for field in column.type if is_list(field)}
    ]
    if "features" in structs:  # Spark pipelines leave their earlier steps beside it
        return ["features"]
    if len(structs) == 1:
        return structs
    return [cells.exact_name(name) for name in LONE_LISTS if is_list(cells.get(name))][:1]


def read_sparse_vectors(cells: Cells) -> dict[str, pa.Array]:
    """Return the records' `indices` and `values`."""
    lists: list[pa.Array] = [cells.get(name) for name in vector_names(cells)]
    if not lists:
        problem = "lacks the lists 'indices' and 'values' of the other files."
        raise InputError(f"{cells.origin} {problem}")
    if pa.types.is_struct(lists[0].type):
        lists = [pc.struct_field(lists[0], name) for name in PAIRED_LISTS]
    elif len(lists) == 1:
        lists.insert(0, pa.nulls(len(cells.lines), pa.list_(pa.int32())))
    index_lists, value_lists = lists
    lengths = pc.list_value_length(value_lists).fill_null(0).to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    with np.errstate(over="ignore"):
        values = _flatten(cells, value_lists, pa.float32(), pa.float64())
        values = values.astype(np.float32, copy=False)
    if (place := first_true(~np.isfinite(values))) is not None:
        raise cells.fault(row_of(starts, place), "a value is not a finite 32-bit number.")
    indices = _indices(cells, index_lists, starts)
    if (place := first_true(~(indices >= 0))) is not None:
        raise cells.fault(row_of(starts, place), "an index is negative or null. They start at 0.")
    if indices.max(initial=0) >= MAX_FEATURES:
        raise cells.fault(row_of(starts, indices.argmax()), too_wide(int(indices.max())))
    indices = indices.astype(np.int32, copy=False)
    return sparse_columns(cells.origin, cells.lines, starts, indices, values)


def _flatten(cells: Cells, lists: pa.Array, usual: pa.DataType, wide: pa.DataType) -> np.ndarray:
    """Return all the lists' items. Those of an unusual type are widened, so that none overflows."""
    items = lists.flatten()
    try:
        if items.type != usual:
            items = items.cast(wide)
    except pa.ArrowException as error:
        raise InputError(f"{cells.origin}: a vector holds something else ({error}).") from None
    return items.to_numpy(zero_copy_only=False)


def _indices(cells: Cells, lists: pa.Array, starts: np.ndarray) -> np.ndarray:
    """Return every entry's index. A row with no list of indices is dense."""
    lengths = np.diff(starts)
    counts = pc.list_value_length(lists).fill_null(-1).to_numpy()
    listed = counts >= 0
    given = _flatten(cells, lists, pa.int32(), pa.int64())
    if (row := first_true(listed & (counts != lengths))) is not None:
        raise cells.fault(row, f"{counts[row]} indices for {lengths[row]} values.")
    if listed.all():
        return given
    indices = (np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)).astype(np.float64)
    indices[np.repeat(listed, lengths)] = given
    return indices


def too_wide(index: int) -> str:
    return (
        f"feature id {index:,} is past the limit of {MAX_FEATURES:,} features; the weights would "
        f"take {index * 4 / 1e9:,.1f} GB for each class. Number the features from 0 without gaps."
    )


def sparse_columns(
    origin: Origin, lines: np.ndarray, starts: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> dict[str, pa.Array]:
    """Return the records' columns for these rows, sorted by index. A repeated index is refused."""
    rows = SparseRows(starts, indices, values).to_csr(MAX_FEATURES)
    if not rows.has_canonical_format:
        rows = rows.sorted_indices()
        repeats = np.setdiff1d(np.flatnonzero(np.diff(rows.indices) == 0) + 1, starts)
        if len(repeats):
            problem = f"feature {rows.indices[repeats[0]]} occurs twice. Keep one of its values."
            raise origin.fault(lines[row_of(starts, repeats[0])], problem)
        indices, values = rows.indices, rows.data
    return {"indices": pack(starts, indices), "values": pack(starts, values)}


def read_vector_columns(cells: Cells, lengths: dict[str, int]) -> pa.Array:
    """Return the vector columns side by side as packed float32, and null where all are empty.

    A column's first filled cell settles its length, which `lengths` keeps from chunk to chunk.
    """
    parts = [_matrix(cells, name, lengths) for name in cells.origin.settings.vector_columns]
    filled = parts[0][0]
    for other, _ in parts[1:]:
        if (row := first_true(filled != other)) is not None:
            raise cells.fault(row, "only some of the vector columns are filled.")
    matrix = np.hstack([values for _, values in parts])
    packed = pack(np.append(0, np.cumsum(filled)) * matrix.shape[1], matrix.ravel())
    return packed if filled.all() else pc.if_else(filled, packed, None)


def _matrix(cells: Cells, name: str, lengths: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows of a column are filled, and their values."""
    lists = cells.column(name, "--vector-column")
    if is_text(lists) or lists.null_count == len(lists):
        # JSON puts commas between the numbers, and NumPy spaces.
        inside = pc.utf8_trim(lists.cast(STRING), "[](){} \r\n")
        lists = pc.ascii_split_whitespace(trimmed(pc.replace_substring(inside, ",", " ")))
    if not is_list(lists):
        raise cells.fault(0, f"column '{name}' holds {lists.type}, not lists.")
    counts = pc.list_value_length(lists).fill_null(0).to_numpy()
    filled = counts > 0
    length = lengths[name] = lengths.get(name) or int(counts[filled.argmax()])
    if (row := first_true(filled & (counts != length))) is not None:
        problem = f"column '{name}' has {counts[row]:,} numbers here, and {length:,} above."
        raise cells.fault(row, f"{problem} Give every vector the same length.")
    values = _as_floats(lists.flatten()).reshape(filled.sum(), length)
    if (row := first_true(~np.isfinite(values).all(axis=1))) is not None:
        problem = f"column '{name}' holds something other than finite numbers."
        raise cells.filter(filled).fault(row, f"{problem} Write it as [0.1, 0.2].")
    return filled, values


def _as_floats(items: pa.Array) -> np.ndarray:
    """Return float32, with NaN for each item that is no number."""
    try:
        return items.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        if not is_text(items):
            return np.full(len(items), np.nan, np.float32)
        return _as_floats(pc.if_else(pc.match_substring_regex(items, PLAIN_NUMBER), items, None))
