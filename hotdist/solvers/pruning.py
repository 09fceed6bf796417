"""From a solver's best weights to those that are saved, and to their exact objective.

What is saved is the residuals z = L W in float32, without their small entries, and the factor L.
Rounding and pruning both change J, so it is measured again, in float64 throughout.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Block, Blocks
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import MEASURE, RESIDUALS_TO_WEIGHTS, WEIGHTS_TO_RESIDUALS, TreeMatrix
from hotdist.solvers.jobs import AtWeights
from hotdist.solvers.loss import ShardGroup, open_shard_group
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.rounds import Bounds, StoppingRule

_SAMPLED_ROWS = 25_000  # enough to choose a threshold, which all the rows then have to confirm
_SAMPLE_CAUTION = 0.8  # of the room in the gap, so that they seldom refuse it
_FIRST_GUESS = 0.05  # the pruned weights' penalty, as a share of that room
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
class _MeasureLoss(AtWeights):
    share: float  # of each shard's rows, which ingest has shuffled

    def __call__(self, block: Block, _: Mapping[int, Any]) -> float:
        total = 0.0
        for shards in block.batches():
            first = {number: shard.first(self.share) for number, shard in shards.items()}
            with open_shard_group(self.loss, first, self.threads or block.threads) as group:
                total += self.measure(group)
            del shards, first, group  # a streamed shard goes before the next one comes
        return total / self.share

    def measure(self, group: ShardGroup) -> float:
        return group.scan(self.weights)


class _MeasureErrors(_MeasureLoss):
    """Sum the cost of the examples that violate a margin."""

    def measure(self, group: ShardGroup) -> float:
        group.scan(self.weights)
        return sum(float(work.examples.costs @ (work.worst.rivals >= 0)) for work in group.shards)


def save_weights(
    problem: Problem, blocks: Blocks, state: State, rule: StoppingRule, threshold: float | None
) -> SavedWeights:
    """Prune at `threshold`, or with None as far as the rule and the answers allow."""
    factors, residuals = _residuals(problem, state)
    bounds, panels = state.bounds, problem.loss.panels
    sample = min(1.0, _SAMPLED_ROWS / problem.statistics.rows)

    def pruned(least: float) -> tuple[PackedWeights, float]:
        weights = np.where(np.abs(residuals) >= least, residuals, 0).astype(float)
        _, products = problem.sweeper.sweep(factors, weights, RESIDUALS_TO_WEIGHTS | MEASURE, True)
        return PackedWeights.pack(weights, panels), problem.penalty.value(products)

    def objective(least: float, share: float = 1.0) -> float:
        weights, penalty = pruned(least)
        return penalty + blocks.run(_MeasureLoss(problem.loss, problem.threads, weights, share), {})

    def error_rate(least: float) -> float:
        weights = pruned(least)[0]
        weights.data[:] *= _MAGNIFIED
        wrong = blocks.run(_MeasureErrors(problem.loss, problem.threads, weights, sample), {})
        return float(wrong / problem.statistics.column_costs(problem.loss).sum())

    def allowed(upper: float) -> bool:
        return rule.is_met(replace(bounds, upper=upper))

    least, upper = threshold or 0.0, None
    room = rule.sufficient_upper(bounds) - bounds.upper
    if threshold is None and room > _ROUNDING * bounds.upper:
        guess = _threshold_for(residuals, _FIRST_GUESS * room)
        if sample < 1:
            most = objective(0, sample) + _SAMPLE_CAUTION * room
            guess, _ = _search(guess, lambda t: objective(t, sample), lambda value: value <= most)
        least, upper = _search(guess, objective, allowed, may_rise=sample == 1)
        if least and (lower := _harmless(least, error_rate)) < least:
            least, upper = _search(lower, objective, allowed, may_rise=False)
    if upper is None:
        upper = objective(least) if bounds.upper < bounds.start else bounds.start
    if not least and upper > bounds.upper * (1 + _ROUNDING):
        best = original = residuals
        for lengthening in _LENGTHENINGS:
            residuals = original * np.float32(1 + lengthening)
            if (value := objective(0)) < upper:
                best, upper = residuals, value
        residuals = best
    residuals[np.abs(residuals) < least] = 0
    bounds = replace(bounds.copy(), upper=upper, lower=min(bounds.lower, upper))
    return SavedWeights(panels.to_csr(residuals), _mixing(factors), bounds)


def trial_weights(problem: Problem, state: State) -> SavedWeights:
    """Neither prune nor measure again, for weights that only score held-out rows."""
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


def _harmless(threshold: float, error_rate: Callable[[float], float]) -> float:
    """Halve a threshold until it costs no more than a trace of the training rows."""
    most = error_rate(0) + _MOST_NEW_ERRORS
    return _search(threshold, error_rate, lambda rate: rate <= most, may_rise=False)[0]


def _search(
    threshold: float,
    objective: Callable[[float], float],
    allowed: Callable[[float], bool],
    may_rise: bool = True,
) -> tuple[float, float | None]:
    """Double or halve a threshold to the largest that is allowed. Return it with its objective."""
    found: tuple[float, float | None] = 0.0, None
    for _ in range(_MOST_TRIES if threshold else 0):
        if allowed(value := objective(threshold)):
            found = threshold, value
            if not may_rise:
                break
            threshold *= 2
        elif found[0]:
            break
        else:
            threshold, may_rise = threshold / 2, False
    return found
