"""Coordinate ascent on the multipliers, an example at a time, against a local copy of W.

With b_p constraint p as a signed vector over columns, and M the diagonal `steps`, an example solves

    max over δ of   Σ_p gain_p δ_p − ½ ‖x‖² ‖Σ_p δ_p b_p‖²_M,   a + δ ≥ 0,   Σ (a + δ) ≤ cost

by moving mass between pairs of constraints, the unspent cost among them. This is the sequential
dual method of Keerthi et al. (KDD 2008), with shrinking. Threads update the copy of W without locks
(Hogwild). The lower bound stays valid, because V is recomputed from the multipliers.
"""

import numpy as np

from hotdist.kernels.compiling import inner, kernel, vector_loop
from hotdist.kernels.hinge import climb, list_gains, true_side
from hotdist.kernels.layout import (
    Constraints,
    Examples,
    Multipliers,
    SparseRows,
    Steps,
    Worst,
)
from hotdist.kernels.panels import PackedWeights, row_places
from hotdist.kernels.scoring import prefetch_row
from hotdist.kernels.vectors import MAX_LANES, prefetch

SPARE_SLOTS = 3  # new rivals that an example can take on in a round; more cost memory
_ALL = 1 - 1e-12  # of an example's cost, less rounding
_UNFELT_SCORE = 1e-14  # what is left of changes that cancel


@kernel
def make_room(
    multipliers: Multipliers,
    examples: Examples,
    worst: Worst,
    margin: float,
    shrinking_margin: np.ndarray,
) -> tuple[np.ndarray, Multipliers]:
    """Copy the multipliers, with empty slots for new rivals; return each example's first slot too.

    Set `shrinking_margin` to how far each example's scores could move before its multipliers
    should. With `margin` of it or more an example is settled, and gets no empty slot.
    """
    n_examples, n_held = len(shrinking_margin), len(multipliers.examples)
    starts = np.zeros(n_examples + 1, np.int64)
    k = 0
    for example in range(n_examples):
        first = k
        while k < n_held and multipliers.examples[k] == example:
            k += 1
        held, shrinking_margin[example] = k - first, 0.0
        if held == 0:
            shrinking_margin[example] = max(-worst.gains[example], 0.0)
        elif (
            held == 1
            and multipliers.rivals[first] == worst.rivals[example]
            and multipliers.values[first] >= _ALL * examples.costs[example]
        ):
            shrinking_margin[example] = worst.leads[example]
        spare = held // 2 + SPARE_SLOTS if shrinking_margin[example] < margin else 0
        starts[example + 1] = starts[example] + held + spare
    size = starts[-1]
    slots = Multipliers(np.empty(size, np.int32), np.zeros(size, np.int32), np.zeros(size))
    k = 0
    for example in range(n_examples):
        for slot in range(starts[example], starts[example + 1]):
            slots.examples[slot] = example
            if k < n_held and multipliers.examples[k] == example:
                slots.rivals[slot] = multipliers.rivals[k]
                slots.values[slot] = multipliers.values[k]
                k += 1
    return starts, slots


@inner
def _spread(
    tree: Constraints, truth: int, rival: int, amount: float, metric: np.ndarray, out: np.ndarray
) -> None:
    """Add amount · M b to `out`."""
    while truth != rival:
        column, sign, truth, rival = climb(tree, truth, rival)
        out[column] += sign * amount * metric[column]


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
def _squared_norm(rows: SparseRows, row: int, feature_steps: np.ndarray) -> float:
    total = np.float32(0)
    for k in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        total += rows.values[k] * rows.values[k] * feature_steps[rows.indices[k]]
    return np.float64(total)


@inner
def _solve_example(
    tree: Constraints,
    count: int,
    pairs: np.ndarray,
    gains: np.ndarray,
    mass: np.ndarray,
    metric: np.ndarray,
    direction: np.ndarray,
) -> None:
    """Improve `mass[:count]`. Entry 0 is the unspent cost, which has no columns and gain 0."""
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
        _spread(tree, pairs[taker, 0], pairs[taker, 1], 1.0, metric, direction)
        _spread(tree, pairs[giver, 0], pairs[giver, 1], -1.0, metric, direction)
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
    rows: SparseRows,
    row: int,
    weights: PackedWeights,
    scratch: np.ndarray,
    column: int,
    by: float,
    steps: Steps,
) -> None:
    feature_steps = steps.by_feature[steps.grades[column]]
    panels, start = weights.panels, np.uint64(rows.starts[row])
    panel = np.int64(panels.of_column[column])
    places = row_places(rows, row, panels, panel, scratch)
    base = np.uint64(panels.offsets[panel] + column - panels.starts[panel])
    stride, factor = np.uint64(panels.starts[panel + 1] - panels.starts[panel]), np.float32(by)
    for k in range(np.uint64(len(places))):
        step = rows.values[start + k] * feature_steps[rows.indices[start + k]]
        weights.data[base + places[k] * stride] += factor * step


