"""Sparse matrices as a model's file holds them, which become SciPy's only when that is needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

import hotdist.lazy_sparse as sp


@dataclass(frozen=True, eq=False)
class Compressed:
    """The arrays of a CSR matrix, or with `by_column` of a CSC one, under SciPy's names."""

    indptr: np.ndarray
    indices: np.ndarray  # rising within each row, or each column
    data: np.ndarray
    shape: tuple[int, int]
    by_column: bool = False

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray], width: int) -> Self:
        """Check every index, since compiled kernels will not."""
        starts, indices, values = stored["starts"], stored["indices"], stored["values"]
        if starts.dtype != np.int64 or indices.dtype not in (np.uint16, np.int32):
            raise ValueError("the indices of a sparse matrix have the wrong type")
        if not (
            values.dtype in (np.float32, np.float64)
            and starts.ndim == 1
            and starts[0] == 0
            and np.all(starts[1:] >= starts[:-1])
            and indices.shape == values.shape == (starts[-1],)
        ):
            raise ValueError("the values of a sparse matrix do not fit its indices")
        rises = np.ones(len(indices) + 1, bool)
        np.greater(indices[1:], indices[:-1], out=rises[1:-1])
        rises[starts] = True
        if not rises.all() or (len(indices) and not 0 <= indices.min() <= indices.max() < width):
            raise ValueError("the indices of a sparse matrix are out of range or of order")
        if starts[-1] < 2**31:
            starts = starts.astype(np.int32)  # or SciPy would widen the indices too
        return cls(
            starts, indices.astype(starts.dtype, copy=False), values, (len(starts) - 1, width)
        )

    def transpose(self) -> Compressed:
        rows, columns = self.shape
        return Compressed(self.indptr, self.indices, self.data, (columns, rows), not self.by_column)

    def to_scipy(self) -> sp.csr_array | sp.csc_array:
        kind = sp.csc_array if self.by_column else sp.csr_array
        return kind((self.data, self.indices, self.indptr), self.shape)


def to_arrays(matrix: sp.csr_array, first: int = 0) -> dict[str, np.ndarray]:
    """Return the rows from `first` on, as `Compressed.from_arrays` reads them."""
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    starts = matrix.indptr[first:].astype(np.int64)
    span, index = slice(starts[0], starts[-1]), np.uint16 if matrix.shape[1] <= 2**16 else np.int32
    indices = matrix.indices[span].astype(index, copy=False)
    return {"starts": starts - starts[0], "indices": indices, "values": matrix.data[span]}


def rows_of_entries(matrix: Compressed | sp.csr_array) -> np.ndarray:
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


class SciPyOnUse:
    """A dataclass's field that may be set to a `Compressed`, and reads as a SciPy array.

    `vars(owner)` has whichever it is for now. The field's default is None.
    """

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __set__(self, owner: object, matrix: object) -> None:
        vars(owner)[self.name] = matrix

    def __get__(self, owner: object, _: type) -> sp.csr_array | sp.csc_array | None:
        matrix = None if owner is None else vars(owner)[self.name]
        if isinstance(matrix, Compressed):
            matrix = vars(owner)[self.name] = matrix.to_scipy()
        return matrix
