"""The coordinator's two passes over W in a round of accelerated dual averaging.

Steps are taken in a metric that is, for each column, a diagonal plus one term of rank one. So the
inverse is in closed form (Sherman and Morrison), given two sums over the column: the first pass
finds those, and the second takes the step.
"""

from typing import NamedTuple

import numpy as np

from hotdist.kernels.compiling import inlined, kernel, vector_loop
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import (
    RESIDUALS_TO_SUMS,
    WEIGHTS_TO_RESIDUALS,
    Products,
    Tile,
    Tiling,
    TreeMatrix,
    add_products,
    add_scaled,
    in_tile,
    load_tile,
    new_tile,
    pack_column,
    place_tile,
    set_scaled,
    tile_column,
    transform,
)

_N_SUMS = 7  # the fields of `ColumnSums`
_TELLING_CHANGE = 0.1  # of the descent's squared length


class Metric(NamedTuple):
    """Column v has diag(scales[v] · variances + floors[v]) + mean_scales[v] · means meansᵀ.

    Adding the same vector to all of a group's columns may move no margin. That common part is then
    split off, orthogonally under the ridge, and has only the floors.
    """

    variances: np.ndarray  # float32, over the panels' entries
    means: np.ndarray  # float32, over the panels' entries
    scales: np.ndarray  # float64, for each column, as are the rest
    mean_scales: np.ndarray
    floors: np.ndarray
    ridge: np.ndarray  # λ
    common_shares: np.ndarray  # its share of its group's ridge; 0 where there is no common part
    common_steps: np.ndarray  # one over its group's floors; 0 likewise


class ColumnSums(NamedTuple):
    """Products ⟨a, M⁻¹b⟩ over each column, where M is the metric's diagonal.

    The pull is what moves the minimiser, and the change is that of the descent in the last step.
    """

    mean_mean: np.ndarray
    mean_pull: np.ndarray
    mean_change: np.ndarray
    mean_descent: np.ndarray
    change_change: np.ndarray
    descent_descent: np.ndarray
    change_move: np.ndarray  # a plain product, with the query's move in that step

    def along_means(self, metric: Metric) -> np.ndarray:
        """Return the multiple of its means that `step` takes from each column's pull."""
        return self._rank_one(metric) * self.mean_pull

    def secant(self, metric: Metric, otherwise: float) -> float:
        """Estimate the largest curvature that the last step met, relative to the metric."""
        rank_one, bend = self._rank_one(metric), float(self.change_move.sum())
        change = float(np.sum(self.change_change - rank_one * self.mean_change**2))
        descent = float(np.sum(self.descent_descent - rank_one * self.mean_descent**2))
        # A new μ or new signs change the descent a little too, however short the step was.
        if change < _TELLING_CHANGE * descent:
            return 0.0
        return change / bend if bend > 0 else otherwise

    def _rank_one(self, metric: Metric) -> np.ndarray:
        return metric.mean_scales / (1 + metric.mean_scales * self.mean_mean)


class Iterates(NamedTuple):
    """Arrays of float32 over the panels' entries."""

    query: np.ndarray
    minimizer: np.ndarray  # of the averaged model
    descent: np.ndarray  # V − K(s) W, at the latest query that has been played


@vector_loop
def _mix(
    sums: np.ndarray, average: np.ndarray, share: float, slope: np.ndarray, descent: np.ndarray
) -> None:
    for j in range(len(sums)):
        descent[j] = sums[j] - slope[j]
        sums[j] = average[j] + share * (sums[j] - average[j])


@vector_loop
def _set_pull(
    pull: np.ndarray, descent: np.ndarray, ridge: float, query: np.ndarray, minimizer: np.ndarray
) -> None:
    for j in range(len(pull)):
        pull[j] = descent[j] + ridge * (query[j] - minimizer[j])


@inlined
def _load_pull(tiling: Tiling, tile: Tile, group: int, metric: Metric, now: Iterates) -> None:
    """Put what moves a group's minimiser in the tile, less any common part.

    That part is the sum over the columns, and is left in the lineage's first row.
    """
    panels, first, stop = tiling.panels, tiling.groups[group], tiling.groups[group + 1]
    common = tile.lineage[0, : len(tile_column(tile, first))]
    common[:] = 0
    for column in range(first, stop):
        _set_pull(
            tile_column(tile, column),
            in_tile(panels, tile, column, now.descent),
            metric.ridge[column],
            in_tile(panels, tile, column, now.query),
            in_tile(panels, tile, column, now.minimizer),
        )
        add_scaled(common, 1.0, tile_column(tile, column))
    for column in range(first, stop):
        add_scaled(tile_column(tile, column), -metric.common_shares[column], common)


