"""Coordinate ascent on the multipliers, an example at a time, against a local copy of W.

With b_p constraint p as a signed vector over columns, and M the diagonal `steps`, an example solves

    max over δ of   Σ_p gain_p δ_p − ½ ‖x‖² ‖Σ_p δ_p b_p‖²_M,   a + δ ≥ 0,   Σ (a + δ) ≤ cost

by moving mass between pairs of constraints, the unspent cost among them. This is the sequential
dual method of Keerthi et al. (KDD 2008), with shrinking. Threads update the copy of W without locks
(Hogwild). The lower bound stays valid, because V is recomputed from the multipliers.
"""

from typing import NamedTuple

import numpy as np

from hotdist.kernels.compiling import inlined, inner, kernel, vector_loop
from hotdist.kernels.hinge import Scratch, climb, list_gains, new_scratch, prefetch_ahead, true_side
from hotdist.kernels.layout import Constraints, Examples, Multipliers, Steps, Worst
from hotdist.kernels.panels import PackedWeights, row_places
from hotdist.kernels.vectors import prefetch
from hotdist.lazy_sparse import SparseRows

_SPARE_SLOTS = 3  # new competitors that an example can take on in a round; more cost memory
_ALL = 1 - 1e-12  # of an example's cost, less rounding
_UNFELT_SCORE = 1e-14  # what is left of changes that cancel


class Slots(NamedTuple):
    """A shard's multipliers during the ascent, with empty slots for new competitors."""

    starts: np.ndarray  # int64: each example's first slot
    multipliers: Multipliers
    margins: np.ndarray  # float32: how far an example's scores can move before its multipliers do


class _Candidates(NamedTuple):
    """The constraints among which an example moves mass. Entry 0 is its unspent cost."""

    pairs: np.ndarray  # the true side and the competitor; equal for entry 0, which has no columns
    gains: np.ndarray
    mass: np.ndarray  # a + δ
    before: np.ndarray  # a


@kernel
def make_slots(multipliers: Multipliers, examples: Examples, worst: Worst, margin: float) -> Slots:
    """Copy the multipliers into slots. With `margin` or more, an example gets no empty one."""
    held_by, competitors, values = multipliers
    n_examples = len(examples.costs)
    starts, margins = np.zeros(n_examples + 1, np.int64), np.zeros(n_examples, np.float32)
    k = 0
    for example in range(n_examples):
        first = k
        while k < len(held_by) and held_by[k] == example:
            k += 1
        held = k - first
        if held == 0:
            margins[example] = max(-worst.gains[example], 0.0)
        elif (
            held == 1
            and competitors[first] == worst.competitors[example]
            and values[first] >= _ALL * examples.costs[example]
        ):
            margins[example] = worst.leads[example]
        spare = held // 2 + _SPARE_SLOTS if margins[example] < margin else 0
        starts[example + 1] = starts[example] + held + spare
    size = starts[-1]
    slots = Multipliers(np.empty(size, np.int32), np.zeros(size, np.int32), np.zeros(size))
    k = 0
    for example in range(n_examples):
        for slot in range(starts[example], starts[example + 1]):
            slots.examples[slot] = example
            if k < len(held_by) and held_by[k] == example:
                slots.competitors[slot], slots.values[slot] = competitors[k], values[k]
                k += 1
    return Slots(starts, slots, margins)


@inner
def _spread(
    tree: Constraints, pair: np.ndarray, amount: float, metric: np.ndarray, out: np.ndarray
) -> None:
    """Add amount · M b to `out`."""
    truth, competitor = pair[0], pair[1]
    while truth != competitor:
        column, sign, truth, competitor = climb(tree, truth, competitor)
        out[column] += sign * amount * metric[column]


@inner
def _gather(tree: Constraints, pair: np.ndarray, vector: np.ndarray) -> float:
    """Return b · vector."""
    truth, competitor, total = pair[0], pair[1], 0.0
    while truth != competitor:
        column, sign, truth, competitor = climb(tree, truth, competitor)
        total += sign * vector[column]
    return total


@inner
def _clear(tree: Constraints, pair: np.ndarray, vector: np.ndarray) -> None:
    truth, competitor = pair[0], pair[1]
    while truth != competitor:
        column, _, truth, competitor = climb(tree, truth, competitor)
        vector[column] = 0.0


@vector_loop
def _squared_norm(rows: SparseRows, row: int, feature_steps: np.ndarray) -> float:
    total = np.float32(0)
    for k in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        total += rows.values[k] * rows.values[k] * feature_steps[rows.indices[k]]
    return np.float64(total)


