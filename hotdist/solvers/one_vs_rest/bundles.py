"""A bundle of sixteen classifiers: its bounds, its loss, and its solver for rows at hand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hotdist.kernels.layout import aligned_zeros
from hotdist.kernels.squared_hinge import (
    Steps,
    Terms,
    add_multipliers,
    add_scores,
    add_squares,
    ascend,
    fill_row_steps,
    half_square,
    mark_signs,
    measure_loss,
    pack,
    prune,
    unpack,
)
from hotdist.kernels.vectors import LANES
from hotdist.lazy_sparse import SparseRows, narrow_type
from hotdist.solvers.loss import HeldOut, LoadedShard
from hotdist.solvers.rounds import Bounds, StoppingRule
from hotdist.taxonomy import Taxonomy

SOLVING_SHARE = 0.5  # of the gap allowed; the rest is for pruning. Less costs passes, more size
# The share of what is left that pruning aims to use. More is often too much, and then the loss
# has to be measured again.
_PRUNING_SHARE = 0.9
_PRUNING_TRIES = 3
# The most that pruning may add to a classifier's J, as a share of its `separation`.
_SEPARATION_SHARE = 0.005

Measure = Callable[[np.ndarray], float]  # the loss at a bundle's weights


class Labels(NamedTuple):
    """The first arguments of `mark_signs`."""

    starts: np.ndarray  # int64
    labels: np.ndarray  # int32
    spans: np.ndarray  # int32

    def signs(self, spans: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the rows' signs for up to sixteen classifiers, and J(0)."""
        lanes, signs = np.zeros((2, LANES), np.float32), np.empty(len(costs), np.uint32)
        lanes[:, : len(spans)] = spans.T
        return signs, mark_signs(*self, lanes, costs, signs)


# How firmly frequent features are held to their centre. It saves four passes in ten; ten times
# as much gives most of that back, because the weights then lag behind V.
_PROXIMAL = 0.01
_SLOWEST_PLAIN_STEP = 0.9  # a feature that would be slowed by less is not worth a centre
_SWEEPS_PER_CHECK = 30  # before the first exact bounds, if the estimate says that they will not do


class SparseBundle(NamedTuple):
    """An array of sixteen columns, without its zeros."""

    rows: np.ndarray  # int32: those with an entry
    masks: np.ndarray  # uint16: bit l is set where lane l has one
    values: np.ndarray  # float32

    @classmethod
    def of(cls, dense: np.ndarray) -> Self:
        masks, values = np.empty(len(dense), np.uint16), np.empty(dense.size, np.float32)
        count = pack(dense, masks, values)
        rows = np.flatnonzero(masks).astype(np.int32)
        return cls(rows, masks[rows], values[:count].copy())

    def to_dense(self, height: int) -> np.ndarray:
        dense = zero_bundle(height)
        places, lanes = np.nonzero(self.masks[:, None] >> np.arange(LANES, dtype=np.uint16) & 1)
        dense[self.rows[places], lanes] = self.values
        return dense


def join_bundles(bundles: list[SparseBundle], height: int) -> tuple[np.ndarray, SparseRows]:
    """Return the rows that have an entry in any bundle, and those rows × all the bundles' lanes."""
    sizes = np.zeros(height, np.int64)
    for bundle in bundles:
        sizes[bundle.rows] += np.bitwise_count(bundle.masks)
    filled, free = np.flatnonzero(sizes), sizes.cumsum() - sizes
    lanes: np.ndarray = np.empty(sizes.sum(), narrow_type(LANES * len(bundles)))
    joined = SparseRows.from_sizes(sizes[filled], lanes, np.empty(len(lanes), np.float32))
    for place, bundle in enumerate(bundles):
        unpack(*bundle, LANES * place, free, joined)
    return filled, joined


EMPTY = SparseBundle(np.zeros(0, np.int32), np.zeros(0, np.uint16), np.zeros(0, np.float32))


def zero_bundle(height: int, dtype: type = np.float32) -> np.ndarray:
    """Return height × 16 zeros, of which each row starts a cache line."""
    return aligned_zeros(height * LANES, dtype).reshape(-1, LANES)


def separation(scores: np.ndarray) -> np.ndarray:
    """From the totals of `add_scores`, return each lane's Σ c (y − mean y) w·x.

    That is about what its weights earn by telling its own rows from the others. At a small C this
    is a tiny part of what they earn in all: the rest comes from giving every row a low score.
    """
    costs, ys, sums, products = scores
    return np.maximum(products - sums * ys / np.maximum(costs, 1e-300), 0)


