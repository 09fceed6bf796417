"""The hinge loss  Σ cost · max(0, the largest gain of an example's competitors),  and the matrix

    V = Σ a · b xᵀ

that multipliers a stand for. A constraint's b has +1 for each column on its true side, and −1 for
each on its competitor's, so that its gain is Δ − ⟨b xᵀ, W⟩.
"""

from typing import Any, NamedTuple

import numpy as np

from hotdist.kernels.compiling import inlined, inner, kernel
from hotdist.kernels.layout import Constraints, Examples, Multipliers, Worst
from hotdist.kernels.panels import PackedWeights, Panels, column_start, row_places
from hotdist.kernels.scoring import prefetch_row, score_panel
from hotdist.kernels.vectors import MAX_LANES, prefetch
from hotdist.lazy_sparse import SparseRows


class Scratch(NamedTuple):
    """Room in which a thread scores one example after another."""

    places: np.ndarray  # of the row's features in a panel
    scores: np.ndarray  # w·x, by column
    gains: np.ndarray  # float64, by column
    competitors: np.ndarray  # uint32: a list of columns


class ColumnTerms(NamedTuple):
    """Column v of V is Σ coefficients[k] · x of rows[k], over k in `starts[v]:starts[v + 1]`."""

    starts: np.ndarray
    rows: np.ndarray
    coefficients: np.ndarray
    mass: np.ndarray  # Σ a over the constraints that touch each column
    linear: float  # Σ a·Δ


@kernel
def new_scratch(examples: Examples, weights: PackedWeights) -> Scratch:
    n_columns = len(weights.panels.of_column)
    return Scratch(
        np.empty(examples.longest_row, examples.rows.indices.dtype),
        np.empty(n_columns + MAX_LANES, weights.data.dtype),
        np.empty(n_columns, np.float64),
        np.empty(n_columns + 1, np.uint32),
    )


