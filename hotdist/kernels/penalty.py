"""Multiply and solve with a penalty's matrix K, which couples only columns and their ancestors.

Eliminating leaves first, such a matrix factors as LᵀDL with no fill. So a solve costs the entries
of W times their depth, and no columns × columns matrix is ever formed.

The residuals of W are z = L W, that is z_v = w_v + Σ l_vu w_u over the ancestors u. No row reads a
weight outside its panel's support, so the best value for it is the one that makes z zero. That
value is implied, and is never stored.
"""

from typing import NamedTuple

import numpy as np

from hotdist.kernels.compiling import inlined, inner, kernel, vector_loop, view
from hotdist.kernels.layout import Steps
from hotdist.kernels.panels import PackedWeights, Panels, column_start, locate

# The stages that `sweep` can take an array through, in this order.
SUMS_TO_RESIDUALS = 1  # z = D⁻¹ L⁻ᵀ V
RESIDUALS_TO_WEIGHTS = 2  # W = L⁻¹ z
MEASURE = 4  # find the `Products` of W
WEIGHTS_TO_RESIDUALS = 8  # z = L W
RESIDUALS_TO_SUMS = 16  # V = Lᵀ D z

_YES, _NO = np.True_, np.False_  # for Python's own, Numba would compile a function once for each


class TreeMatrix(NamedTuple):
    """A symmetric matrix, or its factors D and L. A column's pairs start with its parent."""

    pair_starts: np.ndarray  # int64
    ancestors: np.ndarray  # int32, for each pair
    diagonal: np.ndarray
    pairs: np.ndarray


class Products(NamedTuple):
    """The entries of WᵀW that a `TreeMatrix` has, which are all that a penalty depends on."""

    norms: np.ndarray  # ‖w_v‖²
    pairs: np.ndarray  # w_u·w_v
    covered: np.ndarray  # for each pair, the ancestor's squared norm within the column's support


class Tiles(NamedTuple):
    """A thread's part of a pass over W, in *tiles*: ranges of features that fit the cache."""

    factors: TreeMatrix
    panels: Panels
    groups: np.ndarray  # the first column of each sibling group, and last their number
    above: np.ndarray  # int32, beside `panels.features`: each one's place in the parent's panel
    edges: np.ndarray  # tile t has the features edges[t]:edges[t + 1]
    products: Products  # summed over the tiles so far
    # The rest is about the tile at hand.
    data: np.ndarray  # float64: its entries, one column after another
    starts: np.ndarray  # of each column in `data`
    firsts: np.ndarray  # the first place of each panel that lies in the tile
    lineage: np.ndarray  # a group's ancestors on its features, the parent first; and a spare row
    places: np.ndarray  # uint32: of a group's features in an ancestor's panel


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


@kernel
def find_in_parents(panels: Panels, parents: np.ndarray, above: np.ndarray) -> None:
    """Turn a copy of `panels.features` into `Tiles.above`, given each panel's parent panel."""
    for panel in range(len(parents)):
        if not panels.full[panel] and parents[panel] >= 0 and not panels.full[parents[panel]]:
            span = slice(panels.support_starts[panel], panels.support_starts[panel + 1])
            locate(panels, parents[panel], panels.features[span], above[span])


@kernel
def add_implied_products(factors: TreeMatrix, panels: Panels, products: Products) -> None:
    """Turn z_v·w, which a sweep gives where a panel is not full, into w_v·w, from the top down."""
    starts, ancestors, _, ratios = factors
    for column in range(len(products.norms)):
        if panels.full[panels.of_column[column]]:
            continue
        for pair in range(starts[column], starts[column + 1]):
            for other in range(starts[column], starts[column + 1]):
                lower, apart = ancestors[min(pair, other)], abs(pair - other)
                both = products.pairs[starts[lower] + apart - 1] if apart else products.norms[lower]
                products.pairs[pair] -= ratios[other] * both
            products.norms[column] -= ratios[pair] * products.pairs[pair]


@vector_loop
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@vector_loop
def add_scaled(target: np.ndarray, ratio: float, source: np.ndarray) -> None:
    if ratio != 0:
        for j in range(len(target)):
            target[j] += ratio * source[j]


@vector_loop
def set_scaled(target: np.ndarray, ratio: float, source: np.ndarray) -> None:
    for j in range(len(target)):
        target[j] = ratio * source[j]


@view
def tile_column(tiles: Tiles, column: int) -> np.ndarray:
    return tiles.data[tiles.starts[column] : tiles.starts[column + 1]]


@inlined
def tile_span(tiles: Tiles, column: int) -> slice:
    """Return where `tile_column` lies in an array over all the entries."""
    first = column_start(tiles.panels, column) + tiles.firsts[tiles.panels.of_column[column]]
    return slice(first, first + tiles.starts[column + 1] - tiles.starts[column])


