"""Coordinate ascent on the multipliers, an example at a time, against a local copy of W.

With b_p the constraint p as a signed vector over columns, and M the diagonal `steps`, an example solves

    max over δ of   Σ_p gain_p δ_p − ½ ‖x‖² ‖Σ_p δ_p b_p‖²_M,   a + δ ≥ 0,   Σ (a + δ) ≤ cost

by moving mass between pairs of constraints, the unspent cost among them. Threads may race on the
copy of W. That costs a little progress and no truth: V is always summed from the multipliers.
"""

import numpy as np

from hotdist.kernels.compiling import inner, kernel, vector_loop
from hotdist.kernels.hinge import climb, list_gains, true_side
from hotdist.kernels.layout import Constraints, Examples, Multipliers, PackedWeights, SparseRows
from hotdist.kernels.scoring import prefetch_row
from hotdist.kernels.vectors import MAX_LANES, prefetch

SPARE_SLOTS = 3


@kernel
def make_room(multipliers: Multipliers, unsettled: np.ndarray) -> tuple[np.ndarray, Multipliers]:
    """Copy the multipliers, with empty slots for new rivals; return each example's first slot too.

    Examples that are settled and have no multiplier get no slot.
    """
    starts = np.zeros(len(unsettled) + 1, np.int64)
    for example in multipliers.examples:
        starts[example + 1] += 1
    for example in range(len(unsettled)):
        held = starts[example + 1]
        room = held + held // 2 + SPARE_SLOTS if held or unsettled[example] else 0
        starts[example + 1] = starts[example] + room
    size = starts[-1]
    slots = Multipliers(np.empty(size, np.int32), np.zeros(size, np.int32), np.zeros(size))
    k = 0
    for example in range(len(unsettled)):
        for slot in range(starts[example], starts[example + 1]):
            slots.examples[slot] = example
            if k < len(multipliers.examples) and multipliers.examples[k] == example:
                slots.rivals[slot] = multipliers.rivals[k]
                slots.values[slot] = multipliers.values[k]
                k += 1
    return starts, slots


@inner
def _spread(
    tree: Constraints, truth: int, rival: int, amount: float, steps: np.ndarray, out: np.ndarray
) -> None:
    """Add amount · M b to `out`."""
    while truth != rival:
        column, sign, truth, rival = climb(tree, truth, rival)
        out[column] += sign * amount * steps[column]


@inner
def _gather(tree: Constraints, truth: int, rival: int, vector: np.ndarray) -> float:
    """Return b · vector."""
    total = 0.0
    while truth != rival:
        column, sign, truth, rival = climb(tree, truth, rival)
        total += sign * vector[column]
    return total


@inner
def _clear(tree: Constraints, truth: int, rival: int, vector: np.ndarray) -> None:
    while truth != rival:
        column, _, truth, rival = climb(tree, truth, rival)
        vector[column] = 0.0


@vector_loop
def _squared_norm(rows: SparseRows, row: int) -> float:
    total = np.float32(0)
    for k in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        total += rows.values[k] * rows.values[k]
    return np.float64(total)


@inner
def _solve_example(
    tree: Constraints,
    count: int,
    pairs: np.ndarray,
    gains: np.ndarray,
    mass: np.ndarray,
    squared_norm: float,
    steps: np.ndarray,
    direction: np.ndarray,
) -> None:
    """Improve `mass[:count]`. Entry 0 is the unspent cost: a constraint of no columns and gain 0."""
    enough = 0.0
    for _ in range(2 * count):
        taker, giver = 0, -1
        for p in range(count):
            if gains[p] > gains[taker]:
                taker = p
            if mass[p] > 0 and (giver < 0 or gains[p] < gains[giver]):
                giver = p
        slope = gains[taker] - gains[giver]
        if slope <= enough:
            return
        enough = max(enough, 0.05 * slope)
        _spread(tree, pairs[taker, 0], pairs[taker, 1], squared_norm, steps, direction)
        _spread(tree, pairs[giver, 0], pairs[giver, 1], -squared_norm, steps, direction)
        curvature = _gather(tree, pairs[taker, 0], pairs[taker, 1], direction)
        curvature -= _gather(tree, pairs[giver, 0], pairs[giver, 1], direction)
        moved = mass[giver] if slope >= curvature * mass[giver] else slope / curvature
        mass[taker] += moved
        mass[giver] -= moved
        for p in range(1, count):
            gains[p] -= moved * _gather(tree, pairs[p, 0], pairs[p, 1], direction)
        _clear(tree, pairs[taker, 0], pairs[taker, 1], direction)
        _clear(tree, pairs[giver, 0], pairs[giver, 1], direction)


