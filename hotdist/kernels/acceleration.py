"""The coordinator's two passes over W in a round of accelerated dual averaging.

They take the step that solvers/rda/accelerated.py states, in a metric that is, for each column, a
diagonal plus one term of rank one. So the inverse is in closed form (Sherman and Morrison), given
two sums over the column: the first pass finds those, and the second takes the step.
"""

from typing import NamedTuple

import numpy as np

from hotdist.kernels import penalty
from hotdist.kernels.compiling import kernel, vector_loop
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import Tiles, add_scaled, set_scaled, tile_column, tile_span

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

    The pull is descent + λ (query − minimiser). The change is the descent's in the last step.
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
def _load_pull(tiles: Tiles, columns: range, metric: Metric, now: Iterates) -> None:
    """Put the pull of a sibling group in the tile, less any common part.

    That part is the sum over the columns, and is left in the lineage's first row.
    """
    common = tiles.lineage[0, : len(tile_column(tiles, columns.start))]
    common[:] = 0
    for column in columns:
        pull, at, ridge = tile_column(tiles, column), tile_span(tiles, column), metric.ridge[column]
        descent, query, minimizer = now.descent[at], now.query[at], now.minimizer[at]
        for j in range(len(pull)):
            pull[j] = descent[j] + ridge * (query[j] - minimizer[j])
        add_scaled(common, 1.0, pull)
    for column in columns:
        add_scaled(tile_column(tiles, column), -metric.common_shares[column], common)


@vector_loop
def _add_column_sums(
    tiles: Tiles, columns: range, metric: Metric, now: Iterates, last: Iterates, out: np.ndarray
) -> None:
    """Add the tile's part to the `ColumnSums` of some columns, whose pull it holds."""
    for column in columns:
        pull, at = tile_column(tiles, column), tile_span(tiles, column)
        variances, means = metric.variances[at], metric.means[at]
        scale, floor = metric.scales[column], metric.floors[column]
        descent, last_descent = now.descent[at], last.descent[at]
        query, last_query = now.query[at], last.query[at]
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
            out[column, field] += found[field]


@kernel
def absorb(
    tiles: Tiles,
    sums: np.ndarray,
    average: np.ndarray,
    share: float,
    metric: Metric,
    now: Iterates,
    last: Iterates,
) -> np.ndarray:
    """Set `now.descent` from a round's `sums`, and turn those into the new average.

    Return a row for each column, with the fields of `ColumnSums`.
    """
    out = np.zeros((len(metric.scales), _N_SUMS))
    for tile in range(len(tiles.edges) - 1):
        penalty.load_tile(tiles, tile, now.query)
        penalty.transform(tiles, np.int64(penalty.WEIGHTS_TO_RESIDUALS | penalty.RESIDUALS_TO_SUMS))
        for group in range(len(tiles.groups) - 1):
            columns = range(tiles.groups[group], tiles.groups[group + 1])
            if not len(tile_column(tiles, columns.start)):
                continue
            for column in columns:
                at = tile_span(tiles, column)
                _mix(sums[at], average[at], share, tile_column(tiles, column), now.descent[at])
            _load_pull(tiles, columns, metric, now)
            _add_column_sums(tiles, columns, metric, now, last, out)
    return out


@vector_loop
def _precondition(tiles: Tiles, columns: range, metric: Metric, along_means: np.ndarray) -> None:
    """Turn what `_load_pull` left into the direction of the step: the metric's inverse times it."""
    common = tiles.lineage[0, : len(tile_column(tiles, columns.start))]
    set_scaled(common, metric.common_steps[columns.start], common)
    for column in columns:
        pull, at = tile_column(tiles, column), tile_span(tiles, column)
        variances, means, along_mean = metric.variances[at], metric.means[at], along_means[column]
        scale, floor = metric.scales[column], metric.floors[column]
        for j in range(len(pull)):
            pull[j] = (pull[j] - along_mean * means[j]) / (scale * variances[j] + floor)
        add_scaled(common, -metric.common_shares[column], pull)
    for column in columns:
        add_scaled(tile_column(tiles, column), 1.0, common)


@vector_loop
def _move(
    direction: np.ndarray, at: slice, strides: tuple[float, ...], now: Iterates, following: Iterates
) -> None:
    """Take the step on the entries `at`, and leave the next query in `direction` too."""
    weight, share, next_share = strides
    query, minimizer = now.query[at], now.minimizer[at]
    next_query, next_minimizer = following.query[at], following.minimizer[at]
    for j in range(len(direction)):
        step = weight * direction[j]
        point, least = query[j] + share * step, minimizer[j] + step
        ahead = np.float32(point + next_share * (least - point))
        next_minimizer[j], next_query[j], direction[j] = least, ahead, ahead


@kernel
def step(
    tiles: Tiles,
    metric: Metric,
    along_means: np.ndarray,
    strides: tuple[float, float, float],
    now: Iterates,
    following: Iterates,
    packed: PackedWeights,
) -> float:
    """Write the `following` query and minimiser, pack the query and find its products.

    `strides` has the new plane's weight a, its share t of all the weight, and the next one's t′.
    """
    for tile in range(len(tiles.edges) - 1):
        penalty.place_tile(tiles, tile)
        for group in range(len(tiles.groups) - 1):
            columns = range(tiles.groups[group], tiles.groups[group + 1])
            if not len(tile_column(tiles, columns.start)):
                continue
            _load_pull(tiles, columns, metric, now)
            _precondition(tiles, columns, metric, along_means)
            for column in columns:
                _move(tile_column(tiles, column), tile_span(tiles, column), strides, now, following)
                penalty.pack_column(tiles, column, packed)
        penalty.add_products(tiles)
    return 0.0  # it has nothing to add up over threads
