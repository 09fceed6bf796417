"""The tally of a model that answers with label sets."""

from typing import Self

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.batches import Batch
from hotdist.evaluation.examples import Mistake
from hotdist.evaluation.metrics import Metrics, number_truths, ratio
from hotdist.evaluation.set_metrics import RANKS, SetSums, score_sets
from hotdist.evaluation.tally import BINS, LISTED, Tally
from hotdist.model.candidates import Pairs
from hotdist.model.model import Model
from hotdist.model.set_rule import SetRule
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy, nearest_node

CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class SetTally(Tally):
    def __init__(self, rule: SetRule, settings: SearchSettings, examples: bool) -> None:
        super().__init__(settings, examples)
        self.is_trained = rule.counts > 0
        self.sums = SetSums(np.zeros((3, len(rule.counts))))
        self.passed = np.zeros((2, len(CONFIDENCES)))  # labels that reach each; the right ones

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.sums.absorb(other.sums)
        self.passed += other.passed

    def _count_answers(self, model: Model, batch: Batch) -> None:
        assert batch.label_paths is not None
        assert model.set_rule
        rule, taxonomy, weights = model.set_rule, model.taxonomy, batch.weights.astype(float)
        true, unknown = true_sets(taxonomy, batch.label_paths)
        is_outside = np.zeros(len(weights), bool)
        for row, paths in unknown.items():
            is_outside[row] = True
            self.unknown.update(paths)
            lacking = {path[:end] for path in paths for end in range(1, len(path) + 1)}
            self.sums.outside.update({p: weights[row] for p in lacking if p not in taxonomy.index})
        self.unknown_rows += len(unknown)

        probabilities = rule.probabilities(model.scorer, batch.features)
        asked = self.settings.model_dump(include={"precision", "confidence", "at_least_one"})
        chosen = rule.choose(probabilities, **asked)
        ranked = rule.ranked(probabilities, max(RANKS))[0]
        self.sums.absorb(SetSums.of(ranked, chosen, true, weights, is_outside))

        # Nearly every node is rightly given nearly 0, which would hide any fault in the others.
        pairs = Pairs(Pairs(probabilities).only(probabilities.data >= 1 / BINS))
        chances, right = pairs.matrix.data, pairs.are_in(true)
        self._count_chances(chances, right, weights[pairs.rows])
        counted = np.stack([np.ones(len(right)), right]) * weights[pairs.rows]
        self.passed += counted @ (chances[:, None] >= CONFIDENCES)

        if self.examples:
            labels, given, paths = rule.most_specific(chosen), chosen > 0, taxonomy.paths
            for is_missed, wrong in ((True, Pairs(true > given)), (False, Pairs(given > true))):
                for row, node in zip(wrong.rows.tolist(), wrong.nodes.tolist(), strict=True):
                    nodes = labels.indices[labels.indptr[row] : labels.indptr[row + 1]]
                    mistake = (paths[node], ()) if is_missed else ((), paths[node])
                    self.examples.offer(mistake, batch, row, [paths[each] for each in nodes])

    def mistakes(self, taxonomy: Taxonomy) -> list[tuple[Mistake, float]]:
        """Return the nodes that were most often missed, or wrongly added."""
        wrong, paths = self.sums.nodes[:2] - self.sums.nodes[2], taxonomy.paths
        worst = np.unravel_index(np.argsort(-wrong.ravel(), kind="stable")[:LISTED], wrong.shape)
        return [
            (((), paths[node]) if added else (paths[node], ()), float(wrong[added, node]))
            for added, node in zip(*worst, strict=True)
            if wrong[added, node] > 0
        ]

    def node_sums(self, taxonomy: Taxonomy) -> np.ndarray:
        """Return the rows that have each node, those that were given it, and both."""
        return self.sums.nodes

    def _scores(self, taxonomy: Taxonomy) -> Metrics:
        nodes = np.flatnonzero(self.sums.nodes.any(axis=0)).tolist()
        n_true = self.sums.nodes[0].sum() + self.sums.outside.total()
        return score_sets(self.sums, self.is_trained) | {
            "by_confidence": [
                {
                    "confidence": confidence,
                    "precision": right / given if given else None,
                    "recall": ratio(right, n_true),
                }
                for confidence, given, right in zip(CONFIDENCES, *self.passed.tolist(), strict=True)
            ],
            "nodes": [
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
                    nodes, *self.sums.nodes[:, nodes].tolist(), strict=True
                )
            ],
        }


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
