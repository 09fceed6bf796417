"""The hinge loss of examples, and the matrix V that their multipliers stand for."""

from typing import Any

import numpy as np

from hotdist.kernels.compiling import inlined, inner, kernel
from hotdist.kernels.layout import (
    Constraints,
    Examples,
    Multipliers,
    SparseRows,
    Worst,
)
from hotdist.kernels.panels import PackedWeights, Panels, row_places
from hotdist.kernels.scoring import prefetch_row, score_panel
from hotdist.kernels.vectors import MAX_LANES, prefetch


@inlined
def list_gains(
    rows: SparseRows,
    row: int,
    truth: int,
    weights: PackedWeights,
    tree: Constraints,
    scratch: np.ndarray,
    scores: np.ndarray,
    gains: np.ndarray,
    rivals: np.ndarray,
) -> int:
    """List the rivals of column `truth`, set `gains[rival]` for each, and return their number."""
    count = 0
    if tree.among_leaves:
        n_columns = len(tree.parents)
        score_panel(rows, row, weights, np.int64(0), scratch, scores)
        # Half an edge for each node off the true path, minus half for each on it, sums to Δ.
        edge = 0.5 if tree.by_distance else 0.0
        for column in range(n_columns):
            gains[column] = np.float64(scores[column]) + edge
        column = truth
        while column >= 0:
            gains[column] -= 2 * edge
            column = tree.parents[column]
        for column in range(n_columns):
            if tree.parents[column] >= 0:
                gains[column] += gains[tree.parents[column]]
        offset = (0.0 if tree.by_distance else 1.0) - gains[truth]
        for leaf in tree.leaves:
            gains[leaf] += offset
            rivals[count] = leaf
            count += leaf != truth
        return count
    while truth >= 0:
        panel = np.int64(weights.panels.of_column[truth])
        first, stop = weights.panels.starts[panel], weights.panels.starts[panel + 1]
        if stop - first > 1:
            score_panel(rows, row, weights, panel, scratch, scores)
            offset = 1.0 - np.float64(scores[truth])
            for sibling in range(np.uint64(first), np.uint64(stop)):
                gains[sibling] = offset + scores[sibling]
                rivals[np.uint64(count)] = sibling
                count += np.int64(sibling) != truth
        truth = tree.parents[truth] if tree.whole_path else -1
    return count


@inlined
def true_side(tree: Constraints, truth: int, rival: int) -> int:
    """Return the column that must beat `rival`: the leaf itself, or the rival's true sibling."""
    if not tree.among_leaves:
        while tree.depths[truth] > tree.depths[rival]:
            truth = tree.parents[truth]
    return truth


@inlined
def climb(tree: Constraints, truth: int, rival: int) -> tuple[Any, ...]:
    """Take one step from the deeper of two columns towards the place where their paths meet.

    Return the column left behind, its sign in the constraint, and the new pair.
    """
    if rival < 0 or (truth >= 0 and tree.depths[truth] >= tree.depths[rival]):
        return truth, 1.0, np.int64(tree.parents[truth]), rival
    return rival, -1.0, truth, np.int64(tree.parents[rival])


@kernel
def find_worst(
    rows: SparseRows,
    examples: Examples,
    order: np.ndarray,
    weights: PackedWeights,
    tree: Constraints,
    scratch: np.ndarray,
    out: Worst,
) -> float:
    """Note the worst rival of the examples in `order`, and return their summed loss."""
    n_columns = len(tree.parents)
    scores = np.empty(n_columns + MAX_LANES, weights.data.dtype)
    gains = np.empty(n_columns, np.float64)
    rivals = np.empty(n_columns + 1, np.uint32)
    loss = 0.0
    for turn in range(len(order)):
        prefetch(rows.starts, order[min(turn + 4, len(order) - 1)] // examples.per_row)
        prefetch_row(rows, order[min(turn + 1, len(order) - 1)] // examples.per_row)
        example = order[turn]
        row, truth = example // examples.per_row, np.int64(examples.columns[example])
        count = list_gains(rows, row, truth, weights, tree, scratch, scores, gains, rivals)
        worst, second = -np.inf, 0.0
        for k in range(count):
            second = max(second, min(worst, gains[rivals[k]]))
            worst = max(worst, gains[rivals[k]])
        if worst > 0:
            loss += examples.costs[example] * worst
            for k in range(count):
                if gains[rivals[k]] == worst:
                    out.rivals[example] = rivals[k]
        out.gains[example], out.leads[example] = worst, worst - second
    return loss


@kernel
def sort_by_column(
    multipliers: Multipliers, examples: Examples, tree: Constraints
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the rows' coefficients in V as CSC arrays (starts, rows, values), the
    multiplier mass that touches each column, and Σ a·Δ."""
    n_columns = len(tree.parents)
    starts = np.zeros(n_columns + 1, np.int64)
    ends = np.zeros(n_columns, np.int64)
    last_row = np.empty(n_columns, np.int64)
    term_rows, coefficients = np.empty(0, np.int32), np.empty(0, np.float64)
    mass, linear = np.zeros(n_columns), 0.0
    for filling in range(2):  # count, then fill
        for column in range(n_columns):
            last_row[column] = -1
        for k in range(len(multipliers.values)):
            example, value = multipliers.examples[k], multipliers.values[k]
            row, rival = example // examples.per_row, np.int64(multipliers.rivals[k])
            truth = true_side(tree, np.int64(examples.columns[example]), rival)
            edges = 0
            while truth != rival:
                column, sign, truth, rival = climb(tree, truth, rival)
                edges += 1
                if last_row[column] != row:
                    last_row[column] = row
                    ends[column] += 1
                if filling:
                    term_rows[ends[column] - 1] = row
                    coefficients[ends[column] - 1] += sign * value
                    mass[column] += value
            linear += filling * value * (edges / 2 if tree.by_distance else 1.0)
        if not filling:
            for column in range(n_columns):
                starts[column + 1] = starts[column] + ends[column]
                ends[column] = starts[column]
            term_rows, coefficients = np.empty(starts[-1], np.int32), np.zeros(starts[-1])
    return starts, term_rows, coefficients, mass, linear


@inner
def _add_row(
    rows: SparseRows,
    row: int,
    factor: float,
    panels: Panels,
    panel: int,
    scratch: np.ndarray,
    target: np.ndarray,
) -> None:
    places, start = row_places(rows, row, panels, panel, scratch), np.uint64(rows.starts[row])
    for k in range(np.uint64(len(places))):
        target[places[k]] += factor * rows.values[start + k]


@kernel
def add_rows(
    rows: SparseRows,
    starts: np.ndarray,
    term_rows: np.ndarray,
    coefficients: np.ndarray,
    columns: np.ndarray,
    panels: Panels,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add Σ coefficient · x to the `sums` of the given columns, which no other thread has."""
    for column in columns:
        panel = np.int64(panels.of_column[column])
        before = (column - panels.starts[panel]) * panels.heights[panel]
        target = sums[panels.offsets[panel] + before :]
        for term in range(starts[column], starts[column + 1]):
            prefetch_row(rows, np.int64(term_rows[min(term + 3, len(term_rows) - 1)]))
            row, coefficient = np.int64(term_rows[term]), coefficients[term]
            _add_row(rows, row, coefficient, panels, panel, scratch, target)
