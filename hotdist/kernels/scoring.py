"""Scores of rows under a solver's weights."""

import numpy as np

from hotdist.kernels.compiling import inlined, view
from hotdist.kernels.panels import PackedWeights, row_places
from hotdist.kernels.vectors import MAX_LANES, prefetch, row_product
from hotdist.lazy_sparse import SparseRows

_times_4, _times_8, _times_16 = row_product(4, 4), row_product(8, 4), row_product(16, 2)
_times_24, _times_32, _times_48 = row_product(24, 2), row_product(32, 1), row_product(48, 1)
_times_64, _times_80, _times_most = row_product(64, 1), row_product(80, 1), row_product(96, 1)


@view
def times_panel(
    j: np.ndarray,
    x: np.ndarray,
    a: int,
    b: int,
    w: np.ndarray,
    offset: int,
    first: int,
    stop: int,
    scores: np.ndarray,
) -> None:
    """Set `scores[first:stop]` to the entries a:b of a row times the panel at `w[offset]`."""
    stride = stop - first
    for at in range(first, stop, MAX_LANES):
        base = offset + at - first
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


@inlined
def score_panel(
    rows: SparseRows,
    row: int,
    weights: PackedWeights,
    panel: int,
    scratch: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Set a panel's `scores` to w·x. Up to MAX_LANES entries after them are overwritten too."""
    panels = weights.panels
    places = row_places(rows, row, panels, panel, scratch)
    values = rows.values[np.uint64(rows.starts[row]) :]
    first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
    offset = panels.offsets[panel]
    times_panel(places, values, 0, len(places), weights.data, offset, first, stop, scores)


@inlined
def prefetch_row(rows: SparseRows, row: int) -> None:
    start = rows.starts[row]
    for k in range(start, min(rows.starts[row + 1], start + 192), 16):
        prefetch(rows.values, k)
        prefetch(rows.indices, k)