@vector_loop
def _add_sums(
    variances: np.ndarray,
    means: np.ndarray,
    scale: float,
    floor: float,
    pull: np.ndarray,
    descent: np.ndarray,
    last_descent: np.ndarray,
    query: np.ndarray,
    last_query: np.ndarray,
    out: np.ndarray,
) -> None:
    mean_mean = mean_pull = mean_change = mean_descent = changes = descents = change_move = 0.0
    for j in range(len(pull)):
        inverse = 1 / (scale * variances[j] + floor)
        change, mean = np.float64(last_descent[j] - descent[j]), inverse * means[j]
        mean_mean += mean * means[j]
        mean_pull += mean * pull[j]
        mean_change += mean * change
        mean_descent += mean * descent[j]
        changes += inverse * change * change
        descents += inverse * descent[j] * descent[j]
        change_move += change * (query[j] - last_query[j])
    found = mean_mean, mean_pull, mean_change, mean_descent, changes, descents, change_move
    for field in range(_N_SUMS):
        out[field] += found[field]


@kernel
def absorb(
    factors: TreeMatrix,
    tiling: Tiling,
    edges: np.ndarray,
    sums: np.ndarray,
    average: np.ndarray,
    share: float,
    metric: Metric,
    now: Iterates,
    last_query: np.ndarray,
    last_descent: np.ndarray,
) -> np.ndarray:
    """On the tiles between `edges`, set `now.descent` and turn `sums` into the new average.

    Return a row for each column, with the fields of `ColumnSums`.
    """
    tile, panels = new_tile(tiling), tiling.panels
    out = np.zeros((len(factors.diagonal), _N_SUMS))
    unused = Products(np.empty(0), np.empty(0), np.empty(0))
    for at in range(len(edges) - 1):
        load_tile(panels, now.query, edges[at], edges[at + 1], tile)
        transform(factors, tiling, tile, np.int64(WEIGHTS_TO_RESIDUALS | RESIDUALS_TO_SUMS), unused)
        for group in range(len(tiling.groups) - 1):
            first, stop = tiling.groups[group], tiling.groups[group + 1]
            if not len(tile_column(tile, first)):
                continue
            for column in range(first, stop):
                _mix(
                    in_tile(panels, tile, column, sums),
                    in_tile(panels, tile, column, average),
                    share,
                    tile_column(tile, column),
                    in_tile(panels, tile, column, now.descent),
                )
            _load_pull(tiling, tile, group, metric, now)
            for column in range(first, stop):
                _add_sums(
                    in_tile(panels, tile, column, metric.variances),
                    in_tile(panels, tile, column, metric.means),
                    metric.scales[column],
                    metric.floors[column],
                    tile_column(tile, column),
                    in_tile(panels, tile, column, now.descent),
                    in_tile(panels, tile, column, last_descent),
                    in_tile(panels, tile, column, now.query),
                    in_tile(panels, tile, column, last_query),
                    out[column],
                )
    return out


@vector_loop
def _precondition(
    pull: np.ndarray,
    variances: np.ndarray,
    means: np.ndarray,
    scale: float,
    floor: float,
    along_mean: float,
) -> None:
    for j in range(len(pull)):
        pull[j] = (pull[j] - along_mean * means[j]) / (scale * variances[j] + floor)


@vector_loop
def _move(
    direction: np.ndarray,
    query: np.ndarray,
    minimizer: np.ndarray,
    strides: tuple[float, float, float],
    next_query: np.ndarray,
    next_minimizer: np.ndarray,
) -> None:
    """Take the step, and leave the next query in `direction` too."""
    weight, share, next_share = strides
    for j in range(len(direction)):
        step = weight * direction[j]
        point, least = query[j] + share * step, minimizer[j] + step
        ahead = np.float32(point + next_share * (least - point))
        next_minimizer[j], next_query[j], direction[j] = least, ahead, ahead


@kernel
def step(
    factors: TreeMatrix,
    tiling: Tiling,
    edges: np.ndarray,
    out: Products,
    metric: Metric,
    along_means: np.ndarray,
    strides: tuple[float, float, float],
    now: Iterates,
    following: Iterates,
    packed: PackedWeights,
) -> float:
    """On the tiles between `edges`, write the `following` query and minimiser, and pack the query.

    `strides` has the new plane's weight, its share of all the weight, and the next one's share.
    The query's products are added to `out`.
    """
    tile, panels = new_tile(tiling), tiling.panels
    for at in range(len(edges) - 1):
        place_tile(panels, edges[at], edges[at + 1], tile)
        for group in range(len(tiling.groups) - 1):
            first, stop = tiling.groups[group], tiling.groups[group + 1]
            if not len(tile_column(tile, first)):
                continue
            _load_pull(tiling, tile, group, metric, now)
            common = tile.lineage[0, : len(tile_column(tile, first))]
            set_scaled(common, metric.common_steps[first], common)
            for column in range(first, stop):
                _precondition(
                    tile_column(tile, column),
                    in_tile(panels, tile, column, metric.variances),
                    in_tile(panels, tile, column, metric.means),
                    metric.scales[column],
                    metric.floors[column],
                    along_means[column],
                )
                add_scaled(common, -metric.common_shares[column], tile_column(tile, column))
            for column in range(first, stop):
                add_scaled(tile_column(tile, column), 1.0, common)
                _move(
                    tile_column(tile, column),
                    in_tile(panels, tile, column, now.query),
                    in_tile(panels, tile, column, now.minimizer),
                    strides,
                    in_tile(panels, tile, column, following.query),
                    in_tile(panels, tile, column, following.minimizer),
                )
                pack_column(tile, column, packed)
        add_products(factors, tiling, tile, out)
    return 0.0
