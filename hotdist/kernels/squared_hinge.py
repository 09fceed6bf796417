"""Dual coordinate ascent for sixteen squared-hinge SVMs on the same rows. Each one minimises

    J(w) = ½‖w‖² + Σ c_i max(0, 1 − y_i w·x_i)²

in a *lane* of its own, so that one visit to a row serves them all. Their weights are (features ×
16) and their multipliers (rows × 16). A row's `signs` has bit l set where its y is +1 in lane l,
and bit 16 + l where it is −1. With neither, it takes no part in that lane.
"""

from typing import Any, NamedTuple

import numpy as np

from hotdist.kernels.compiling import inner, kernel
from hotdist.kernels.vectors import (
    LANES,
    doubles,
    from_bits,
    load,
    nonzero_bits,
    prefetch,
    singles,
    store,
    total,
    where_positive,
)
from hotdist.lazy_sparse import SparseRows

# Rows with no loss and no multiplier leave the working set. All rows are visited again each time
# the gap has fallen by this factor: a smaller one wastes visits, a larger one misses rows.
_FALL_BETWEEN_SWEEPS = 8.0
_LEAST_SWEEP = 0.02  # what a pass counts for at the least, so that passes over a few rows end
_OVERSHOOT = 1.15  # of each step: it saves about a pass in ten, and more makes the weights noisy
# Past this many rows, runs of neighbours are shuffled, which memory serves faster. Longer runs
# need more passes, above all where rows are sorted by label.
_ROWS_IN_CACHE, _RUN = 4_000, 8
_FEATURES_IN_CACHE = 100_000
_AHEAD = 4  # rows between a prefetch and its use: enough to hide a read from memory
_MOST_DAMPING = 1e30  # keeps a row of nearly no cost finite in float32

# A lane's pruning threshold starts at this share of its budget, and grows by each factor that fits.
_LEAST_SHARE, _FACTORS = 2.0**-24, (2.0**12, 2.0**6, 2.0**3, 2.0**1.5, 2.0**0.75, 2.0**0.375)


class Terms(NamedTuple):
    """The rows of a loss."""

    rows: SparseRows
    n_dense: int  # each row starts with the features 0 to n_dense − 1
    costs: np.ndarray  # float64: C times the weights; 0 where a row takes no part


class Steps(NamedTuple):
    """A change δ of a row's multiplier moves the weights by δ y x · `by_feature`."""

    by_feature: np.ndarray  # float32
    by_row: np.ndarray  # float32 (rows × 2): d = 1 / (2 cost), and the step for a unit of slope
    slowed: np.ndarray  # int64: the features whose weights are held near a centre


@kernel
def add_squares(terms: Terms, squares: np.ndarray) -> None:
    """Add Σ cost · x² for each feature."""
    starts, indices, values = terms.rows
    for row in range(len(terms.costs)):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            squares[indices[k]] += terms.costs[row] * np.float64(values[k]) ** 2


@kernel
def fill_row_steps(terms: Terms, steps: Steps) -> None:
    """Set `steps.by_row` from `steps.by_feature`."""
    starts, indices, values = terms.rows
    for row in range(len(terms.costs)):
        curvature = damping = min(0.5 / terms.costs[row], _MOST_DAMPING)
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            curvature += steps.by_feature[indices[k]] * np.float64(values[k]) ** 2
        steps.by_row[row, 0], steps.by_row[row, 1] = damping, _OVERSHOOT / curvature