@kernel
def ascend(
    rows: SparseRows,
    examples: Examples,
    order: np.ndarray,
    slot_starts: np.ndarray,
    slots: Multipliers,
    weights: PackedWeights,
    tree: Constraints,
    steps: Steps,
    scratch: np.ndarray,
    shrinking_margin: np.ndarray,
) -> None:
    """Visit the examples in `order`, and update their slots, their margins and the weights."""
    n_columns = len(tree.parents)
    scores = np.empty(n_columns + MAX_LANES, np.float32)
    column_gains = np.empty(n_columns, np.float64)
    rivals = np.empty(n_columns + 1, np.uint32)
    change, metric = np.zeros(n_columns), np.zeros(n_columns)
    norms = np.zeros(len(steps.by_feature))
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
        n_rivals = list_gains(
            rows, row, truth, weights, tree, scratch, scores, column_gains, rivals
        )
        first, stop = slot_starts[example], slot_starts[example + 1]

        # The candidates are the rivals that hold mass, and the worst of those that could take some.
        count, spent, least = 1, 0.0, np.inf
        for slot in range(first, stop):
            if slots.values[slot] > 0:
                rival = slots.rivals[slot]
                pairs[count, 1], gains[count] = rival, column_gains[rival]
                mass[count] = before[count] = slots.values[slot]
                column_gains[rival] = -np.inf
                spent += mass[count]
                least = min(least, gains[count])
                count += 1
        gains[0], mass[0], holders = 0.0, 0.0, count - 1
        if spent < _ALL * examples.costs[example]:
            mass[0], least = examples.costs[example] - spent, min(least, 0.0)
            holders += 1
        challenger = np.inf
        while count <= min(stop - first, n_rivals):
            best_gain = -np.inf
            for k in range(n_rivals):
                best_gain = max(best_gain, column_gains[rivals[k]])
            if best_gain <= max(least, 0.0):
                challenger = best_gain if count == 1 else max(best_gain, 0.0)
                break
            k = 0
            while k < n_rivals - 1 and column_gains[rivals[k]] != best_gain:
                k += 1
            pairs[count, 1], gains[count] = rivals[k], best_gain
            mass[count] = before[count] = 0.0
            column_gains[rivals[k]] = -np.inf
            count += 1
        alone = holders == 1 and count == (1 if spent == 0 else 2)
        shrinking_margin[example] = max(least - challenger, 0.0) if alone else 0.0
        if shrinking_margin[example] > 0 or count == 1:
            continue

        for grade in range(len(norms)):
            norms[grade] = -1.0
        for p in range(1, count):
            rival = pairs[p, 1]
            winner = pairs[p, 0] = true_side(tree, truth, rival)
            while winner != rival:
                column, _, winner, rival = climb(tree, winner, rival)
                grade = steps.grades[column]
                if norms[grade] < 0:
                    norms[grade] = _squared_norm(rows, row, steps.by_feature[grade])
                metric[column] = steps.by_column[column] * norms[grade]
        _solve_example(tree, count, pairs, gains, mass, metric, change)
        for p in range(1, stop - first + 1):
            slots.values[first + p - 1] = mass[p] if p < count else 0.0
            if p < count:
                slots.rivals[first + p - 1] = pairs[p, 1]
                moved = mass[p] - before[p]
                _spread(tree, pairs[p, 0], pairs[p, 1], moved, steps.by_column, change)
        for p in range(1, count):
            winner, rival = pairs[p, 0], pairs[p, 1]
            while winner != rival:
                column, _, winner, rival = climb(tree, winner, rival)
                if abs(change[column]) * norms[steps.grades[column]] > _UNFELT_SCORE:
                    _move_weights(rows, row, weights, scratch, column, change[column], steps)
                change[column] = 0.0
