"""Vectors in a table: lists of `indices` and `values`, Spark ML's struct, or one dense list."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.pieces import Piece
from hotdist.io.records import MAX_FEATURES, row_of
from hotdist.io.tables.cells import Cells
from hotdist.io.vectors import too_wide, vector_columns

VECTOR_NAMES = ("indices", "values", "features", "vector", "embedding")


def is_list(column: pa.Array | None) -> bool:
    checks = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return column is not None and any(check(column.type) for check in checks)


def vector_names(cells: Cells) -> list[str]:
    """Return the one or two columns that hold each row's vector, if there are such."""
    if is_list(cells.get("indices")) and is_list(cells.get("values")):
        return [cells.names[cells.find(name)[0]] for name in ("indices", "values")]
    structs = [
        name
        for name, column in zip(cells.names, cells.columns, strict=True)
        if pa.types.is_struct(column.type)
        and {"indices", "values"} <= {field.name for field in column.type if is_list(field)}
    ]
    dense = [name for name in VECTOR_NAMES[2:] if is_list(cells.get(name))]
    if "features" in structs:  # Spark pipelines leave their earlier steps beside it
        return ["features"]
    return structs if len(structs) == 1 else [cells.names[cells.find(n)[0]] for n in dense[:1]]


def read_vectors(piece: Piece, cells: Cells) -> dict[str, pa.Array]:
    columns = [cells.columns[cells.find(name)[0]] for name in vector_names(cells)]
    if not columns:
        raise InputError(f"{piece.file} lacks the lists 'indices' and 'values' of the other files.")
    if pa.types.is_struct(columns[0].type):
        index_lists, value_lists = (pc.struct_field(columns[0], n) for n in ("indices", "values"))
    else:
        index_lists, value_lists = columns[0] if len(columns) == 2 else None, columns[-1]
    lengths = pc.list_value_length(value_lists).fill_null(0).to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    def refuse(place: np.intp, problem: str) -> InputError:
        return piece.fault(cells.lines[row_of(starts, place)], problem)

    with np.errstate(over="ignore"):
        values = _flatten(piece, value_lists, pa.float64()).astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise refuse(np.argmin(np.isfinite(values)), "a value is not a finite 32-bit number.")
    indices = _indices(piece, cells, index_lists, starts)
    if len(indices) and not indices.min() >= 0:
        raise refuse(np.argmin(indices >= 0), "an index is negative or null. They start at 0.")
    if len(indices) and indices.max() >= MAX_FEATURES:
        raise refuse(indices.argmax(), too_wide(int(indices.max())))
    return vector_columns(piece, cells.lines, starts, indices.astype(np.int32, copy=False), values)


def _flatten(piece: Piece, lists: pa.Array, kind: pa.DataType) -> np.ndarray:
    flat = lists.flatten()
    try:
        if flat.type != (pa.int32() if kind == pa.int64() else pa.float32()):
            flat = flat.cast(kind)
    except pa.ArrowException as error:
        raise InputError(f"{piece.file}: a vector holds something else ({error}).") from None
    return flat.to_numpy(zero_copy_only=False)


def _indices(piece: Piece, cells: Cells, lists: pa.Array | None, starts: np.ndarray) -> np.ndarray:
    """Return every entry's index. A row with no list of indices is dense."""
    lengths = np.diff(starts)
    listed, given = np.zeros(len(lengths), bool), np.zeros(0, np.int32)
    if lists is not None:
        counts = pc.list_value_length(lists).fill_null(-1).to_numpy()
        listed, given = counts >= 0, _flatten(piece, lists, pa.int64())
        for row in np.flatnonzero(listed & (counts != lengths))[:1]:
            raise piece.fault(cells.lines[row], f"{counts[row]} indices for {lengths[row]} values.")
    if listed.all():
        return given
    indices = (np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)).astype(np.float64)
    indices[np.repeat(listed, lengths)] = given
    return indices