@kernel
def mark_signs(
    starts: np.ndarray,
    labels: np.ndarray,
    spans: np.ndarray,
    lanes: np.ndarray,
    costs: np.ndarray,
    out: np.ndarray,
) -> float:
    """Set the `signs` of rows whose labels are `labels[starts[i]:starts[i + 1]]`. Return J(0).

    A label's `spans` are where it begins in tree order, where it ends, and where the nodes end
    that it leaves open. A lane's are where it begins and ends.
    """
    firsts, stops = load(lanes, 0), load(lanes, 1)
    in_use, at_zero = nonzero_bits(stops), doubles(0)
    for row in range(len(out)):
        positive, unknown = 0, 0
        for k in range(starts[row], starts[row + 1]):
            first, stop, open_to = spans[labels[k], 0], spans[labels[k], 1], spans[labels[k], 2]
            inside = where_positive(first + 1 - firsts, where_positive(stops + 1 - stop, 1))
            overlapping = where_positive(open_to - firsts, where_positive(stops - first, 1))
            positive |= nonzero_bits(inside)
            unknown |= nonzero_bits(overlapping)
        out[row] = (positive & in_use) | (in_use & ~positive & ~unknown) << LANES
        at_zero += doubles(from_bits(in_use & (positive | ~unknown))) * costs[row]
    return total(at_zero)


@inner
def _y(signs: int) -> Any:
    return from_bits(signs) - from_bits(signs >> LANES)


@inner
def _score(terms: Terms, row: int, weights: np.ndarray, zero: Any) -> Any:
    """Return w·x in the precision of `zero`. Several sums hide the latency of each addition."""
    starts, j, x = terms.rows
    start, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    a = b = c = d = zero
    k = start
    while k + four <= start + np.uint64(terms.n_dense):
        a += (zero + load(weights, k - start)) * x[k]
        b += (zero + load(weights, k - start + one)) * x[k + one]
        c += (zero + load(weights, k - start + two)) * x[k + two]
        d += (zero + load(weights, k - start + three)) * x[k + three]
        k += four
    a, b = a + c, b + d
    while k + two <= stop:
        a += (zero + load(weights, j[k])) * x[k]
        b += (zero + load(weights, j[k + one])) * x[k + one]
        k += two
    if k < stop:
        a += (zero + load(weights, j[k])) * x[k]
    return a + b


@inner
def _fetch_weights(terms: Terms, row: int, weights: np.ndarray) -> None:
    """Ask for the weights of a row that comes soon, if there are too many for the cache."""
    starts, j, _ = terms.rows
    if len(weights) > _FEATURES_IN_CACHE:
        for k in range(np.uint64(starts[row] + terms.n_dense), np.uint64(starts[row + 1])):
            prefetch(weights, LANES * np.int64(j[k]))


@inner
def _add_row(terms: Terms, row: int, factors: Any, scales: Any, sums: np.ndarray) -> None:
    """Add factors · x to `sums`, and weigh each feature by `scales` unless that is None."""
    starts, j, x = terms.rows
    start, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
    sparse = start + np.uint64(terms.n_dense)
    for k in range(start, sparse):
        value = x[k] if scales is None else x[k] * scales[k - start]
        store(sums, k - start, load(sums, k - start) + factors * value)
    for k in range(sparse, stop):
        value = x[k] if scales is None else x[k] * scales[j[k]]
        store(sums, j[k], load(sums, j[k]) + factors * value)


