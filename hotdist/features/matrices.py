"""Matrices from a caller, made safe for the compiled kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hotdist.errors import InputError

if TYPE_CHECKING:
    import scipy.sparse as sp


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def check_indices(rows: sp.csr_array) -> None:
    """Raise ValueError unless a kernel can follow the rows' indices."""
    rows.check_format(full_check=True)
    # SciPy passes any matrix whose last row ends at or before 0. A difference could overflow.
    if np.any(rows.indptr[1:] < rows.indptr[:-1]):
        raise ValueError("indptr must not decrease")


def as_csr(matrix: object, width: int) -> sp.csr_array:
    """Return finite float32 rows of `width` features, sharing the caller's memory where it can.

    A sparse matrix is often as wide as its last feature, so it is cut or padded. A dense one of
    another width has the wrong columns.
    """
    import scipy.sparse as sp

    try:
        with np.errstate(over="ignore"):
            given = matrix if is_sparse(matrix) else np.asarray(matrix, np.float32)
            rows = sp.csr_array(given, dtype=np.float32)
        check_indices(rows)
    except (TypeError, ValueError) as error:
        raise InputError(f"Give a list of texts or a matrix of numbers: {error}.") from None
    if rows.ndim != 2:
        raise InputError("Give a matrix with one row for each answer: [row] for a single one.")
    if not np.isfinite(rows.data).all():
        row = np.searchsorted(rows.indptr, np.isfinite(rows.data).argmin(), side="right") - 1
        raise InputError(f"The row at index {row} has NaN, infinity or a value past float32.")
    if rows.shape[1] != width and not is_sparse(matrix):
        raise InputError(f"The rows have {rows.shape[1]} columns; the model has {width}.")
    if rows.shape[1] > width:
        return rows[:, :width]
    return sp.csr_array((rows.data, rows.indices, rows.indptr), shape=(rows.shape[0], width))
