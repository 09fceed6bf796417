"""What every sparse format asks of its rows."""

import numpy as np
import pyarrow as pa

from hotdist.io.pieces import Piece
from hotdist.io.records import MAX_FEATURES, pack, row_of, sparse_rows


def too_wide(index: int) -> str:
    return (
        f"feature id {index:,} is past the limit of {MAX_FEATURES:,} features; the weights would "
        f"take {index * 4 / 1e9:,.1f} GB for each class. Number the features from 0 without gaps."
    )


def vector_columns(
    piece: Piece, lines: np.ndarray, starts: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> dict[str, pa.Array]:
    """Return the records' columns for these rows, sorted by index. A repeated index is refused."""
    rows = sparse_rows(starts, indices, values, MAX_FEATURES)
    if not rows.has_canonical_format:
        rows = rows.sorted_indices()
        repeats = np.setdiff1d(np.flatnonzero(np.diff(rows.indices) == 0) + 1, starts)
        if len(repeats):
            problem = f"feature {rows.indices[repeats[0]]} occurs twice. Keep one of its values."
            raise piece.fault(lines[row_of(starts, repeats[0])], problem)
        indices, values = rows.indices, rows.data
    return {"indices": pack(starts, indices), "values": pack(starts, values)}