@inner
def _shuffle(order: np.ndarray, size: int, state: np.uint64) -> np.uint64:
    """Shuffle `order[:size]` with a linear congruential generator, and return its new state."""
    run = np.uint64(_RUN if size > _ROWS_IN_CACHE else 1)
    for last in range(size // np.int64(run) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(last + 1) >> np.uint64(32)
        for k in range(run):
            a, b = np.uint64(last) * run + k, other * run + k
            order[a], order[b] = order[b], order[a]
    return state


@inner
def _pass(
    terms: Terms,
    steps: Steps,
    signs: np.ndarray,
    weights: np.ndarray,
    multipliers: np.ndarray,
    order: np.ndarray,
    size: int,
) -> tuple[int, float, float]:
    """Visit `order[:size]`, and keep the rows that matter. Count them; sum their gaps and a."""
    starts, indices, values = terms.rows
    gaps = mass = doubles(0)
    kept = 0
    for place in range(size):
        if place + 2 * _AHEAD < size:
            prefetch(starts, np.int64(order[place + 2 * _AHEAD]))
            soon = np.int64(order[place + _AHEAD])
            prefetch(signs, soon)
            prefetch(steps.by_row, 2 * soon)
            prefetch(multipliers, LANES * soon)
            first = starts[soon]
            for k in range(first, min(starts[soon + 1] + 31, first + 256), 32):
                prefetch(indices, k)
                prefetch(values, k)
                prefetch(values, k + 16)
            _fetch_weights(terms, np.int64(order[place + 1]), weights)
        row = order[place]
        y, old = _y(signs[row]), load(multipliers, row)
        shortfall = y * (y - _score(terms, row, weights, singles(-0.0)))
        hinge = where_positive(shortfall, shortfall)
        if nonzero_bits(old + hinge):
            damping = steps.by_row[row, 0]
            new = old + (shortfall - old * damping) * steps.by_row[row, 1]
            new = where_positive(new, new)
            store(multipliers, row, new)
            _add_row(terms, row, (new - old) * y, steps.by_feature, weights)
            # The row's part of the gap is c · hinge² − a · shortfall + a² / 4c.
            miss = hinge - old * damping
            gaps += miss * (miss * (0.5 / damping)) + old * (hinge - shortfall)
            mass += new
            order[kept] = row
            kept += 1
    return kept, total(gaps), total(mass)


@kernel
def ascend(
    terms: Terms,
    steps: Steps,
    signs: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    multipliers: np.ndarray,
    order: np.ndarray,
    goal: tuple[float, float, float],
    most_sweeps: float,
    seed: int,
) -> tuple[float, float, float]:
    """Make shuffled passes of coordinate ascent. `order` is room for the working set.

    With `goal` = (share, J(0), amount), stop at a gap of `amount` plus that share of the smaller
    of J and J(0) − J. Return an estimate of the gap, the part of it that is the weights' lag
    behind Σ a y x, and the number of sweeps over all rows that the work amounts to.
    """
    share, at_zero, amount = goal
    state, size = np.uint64(seed), np.int64(0)
    seen = sweep_below = np.inf  # the gap in the last pass; and that at which to visit all rows
    passes, sweeps = 0, 0.0
    while True:
        sweeping = passes < 2 or seen < sweep_below
        if sweeping:
            size = np.int64(0)
            for row in range(len(signs)):
                order[size] = row
                size += terms.costs[row] > 0
        passes += 1
        sweeps += 1 if sweeping else max(size / len(signs), _LEAST_SWEEP)
        state, before = _shuffle(order, size, state), seen
        size, seen, mass = _pass(terms, steps, signs, weights, multipliers, order, size)

        lags = doubles(0)
        for place in range(len(steps.slowed)):
            feature = steps.slowed[place]
            moved = load(weights, feature) - load(centres, place)
            behind = doubles(moved) * (1 / steps.by_feature[feature] - 1)
            lags += behind * behind
        lag = total(lags) / 2
        # A pass sees the gap as it was halfway through, on average.
        gap = lag + seen * (min(1, np.sqrt(seen / before)) if 0 < before < np.inf else 1)
        enough = amount + share * min(mass / 2, at_zero - mass / 2)  # J is Σ a / 2 at the optimum
        if sweeps >= most_sweeps or not (gap > enough or (not sweeping and sweep_below > 0)):
            return gap, lag, sweeps
        if sweeping:
            sweep_below = 0 if gap < 4 * enough else max(seen / _FALL_BETWEEN_SWEEPS, 2 * enough)
        elif gap <= enough:
            sweep_below = np.inf
        for place in range(len(steps.slowed)):
            feature = steps.slowed[place]
            w = load(weights, feature)
            ahead = w + (w - load(centres, place)) * (1 - steps.by_feature[feature])
            store(weights, feature, ahead)
            store(centres, place, w)


@kernel
def add_multipliers(
    terms: Terms, signs: np.ndarray, multipliers: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> None:
    """Add Σ a y x to `sums`. Add to `totals` Σ (a − a² / 4c), and the cost of rows with a > 0."""
    linear, active = load(totals, 0), load(totals, 1)
    for row in range(len(signs)):
        if nonzero_bits(load(multipliers, row)):
            a, cost = doubles(load(multipliers, row)), terms.costs[row]
            linear += a - a * a * (0.25 / cost)
            active += where_positive(a, cost)
            _add_row(terms, row, a * _y(signs[row]), None, sums)
    store(totals, 0, linear)
    store(totals, 1, active)


@kernel
def measure_loss(terms: Terms, signs: np.ndarray, weights: np.ndarray) -> float:
    """Return the loss in all lanes. Scores are float64, so that it is true however large C is."""
    loss = doubles(0)
    for row in range(len(signs)):
        _fetch_weights(terms, min(row + 2, len(signs) - 1), weights)
        if terms.costs[row] > 0:
            y = doubles(_y(signs[row]))
            shortfall = y * (y - _score(terms, row, weights, doubles(-0.0)))
            loss += where_positive(shortfall, shortfall * shortfall * terms.costs[row])
    return total(loss)


@kernel
def add_scores(terms: Terms, signs: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    """Add to `totals` Σ c, Σ c y, Σ c w·x and Σ c y w·x, over the rows that take part in a lane."""
    costs, ys, scores, products = load(totals, 0), load(totals, 1), load(totals, 2), load(totals, 3)
    for row in range(len(signs)):
        _fetch_weights(terms, min(row + 2, len(signs) - 1), weights)
        if terms.costs[row] > 0:
            y = doubles(_y(signs[row]))
            signed = y * terms.costs[row]
            product = signed * _score(terms, row, weights, singles(-0.0))
            costs += signed * y
            ys += signed
            scores += product * y
            products += product
    store(totals, 0, costs)
    store(totals, 1, ys)
    store(totals, 2, scores)
    store(totals, 3, products)


@kernel
def half_square(sums: np.ndarray) -> float:
    """Return ½‖sums‖², over all lanes and in float64."""
    squares = doubles(0)
    for feature in range(len(sums)):
        squares += doubles(load(sums, feature)) * load(sums, feature)
    return total(squares) / 2


@kernel
def prune(
    weights: np.ndarray,
    squares: np.ndarray,
    active: np.ndarray,
    budgets: np.ndarray,
    out: np.ndarray,
) -> float:
    """Copy the weights, less those that matter least. Return ½‖out‖².

    Near the optimum, J rises by about w² (½ + active · squares) without a weight w, where `active`
    is the share of the rows' cost that has a loss. Each lane drops weights up to its budget.
    """
    shares, budget = singles(load(active, 0)), singles(load(budgets, 0))
    threshold = budget * _LEAST_SHARE
    for factor in _FACTORS:
        trial, spent = threshold * factor, singles(0)
        for feature in range(len(weights)):
            w = load(weights, feature)
            rise = w * w * (shares * squares[feature] + 0.5)
            spent += where_positive(trial - rise, rise)
        threshold += where_positive(budget - spent, trial - threshold)
    norms = doubles(0)
    for feature in range(len(weights)):
        w = load(weights, feature)
        w = w - where_positive(threshold - w * w * (shares * squares[feature] + 0.5), w)
        store(out, feature, w)
        norms += doubles(w) * w
    return total(norms) / 2


@kernel
def pack(weights: np.ndarray, masks: np.ndarray, values: np.ndarray) -> int:
    """Set a bit in a feature's mask for each weight that is not 0, list those, and count them."""
    count = 0
    for feature in range(len(weights)):
        masks[feature] = nonzero_bits(load(weights, feature))
        if masks[feature]:
            for lane in range(LANES):
                values[count] = weights[feature, lane]
                count += weights[feature, lane] != 0
    return count


@kernel
def unpack(
    rows: np.ndarray,
    masks: np.ndarray,
    values: np.ndarray,
    first_lane: int,
    free: np.ndarray,
    out: SparseRows,
) -> None:
    """Add what `pack` gave to the rows of `out`. `free` has the place of each row's next entry."""
    count = 0
    for entry in range(len(rows)):
        place = free[rows[entry]]
        for lane in range(LANES):
            if masks[entry] >> lane & 1:
                out.indices[place], out.values[place] = first_lane + lane, values[count]
                place += 1
                count += 1
        free[rows[entry]] = place
