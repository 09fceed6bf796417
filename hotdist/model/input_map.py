"""From a dataset's features to the rows of W."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.kernels.layout import SparseRows, index_type
from hotdist.kernels.scoring import renumber
from hotdist.model.nystroem import NystroemMap

_MAX_FEATURE = 2**28


@dataclass(frozen=True, eq=False)
class InputMap:
    """Keeps the features that training used, or maps rows through a kernel; then adds a bias."""

    features: np.ndarray  # int32: the dataset's feature for each row of W; empty under a kernel
    bias: bool  # the last row of W is the constant feature's
    kernel: NystroemMap | None = None

    @classmethod
    def linear(cls, feature_counts: np.ndarray, bias: bool) -> Self:
        """Order features by frequency, so that the weights in most use share cache lines."""
        used = np.flatnonzero(feature_counts)
        order = np.argsort(-feature_counts[used].astype(np.int64), kind="stable")
        return cls(used[order].astype(np.int32), bias)

    @property
    def width(self) -> int:
        return (self.kernel.width if self.kernel else len(self.features)) + self.bias

    @cached_property
    def _lookup(self) -> np.ndarray:
        lookup = np.full(self.features.max(initial=0) + 1, -1, np.int32)
        lookup[self.features] = np.arange(len(self.features))
        return lookup

    def rows(self, matrix: sp.csr_array, first: int = 0, stop: int | None = None) -> SparseRows:
        """Map the rows `first:stop`. Features that the model has not seen are ignored."""
        stop = matrix.shape[0] if stop is None else min(stop, matrix.shape[0])
        n_rows, index = stop - first, index_type(self.width)
        if self.kernel:
            dense = np.ones((n_rows, self.width), np.float32)
            self.kernel.apply(matrix[first:stop], dense[:, : self.kernel.width])
            starts = np.arange(n_rows + 1, dtype=np.int64) * self.width
            return SparseRows(
                starts, np.tile(np.arange(self.width, dtype=index), n_rows), dense.ravel()
            )
        starts = matrix.indptr[first : stop + 1].astype(np.int64)
        span = slice(starts[0], starts[-1])
        size = span.stop - span.start + n_rows * self.bias
        out = SparseRows(np.empty_like(starts), np.empty(size, index), np.empty(size, np.float32))
        indices = _read_only(matrix.indices[span], np.int32)
        values = _read_only(matrix.data[span], np.float32)
        bias_index = self.width - 1 if self.bias else -1
        renumber(starts - starts[0], indices, values, self._lookup, bias_index, out)
        return SparseRows(out.starts, out.indices[: out.starts[-1]], out.values[: out.starts[-1]])

    def apply(self, matrix: sp.csr_array) -> sp.csr_array:
        return self.rows(matrix).to_csr(self.width)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"features": self.features, "bias": np.array(self.bias)}
        return arrays | (self.kernel.to_arrays() if self.kernel else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        try:
            features = arrays["features"].astype(np.int32, casting="equiv")
            if features.ndim != 1 or np.any((features < 0) | (features > _MAX_FEATURE)):
                raise ValueError("a feature number is out of range")
            kernel = NystroemMap.from_arrays(arrays) if "kernel" in arrays else None
            return cls(features, bool(arrays["bias"]), kernel)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The model's feature map is damaged: {error}.") from None


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Arrow's arrays are read-only and SciPy's are not; Numba would compile once for each."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