@inner
def _move_weights(
    rows: SparseRows, row: int, weights: PackedWeights, tree: Constraints, column: int, by: float
) -> None:
    first = np.int64(tree.panel_first[column])
    base = np.uint64(first * weights.n_features + column - first)
    stride, factor = np.uint64(tree.panel_stop[column] - first), np.float32(by)
    for k in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        weights.data[base + rows.indices[k] * stride] += factor * rows.values[k]


@kernel
def ascend(
    rows: SparseRows,
    examples: Examples,
    order: np.ndarray,
    slot_starts: np.ndarray,
    slots: Multipliers,
    weights: PackedWeights,
    tree: Constraints,
    steps: np.ndarray,
    worst_gains: np.ndarray,
) -> None:
    """Visit the examples in `order`, and update their `slots`, `worst_gains` and the `weights`."""
    n_columns = len(tree.parents)
    scores = np.empty(n_columns + MAX_LANES, np.float32)
    column_gains = np.empty(n_columns, np.float64)
    rivals = np.empty(n_columns + 1, np.uint32)
    change = np.zeros(n_columns)
    pairs = np.zeros((n_columns + 1, 2), np.int64)
    gains, mass, before = np.zeros(n_columns + 1), np.zeros(n_columns + 1), np.zeros(n_columns + 1)
    for turn in range(len(order)):
        later, next_one = order[min(turn + 4, len(order) - 1)], order[min(turn + 1, len(order) - 1)]
        prefetch(rows.starts, later // examples.per_row)
        prefetch(slot_starts, later)
        prefetch(examples.columns, later)
        prefetch(examples.costs, later)
        prefetch_row(rows, next_one // examples.per_row)
        prefetch(slots.values, slot_starts[next_one])
        prefetch(slots.rivals, slot_starts[next_one])

        example = order[turn]
        row, truth = example // examples.per_row, np.int64(examples.columns[example])
        n_rivals = list_gains(rows, row, truth, weights, tree, scores, column_gains, rivals)
        first, stop = slot_starts[example], slot_starts[example + 1]

        # The candidates are the rivals that hold mass, and the worst of those that could take some.
        count, unspent, least, worst = 1, examples.costs[example], np.inf, -np.inf
        for slot in range(first, stop):
            if slots.values[slot] > 0:
                rival = slots.rivals[slot]
                pairs[count, 1], gains[count] = rival, column_gains[rival]
                mass[count] = before[count] = slots.values[slot]
                column_gains[rival] = -np.inf
                unspent -= mass[count]
                least, worst = min(least, gains[count]), max(worst, gains[count])
                count += 1
        gains[0], mass[0] = 0.0, max(unspent, 0.0)
        least = min(least, 0.0) if unspent > 1e-12 * examples.costs[example] else least
        while count <= stop - first:
            best, best_gain = 0, -np.inf
            for k in range(n_rivals):
                if column_gains[rivals[k]] > best_gain:
                    best, best_gain = rivals[k], column_gains[rivals[k]]
            worst = max(worst, best_gain)
            if best_gain <= max(least, 0.0):
                break
            pairs[count, 1], gains[count] = best, best_gain
            mass[count] = before[count] = 0.0
            column_gains[best] = -np.inf
            count += 1
        worst_gains[example] = worst
        if count == 1:
            continue

        for p in range(1, count):
            pairs[p, 0] = true_side(tree, truth, pairs[p, 1])
        _solve_example(tree, count, pairs, gains, mass, _squared_norm(rows, row), steps, change)
        for p in range(1, stop - first + 1):
            slots.values[first + p - 1] = mass[p] if p < count else 0.0
            if p < count:
                slots.rivals[first + p - 1] = pairs[p, 1]
                _spread(tree, pairs[p, 0], pairs[p, 1], mass[p] - before[p], steps, change)
        for p in range(1, count):
            winner, rival = pairs[p, 0], pairs[p, 1]
            while winner != rival:
                column, _, winner, rival = climb(tree, winner, rival)
                if abs(change[column]) > 1e-12 * steps[column] * examples.costs[example]:
                    _move_weights(rows, row, weights, tree, column, change[column])
                change[column] = 0.0
