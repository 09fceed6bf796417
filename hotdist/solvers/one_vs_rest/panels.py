"""Solve the panels of one scope, one after another, on rows that are in this process."""

from functools import partial

import numpy as np

from hotdist.kernels.squared_hinge import (
    Steps,
    Terms,
    add_multipliers,
    add_scores,
    ascend,
    measure_loss,
)
from hotdist.kernels.vectors import LANES
from hotdist.solvers.one_vs_rest.certificate import SOLVING_SHARE, Certificate, Goal, zero_panel
from hotdist.solvers.one_vs_rest.loss import Labels, make_steps, sizes_of

# How firmly frequent features are held to their centre. It saves four passes in ten; ten times
# as much gives most of that back, because the weights then lag behind V.
_PROXIMAL = 0.01
_SLOWEST_PLAIN_STEP = 0.9  # a feature that would be slowed by less is not worth a centre
_SWEEPS_PER_CHECK = 30  # before the first exact bounds, if the estimate says that they will not do


class PanelSolver:
    """Solves panels that have the same rows. The rule's `max_rounds` counts sweeps over them."""

    def __init__(self, terms: Terms, width: int, labels: Labels, goal: Goal, seed: int) -> None:
        self.terms, self.labels, self.goal, self.seed = terms, labels, goal, seed
        self.sizes = sizes_of(terms, width)
        self.first_steps = self._steps(_PROXIMAL)
        self.weights, self.sums = zero_panel(width), zero_panel(width, np.float64)
        self.multipliers = zero_panel(len(terms.costs))
        self.order = np.empty(len(terms.costs), np.int32)
        self.credit = 0.0

    def solve(self, spans: np.ndarray) -> Certificate:
        """Solve the panel of the classifiers with these spans, which are at most sixteen."""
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