@inlined
def prefetch_ahead(examples: Examples, order: np.ndarray, near: int, far: int) -> None:
    """Start to load the row of the example `order[near]`, and where that of `order[far]` begins."""
    prefetch(examples.rows.starts, order[min(far, len(order) - 1)] // examples.per_row)
    prefetch_row(examples.rows, order[min(near, len(order) - 1)] // examples.per_row)


@inlined
def list_gains(
    examples: Examples, example: int, weights: PackedWeights, tree: Constraints, scratch: Scratch
) -> int:
    """Put an example's competitors and their gains in `scratch`, and return their number."""
    places, scores, gains, competitors = scratch
    row = example // examples.per_row
    truth: Any = np.int64(examples.columns[example])
    count = 0  # a branch to skip the true column would be mispredicted, so it is overwritten
    if tree.among_leaves:
        score_panel(examples.rows, row, weights, np.int64(0), places, scores)
        # Half an edge for each node off the true path, minus half for each on it, sums to Δ.
        edge = 0.5 if tree.by_distance else 0.0
        for column in range(len(gains)):
            gains[column] = np.float64(scores[column]) + edge
        column = truth
        while column >= 0:
            gains[column] -= 2 * edge
            column = tree.parents[column]
        for column in range(len(gains)):
            if tree.parents[column] >= 0:
                gains[column] += gains[tree.parents[column]]
        offset = (0.0 if tree.by_distance else 1.0) - gains[truth]
        for leaf in tree.leaves:
            gains[leaf] += offset
            competitors[count] = leaf
            count += leaf != truth
        return count
    while truth >= 0:
        panel = np.int64(weights.panels.of_column[truth])
        first, stop = weights.panels.starts[panel], weights.panels.starts[panel + 1]
        if stop - first > 1:
            score_panel(examples.rows, row, weights, panel, places, scores)
            offset = 1.0 - np.float64(scores[truth])
            for sibling in range(np.uint64(first), np.uint64(stop)):
                gains[sibling] = offset + scores[sibling]
                competitors[np.uint64(count)] = sibling
                count += np.int64(sibling) != truth
        truth = tree.parents[truth] if tree.whole_path else -1
    return count


@inlined
def true_side(tree: Constraints, truth: int, competitor: int) -> int:
    """Return the column that must beat `competitor`: the true leaf, or its sibling on the path."""
    if not tree.among_leaves:
        while tree.depths[truth] > tree.depths[competitor]:
            truth = tree.parents[truth]
    return truth


@inlined
def climb(tree: Constraints, truth: int, competitor: int) -> tuple[Any, ...]:
    """Take one step from the deeper of two columns towards the place where their paths meet.

    Return the column left behind, its sign in the constraint's b, and the new pair.
    """
    if competitor < 0 or (truth >= 0 and tree.depths[truth] >= tree.depths[competitor]):
        return truth, 1.0, np.int64(tree.parents[truth]), competitor
    return competitor, -1.0, truth, np.int64(tree.parents[competitor])


@kernel
def find_worst(
    examples: Examples, order: np.ndarray, weights: PackedWeights, tree: Constraints, out: Worst
) -> float:
    """Note the worst competitor of the examples in `order`, and return their summed loss."""
    scratch = new_scratch(examples, weights)
    gains, competitors = scratch.gains, scratch.competitors
    loss = 0.0
    for turn in range(len(order)):
        prefetch_ahead(examples, order, turn + 1, turn + 4)
        example = order[turn]
        count = list_gains(examples, example, weights, tree, scratch)
        worst, second = -np.inf, 0.0
        for k in range(count):
            second = max(second, min(worst, gains[competitors[k]]))
            worst = max(worst, gains[competitors[k]])
        if worst > 0:
            loss += examples.costs[example] * worst
            for k in range(count):
                if gains[competitors[k]] == worst:
                    out.competitors[example] = competitors[k]
        out.gains[example], out.leads[example] = worst, worst - second
    return loss


@kernel
def sort_by_column(multipliers: Multipliers, examples: Examples, tree: Constraints) -> ColumnTerms:
    """Turn multipliers into the terms of V, with one term for each row and column."""
    held_by, competitors, values = multipliers
    n_columns = len(tree.parents)
    starts = np.zeros(n_columns + 1, np.int64)
    ends = np.zeros(n_columns, np.int64)
    rows, coefficients = np.empty(0, np.int32), np.empty(0, np.float64)
    mass, linear = np.zeros(n_columns), 0.0
    for filling in range(2):  # count the terms, then fill them in
        last_row = np.full(n_columns, -1)
        for k in range(len(values)):
            row, competitor = held_by[k] // examples.per_row, np.int64(competitors[k])
            truth = true_side(tree, np.int64(examples.columns[held_by[k]]), competitor)
            value, edges = values[k], 0
            while truth != competitor:
                column, sign, truth, competitor = climb(tree, truth, competitor)
                edges += 1
                if last_row[column] != row:
                    last_row[column] = row
                    ends[column] += 1
                if filling:
                    rows[ends[column] - 1] = row
                    coefficients[ends[column] - 1] += sign * value
                    mass[column] += value
            if filling:
                linear += value * (edges / 2 if tree.by_distance else 1.0)
        if not filling:
            for column in range(n_columns):
                starts[column + 1] = starts[column] + ends[column]
                ends[column] = starts[column]
            rows, coefficients = np.empty(starts[-1], np.int32), np.zeros(starts[-1])
    return ColumnTerms(starts, rows, coefficients, mass, linear)


@inner
def _add_column(
    rows: SparseRows,
    terms: ColumnTerms,
    column: int,
    panels: Panels,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    panel, target = np.int64(panels.of_column[column]), sums[column_start(panels, column) :]
    for term in range(terms.starts[column], terms.starts[column + 1]):
        prefetch_row(rows, np.int64(terms.rows[min(term + 3, len(terms.rows) - 1)]))
        row, coefficient = np.int64(terms.rows[term]), terms.coefficients[term]
        places, start = row_places(rows, row, panels, panel, scratch), np.uint64(rows.starts[row])
        for k in range(np.uint64(len(places))):
            target[places[k]] += coefficient * rows.values[start + k]


@kernel
def add_terms(
    examples: Examples, terms: ColumnTerms, columns: np.ndarray, panels: Panels, sums: np.ndarray
) -> None:
    """Add the terms of some columns to V's `sums`. No other thread may have those columns."""
    scratch = np.empty(examples.longest_row, examples.rows.indices.dtype)
    for column in columns:
        _add_column(examples.rows, terms, column, panels, scratch, sums)
