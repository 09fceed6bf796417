"""A plane under the hinge loss, from multipliers that change smoothly with the weights.

A subgradient puts an example's whole cost on its worst competitor. Here they all get shares

    a = the projection of  gains / μ + SHIFT  onto  {a ≥ 0, Σ a ≤ 1},

which is Nesterov's smoothing (Mathematical Programming 103, 2005). Any such a gives a true plane.
"""

from typing import NamedTuple

import numpy as np

from hotdist.kernels.compiling import inlined, inner, kernel
from hotdist.kernels.hinge import Scratch, climb, list_gains, new_scratch, prefetch_ahead, true_side
from hotdist.kernels.layout import Constraints, Examples
from hotdist.kernels.panels import PackedWeights, Panels, column_start, row_places
from hotdist.lazy_sparse import SparseRows

SHIFT = 0.3  # a competitor's share on its margin; near a typical one, smoothing costs the least
_MOST_TIED = 2  # a share for every competitor would make the first round ten times as long
_STRAIGHT_CURVATURE = 0.1  # granted to a row that is past the bend, so that no step is endless
_HASHED, _ODD = 8, np.uint64(0x9E3779B97F4A7C15)  # the entries hashed to break ties; a hash factor
_ROUNDING = 1e-6  # of μ, in a sum over many competitors


class Moments(NamedTuple):
    """Each column's rows, weighted by μ times the curvature that they give it."""

    counts: np.ndarray  # float64, for each column
    sums: np.ndarray  # float32: of x, over the panels' entries; empty where none are wanted
    squares: np.ndarray  # float32: of x²


@inner
def _choose_shares(
    scratch: Scratch, count: int, worst: float, mu: float, shares: np.ndarray
) -> tuple[int, bool]:
    """Move the competitors that get a share to the front, and set their `shares`.

    Return their number, and whether the shares sum to 1. This is Michelot's projection: a threshold
    rises until the gains above it pass it by μ in all. It is kept as a depth below the worst gain,
    since μ may be too small to change that in a sum.
    """
    gains, competitors = scratch.gains, scratch.competitors
    depth = min(mu, worst + SHIFT * mu)
    saturated = depth == mu
    while True:
        kept, total = 0, 0.0
        for k in range(count):
            excess = (gains[competitors[k]] - worst) + depth
            competitors[kept], shares[kept] = competitors[k], excess
            kept += excess > 0  # a branch would be mispredicted
            total += max(excess, 0.0)
        if not total > mu * (1 + _ROUNDING):
            break
        depth -= (total - mu) / kept
        count, saturated = kept, True
    for k in range(kept):
        shares[k] /= total if saturated else max(total, mu)
    return kept, saturated


@inner
def _draw_among_ties(rows: SparseRows, row: int, competitors: np.ndarray, count: int) -> int:
    """Keep a few of many tied competitors, as at W = 0. The row's content decides which."""
    key = np.uint64(0)
    for k in range(rows.starts[row], min(rows.starts[row] + _HASHED, rows.starts[row + 1])):
        digits = np.uint64(min(abs(rows.values[k]), 1e9) * 1e9)
        key = (key + np.uint64(rows.indices[k]) + digits) * _ODD
    for k in range(_MOST_TIED):
        other = k + np.int64(key >> np.uint64(33)) % (count - k)
        competitors[k], competitors[other] = competitors[other], competitors[k]
        key *= _ODD
    return _MOST_TIED


@inlined
def _add_row(
    rows: SparseRows,
    row: int,
    panels: Panels,
    columns: np.ndarray,
    coefficients: np.ndarray,
    curvature: float,
    scratch: np.ndarray,
    sums: np.ndarray,
    moments: Moments,
) -> None:
    """Add a row to the sums and moments of some columns."""
    start, weight = np.uint64(rows.starts[row]), np.float32(curvature)
    panel, places = np.int64(-1), scratch[:0]
    for column in columns:
        if panels.of_column[column] != panel:  # siblings come together, and share the lookups
            panel = np.int64(panels.of_column[column])
            places = row_places(rows, row, panels, panel, scratch)
        base, coefficient = np.uint64(column_start(panels, column)), coefficients[column]
        for k in range(np.uint64(len(places))):
            sums[base + places[k]] += coefficient * rows.values[start + k]
        if len(moments.sums):
            moments.counts[column] += weight
            for k in range(np.uint64(len(places))):
                value = rows.values[start + k]
                moments.sums[base + places[k]] += weight * value
                moments.squares[base + places[k]] += weight * value * value


@kernel
def add_smoothed_planes(
    examples: Examples,
    order: np.ndarray,
    weights: PackedWeights,
    tree: Constraints,
    mu: float,
    sums: np.ndarray,
    mass: np.ndarray,
    moments: Moments,
) -> tuple[float, float, float]:
    """Add the examples in `order` to V's `sums`, the columns' `mass` and any `moments`.

    Return their hinge loss, their Σ a·Δ, and the height of their plane at `weights`.
    """
    rows, panels, n_columns = examples.rows, weights.panels, len(tree.parents)
    scratch, shares = new_scratch(examples, weights), np.empty(n_columns + 1)
    places, _, gains, competitors = scratch
    # The columns that an example's constraints touch, its coefficient in each, and when it was set.
    touched, coefficients = np.empty(n_columns, np.int64), np.empty(n_columns)
    last_turn = np.full(n_columns, -1)
    loss = linear = height = 0.0
    for turn in range(len(order)):
        prefetch_ahead(examples, order, turn + 2, turn + 6)
        example = order[turn]
        row, truth = example // examples.per_row, np.int64(examples.columns[example])
        count = list_gains(examples, example, weights, tree, scratch)
        worst, mildest = -np.inf, np.inf
        for k in range(count):
            worst = max(worst, gains[competitors[k]])
            mildest = min(mildest, gains[competitors[k]])
        if not worst + SHIFT * mu > 0:
            continue
        cost = examples.costs[example]
        loss += cost * max(worst, 0.0)
        if mildest == worst and count > _MOST_TIED:
            count = _draw_among_ties(rows, row, competitors, count)
        count, saturated = _choose_shares(scratch, count, worst, mu, shares)
        n_touched = 0
        for k in range(count):
            competitor, multiplier = np.int64(competitors[k]), cost * shares[k]
            height += multiplier * gains[competitor]
            winner, edges = true_side(tree, truth, competitor), 0
            while winner != competitor:
                column, sign, winner, competitor = climb(tree, winner, competitor)
                edges += 1
                if last_turn[column] != turn:
                    last_turn[column], coefficients[column] = turn, 0.0
                    touched[n_touched] = column
                    n_touched += 1
                coefficients[column] += sign * multiplier
                mass[column] += multiplier
            linear += multiplier * (edges / 2 if tree.by_distance else 1.0)
        is_straight = saturated and count == 1
        curvature = cost * (_STRAIGHT_CURVATURE * mu if is_straight else 1.0)
        columns = touched[:n_touched]
        _add_row(rows, row, panels, columns, coefficients, curvature, places, sums, moments)
    return loss, linear, height
