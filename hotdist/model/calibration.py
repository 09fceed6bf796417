"""Probabilities from scores, such that a parent's is the sum of its children's.

Under descent, each sibling group is a softmax of `sharpness[level] · score`, and a node's
probability is the product along its path. Under the best-leaf rule there is one softmax over the
leaves, whose sharpness may fall as a row's scores spread out. Neither changes the order of the
scores that the rule compares.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from hotdist.objective.tree import ColumnTree

# With nothing held out, a full margin of 1 over one rival stands for 98%.
DEFAULT_SHARPNESS = 4.0
NEWTON_STEPS = 40
# Among many leaves, one sharpness is too sure of rows with large scores and too shy of the rest.
DAMPINGS = (0.0, 0.5)
_LARGEST_SCORE = 1e30


@dataclass(frozen=True)
class Calibration:
    # From the top level down; deeper levels use the last.
    sharpness: Annotated[
        tuple[Annotated[float, Field(gt=0, le=1e60)], ...], Field(min_length=1)
    ] = (DEFAULT_SHARPNESS,)
    rows: Annotated[int, Field(ge=0)] = 0  # how many rows it was fitted on
    damping: Annotated[float, Field(ge=0, le=1)] = 0.0  # for the best-leaf rule

    def log_probabilities(self, scores: np.ndarray, tree: ColumnTree, rule: str) -> np.ndarray:
        """Map `Scorer.scores` (rows × columns) to each column's log probability."""
        scores = _finite(scores)
        if rule == "descent":
            by_level = np.array(self.sharpness)
            scores *= by_level[np.minimum(tree.depths, len(by_level)) - 1]
            totals = _log_sums(scores, tree.group_starts)
            return tree.path_sums(scores - np.repeat(totals, np.diff(tree.group_starts), axis=1))
        logs = np.empty_like(scores)
        logs[:, tree.leaves] = self.sharpness[0] * _leaf_gaps(scores, tree, self.damping)
        starts = tree.group_starts
        group_depths = tree.depths[starts[:-1]]
        for depth in range(group_depths[-1], 1, -1):
            first, last = np.searchsorted(group_depths, [depth, depth + 1])
            level = logs[:, starts[first] : starts[last]]
            parents = tree.parents[starts[first:last]]
            logs[:, parents] = _log_sums(level, starts[first : last + 1] - starts[first])
        return logs - _log_sums(logs[:, : starts[1]], starts[:2])


def fit_calibration(
    scores: np.ndarray, true_columns: np.ndarray, weights: np.ndarray, tree: ColumnTree, rule: str
) -> Calibration:
    """Fit by maximum likelihood on rows that the scores' model was not trained on.

    Rows with no weight, or whose label has no column (-1), are left out.
    """
    usable = (true_columns >= 0) & (weights > 0)
    if rule != "descent":
        usable &= tree.is_leaf[true_columns]
    if not usable.any():
        return Calibration()
    scores, columns, weights = scores[usable], true_columns[usable], weights[usable]
    if rule != "descent":
        return _fit_leaves(_finite(scores), columns, weights, tree)

    by_level = []
    for depth in range(tree.depths.max(), 0, -1):
        rows = np.flatnonzero(tree.depths[columns] == depth)
        by_level.append(_fit_level(scores, rows, columns[rows], weights[rows], tree))
        if depth > 1:
            columns[rows] = tree.parents[columns[rows]]
    sharpness = [next(filter(None, reversed(by_level)), DEFAULT_SHARPNESS)]
    for fitted in reversed(by_level):
        sharpness.append(fitted or sharpness[-1])
    return Calibration(tuple(sharpness[1:]), len(columns))


def _leaf_gaps(scores: np.ndarray, tree: ColumnTree, damping: float) -> np.ndarray:
    """Return each leaf's score less the best one, over the row's mean such gap to this power."""
    gaps = tree.path_sums(scores)[:, tree.leaves]
    gaps -= gaps.max(axis=1, keepdims=True)
    return gaps / np.maximum(-gaps.mean(axis=1, keepdims=True), 1 / _LARGEST_SCORE) ** damping