class Sizes(NamedTuple):
    """Sums over the rows of a scope."""

    squares: np.ndarray  # Σ cost · x² for each feature
    cost: float
    rows: int


@dataclass(frozen=True)
class Goal:
    rule: StoppingRule  # for all bundles together
    whole_at_zero: float  # at least their J(0)
    prune: float | None  # 0 keeps every weight; a size drops those below it, whatever that costs


class Certificate:
    """A bundle's best bounds so far, and the weights that have the upper one.

    Bundles that each meet their rule also meet the goal's together. That still holds if one takes
    as `credit` the gap that another was allowed and did not use.
    """

    def __init__(self, goal: Goal, at_zero: float, sizes: Sizes, credit: float = 0.0) -> None:
        self.rule = goal.rule
        if (whole_gap := goal.rule.absolute_gap) is not None:
            self.rule = replace(goal.rule, absolute_gap=whole_gap * at_zero / goal.whole_at_zero)
        self.prune = goal.prune
        self.sizes = sizes
        self.credit = credit
        self.bounds = Bounds(at_zero, at_zero, 0.0)
        self.best = EMPTY
        self.totals = np.zeros((2, LANES))  # the last of `add_multipliers`
        self.sweeps = 0.0

    @property
    def is_met(self) -> bool:
        return self.bounds.gap == 0 or self.unused_gap >= 0

    @property
    def allowed_gap(self) -> float:
        own = self.rule.sufficient_upper(self.bounds) - self.bounds.lower
        return own + min(own, self.credit)

    @property
    def unused_gap(self) -> float:
        return self.allowed_gap - (self.bounds.upper - self.bounds.lower)

    def offer_multipliers(self, sums: np.ndarray, totals: np.ndarray) -> None:
        """Take the lower bound from the results of `add_multipliers`."""
        self.bounds.offer_lower(float(totals[0].sum()) - half_square(sums))
        self.totals = totals

    def offer_weights(
        self, weights: np.ndarray, gap: float, scores: np.ndarray, measure: Measure
    ) -> None:
        """Prune weights that are about `gap` above the lower bound, within the rule.

        `scores` has their totals from `add_scores`.
        """
        squares, cost, n_rows = self.sizes
        room = 0.0 if self.prune == 0 else _PRUNING_SHARE * max(self.allowed_gap - gap, 0.0)
        # The kernel prices each weight alone, but those of one row add up in its loss.
        overlap = 1.4 + 0.25 * min(squares.sum() / max(n_rows, 1), 40)
        objectives = np.maximum(self.totals[0], 0)
        rooms = room * objectives / max(objectives.sum(), 1e-300)
        budgets = np.minimum(rooms, _SEPARATION_SHARE * separation(scores)) / overlap
        pruned = zero_bundle(len(weights))
        for tries_left in reversed(range(_PRUNING_TRIES)):
            if not tries_left:
                budgets.fill(0)
            value = prune(weights, squares, self.totals[1] / cost, budgets, pruned)
            value += measure(pruned)
            if self.bounds.offer_upper(value):
                self.best = SparseBundle.of(pruned)
            if self.is_met or not budgets.any():
                break
            budgets *= max(0.1, 0.8 * room / max(room, value - self.bounds.lower - gap))

    def finish(self, measure: Measure) -> Self:
        """Drop the weights below the user's own threshold, and measure the upper bound again."""
        if self.prune:
            weights = self.best.to_dense(len(self.sizes.squares))
            weights[np.abs(weights) < self.prune] = 0
            self.best = SparseBundle.of(weights)
            self.bounds.upper = half_square(weights) + measure(weights)
        return self


