"""From a dataset's features to those that a model has weights for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.features.nystroem import NystroemMap
from hotdist.lazy_sparse import SparseRows, read_only

_MAX_FEATURE = 2**28
_KERNEL_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class InputMap:
    """Keeps the features that training used, or maps rows through a kernel; then adds a bias."""

    features: np.ndarray  # int32: the dataset's feature for each mapped one; empty under a kernel
    bias: bool  # the last mapped feature is the constant 1
    kernel: NystroemMap | None = None
    n_dense: int = 0  # every mapped row begins with the features 0 to n_dense − 1, in order
    faint: np.ndarray | None = None  # those of `features` that alone do not make a row known

    def __post_init__(self) -> None:
        if self.kernel:
            object.__setattr__(self, "n_dense", self.kernel.width)

    @classmethod
    def linear(cls, feature_counts: np.ndarray, bias: bool, n_dense: int = 0) -> Self:
        """Put the last `n_dense` features first, and order the others by frequency.

        The weights in most use then share cache lines.
        """
        n_sparse = len(feature_counts) - n_dense
        used = np.flatnonzero(feature_counts[:n_sparse])
        order = np.argsort(-feature_counts[used].astype(np.int64), kind="stable")
        features = np.append(np.arange(n_sparse, len(feature_counts)), used[order])
        return cls(features.astype(np.int32), bias, n_dense=n_dense)

    def with_faint(self, features: np.ndarray) -> Self:
        return replace(self, faint=np.isin(self.features, features)) if len(features) else self

    @property
    def width(self) -> int:
        return (self.kernel.width if self.kernel else len(self.features)) + int(self.bias)

    @cached_property
    def lookup(self) -> np.ndarray:
        """The mapped number of each feature, or −1. The last −1 stands for all later ones too."""
        lookup = np.full(self.features.max(initial=0) + 2, -1, np.int32)
        lookup[self.features] = np.arange(len(self.features))
        return lookup

    @cached_property
    def _is_telling(self) -> np.ndarray:
        """By feature, as `lookup` is."""
        telling = self.lookup >= 0
        if self.faint is not None:
            telling[self.features[self.faint]] = False
        return telling

    def map_rows(self, matrix: sp.csr_array, span: slice = slice(None)) -> SparseRows:
        """Map a span of the rows. Features that the model has not seen are ignored."""
        from hotdist.kernels.layout import index_type  # these import Numba
        from hotdist.kernels.mapping import map_rows

        first, stop, _ = span.indices(matrix.shape[0])
        n_rows, index = stop - first, index_type(self.width)
        if self.kernel:
            dense = np.ones((n_rows, self.width), np.float32)
            for row in range(0, n_rows, _KERNEL_ROWS_AT_ONCE):
                part = dense[row : row + _KERNEL_ROWS_AT_ONCE, : self.n_dense]
                mapped = self.kernel.transform(matrix[first + row : first + row + len(part)])
                part[:] = mapped.values.reshape(part.shape)
            starts = np.arange(n_rows + 1, dtype=np.int64) * self.width
            return SparseRows(
                starts, np.tile(np.arange(self.width, dtype=index), n_rows), dense.ravel()
            )
        starts = matrix.indptr[first : stop + 1].astype(np.int64)
        entries = slice(starts[0], starts[-1])
        size = starts[-1] - starts[0] + n_rows * (self.n_dense + self.bias)
        out = SparseRows(np.empty_like(starts), np.empty(size, index), np.empty(size, np.float32))
        indices = read_only(matrix.indices[entries], np.int32)
        values = read_only(matrix.data[entries], np.float32)
        bias_index = self.width - 1 if self.bias else -1
        map_rows(starts - starts[0], indices, values, self.lookup, self.n_dense, bias_index, out)
        return SparseRows(out.starts, out.indices[: out.starts[-1]], out.values[: out.starts[-1]])

    def apply(self, matrix: sp.csr_array) -> sp.csr_array:
        return self.map_rows(matrix).to_csr(self.width)

    def knows_none_of(self, matrix: sp.csr_array) -> np.ndarray:
        """Return which rows have no feature that the model was trained on, or only faint ones."""
        known = matrix.data != 0
        if not self.kernel:
            known &= self._is_telling.take(matrix.indices, mode="clip")
        before = np.append(0, known.cumsum())[matrix.indptr]
        return before[1:] == before[:-1]

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"features": self.features, "bias": np.array(self.bias)}
        if self.kernel:
            return arrays | self.kernel.to_arrays()
        if self.faint is not None:
            arrays["faint"] = self.faint
        if self.n_dense:
            arrays["n_dense"] = np.array(self.n_dense)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        try:
            features = arrays["features"].astype(np.int32, casting="equiv")
            if features.ndim != 1 or np.any((features < 0) | (features > _MAX_FEATURE)):
                raise ValueError("a feature number is out of range")
            if not 0 <= (n_dense := int(arrays.get("n_dense", 0))) <= len(features):
                raise ValueError("the number of dense features is out of range")
            faint = arrays.get("faint")
            if faint is not None and (faint.dtype, faint.shape) != (bool, features.shape):
                raise ValueError("its marks do not fit its features")
            kernel = NystroemMap.from_arrays(arrays) if "kernel" in arrays else None
            return cls(features, bool(arrays["bias"]), kernel, n_dense, faint)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The model's feature map is damaged: {error}.") from None