def _fit_leaves(
    scores: np.ndarray, columns: np.ndarray, weights: np.ndarray, tree: ColumnTree
) -> Calibration:
    places = np.searchsorted(tree.leaves, columns)
    sizes = np.full(len(columns), len(tree.leaves))
    losses = {}
    for damping in DAMPINGS:
        gaps = _leaf_gaps(scores, tree, damping)
        sharpness = _fit_sharpness(gaps.ravel(), sizes, places, weights) or DEFAULT_SHARPNESS
        gaps *= sharpness
        surprises = np.log(np.exp(gaps).sum(axis=1)) - gaps[np.arange(len(gaps)), places]
        losses[Calibration((sharpness,), len(columns), damping)] = weights @ surprises
    return min(losses, key=losses.__getitem__)


def _fit_level(
    scores: np.ndarray, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, tree: ColumnTree
) -> float | None:
    """Fit one level on the choice between each true column and its siblings."""
    parents = tree.parents[columns]
    firsts = np.searchsorted(tree.parents, parents)
    sizes = np.searchsorted(tree.parents, parents, side="right") - firsts
    choice = sizes > 1
    if not choice.any():
        return None
    firsts, sizes = firsts[choice], sizes[choice]
    siblings = np.arange(sizes.sum()) + np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes)
    options = _finite(scores[np.repeat(rows[choice], sizes), siblings])
    return _fit_sharpness(options, sizes, columns[choice] - firsts, weights[choice])


def _fit_sharpness(
    options: np.ndarray, sizes: np.ndarray, places: np.ndarray, weights: np.ndarray
) -> float | None:
    """Minimise the cross-entropy of softmax(b · options) over b > 0, a convex problem.

    Row i has the next `sizes[i]` options, of which number `places[i]` is right. As in Platt's
    method the targets are softened by about one row's worth, so b is finite though all are right.
    """
    starts = np.cumsum(sizes) - sizes
    gaps = options - np.repeat(np.maximum.reduceat(options, starts), sizes)
    spread = -gaps.mean()
    if spread < 1 / _LARGEST_SCORE:
        return None
    gaps = (gaps / spread).astype(np.float32)
    shares = weights / weights.sum(dtype=np.float64)
    softening = 2 / (len(sizes) + 2)
    means = np.add.reduceat(gaps, starts) / sizes
    target = shares @ ((1 - softening) * gaps[starts + places] + softening * means)

    low, high, guess = 1e-2, 1e4, 5.0
    for _ in range(NEWTON_STEPS):
        terms = np.exp(np.maximum(np.float32(guess) * gaps, -60))  # denormals are slow
        totals = np.add.reduceat(terms, starts)
        terms *= gaps
        expected = np.add.reduceat(terms, starts) / totals
        terms *= gaps
        slope = shares @ expected - target
        curvature = shares @ (np.add.reduceat(terms, starts) / totals - expected**2)
        low, high = (guess, high) if slope < 0 else (low, guess)
        newton = guess - slope / max(curvature, 1e-30)
        previous, guess = guess, newton if low <= newton <= high else np.sqrt(low * high)
        if abs(guess - previous) < 1e-3 * guess:
            break
    return float(guess / spread)


def _finite(scores: np.ndarray) -> np.ndarray:
    """Return a float64 copy; huge feature values overflow float32 scores."""
    copy = scores.astype(np.float64)
    if not np.isfinite(scores).all():
        np.nan_to_num(copy, copy=False, posinf=_LARGEST_SCORE, neginf=-_LARGEST_SCORE)
    return copy


def _log_sums(logs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return log Σ exp over each run of columns `starts[g]:starts[g + 1]`."""
    peaks = np.maximum.reduceat(logs, starts[:-1], axis=1)
    terms = np.exp(logs - np.repeat(peaks, np.diff(starts), axis=1))
    return peaks + np.log(np.add.reduceat(terms, starts[:-1], axis=1))
