"""The coordinator's dense work, on a matrix K that couples only columns and their ancestors.

Eliminating leaves first, such a matrix factors as LᵀDL with no fill. So a solve costs
columns × depth for each feature, and no columns × columns matrix is ever formed.
"""

from typing import NamedTuple

import numpy as np

from hotdist.kernels.compiling import inner, kernel, vector_loop
from hotdist.kernels.layout import Constraints, PackedWeights, Steps

_TILE_ENTRIES = 32_768  # a tile of float64 stays in the second-level cache


class TreeMatrix(NamedTuple):
    """A symmetric matrix, or its factors D and L. A column's pairs start with its parent."""

    pair_starts: np.ndarray  # int64
    ancestors: np.ndarray  # int32, for each pair
    diagonal: np.ndarray
    pairs: np.ndarray


class Products(NamedTuple):
    """The same entries of WᵀW, which are all that a penalty depends on."""

    norms: np.ndarray
    pairs: np.ndarray


@kernel
def factor_in_place(matrix: TreeMatrix) -> bool:
    """Turn a matrix into its factors, and tell whether it is positive definite."""
    starts, ancestors, diagonal, pairs = matrix
    for column in range(len(diagonal) - 1, -1, -1):
        if not diagonal[column] > 0:
            return False
        for near in range(starts[column], starts[column + 1]):
            ratio = pairs[near] / diagonal[column]
            diagonal[ancestors[near]] -= ratio * pairs[near]
            for far in range(near + 1, starts[column + 1]):
                pairs[starts[ancestors[near]] + far - near - 1] -= ratio * pairs[far]
            pairs[near] = ratio
    return True


@vector_loop
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@vector_loop
def _subtract(target: np.ndarray, ratio: float, source: np.ndarray) -> None:
    if ratio != 0:
        for j in range(len(target)):
            target[j] -= ratio * source[j]


@inner
def _solve_tile(
    factors: TreeMatrix, sums: np.ndarray, at: int, size: int, tile: np.ndarray
) -> float:
    """Set `tile` to K⁻¹V on the features `at:at + size`, and return ⟨V, K⁻¹V⟩ over them."""
    starts, ancestors, diagonal, pairs = factors
    for column in range(len(diagonal)):
        source, target = sums[column, at : at + size], tile[column]
        for j in range(size):
            target[j] = source[j]
    quadratic = 0.0
    for column in range(len(diagonal) - 1, -1, -1):
        entries, scale = tile[column, :size], 1 / diagonal[column]
        quadratic += _dot(entries, entries) * scale
        for pair in range(starts[column], starts[column + 1]):
            _subtract(tile[ancestors[pair], :size], pairs[pair], entries)
        for j in range(size):
            entries[j] *= scale
    for column in range(len(diagonal)):
        for pair in range(starts[column], starts[column + 1]):
            _subtract(tile[column, :size], pairs[pair], tile[ancestors[pair], :size])
    return quadratic


@inner
def _add_products(shape: TreeMatrix, tile: np.ndarray, size: int, out: Products) -> None:
    for column in range(len(out.norms)):
        entries = tile[column, :size]
        out.norms[column] += _dot(entries, entries)
        for pair in range(shape.pair_starts[column], shape.pair_starts[column + 1]):
            out.pairs[pair] += _dot(entries, tile[shape.ancestors[pair], :size])


@kernel
def measure_solution(
    factors: TreeMatrix, sums: np.ndarray, first: int, stop: int, out: Products
) -> float:
    """Over the features `first:stop`, add the products of W = K⁻¹V to `out`, and return ⟨V, W⟩."""
    width = max(_TILE_ENTRIES // len(sums), 64)
    tile = np.empty((len(sums), width))
    quadratic = 0.0
    for at in range(first, stop, width):
        size = min(width, stop - at)
        quadratic += _solve_tile(factors, sums, at, size, tile)
        _add_products(factors, tile, size, out)
    return quadratic


@vector_loop
def _follow(
    target: np.ndarray, centre: np.ndarray, previous: np.ndarray, steps: np.ndarray, momentum: float
) -> float:
    """Move the centre towards `target`, turn that into the next query, and return its lag."""
    distance = 0.0
    for j in range(len(target)):
        ahead = stepped = centre[j] + steps[j] * (target[j] - centre[j])
        if momentum:
            ahead += momentum * (1 - steps[j]) * (stepped - previous[j])
            previous[j] = stepped
        centre[j] = ahead
        query = np.float64(np.float32(ahead + steps[j] * (target[j] - ahead)))
        distance += (query - target[j]) ** 2
        target[j] = query
    return distance


@kernel
def advance(
    factors: TreeMatrix,
    sums: np.ndarray,
    first: int,
    stop: int,
    out: Products,
    centre: np.ndarray,
    previous: np.ndarray,
    steps: Steps,
    momentum: float,
    tree: Constraints,
    query: PackedWeights,
) -> float:
    """Take the proximal step on the features `first:stop`, and write the next `query`.

    Add the query's products to `out`, and return about ‖query − K⁻¹V‖² in the norm of K.
    """
    width = max(_TILE_ENTRIES // len(sums), 64)
    tile = np.empty((len(sums), width))
    distance = 0.0
    for at in range(first, stop, width):
        size = min(width, stop - at)
        _solve_tile(factors, sums, at, size, tile)
        for column in range(len(sums)):
            entries = tile[column, :size]
            distance += factors.diagonal[column] * _follow(
                entries,
                centre[column, at : at + size],
                previous[column, at : at + size],
                steps.by_feature[steps.grades[column], at : at + size],
                momentum,
            )
            panel = np.int64(tree.panel_first[column])
            stride = np.uint64(tree.panel_stop[column] - panel)
            place = np.uint64(panel * query.n_features + column - panel) + np.uint64(at) * stride
            for j in range(size):
                query.data[place] = entries[j]
                place += stride
        _add_products(factors, tile, size, out)
    return distance