@dataclass(frozen=True, eq=False)
class SquaredHinge:
    """The loss of every classifier, for any rows."""

    width: int
    n_dense: int
    label_spans: np.ndarray  # for each taxonomy node, as `mark_signs` takes them
    label_costs: np.ndarray  # C times the class weight; the root's is for a row with no label
    held_out: HeldOut | None
    # Given where classes differ in cost: a row then costs the mean over its deepest labels.
    taxonomy: Taxonomy | None = None

    def terms(self, shard: LoadedShard) -> Terms:
        costs = self.label_costs[np.maximum(shard.labels, 0)]
        if self.taxonomy and shard.label_sets is not None:
            deepest = self.taxonomy.deepest(shard.label_sets)
            counts = np.diff(deepest.indptr)
            np.divide(deepest @ self.label_costs, counts, costs, where=counts > 0)
        costs *= shard.weights
        if self.held_out:
            costs[self.held_out.mask(shard.keys)] = 0
        return Terms(shard.rows, self.n_dense, costs)

    def labels(self, shard: LoadedShard) -> Labels:
        sets = shard.label_sets
        starts = np.arange(len(shard.labels) + 1) if sets is None else sets.indptr
        nodes = shard.labels if sets is None else sets.indices
        return Labels(starts.astype(np.int64), nodes.astype(np.int32), self.label_spans)


def sizes_of(terms: Terms, width: int) -> Sizes:
    squares = np.zeros(width)
    add_squares(terms, squares)
    return Sizes(squares, max(float(terms.costs.sum()), 1e-300), int(np.sum(terms.costs > 0)))


def make_steps(terms: Terms, by_feature: np.ndarray, slowed: np.ndarray) -> Steps:
    steps = Steps(
        by_feature.astype(np.float32), np.empty((len(terms.costs), 2), np.float32), slowed
    )
    fill_row_steps(terms, steps)
    return steps


def bundles_of(spans: np.ndarray) -> list[np.ndarray]:
    """Cut the classifiers' spans into bundles of sixteen."""
    return [spans[first : first + LANES] for first in range(0, len(spans), LANES)]


class BundleSolver:
    """Solves bundles that have the same rows. The rule's `max_rounds` counts sweeps over them."""

    def __init__(self, terms: Terms, width: int, labels: Labels, goal: Goal, seed: int) -> None:
        self.terms, self.labels, self.goal, self.seed = terms, labels, goal, seed
        self.sizes = sizes_of(terms, width)
        self.first_steps = self._steps(_PROXIMAL)
        self.weights, self.sums = zero_bundle(width), zero_bundle(width, np.float64)
        self.multipliers = zero_bundle(len(terms.costs))
        self.order = np.empty(len(terms.costs), np.int32)
        self.credit = 0.0

    def solve(self, spans: np.ndarray) -> Certificate:
        """Solve the bundle of the classifiers with these spans, which are at most sixteen."""
        terms, weights, sums, multipliers = self.terms, self.weights, self.sums, self.multipliers
        signs, at_zero = self.labels.signs(spans, terms.costs)
        found = Certificate(self.goal, at_zero, self.sizes, self.credit)
        measure = partial(measure_loss, terms, signs)
        rule = found.rule
        steps, proximal = self.first_steps, _PROXIMAL
        share = SOLVING_SHARE  # of the allowed gap, at which the sweeps stop for a check
        weights.fill(0)
        multipliers.fill(0)
        sweeps = 0.0
        while not found.is_met and sweeps < rule.max_rounds:
            centres = weights[steps.slowed]
            if sweeps:  # this also clears what float32 has lost on the way
                weights += steps.by_feature[:, None] * (sums - weights)
            if rule.absolute_gap is None:
                aim = (share * rule.tol, at_zero, 0.0)
            else:
                aim = (0.0, 0.0, share * rule.absolute_gap)
            most = float(min(rule.max_rounds - sweeps, max(_SWEEPS_PER_CHECK, sweeps)))
            state = weights, centres, multipliers, self.order
            gap, lag, done = ascend(terms, steps, signs, *state, aim, most, self.seed + int(sweeps))
            sweeps += done

            totals, scores = np.zeros((2, LANES)), np.zeros((4, LANES))
            sums.fill(0)
            add_multipliers(terms, signs, multipliers, sums, totals)
            found.offer_multipliers(sums, totals)
            add_scores(terms, signs, weights, scores)
            found.offer_weights(weights, gap, scores, measure)
            if done < most:
                share /= 2  # should the rule not be met, the estimate was too kind
            if not found.is_met and lag > gap / 2:
                proximal /= 16
                steps = self._steps(proximal)
        found.sweeps = sweeps
        self.credit = max(0.0, found.unused_gap)
        return found.finish(measure)

    def _steps(self, proximal: float) -> Steps:
        by_feature = (1 + proximal * self.sizes.squares) ** -0.5
        by_feature[by_feature > _SLOWEST_PLAIN_STEP] = 1
        return make_steps(self.terms, by_feature, np.flatnonzero(by_feature < 1))