@inlined
def _choose_candidates(
    slots: Slots, example: int, cost: float, scratch: Scratch, n_competitors: int, out: _Candidates
) -> int:
    """List the competitors that hold mass, and the worst of those that could take some.

    Return the length of the list, and set the example's margin. The `scratch` is used up.
    """
    pairs, gains, mass, before = out
    column_gains, competitors = scratch.gains, scratch.competitors
    first, stop = slots.starts[example], slots.starts[example + 1]
    count, spent, least = 1, 0.0, np.inf  # `least` is the least gain of any holder of mass
    for slot in range(first, stop):
        if slots.multipliers.values[slot] > 0:
            competitor = slots.multipliers.competitors[slot]
            pairs[count, 1], gains[count] = competitor, column_gains[competitor]
            mass[count] = before[count] = slots.multipliers.values[slot]
            column_gains[competitor] = -np.inf
            spent += mass[count]
            least = min(least, gains[count])
            count += 1
    gains[0] = mass[0] = 0.0
    holders = count - 1
    if spent < _ALL * cost:
        mass[0], least = cost - spent, min(least, 0.0)
        holders += 1
    runner_up = np.inf
    while count <= min(stop - first, n_competitors):
        best_gain = -np.inf
        for k in range(n_competitors):
            best_gain = max(best_gain, column_gains[competitors[k]])
        if best_gain <= max(least, 0.0):
            runner_up = best_gain if count == 1 else max(best_gain, 0.0)
            break
        k = 0
        while k < n_competitors - 1 and column_gains[competitors[k]] != best_gain:
            k += 1
        pairs[count, 1], gains[count] = competitors[k], best_gain
        mass[count] = before[count] = 0.0
        column_gains[competitors[k]] = -np.inf
        count += 1
    # Where one entry holds all the mass and no other could take any, its lead is the margin.
    alone = holders == 1 and count == (1 if spent == 0 else 2)
    slots.margins[example] = max(least - runner_up, 0.0) if alone else 0.0
    return count


@inner
def _solve_example(
    tree: Constraints, candidates: _Candidates, count: int, metric: np.ndarray, zeros: np.ndarray
) -> None:
    """Move mass from the least gain to the largest, until they are nearly level.

    `metric` is ‖x‖² M by column. `zeros` holds the direction of each move, and is cleared again.
    """
    pairs, gains, mass, _ = candidates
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
        _spread(tree, pairs[taker], 1.0, metric, zeros)
        _spread(tree, pairs[giver], -1.0, metric, zeros)
        curvature = _gather(tree, pairs[taker], zeros) - _gather(tree, pairs[giver], zeros)
        moved = mass[giver] if slope >= curvature * mass[giver] else slope / curvature
        mass[taker] += moved
        mass[giver] -= moved
        for p in range(1, count):
            gains[p] -= moved * _gather(tree, pairs[p], zeros)
        _clear(tree, pairs[taker], zeros)
        _clear(tree, pairs[giver], zeros)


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
    """Add `by` times the row to a column's weights, with each feature's own step."""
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
    examples: Examples,
    order: np.ndarray,
    slots: Slots,
    weights: PackedWeights,
    tree: Constraints,
    steps: Steps,
) -> None:
    """Visit the examples in `order`, and update their slots and the weights."""
    rows, starts, held = examples.rows, slots.starts, slots.multipliers
    scratch, size = new_scratch(examples, weights), len(tree.parents) + 1
    pairs, mass, before = np.zeros((size, 2), np.int64), np.zeros(size), np.zeros(size)
    candidates = _Candidates(pairs, np.zeros(size), mass, before)
    change, metric = np.zeros(size), np.zeros(size)  # by column
    norms = np.zeros(len(steps.by_feature))  # the row's ‖x‖² under each grade of steps
    for turn in range(len(order)):
        later, next_one = order[min(turn + 4, len(order) - 1)], order[min(turn + 1, len(order) - 1)]
        prefetch(starts, later)
        prefetch(examples.columns, later)
        prefetch(examples.costs, later)
        prefetch_ahead(examples, order, turn + 1, turn + 4)
        prefetch(held.values, starts[next_one])
        prefetch(held.competitors, starts[next_one])

        example = order[turn]
        cost = examples.costs[example]
        n_competitors = list_gains(examples, example, weights, tree, scratch)
        count = _choose_candidates(slots, example, cost, scratch, n_competitors, candidates)
        if slots.margins[example] > 0 or count == 1:
            continue

        # Find the metric on the columns that the candidates touch, and solve.
        row, truth = example // examples.per_row, np.int64(examples.columns[example])
        for grade in range(len(norms)):
            norms[grade] = -1.0
        for p in range(1, count):
            competitor = pairs[p, 1]
            winner = pairs[p, 0] = true_side(tree, truth, competitor)
            while winner != competitor:
                column, _, winner, competitor = climb(tree, winner, competitor)
                grade = steps.grades[column]
                if norms[grade] < 0:
                    norms[grade] = _squared_norm(rows, row, steps.by_feature[grade])
                metric[column] = steps.by_column[column] * norms[grade]
        _solve_example(tree, candidates, count, metric, change)

        # Store the multipliers, and move each column's weights once.
        for slot in range(starts[example], starts[example + 1]):
            p = 1 + slot - starts[example]
            held.values[slot] = mass[p] if p < count else 0.0
            if p < count:
                held.competitors[slot] = pairs[p, 1]
                _spread(tree, pairs[p], mass[p] - before[p], steps.by_column, change)
        for p in range(1, count):
            winner, competitor = pairs[p, 0], pairs[p, 1]
            while winner != competitor:
                column, _, winner, competitor = climb(tree, winner, competitor)
                if abs(change[column]) * norms[steps.grades[column]] > _UNFELT_SCORE:
                    _move_weights(rows, row, weights, scratch.places, column, change[column], steps)
                change[column] = 0.0
