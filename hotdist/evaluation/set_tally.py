"""The tally of a model that answers with label sets."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.batches import Batch
from hotdist.evaluation.examples import Mistake
from hotdist.evaluation.metrics import Metrics, Outcome, Table, number_truths, ratio, with_ancestors
from hotdist.evaluation.set_metrics import RANKS, SetSums, score_sets
from hotdist.evaluation.tally import BINS, LISTED, Keeps, Tally
from hotdist.model.candidates import Pairs
from hotdist.model.model import Model
from hotdist.model.set_head import SetHead
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy, nearest_node

CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class SetTally(Tally):
    CHARTED = ("precision", "recall")
    head: SetHead

    def __init__(self, model: Model, settings: SearchSettings, keeps: Keeps) -> None:
        super().__init__(model, settings, keeps)
        self.sums = SetSums(np.zeros((3, len(model.taxonomy))))
        self.passed = np.zeros((2, len(CONFIDENCES)))  # labels that reach each; the right ones

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.sums.absorb(other.sums)
        self.passed += other.passed

    def _count_answers(self, batch: Batch) -> None:
        assert batch.label_paths is not None
        head, taxonomy = self.head, self.model.taxonomy
        weights = batch.weights.astype(float)
        true, unknown = true_sets(taxonomy, batch.label_paths)
        is_outside = np.zeros(len(weights), bool)
        for row, labels in unknown.items():
            is_outside[row] = True
            self.unknown.update(labels)
            lacking = [path for path in with_ancestors(labels) if path not in taxonomy.index]
            self.sums.outside.update(dict.fromkeys(lacking, weights[row]))
        self.unknown_rows += len(unknown)

        probabilities = head.probabilities(self.model.scorer, batch.features)
        asked = self.settings.model_dump(include={"precision", "confidence", "at_least_one"})
        chosen = head.choose(probabilities, **asked)
        ranked = head.ranked(probabilities, max(RANKS))[0]
        self.sums.absorb(SetSums.of(ranked, chosen, true, weights, is_outside))

        # Nearly every node is rightly given nearly 0, which would hide any fault in the others.
        pairs = Pairs(Pairs(probabilities).only(probabilities.data >= 1 / BINS))
        claimed, right = pairs.matrix.data, pairs.are_in(true)
        self._count_bins(claimed, right, weights[pairs.rows])
        counted = np.stack([np.ones(len(right)), right]) * weights[pairs.rows]
        self.passed += counted @ (claimed[:, None] >= CONFIDENCES)

        paths = taxonomy.paths
        if self.keeps == "outcomes":
            rows = zip(batch.label_paths, self._paths_by_row(chosen), ranked.tolist(), strict=True)
            for labels, answer, best in rows:
                ranking = [paths[node] for node in best]
                self.outcomes.append(
                    Outcome(with_ancestors(labels), with_ancestors(answer), ranking)
                )
        if self.keeps == "examples":
            answers, given = self._paths_by_row(head.most_specific(chosen)), chosen > 0
            for is_missed, wrong in ((True, Pairs(true > given)), (False, Pairs(given > true))):
                for row, node in zip(wrong.rows.tolist(), wrong.nodes.tolist(), strict=True):
                    mistake = (paths[node], ()) if is_missed else ((), paths[node])
                    self.examples.offer(mistake, batch, row, answers[row])

    def _paths_by_row(self, sets: sp.csr_array) -> list[list[NodePath]]:
        paths = [self.model.taxonomy.paths[node] for node in sets.indices.tolist()]
        return [paths[start:stop] for start, stop in pairwise(sets.indptr.tolist())]

    def constant_outcomes(self, label_paths: Iterable[list[NodePath]]) -> list[Outcome]:
        """Answer with as many of the commonest nodes as give the best micro F1."""
        counts, paths = self.head.counts, self.model.taxonomy.paths
        nodes = 1 + np.argsort(-counts[1:], kind="stable")
        hits, sizes = np.cumsum(counts[nodes]), np.arange(1, len(nodes) + 1)
        size = sizes[np.argmax(hits / (sizes * self.model.training["rows"] + hits[-1]))]
        answer = with_ancestors(paths[node] for node in nodes[:size])
        ranked = [paths[node] for node in nodes[: max(RANKS)]]
        return [Outcome(with_ancestors(true), answer, ranked) for true in label_paths]

    def by_confidence(self) -> Table:
        n_true = self.sums.nodes[0].sum() + self.sums.outside.total()
        return [
            {
                "confidence": confidence,
                "precision": right / given if given else None,
                "recall": ratio(right, n_true),
            }
            for confidence, given, right in zip(CONFIDENCES, *self.passed.tolist(), strict=True)
        ]

    def mistakes(self) -> list[tuple[Mistake, float]]:
        """Return the nodes that were most often missed, or wrongly added."""
        paths = self.model.taxonomy.paths
        wrong = self.sums.nodes[:2] - self.sums.nodes[2]
        worst = np.unravel_index(np.argsort(-wrong.ravel(), kind="stable")[:LISTED], wrong.shape)
        return [
            (((), paths[node]) if added else (paths[node], ()), float(wrong[added, node]))
            for added, node in zip(*worst, strict=True)
            if wrong[added, node] > 0
        ]

    def node_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Sum the rows that have each node, those that were given it, and both."""
        true, chosen, right = self.sums.nodes
        return self.sums.nodes, true + chosen - 2 * right

    def _scores(self) -> Metrics:
        taxonomy = self.model.taxonomy
        met = np.flatnonzero(self.sums.nodes.any(axis=0)).tolist()
        nodes = [
            {
                "node": taxonomy.names[node],
                "name": taxonomy.titles[node] or None,
                "rows": true,
                "predicted": chosen,
                "precision": right / chosen if chosen else None,
                "recall": right / true if true else None,
                "f1": 2 * right / (true + chosen),
            }
            for node, true, chosen, right in zip(
                met, *self.sums.nodes[:, met].tolist(), strict=True
            )
        ]
        scores = score_sets(self.sums, self.head.counts > 0)
        return scores | {"by_confidence": self.by_confidence(), "nodes": nodes}


def true_sets(
    taxonomy: Taxonomy, label_paths: list[list[NodePath]]
) -> tuple[sp.csr_array, dict[int, list[NodePath]]]:
    """Return the rows' closed sets, and the labels outside the taxonomy of the rows with any."""
    truths, true = number_truths(label_paths)
    nodes = [nearest_node(taxonomy, path) for paths in truths for path in paths]
    starts = np.cumsum([0, *map(len, truths)])
    given = sp.csr_array((np.ones(len(nodes), bool), nodes, starts), (len(truths), len(taxonomy)))
    unknown = [[path for path in paths if path not in taxonomy.index] for paths in truths]
    outside = {row: unknown[truth] for row, truth in enumerate(true.tolist()) if unknown[truth]}
    return (given @ taxonomy.lineage).sorted_indices()[true], outside
