"""The coordinator's work, on a matrix K that couples only columns and their ancestors.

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
from hotdist.kernels.panels import PackedWeights, Panels, locate

# What `sweep` can do to its source, in this order.
SUMS_TO_RESIDUALS, RESIDUALS_TO_WEIGHTS, MEASURE, WEIGHTS_TO_RESIDUALS, RESIDUALS_TO_SUMS = (
    1 << bit for bit in range(5)
)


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
    covered: np.ndarray  # for each pair, the ancestor's squared norm within the column's support


class Tiling(NamedTuple):
    """W is worked on in tiles: ranges of features whose entries fit the cache together."""

    panels: Panels
    groups: np.ndarray  # int32: the first column of each sibling group, and last their number
    above: np.ndarray  # int32, beside `panels.features`: each one's place in the parent's panel
    most_entries: int  # in a tile
    most_features: int
    depth: int


class Tile(NamedTuple):
    data: np.ndarray
    firsts: np.ndarray  # the first place of each panel that lies in the tile
    sizes: np.ndarray
    starts: np.ndarray  # of each column in `data`
    lineage: np.ndarray  # a group's ancestors on its features, the parent first; and a spare row
    places: np.ndarray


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
    """Turn a copy of `panels.features` into `Tiling.above`."""
    for panel in range(len(parents)):
        if not panels.full[panel] and parents[panel] >= 0 and not panels.full[parents[panel]]:
            span = slice(panels.support_starts[panel], panels.support_starts[panel + 1])
            locate(panels, parents[panel], panels.features[span], above[span])


@kernel
def add_implied_products(factors: TreeMatrix, panels: Panels, products: Products) -> None:
    """Where a panel is not full, a sweep gives z_v·w. Turn that into w_v·w, from the top down."""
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


@kernel
def new_tile(tiling: Tiling) -> Tile:
    n_panels, width = len(tiling.panels.full), tiling.most_features
    return Tile(
        np.empty(tiling.most_entries),
        np.empty(n_panels, np.int64),
        np.empty(n_panels, np.int64),
        np.empty(len(tiling.panels.of_column) + 1, np.int64),
        np.empty((tiling.depth + 1, width)),
        np.empty(width, np.uint32),
    )


@view
def tile_column(tile: Tile, column: int) -> np.ndarray:
    return tile.data[tile.starts[column] : tile.starts[column + 1]]


@view
def in_tile(panels: Panels, tile: Tile, column: int, entries: np.ndarray) -> np.ndarray:
    """Return the part of an array over all entries that lies in the tile and the column."""
    panel = panels.of_column[column]
    first = panels.offsets[panel] + (column - panels.starts[panel]) * panels.heights[panel]
    return entries[first + tile.firsts[panel] :][: tile.sizes[panel]]


@inner
def _count_below(support: np.ndarray, feature: int) -> int:
    low, high = 0, len(support)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if support[middle] < feature else (low, middle)
    return low


@inner
def place_tile(panels: Panels, first: int, stop: int, tile: Tile) -> None:
    """Lay the tile out for the features `first:stop`."""
    tile.starts[0] = 0
    for panel in range(len(panels.full)):
        low, high = first, stop
        if not panels.full[panel]:
            support = panels.features[panels.support_starts[panel] :][: panels.heights[panel]]
            low, high = _count_below(support, first), _count_below(support, stop)
        tile.firsts[panel], tile.sizes[panel] = low, high - low
        for column in range(panels.starts[panel], panels.starts[panel + 1]):
            tile.starts[column + 1] = tile.starts[column] + high - low


@inner
def load_tile(panels: Panels, source: np.ndarray, first: int, stop: int, tile: Tile) -> None:
    place_tile(panels, first, stop, tile)
    for column in range(len(panels.of_column)):
        set_scaled(tile_column(tile, column), 1.0, in_tile(panels, tile, column, source))


@inlined
def pack_column(tile: Tile, column: int, weights: PackedWeights) -> None:
    """Copy a column of the tile to its places among packed weights."""
    panels, entries = weights.panels, tile_column(tile, column)
    panel = panels.of_column[column]
    stride = np.uint64(panels.starts[panel + 1] - panels.starts[panel])
    place = np.uint64(panels.offsets[panel] + column - panels.starts[panel])
    place += np.uint64(tile.firsts[panel]) * stride
    for j in range(len(entries)):
        weights.data[place] = entries[j]
        place += stride


@inner
def _exchange(factors: TreeMatrix, tiling: Tiling, tile: Tile, column: int, add: bool) -> None:
    """Copy a column's ancestors, on its features, to the lineage; or add the lineage to them."""
    panels = tiling.panels
    panel = panels.of_column[column]
    direct, size, places = panels.full[panel], tile.sizes[panel], tile.places
    for j in range(0 if direct else size):
        places[j] = tile.firsts[panel] + j
    for pair in range(factors.pair_starts[column], factors.pair_starts[column + 1]):
        row = tile.lineage[pair - factors.pair_starts[column], :size]
        entries = tile_column(tile, factors.ancestors[pair])
        if direct:
            add_scaled(entries, 1.0, row) if add else set_scaled(row, 1.0, entries)
            continue
        if not panels.full[panel]:
            above = tiling.above[panels.support_starts[panel] :]
            for j in range(size):
                places[j] = above[places[j]]
        panel = panels.of_column[factors.ancestors[pair]]
        shift = np.uint64(tile.firsts[panel])
        for j in range(size):
            if add:
                entries[np.uint64(places[j]) - shift] += row[j]
            else:
                row[j] = entries[np.uint64(places[j]) - shift]


