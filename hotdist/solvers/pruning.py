"""From a solver's best weights to those that are saved, and to their exact objective.

What is saved is the residuals z = L W in float32, without their small entries, and the factor L.
Rounding and pruning both change J, so it is measured again, in float64 throughout.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Block, Blocks
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import MEASURE, RESIDUALS_TO_WEIGHTS, WEIGHTS_TO_RESIDUALS, TreeMatrix
from hotdist.solvers.jobs import Job, ShardBatch
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.rounds import Bounds, StoppingRule

_SAMPLED_ROWS = 25_000  # enough to choose a threshold, which all the rows then have to confirm
_SAMPLE_CAUTION = 0.8  # of the room in the gap, so that they seldom refuse it
_FIRST_GUESS = 0.05  # the pruned weights' penalty, as a share of that room
_HALF_RANGE = 0.01, 1e4  # of the largest weight, so that those which matter keep their digits
_ROOM_FOR_HALF = 0.1
_MOST_TRIES = 12  # thresholds, each twice or half the one before
# At a small C or a loose --tol, the room in the gap can buy weights that decide answers. So no more
# than this share of the training rows may be lost to pruning.
_MOST_NEW_ERRORS = 0.001
_MAGNIFIED = 1e100  # times the weights: a margin is then violated only by a wrong answer or a tie
_ROUNDING = 1e-6  # of J: a larger change comes from a large C on rows that sit on their margin
_LENGTHENINGS = (1e-6, 1e-5, 1e-4)  # longer weights take such rows off it


@dataclass(frozen=True)
class SavedWeights:
    """score[v] = residuals[v]·x + Σ mixing[v, u] · score[u], over the ancestors u of v."""

    residuals: sp.csr_array  # columns × features
    mixing: sp.csr_array | None
    bounds: Bounds


@dataclass(frozen=True)
class _MeasureLoss(Job):
    weights: PackedWeights
    share: float  # of the rows, from which the whole is estimated

    def __call__(self, block: Block, _: object) -> float:
        return reduce(add, self.each_batch(block, self.measure, self.share), 0.0) / self.share

    def measure(self, batch: ShardBatch) -> float:
        return batch.scan(self.weights)[0]


class _MeasureErrors(_MeasureLoss):
    """Sum the cost of the examples that violate a margin."""

    def measure(self, batch: ShardBatch) -> float:
        shards = zip(batch.examples, batch.scan(self.weights)[1], strict=True)
        return sum(float(examples.costs @ (worst.competitors >= 0)) for examples, worst in shards)


@dataclass(frozen=True)
class _Pruner:
    """Measures weights without their residuals below a threshold, on a `share` of the rows."""

    problem: Problem
    blocks: Blocks
    factors: TreeMatrix
    residuals: np.ndarray

    def objective(self, threshold: float, share: float = 1.0) -> float:
        weights, penalty = self._pruned(threshold)
        job = _MeasureLoss(self.problem.loss, self.problem.threads, weights, share)
        return penalty + self.blocks.run(job, {})

    def error_rate(self, threshold: float, share: float) -> float:
        loss, weights = self.problem.loss, self._pruned(threshold)[0]
        weights.data[:] *= _MAGNIFIED
        wrong = self.blocks.run(_MeasureErrors(loss, self.problem.threads, weights, share), {})
        return float(wrong / self.problem.statistics.column_costs(loss).sum())

    def in_half_precision(self, bounds: Bounds, rule: StoppingRule) -> "_Pruner":
        """Round to what float16 holds, which halves a file, if that takes little of the gap."""
        room = rule.sufficient_upper(bounds) - bounds.upper
        least, most = _HALF_RANGE
        if not (room > 0 and least < max(self.residuals.max(), -self.residuals.min()) < most):
            return self
        rounded = replace(self, residuals=self.residuals.astype(np.float16).astype(np.float32))
        sample = min(1.0, _SAMPLED_ROWS / self.problem.statistics.rows)
        exact = bounds.upper if sample == 1 else self.objective(0, sample)
        return rounded if rounded.objective(0, sample) - exact < _ROOM_FOR_HALF * room else self

    def choose_threshold(self, bounds: Bounds, rule: StoppingRule) -> tuple[float, float | None]:
        """Return the largest threshold that the rule and the answers allow, and J there."""
        room = rule.sufficient_upper(bounds) - bounds.upper
        if not room > _ROUNDING * bounds.upper:
            return 0.0, None

        def meets_rule(upper: float) -> bool:
            return rule.is_met(replace(bounds, upper=upper))

        sample = min(1.0, _SAMPLED_ROWS / self.problem.statistics.rows)
        guess = _threshold_for(self.residuals, _FIRST_GUESS * room)
        if sample < 1:
            estimate = partial(self.objective, share=sample)
            most = estimate(0) + _SAMPLE_CAUTION * room
            guess, _ = _search(guess, estimate, lambda value: value <= most, may_rise=True)
        threshold, upper = _search(guess, self.objective, meets_rule, may_rise=sample == 1)
        if threshold:
            error_rate = partial(self.error_rate, share=sample)
            most_errors = error_rate(0) + _MOST_NEW_ERRORS
            harmless, _ = _search(threshold, error_rate, lambda rate: rate <= most_errors)
            if harmless < threshold:
                return _search(harmless, self.objective, meets_rule)
        return threshold, upper

    def _pruned(self, threshold: float) -> tuple[PackedWeights, float]:
        """Return the weights, in float64, and their penalty."""
        problem, stages = self.problem, RESIDUALS_TO_WEIGHTS | MEASURE
        weights = np.where(np.abs(self.residuals) >= threshold, self.residuals, 0).astype(float)
        _, products = problem.sweeper.sweep(self.factors, weights, stages, in_place=True)
        return PackedWeights.pack(weights, problem.loss.panels), problem.penalty.value(products)


def save_weights(
    problem: Problem, blocks: Blocks, state: State, rule: StoppingRule, threshold: float | None
) -> SavedWeights:
    """Prune at `threshold`, or with None as far as the rule and the answers allow."""
    factors, residuals = _residuals(problem, state)
    pruner, bounds = _Pruner(problem, blocks, factors, residuals), state.bounds
    upper = None
    if threshold is None:
        rounded = pruner.in_half_precision(bounds, rule)
        threshold, upper = rounded.choose_threshold(bounds, rule)
        if upper is not None:
            residuals = rounded.residuals
    if upper is None:
        upper = pruner.objective(threshold) if bounds.upper < bounds.at_zero else bounds.at_zero
    if not threshold and upper > bounds.upper * (1 + _ROUNDING):
        for lengthening in _LENGTHENINGS:
            longer = replace(pruner, residuals=pruner.residuals * np.float32(1 + lengthening))
            if (value := longer.objective(0)) < upper:
                residuals, upper = longer.residuals, value
    residuals[np.abs(residuals) < threshold] = 0
    bounds = replace(bounds.copy(), upper=upper, lower=min(bounds.lower, upper))
    return SavedWeights(problem.loss.panels.to_csr(residuals), _mixing(factors), bounds)


def trial_weights(problem: Problem, state: State) -> SavedWeights:
    """Return the best weights unpruned and unmeasured, for a fit that only scores held-out rows."""
    factors, residuals = _residuals(problem, state)
    return SavedWeights(problem.loss.panels.to_csr(residuals), _mixing(factors), state.bounds)


def _residuals(problem: Problem, state: State) -> tuple[TreeMatrix, np.ndarray]:
    factors, entries = problem.penalty.factors_at(state.best_signs), state.best.unpack(np.float64)
    problem.sweeper.sweep(factors, entries, WEIGHTS_TO_RESIDUALS, in_place=True)
    return factors, entries.astype(np.float32)


def _mixing(factors: TreeMatrix) -> sp.csr_array | None:
    size = len(factors.diagonal)
    arrays = (-factors.pairs, factors.ancestors, factors.pair_starts)
    mixing = sp.csr_array(arrays, shape=(size, size), copy=True)
    mixing.eliminate_zeros()
    return mixing.sorted_indices() if mixing.nnz else None


def _threshold_for(residuals: np.ndarray, penalty: float) -> float:
    """Return about the size below which the weights' ½‖z‖² adds up to `penalty`."""
    step = (len(residuals) // 200_000) | 1
    sizes = np.sort(np.abs(residuals[::step])).astype(float)
    return float(sizes[np.searchsorted(step * np.cumsum(sizes[:-1] ** 2) / 2, penalty)])


def _search(
    threshold: float,
    measure: Callable[[float], float],
    allowed: Callable[[float], bool],
    may_rise: bool = False,
) -> tuple[float, float | None]:
    """Halve or double a threshold to the largest whose measure is allowed, and return both."""
    found: tuple[float, float | None] = 0.0, None
    for _ in range(_MOST_TRIES if threshold else 0):
        if allowed(value := measure(threshold)):
            found = threshold, value
            if not may_rise:
                break
            threshold *= 2
        elif found[0]:
            break
        else:
            threshold, may_rise = threshold / 2, False
    return found
