"""The tally of a model that answers with one path."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Self

import numpy as np

from hotdist.dataset.batches import Batch
from hotdist.evaluation.examples import Mistake
from hotdist.evaluation.metrics import (
    Metrics,
    Outcome,
    Table,
    Truths,
    confusion_of,
    judged_pair,
    number_truths,
    score_confusion,
    shared_depth,
    with_ancestors,
)
from hotdist.evaluation.tally import LISTED, Keeps, Tally
from hotdist.model.model import Model
from hotdist.model.path_head import PathHead
from hotdist.objective.tree import TOP
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, nearest_node

CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class PathTally(Tally):
    CHARTED = ("accuracy", "coverage", "complete")
    head: PathHead

    def __init__(self, model: Model, settings: SearchSettings, keeps: Keeps) -> None:
        super().__init__(model, settings, keeps)
        self.partial = model.inner_labels == "partial"
        self.confidences = sorted({*CONFIDENCES, settings.confidence or 0.0})
        self.confusion: Counter[tuple[NodePath, NodePath]] = Counter()
        # For each confidence: answered, right, times the depth, answered in full.
        self.answered = np.zeros((len(self.confidences), 4))

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.confusion.update(other.confusion)
        self.answered += other.answered

    def _count_answers(self, batch: Batch) -> None:
        assert batch.label_paths is not None
        model, weights = self.model, batch.weights.astype(float)
        taxonomy, tree = model.taxonomy, model.scorer.tree
        truths, true = number_truths([paths or [()] for paths in batch.label_paths])
        for paths, rows in zip(truths, np.bincount(true).tolist(), strict=True):
            if not any(path in taxonomy.index for path in paths):
                self.unknown[paths[0]] += rows
                self.unknown_rows += rows

        ranking = self.head.rank(model.scorer, batch.features, beam=self.settings.beam)
        leaves = ranking.leaves[:, 0]
        nodes = tree.nodes[leaves]
        confusion = confusion_of(truths, true, taxonomy.paths, nodes, weights, self.partial)
        self.confusion.update(confusion)
        shares = self._shares_right(truths, true, leaves)
        self._count_bins(np.exp(ranking.logs[:, 0]), shares, weights)

        depths = np.append(taxonomy.depths[tree.nodes], 0)  # TOP's is last
        for sums, confidence in zip(self.answered, self.confidences, strict=True):
            columns = ranking.back_off(confidence)[0]
            given = columns != TOP
            right = given & (self._shares_right(truths, true, columns) > 0)
            sums += np.stack([given, right, depths[columns], columns == leaves]) @ weights

        if self.keeps == "outcomes":
            for truth, node in zip(true.tolist(), nodes.tolist(), strict=True):
                self.outcomes.append(self._outcome(truths[truth], taxonomy.paths[node]))
        if self.keeps == "examples":
            for row in np.flatnonzero(shares == 0).tolist():
                answer = taxonomy.paths[nodes[row]]
                mistake = _fork(*judged_pair(truths[true[row]], answer, self.partial))
                self.examples.offer(mistake, batch, row, [answer])

    def _shares_right(
        self, truths: list[Truths], true: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return the share of each row's true paths that its answer is right for."""
        tree = self.model.scorer.tree
        codes, places = np.unique(true * len(tree) + columns % len(tree), return_inverse=True)
        shares = []
        for code in codes.tolist():
            truth, column = divmod(code, len(tree))
            answer = self.model.taxonomy.paths[tree.nodes[column]]
            is_inner = not tree.is_leaf[column]  # it claims only that the row is somewhere below
            right = sum(
                path == answer
                or (is_inner and path[: len(answer)] == answer)
                or (self.partial and answer[: len(path)] == path)
                for path in truths[truth]
            )
            shares.append(right / len(truths[truth]))
        return np.array(shares)[places]

    def _outcome(self, truths: Truths, answer: NodePath) -> Outcome:
        nearest, counted = judged_pair(truths, answer, self.partial)
        return Outcome(with_ancestors([nearest]), with_ancestors([counted]))

    def constant_outcomes(self, label_paths: Iterable[list[NodePath]]) -> list[Outcome]:
        commonest = self.model.taxonomy.paths[np.argmax(self.model.training["label_counts"])]
        return [self._outcome(tuple(paths or [()]), commonest) for paths in label_paths]

    def by_confidence(self) -> Table:
        total = float(self.bins[0].sum())
        return [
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
        ]

    def mistakes(self) -> list[tuple[Mistake, float]]:
        """Count each wrong answer at the fork where it left the true path."""
        forks: dict[Mistake, float] = defaultdict(float)
        for (true, predicted), weight in self.confusion.items():
            if true != predicted and true in self.model.taxonomy.index and weight > 0:
                forks[_fork(true, predicted)] += weight
        return sorted(forks.items(), key=lambda item: (-item[1], item[0]))[:LISTED]

    def node_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Sum the rows at or below each node, those sent outside it, and those not right."""
        taxonomy = self.model.taxonomy
        sums = np.zeros((len(taxonomy), 3))
        for (true, predicted), weight in self.confusion.items():
            sums[nearest_node(taxonomy, true)] += (
                weight,
                weight,
                weight if true != predicted else 0,
            )
            sums[nearest_node(taxonomy, true[: shared_depth(true, predicted)]), 1] -= weight
        sums = np.maximum(taxonomy.subtree_sums(sums).T, 0)
        return sums, sums[2]

    def _scores(self) -> Metrics:
        taxonomy = self.model.taxonomy
        mistakes = [
            {
                "true": taxonomy.name(taxonomy.index[true]),
                "true_name": taxonomy.titles[taxonomy.index[true]] or None,
                "predicted": taxonomy.name(taxonomy.index[chosen]),
                "predicted_name": taxonomy.titles[taxonomy.index[chosen]] or None,
                "rows": weight,
            }
            for (true, chosen), weight in self.mistakes()
        ]
        return score_confusion(self.confusion) | {
            "backoff": self.by_confidence(),
            "mistakes": mistakes,
        }


def _fork(true: NodePath, predicted: NodePath) -> Mistake:
    depth = shared_depth(true, predicted) + 1
    return true[:depth], predicted[:depth]
