"""From a dataset's rows to the rows that weights are indexed by."""

import numpy as np

from hotdist.kernels.compiling import kernel
from hotdist.lazy_sparse import SparseRows


@kernel
def map_rows(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    lookup: np.ndarray,
    n_dense: int,
    bias_index: int,
    out: SparseRows,
) -> None:
    """Copy CSR rows, feature j as `lookup[j]`, without those that it lacks or marks −1.

    Each row begins with the features 0 to `n_dense` − 1, whether it has them or not, and ends with
    a 1 at `bias_index`, unless that is −1.
    """
    filled = np.uint64(0)
    one = np.uint64(1)
    out.starts[0] = 0
    for row in range(len(starts) - 1):
        first = filled
        for place in range(n_dense):
            out.indices[filled], out.values[filled] = place, 0.0
            filled += one
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            feature = np.uint32(indices[k])
            mapped = lookup[feature] if feature < len(lookup) else -1
            if mapped >= n_dense:
                out.indices[filled], out.values[filled] = mapped, values[k]
                filled += one
            elif mapped >= 0:
                out.values[first + np.uint64(mapped)] += values[k]
        if bias_index >= 0:
            out.indices[filled], out.values[filled] = bias_index, 1.0
            filled += one
        out.starts[row + 1] = filled