@inner
def _multiply(
    factors: TreeMatrix, tiling: Tiling, tile: Tile, transposed: bool, inverse: bool
) -> None:
    """Multiply the tile by L, by Lᵀ, or by the inverse of either."""
    n_groups, sign = len(tiling.groups) - 1, -1.0 if inverse else 1.0
    for turn in range(n_groups if len(factors.pairs) else 0):
        group = turn if transposed != inverse else n_groups - 1 - turn
        first, stop = np.int64(tiling.groups[group]), np.int64(tiling.groups[group + 1])
        size = len(tile_column(tile, first))
        depth = factors.pair_starts[first + 1] - factors.pair_starts[first]
        if size == 0:
            continue
        if not transposed:
            _exchange(factors, tiling, tile, first, transposed)
        for column in range(first, stop):
            entries = tile_column(tile, column)
            for level in range(depth):
                ratio = sign * factors.pairs[factors.pair_starts[column] + level]
                if not transposed:
                    add_scaled(entries, ratio, tile.lineage[level])
                elif column == first:
                    set_scaled(tile.lineage[level, :size], ratio, entries)
                else:
                    add_scaled(tile.lineage[level, :size], ratio, entries)
        if transposed:
            _exchange(factors, tiling, tile, first, transposed)


@inner
def add_products(factors: TreeMatrix, tiling: Tiling, tile: Tile, out: Products) -> None:
    for group in range(len(tiling.groups) - 1):
        first, stop = np.int64(tiling.groups[group]), np.int64(tiling.groups[group + 1])
        size, leading = len(tile_column(tile, first)), factors.pair_starts[first]
        depth = factors.pair_starts[first + 1] - leading
        if size == 0:
            continue
        _exchange(factors, tiling, tile, first, np.bool_(False))
        full = tiling.panels.full[tiling.panels.of_column[first]]
        for level in range(0 if full else depth):
            covered = _dot(tile.lineage[level, :size], tile.lineage[level, :size])
            for column in range(first, stop):
                out.covered[factors.pair_starts[column] + level] += covered
        for column in range(first, stop):
            left = entries = tile_column(tile, column)
            pairs = factors.pair_starts[column]
            if not full:
                left = tile.lineage[tiling.depth, :size]
                set_scaled(left, 1.0, entries)
                for level in range(depth):
                    add_scaled(left, factors.pairs[pairs + level], tile.lineage[level])
            out.norms[column] += _dot(left, entries)
            for level in range(depth):
                out.pairs[pairs + level] += _dot(left, tile.lineage[level])


@inner
def transform(factors: TreeMatrix, tiling: Tiling, tile: Tile, stages: int, out: Products) -> float:
    quadratic = 0.0
    for bit in range(5):
        stage = stages & (1 << bit)
        if stage == MEASURE:
            add_products(factors, tiling, tile, out)
        elif stage:
            for column in range(len(factors.diagonal) if stage == RESIDUALS_TO_SUMS else 0):
                set_scaled(
                    tile_column(tile, column), factors.diagonal[column], tile_column(tile, column)
                )
            transposed = stage & (SUMS_TO_RESIDUALS | RESIDUALS_TO_SUMS) > 0
            _multiply(factors, tiling, tile, transposed, stage < MEASURE)
            for column in range(len(factors.diagonal) if stage == SUMS_TO_RESIDUALS else 0):
                entries, scale = tile_column(tile, column), 1 / factors.diagonal[column]
                quadratic += _dot(entries, entries) * scale
                set_scaled(entries, scale, entries)
    return quadratic


@kernel
def sweep(
    factors: TreeMatrix,
    tiling: Tiling,
    edges: np.ndarray,
    out: Products,
    source: np.ndarray,
    stages: int,
    in_place: bool,
) -> float:
    """Take the tiles between `edges` through `stages`. From sums V, return ⟨V, K⁻¹V⟩."""
    tile, quadratic = new_tile(tiling), 0.0
    for at in range(len(edges) - 1):
        load_tile(tiling.panels, source, edges[at], edges[at + 1], tile)
        quadratic += transform(factors, tiling, tile, stages, out)
        for column in range(len(factors.diagonal) if in_place else 0):
            set_scaled(in_tile(tiling.panels, tile, column, source), 1.0, tile_column(tile, column))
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
    tiling: Tiling,
    edges: np.ndarray,
    out: Products,
    sums: np.ndarray,
    centre: np.ndarray,
    previous: np.ndarray,
    steps: Steps,
    momentum: float,
    query: PackedWeights,
) -> float:
    """Take the proximal step on the tiles between `edges`, and write the next `query`.

    Add the query's products to `out`, and return about ‖query − K⁻¹V‖² in the norm of K.
    """
    tile, panels, distance = new_tile(tiling), tiling.panels, 0.0
    gathered = np.empty(tiling.most_features, np.float32)
    for at in range(len(edges) - 1):
        load_tile(panels, sums, edges[at], edges[at + 1], tile)
        transform(factors, tiling, tile, np.int64(SUMS_TO_RESIDUALS | RESIDUALS_TO_WEIGHTS), out)
        for column in range(len(factors.diagonal)):
            entries, panel = tile_column(tile, column), panels.of_column[column]
            own_steps = steps.by_feature[steps.grades[column]]
            if panels.full[panel]:
                own_steps = own_steps[tile.firsts[panel] :]
            else:
                features = panels.features[panels.support_starts[panel] + tile.firsts[panel] :]
                for j in range(len(entries)):
                    gathered[j] = own_steps[np.uint32(features[j])]
                own_steps = gathered
            moving = in_tile(panels, tile, column, centre), in_tile(panels, tile, column, previous)
            distance += factors.diagonal[column] * _follow(entries, *moving, own_steps, momentum)
            pack_column(tile, column, query)
        add_products(factors, tiling, tile, out)
    return distance
