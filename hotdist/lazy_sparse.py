"""`scipy.sparse`, imported on first use, and sparse matrices that need only NumPy until then.

Importing SciPy takes as long as all the rest of a service's first answer.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


def __getattr__(name: str) -> Any:
    if name == "__path__":  # which `from … import` asks for
        raise AttributeError(name)
    return getattr(import_module("scipy.sparse"), name)


def narrow_type(largest: int) -> type:
    """Return the type in which a model keeps numbers from 0 to `largest`."""
    return np.uint16 if largest < 2**16 else np.int32


def read_only(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Return a read-only view, like Arrow's and mapped ones, so Numba compiles for one kind."""
    view: np.ndarray = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


class SparseRows(NamedTuple):
    """A CSR matrix: row i is `indices` and `values` from `starts[i]` to `starts[i + 1]`.

    Featurizers give rows in this form, kernels read them, and a model holds its weights in it.
    """

    starts: np.ndarray  # int64
    indices: np.ndarray  # of 32 bits, or of 16 where the width allows
    values: np.ndarray

    @classmethod
    def from_sizes(cls, sizes: np.ndarray, indices: np.ndarray, values: np.ndarray) -> SparseRows:
        return cls(np.append(0, np.cumsum(sizes, dtype=np.int64)), indices, values)

    @classmethod
    def dense(cls, matrix: np.ndarray) -> SparseRows:
        """Keep every entry, zeros too, so that a kernel can read each row as a plain vector."""
        rows, width = matrix.shape
        indices = np.tile(np.arange(width, dtype=np.int32), rows)
        return cls(np.arange(rows + 1) * width, indices, np.ravel(matrix).astype(np.float32))

    @classmethod
    def of_csr(cls, matrix: csr_array) -> SparseRows:
        indices = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.indptr.astype(np.int64), indices, matrix.data)

    @classmethod
    def for_storing(cls, matrix: sparray) -> SparseRows:
        """Convert any sparse matrix to the form that `check` asks for, with narrow indices."""
        rows = matrix.tocsr()
        rows.sum_duplicates()
        indices = rows.indices.astype(narrow_type(rows.shape[1]), copy=False)
        return cls(rows.indptr.astype(np.int64), indices, rows.data)

    def to_csr(self, width: int) -> csr_array:
        from scipy.sparse import csr_array

        index = np.int32 if len(self.values) < 2**31 else np.int64
        arrays = self.values, self.indices.astype(index, copy=False), self.starts.astype(index)
        return csr_array(arrays, shape=(len(self.starts) - 1, width))

    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def entry_rows(self) -> np.ndarray:
        return np.arange(len(self.starts) - 1).repeat(self.sizes())

    def span(self, first: int, stop: int) -> SparseRows:
        """Return a view of consecutive rows."""
        starts = self.starts[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        return SparseRows(starts - starts[0], self.indices[entries], self.values[entries])

    def take(self, rows: np.ndarray) -> SparseRows:
        sizes = self.starts[rows + 1] - self.starts[rows]
        starts = np.append(0, np.cumsum(sizes))
        index = np.int32 if len(self.values) < 2**31 else np.int64
        entries = (self.starts[rows] - starts[:-1]).astype(index).repeat(sizes)
        entries += np.arange(len(entries), dtype=index)
        return SparseRows(starts, self.indices[entries], self.values[entries])

    def where(self, kept: np.ndarray) -> SparseRows:
        """Return the same rows with only the marked entries."""
        if kept.all():
            return self
        starts = np.append(0, np.cumsum(kept))[self.starts]
        return SparseRows(starts, self.indices[kept], self.values[kept])

    def check(self, n_rows: int, width: int) -> None:
        """Check that a stored matrix has its indices in range and in order. Kernels will not."""
        starts, indices, values = self
        if starts.dtype != np.int64 or indices.dtype not in (np.uint16, np.int32):
            raise ValueError("the indices of a sparse matrix have the wrong type")
        if not (
            starts.shape == (n_rows + 1,)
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

    def by_panel(self, panel_starts: np.ndarray, first: int) -> tuple[SparseRows, SparseRows]:
        """Turn features × classifiers into the `supports` and `rows` of a model's `PanelWeights`.

        Row 0 is the feature `first`. Each row is cut into a piece for each panel that it touches.
        """
        widths = np.diff(panel_starts)
        panels = np.arange(len(widths), dtype=narrow_type(len(widths))).repeat(widths)[self.indices]
        is_cut = np.ones(len(panels) + 1, bool)
        is_cut[1:-1] = panels[1:] != panels[:-1]
        is_cut[self.starts] = True
        cuts = np.flatnonzero(is_cut)
        small = narrow_type(widths.max())
        pieces = SparseRows(cuts, (self.indices - panel_starts[panels]).astype(small), self.values)
        panels = panels[cuts[:-1]]
        order = np.argsort(panels, kind="stable")
        rows = pieces.take(order)
        features = np.arange(first, first + len(self.starts) - 1)
        features = features.repeat(np.diff(np.searchsorted(cuts, self.starts)))[order]
        supports = SparseRows.from_sizes(
            np.bincount(panels, minlength=len(widths)),
            features.astype(narrow_type(first + len(self.starts) - 1)),
            rows.sizes().astype(small),
        )
        return supports, rows
