"""The tally of a model that answers with one path."""

from collections import Counter, defaultdict
from typing import Self

import numpy as np

from hotdist.dataset.batches import Batch
from hotdist.evaluation.examples import Mistake
from hotdist.evaluation.metrics import (
    Metrics,
    Truths,
    confusion_of,
    judged_pair,
    number_truths,
    score_confusion,
    shared_depth,
)
from hotdist.evaluation.tally import LISTED, Tally
from hotdist.model.model import Model
from hotdist.model.search import rank
from hotdist.objective.tree import TOP
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy, nearest_node

CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class PathTally(Tally):
    def __init__(self, settings: SearchSettings, examples: bool) -> None:
        super().__init__(settings, examples)
        self.confidences = sorted({*CONFIDENCES, settings.confidence or 0.0})
        self.confusion: Counter[tuple[NodePath, NodePath]] = Counter()
        # For each confidence: answered, right, times the depth, answered in full.
        self.answered = np.zeros((len(self.confidences), 4))

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.confusion.update(other.confusion)
        self.answered += other.answered

    def _count_answers(self, model: Model, batch: Batch) -> None:
        assert batch.label_paths is not None
        taxonomy, tree, weights = model.taxonomy, model.scorer.tree, batch.weights.astype(float)
        truths, true = number_truths([paths or [()] for paths in batch.label_paths])
        for paths, rows in zip(truths, np.bincount(true).tolist(), strict=True):
            if not any(path in taxonomy.index for path in paths):
                self.unknown[paths[0]] += rows
                self.unknown_rows += rows

        ranking = rank(model.scorer, model.calibration, batch.features, beam=self.settings.beam)
        leaves, partial = ranking.leaves[:, 0], model.inner_labels == "partial"
        nodes = tree.nodes[leaves]
        self.confusion.update(confusion_of(truths, true, taxonomy.paths, nodes, weights, partial))
        shares = _shares_right(model, truths, true, leaves)
        self._count_chances(np.exp(ranking.logs[:, 0]), shares, weights)

        depths = np.append(taxonomy.depths[tree.nodes], 0)  # TOP's is last
        for sums, confidence in zip(self.answered, self.confidences, strict=True):
            columns = ranking.back_off(confidence)[0]
            given = columns != TOP
            right = given & (_shares_right(model, truths, true, columns) > 0)
            sums += np.stack([given, right, depths[columns], columns == leaves]) @ weights

        if self.examples:
            for row in np.flatnonzero(shares == 0).tolist():
                answer = taxonomy.paths[nodes[row]]
                mistake = _fork(*judged_pair(truths[true[row]], answer, partial))
                self.examples.offer(mistake, batch, row, [answer])

    def mistakes(self, taxonomy: Taxonomy) -> list[tuple[Mistake, float]]:
        """Count each wrong answer at the fork where it left the true path."""
        forks: dict[Mistake, float] = defaultdict(float)
        for (true, predicted), weight in self.confusion.items():
            if true != predicted and true in taxonomy.index and weight > 0:
                forks[_fork(true, predicted)] += weight
        return sorted(forks.items(), key=lambda item: (-item[1], item[0]))[:LISTED]

    def node_sums(self, taxonomy: Taxonomy) -> np.ndarray:
        """Return the rows at or below each node, those sent outside it, and those not right."""
        sums = np.zeros((len(taxonomy), 3))
        for (true, predicted), weight in self.confusion.items():
            node, kept = nearest_node(taxonomy, true), true[: shared_depth(true, predicted)]
            sums[node] += (weight, weight, weight * (true != predicted))
            sums[nearest_node(taxonomy, kept), 1] -= weight
        return np.maximum(taxonomy.subtree_sums(sums).T, 0)

    def _scores(self, taxonomy: Taxonomy) -> Metrics:
        total = float(self.bins[0].sum())
        return score_confusion(self.confusion) | {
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
            "mistakes": [
                {
                    "true": taxonomy.name(taxonomy.index[true]),
                    "true_name": taxonomy.titles[taxonomy.index[true]] or None,
                    "predicted": taxonomy.name(taxonomy.index[chosen]),
                    "predicted_name": taxonomy.titles[taxonomy.index[chosen]] or None,
                    "rows": weight,
                }
                for (true, chosen), weight in self.mistakes(taxonomy)
            ],
        }


def _fork(true: NodePath, predicted: NodePath) -> Mistake:
    depth = shared_depth(true, predicted) + 1
    return true[:depth], predicted[:depth]


def _shares_right(
    model: Model, truths: list[Truths], true: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the share of each row's true paths that its answer is right for."""
    tree, partial = model.scorer.tree, model.inner_labels == "partial"
    codes, places = np.unique(true * len(tree) + columns % len(tree), return_inverse=True)
    shares = []
    for code in codes.tolist():
        truth, column = divmod(code, len(tree))
        # An inner column claims only that the row is somewhere below its node.
        answer, inner = model.taxonomy.paths[tree.nodes[column]], not tree.is_leaf[column]
        right = sum(
            path == answer
            or (inner and path[: len(answer)] == answer)
            or (partial and answer[: len(path)] == path)
            for path in truths[truth]
        )
        shares.append(right / len(truths[truth]))
    return np.array(shares)[places]
