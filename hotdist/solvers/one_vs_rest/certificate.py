"""What is kept of a panel: its bounds, and the pruned weights whose objective is the upper one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hotdist.kernels.layout import aligned_zeros
from hotdist.kernels.squared_hinge import half_square, pack, prune
from hotdist.kernels.vectors import LANES
from hotdist.solvers.rounds import Bounds, StoppingRule

SOLVING_SHARE = 0.5  # of the gap allowed; the rest is for pruning. Less costs passes, more size
# The share of what is left that pruning aims to use. More is often too much, and then the loss
# has to be measured again.
_PRUNING_SHARE = 0.9
_PRUNING_TRIES = 3
# The most that pruning may add to a classifier's J, as a share of its `separation`.
_SEPARATION_SHARE = 0.005

Measure = Callable[[np.ndarray], float]  # the loss at a panel's weights


class SparsePanel(NamedTuple):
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
        dense = zero_panel(height)
        places, lanes = np.nonzero(self.masks[:, None] >> np.arange(LANES, dtype=np.uint16) & 1)
        dense[self.rows[places], lanes] = self.values
        return dense


EMPTY = SparsePanel(np.zeros(0, np.int32), np.zeros(0, np.uint16), np.zeros(0, np.float32))


def zero_panel(height: int, dtype: type = np.float32) -> np.ndarray:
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
    rule: StoppingRule  # for all panels together
    whole_start: float  # at least their J(0)
    prune: float | None  # 0 keeps every weight; a size drops those below it, whatever that costs


class Certificate:
    """A panel's best bounds so far, and the weights that have the upper one.

    Panels that each meet their rule also meet the goal's together. That still holds if one takes
    as `credit` the gap that another was allowed and did not use.
    """

    def __init__(self, goal: Goal, at_zero: float, sizes: Sizes, credit: float = 0.0) -> None:
        self.rule = goal.rule
        if (whole_gap := goal.rule.absolute_gap) is not None:
            self.rule = replace(goal.rule, absolute_gap=whole_gap * at_zero / goal.whole_start)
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
        pruned = zero_panel(len(weights))
        for tries_left in reversed(range(_PRUNING_TRIES)):
            if not tries_left:
                budgets.fill(0)
            value = prune(weights, squares, self.totals[1] / cost, budgets, pruned)
            value += measure(pruned)
            if self.bounds.offer_upper(value):
                self.best = SparsePanel.of(pruned)
            if self.is_met or not budgets.any():
                break
            budgets *= max(0.1, 0.8 * room / max(room, value - self.bounds.lower - gap))

    def finish(self, measure: Measure) -> Self:
        """Drop the weights below the user's own threshold, and measure the upper bound again."""
        if self.prune:
            weights = self.best.to_dense(len(self.sizes.squares))
            weights[np.abs(weights) < self.prune] = 0
            self.best = SparsePanel.of(weights)
            self.bounds.upper = half_square(weights) + measure(weights)
        return self
