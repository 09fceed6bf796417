"""Sums over labelled rows, small enough to travel, from which every metric follows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from hotdist.evaluation.metrics import judged_pair, score_confusion
from hotdist.model.answers import log_probabilities, ranked_leaves
from hotdist.model.model import Model
from hotdist.model.search import back_off, likeliest_path
from hotdist.objective.tree import TOP
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath

CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
BINS = 15
UNKNOWN_LABELS_NAMED = 10

Truths = tuple[NodePath, ...]


class Tally:
    def __init__(self, settings: SearchSettings) -> None:
        self.beam = settings.beam
        self.confidences = sorted({*CONFIDENCES, settings.confidence or 0.0})
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self.unknown: Counter[NodePath] = Counter()  # rows, for each label outside the taxonomy
        self.confusion: dict[tuple[NodePath, NodePath], float] = defaultdict(float)
        # Summed weights. For each bin of probability: all, times the probability, right.
        self.bins = np.zeros((3, BINS))
        # For each confidence: answered, right, times the depth, answered in full.
        self.answered = np.zeros((len(self.confidences), 4))

    def absorb(self, other: Self) -> None:
        self.rows += other.rows
        self.dropped.update(other.dropped)
        self.unknown.update(other.unknown)
        for pair, weight in other.confusion.items():
            self.confusion[pair] += weight
        self.bins += other.bins
        self.answered += other.answered

    def count(
        self,
        model: Model,
        features: sp.csr_array,
        label_paths: Sequence[Sequence[NodePath]],
        weights: np.ndarray,
    ) -> None:
        if not len(weights):
            return
        self.rows += len(weights)
        judge = _Judge(model, label_paths)
        for truths, rows in zip(judge.truths, np.bincount(judge.numbers).tolist(), strict=True):
            if not any(path in model.taxonomy.index for path in truths):
                self.unknown[truths[0]] += rows

        weights = weights.astype(np.float64)
        runs = [self._choose(model, logs) for logs in log_probabilities(model, features)]
        leaves, chances, backed = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        pairs, places = judge.distinct(leaves)
        for (truths, leaf), weight in zip(pairs, np.bincount(places, weights), strict=True):
            self.confusion[judged_pair(truths, judge.path(leaf), judge.partial)] += float(weight)

        bins = np.minimum((chances * BINS).astype(int), BINS - 1)
        for sums, each in zip(self.bins, (1, chances, judge.share_right(leaves)), strict=True):
            sums += np.bincount(bins, weights * each, BINS)

        depths = np.append(model.taxonomy.depths[model.scorer.tree.nodes], 0)  # TOP's is last
        for sums, columns in zip(self.answered, backed.T, strict=True):
            given = columns != TOP
            right = given & (judge.share_right(columns) > 0)
            sums += np.stack([given, right, depths[columns], columns == leaves]) @ weights

    def _choose(self, model: Model, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        leaves = ranked_leaves(model, logs, self.beam)[:, 0]
        path = likeliest_path(logs, model.scorer.tree)
        backed = [back_off(logs, path, leaves, confidence) for confidence in self.confidences]
        return leaves, np.exp(logs[np.arange(len(logs)), leaves]), np.stack(backed, axis=1)

    def metrics(self) -> dict[str, Any]:
        scores = score_confusion(self.confusion)
        total = float(self.bins[0].sum())
        commonest = self.unknown.most_common(UNKNOWN_LABELS_NAMED)
        return {
            "rows": self.rows,
            **scores,
            "calibration_error": float(np.abs(self.bins[1] - self.bins[2]).sum() / total),
            "backoff": [
                {
                    "confidence": confidence,
                    "coverage": min(given / total, 1.0),
                    "accuracy": right / given if given else None,
                    "mean_depth": depth / given if given else None,
                    "complete": min(complete / total, 1.0),
                }
                for confidence, (given, right, depth, complete) in zip(
                    self.confidences, self.answered.tolist(), strict=True
                )
            ],
            "unknown_label_rows": self.unknown.total(),
            "unknown_labels": ["/".join(path) for path, _ in commonest],
            "dropped": dict(self.dropped),
        }


class _Judge:
    """Compares answers with labels once for each distinct pair, not once for each row."""

    def __init__(self, model: Model, label_paths: Sequence[Sequence[NodePath]]) -> None:
        numbering: dict[Truths, int] = {}
        self.numbers = np.array(
            [numbering.setdefault(tuple(paths), len(numbering)) for paths in label_paths], np.int64
        )
        self.truths = list(numbering)
        self.tree, self.paths = model.scorer.tree, model.taxonomy.paths
        self.partial = model.inner_labels == "partial"

    def path(self, column: int) -> NodePath:
        return self.paths[self.tree.nodes[column]]

    def distinct(self, columns: np.ndarray) -> tuple[list[tuple[Truths, int]], np.ndarray]:
        base = len(self.tree)
        codes, places = np.unique(self.numbers * base + columns % base, return_inverse=True)
        return [(self.truths[code // base], code % base) for code in codes.tolist()], places

    def share_right(self, columns: np.ndarray) -> np.ndarray:
        """Return the share of each row's true paths that its answer is right for."""
        pairs, places = self.distinct(columns)
        shares = [sum(map(self._test(column), truths)) / len(truths) for truths, column in pairs]
        return np.array(shares)[places]

    def _test(self, column: int) -> Callable[[NodePath], bool]:
        """An inner column claims only that the row is somewhere below its node."""
        answer, inner = self.path(column), not self.tree.is_leaf[column]
        return lambda true: (
            true == answer
            or (inner and true[: len(answer)] == answer)
            or (self.partial and answer[: len(true)] == true)
        )