@inner
def place_tile(tiles: Tiles, tile: int) -> None:
    """Lay out the columns of a tile."""
    panels = tiles.panels
    tiles.starts[0] = 0
    for panel in range(len(panels.full)):
        low, high = tiles.edges[tile], tiles.edges[tile + 1]
        if not panels.full[panel]:
            support = panels.features[panels.support_starts[panel] :][: panels.heights[panel]]
            low, high = np.searchsorted(support, low), np.searchsorted(support, high)
        tiles.firsts[panel] = low
        for column in range(panels.starts[panel], panels.starts[panel + 1]):
            tiles.starts[column + 1] = tiles.starts[column] + high - low


@inner
def load_tile(tiles: Tiles, tile: int, source: np.ndarray) -> None:
    """Lay out a tile, and fill it from an array over all the entries."""
    place_tile(tiles, tile)
    for column in range(len(tiles.panels.of_column)):
        set_scaled(tile_column(tiles, column), 1.0, source[tile_span(tiles, column)])


@inlined
def pack_column(tiles: Tiles, column: int, weights: PackedWeights) -> None:
    """Copy a column of the tile to its places among packed weights."""
    panels, entries = weights.panels, tile_column(tiles, column)
    panel = panels.of_column[column]
    stride = np.uint64(panels.starts[panel + 1] - panels.starts[panel])
    place = np.uint64(panels.offsets[panel] + column - panels.starts[panel])
    place += np.uint64(tiles.firsts[panel]) * stride
    for j in range(len(entries)):
        weights.data[place] = entries[j]
        place += stride


@inner
def _exchange(tiles: Tiles, column: int, add: bool) -> None:
    """Copy a column's ancestors, on its features, to the lineage; or add the lineage to them."""
    factors, panels, places = tiles.factors, tiles.panels, tiles.places
    panel, size = panels.of_column[column], len(tile_column(tiles, column))
    all_full = panels.full[panel]  # as those above a full panel are
    if not all_full:
        for j in range(size):
            places[j] = tiles.firsts[panel] + j
    for pair in range(factors.pair_starts[column], factors.pair_starts[column + 1]):
        row = tiles.lineage[pair - factors.pair_starts[column], :size]
        entries = tile_column(tiles, factors.ancestors[pair])
        if all_full:
            if add:
                add_scaled(entries, 1.0, row)
            else:
                set_scaled(row, 1.0, entries)
            continue
        if not panels.full[panel]:
            above = tiles.above[panels.support_starts[panel] :]
            for j in range(size):
                places[j] = above[places[j]]
        panel = panels.of_column[factors.ancestors[pair]]
        shift = np.uint64(tiles.firsts[panel])
        for j in range(size):
            if add:
                entries[np.uint64(places[j]) - shift] += row[j]
            else:
                row[j] = entries[np.uint64(places[j]) - shift]


@inner
def _multiply(tiles: Tiles, transposed: bool, inverse: bool) -> None:
    """Multiply the tile by L, by Lᵀ, or by the inverse of either."""
    factors, lineage, n_groups = tiles.factors, tiles.lineage, len(tiles.groups) - 1
    if not len(factors.pairs):
        return
    sign, top_down = -1.0 if inverse else 1.0, transposed != inverse
    for turn in range(n_groups):
        group = turn if top_down else n_groups - 1 - turn
        first, stop = tiles.groups[group], tiles.groups[group + 1]
        size = len(tile_column(tiles, first))
        depth = factors.pair_starts[first + 1] - factors.pair_starts[first]
        if size == 0:
            continue
        if not transposed:
            _exchange(tiles, first, transposed)
        for column in range(first, stop):
            entries = tile_column(tiles, column)
            for level in range(depth):
                ratio = sign * factors.pairs[factors.pair_starts[column] + level]
                if not transposed:
                    add_scaled(entries, ratio, lineage[level])
                elif column == first:
                    set_scaled(lineage[level, :size], ratio, entries)
                else:
                    add_scaled(lineage[level, :size], ratio, entries)
        if transposed:
            _exchange(tiles, first, transposed)


