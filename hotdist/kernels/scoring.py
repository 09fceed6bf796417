"""Scores of rows, and predictions from them."""

import numpy as np

from hotdist.kernels.compiling import inner, kernel
from hotdist.kernels.layout import PackedWeights, SparseRows
from hotdist.kernels.vectors import MAX_LANES, prefetch, row_product

_times_4, _times_8, _times_16 = row_product(4, 4), row_product(8, 4), row_product(16, 2)
_times_24, _times_32, _times_48 = row_product(24, 2), row_product(32, 1), row_product(48, 1)
_times_64, _times_80, _times_most = row_product(64, 1), row_product(80, 1), row_product(96, 1)


@inner
def score_panel(
    rows: SparseRows, row: int, weights: PackedWeights, first: int, stop: int, scores: np.ndarray
) -> None:
    """Set `scores[first:stop]` to w·x. Up to MAX_LANES entries after them are overwritten too."""
    j, x, w = rows.indices, rows.values, weights.data
    a, b = rows.starts[row], rows.starts[row + 1]
    stride = stop - first
    for at in range(first, stop, MAX_LANES):
        base = first * weights.n_features + at - first
        width = stop - at
        if width <= 4:
            _times_4(j, x, a, b, w, base, stride, scores, at)
        elif width <= 8:
            _times_8(j, x, a, b, w, base, stride, scores, at)
        elif width <= 16:
            _times_16(j, x, a, b, w, base, stride, scores, at)
        elif width <= 24:
            _times_24(j, x, a, b, w, base, stride, scores, at)
        elif width <= 32:
            _times_32(j, x, a, b, w, base, stride, scores, at)
        elif width <= 48:
            _times_48(j, x, a, b, w, base, stride, scores, at)
        elif width <= 64:
            _times_64(j, x, a, b, w, base, stride, scores, at)
        elif width <= 80:
            _times_80(j, x, a, b, w, base, stride, scores, at)
        else:
            _times_most(j, x, a, b, w, base, stride, scores, at)


@inner
def prefetch_row(rows: SparseRows, row: int) -> None:
    start = rows.starts[row]
    for k in range(start, min(rows.starts[row + 1], start + 192), 16):
        prefetch(rows.values, k)
        prefetch(rows.indices, k)


@kernel
def score_all(rows: SparseRows, weights: PackedWeights, out: np.ndarray) -> None:
    """Fill the (rows × columns) matrix `out`."""
    edges = weights.panel_starts
    scores = np.empty(out.shape[1] + MAX_LANES, np.float32)
    for row in range(len(out)):
        for panel in range(len(edges) - 1):
            first, stop = np.int64(edges[panel]), np.int64(edges[panel + 1])
            score_panel(rows, row, weights, first, stop, scores)
        for column in range(out.shape[1]):
            out[row, column] = scores[column]


@kernel
def descend(
    rows: SparseRows, weights: PackedWeights, child_panels: np.ndarray, out: np.ndarray
) -> None:
    """From the first panel, take the best column and go on to its children's panel, or −1."""
    edges = weights.panel_starts
    scores = np.empty(edges[-1] + MAX_LANES, np.float32)
    for row in range(len(out)):
        panel = 0
        while panel >= 0:
            first, stop = np.int64(edges[panel]), np.int64(edges[panel + 1])
            best = first
            if stop - first > 1:
                score_panel(rows, row, weights, first, stop, scores)
                for column in range(first + 1, stop):
                    if scores[column] > scores[best]:
                        best = np.int64(column)
            out[row] = best
            panel = child_panels[best]


@kernel
def renumber(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    lookup: np.ndarray,
    bias_index: int,
    out: SparseRows,
) -> None:
    """Copy CSR rows, feature j as `lookup[j]`, without those that it lacks or marks −1.

    Each row gains a 1 at `bias_index`, unless that is −1.
    """
    filled = np.uint64(0)
    one = np.uint64(1)
    out.starts[0] = 0
    for row in range(len(starts) - 1):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            feature = np.uint32(indices[k])
            if feature < len(lookup) and lookup[feature] >= 0:
                out.indices[filled] = lookup[feature]
                out.values[filled] = values[k]
                filled += one
        if bias_index >= 0:
            out.indices[filled] = bias_index
            out.values[filled] = 1.0
            filled += one
        out.starts[row + 1] = filled