@inner
def add_products(tiles: Tiles) -> None:
    """Add the tile's part to `tiles.products`, which `add_implied_products` then completes."""
    factors, lineage, out = tiles.factors, tiles.lineage, tiles.products
    for group in range(len(tiles.groups) - 1):
        first, stop = tiles.groups[group], tiles.groups[group + 1]
        size = len(tile_column(tiles, first))
        depth = factors.pair_starts[first + 1] - factors.pair_starts[first]
        if size == 0:
            continue
        _exchange(tiles, first, _NO)
        full = tiles.panels.full[tiles.panels.of_column[first]]
        if not full:
            for level in range(depth):
                covered = _dot(lineage[level, :size], lineage[level, :size])
                for column in range(first, stop):
                    out.covered[factors.pair_starts[column] + level] += covered
        for column in range(first, stop):
            left = entries = tile_column(tiles, column)
            pairs = factors.pair_starts[column]
            if not full:  # the residuals, which unlike the weights are zero outside the support
                left = lineage[len(lineage) - 1, :size]
                set_scaled(left, 1.0, entries)
                for level in range(depth):
                    add_scaled(left, factors.pairs[pairs + level], lineage[level])
            out.norms[column] += _dot(left, entries)
            for level in range(depth):
                out.pairs[pairs + level] += _dot(left, lineage[level])


@inner
def transform(tiles: Tiles, stages: int) -> float:
    """Take the tile through `stages`. From sums V, return its part of ⟨V, K⁻¹V⟩."""
    diagonal, quadratic = tiles.factors.diagonal, 0.0
    if stages & SUMS_TO_RESIDUALS:
        _multiply(tiles, transposed=_YES, inverse=_YES)
        for column in range(len(diagonal)):
            entries, scale = tile_column(tiles, column), 1 / diagonal[column]
            quadratic += _dot(entries, entries) * scale
            set_scaled(entries, scale, entries)
    if stages & RESIDUALS_TO_WEIGHTS:
        _multiply(tiles, transposed=_NO, inverse=_YES)
    if stages & MEASURE:
        add_products(tiles)
    if stages & WEIGHTS_TO_RESIDUALS:
        _multiply(tiles, transposed=_NO, inverse=_NO)
    if stages & RESIDUALS_TO_SUMS:
        for column in range(len(diagonal)):
            set_scaled(tile_column(tiles, column), diagonal[column], tile_column(tiles, column))
        _multiply(tiles, transposed=_YES, inverse=_NO)
    return quadratic


@kernel
def sweep(tiles: Tiles, source: np.ndarray, stages: int, in_place: bool) -> float:
    """`transform` each tile of `source`, and write the result back if `in_place`."""
    quadratic = 0.0
    for tile in range(len(tiles.edges) - 1):
        load_tile(tiles, tile, source)
        quadratic += transform(tiles, stages)
        if in_place:
            for column in range(len(tiles.panels.of_column)):
                set_scaled(source[tile_span(tiles, column)], 1.0, tile_column(tiles, column))
    return quadratic


@vector_loop
def _follow(
    target: np.ndarray, centre: np.ndarray, previous: np.ndarray, steps: np.ndarray, momentum: float
) -> float:
    """Move the centre, turn `target` into the query, and return their squared distance."""
    distance = 0.0
    for j in range(len(target)):
        ahead = point = centre[j] + steps[j] * (target[j] - centre[j])
        if momentum:
            ahead += momentum * (1 - steps[j]) * (point - previous[j])
            previous[j] = point
        centre[j] = ahead
        query = np.float64(np.float32(ahead + steps[j] * (target[j] - ahead)))
        distance += (query - target[j]) ** 2
        target[j] = query
    return distance


@kernel
def advance(
    tiles: Tiles,
    sums: np.ndarray,
    centre: np.ndarray,
    previous: np.ndarray,
    steps: Steps,
    momentum: float,
    query: PackedWeights,
) -> float:
    """Take the dual solver's step from sums V to the next `query`, and find its products.

        point  = centre + step · (K⁻¹V − centre)
        centre = point + momentum · (1 − step) · (point − the previous point)
        query  = centre + step · (K⁻¹V − centre)

    Return about ‖query − K⁻¹V‖² in the norm of K.
    """
    panels, diagonal, distance = tiles.panels, tiles.factors.diagonal, 0.0
    gathered = np.empty(len(tiles.places), np.float32)
    for tile in range(len(tiles.edges) - 1):
        load_tile(tiles, tile, sums)
        transform(tiles, np.int64(SUMS_TO_RESIDUALS | RESIDUALS_TO_WEIGHTS))
        for column in range(len(diagonal)):
            target, at = tile_column(tiles, column), tile_span(tiles, column)
            panel, own_steps = panels.of_column[column], steps.by_feature[steps.grades[column]]
            if panels.full[panel]:
                own_steps = own_steps[tiles.firsts[panel] :]
            else:
                features = panels.features[panels.support_starts[panel] + tiles.firsts[panel] :]
                for j in range(len(target)):
                    gathered[j] = own_steps[np.uint32(features[j])]
                own_steps = gathered
            squares = _follow(target, centre[at], previous[at], own_steps, momentum)
            distance += diagonal[column] * squares
            pack_column(tiles, column, query)
        add_products(tiles)
    return distance
