"""A model's answers, scores and probabilities, arranged by the estimator's classes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hotdist.model.model import Model
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import NEVER
from hotdist.model.set_head import SetHead
from hotdist.settings.prediction import AnswerSettings


@dataclass(frozen=True)
class Outputs:
    model: Model
    class_nodes: np.ndarray  # two spellings of one path share a node; the first stands for it
    settings: AnswerSettings
    threads: int

    def predictions(self, features: sp.csr_array) -> np.ndarray | sp.csr_array:
        """Return each row's class; or, for sets of labels, rows × classes."""
        model = self.model
        answers = model.head.answer(model.scorer, features, self.settings, self.threads)
        if model.label_sets:
            return answers.to_matrix(len(model.taxonomy))[:, self.class_nodes]
        return self._classes_of(answers.nodes)

    def probabilities(self, features: sp.csr_array) -> np.ndarray:
        head, scorer = self.model.head, self.model.scorer
        if isinstance(head, PathHead):
            return self._by_class(head.leaf_probabilities(scorer, features), features.shape[0], 0.0)
        assert isinstance(head, SetHead)
        return head.probabilities(scorer, features)[:, self.class_nodes].toarray()

    def margins(self, features: sp.csr_array) -> np.ndarray:
        head, scorer, n_rows = self.model.head, self.model.scorer, features.shape[0]
        if isinstance(head, SetHead):
            return self.probabilities(features) - head.thresholds[self.class_nodes]
        spans = scorer.spans(n_rows, len(scorer.tree))
        runs = ((span, self._leaf_margins(features[span])) for span in spans)
        return self._by_class(runs, n_rows, NEVER)  # finite, as scikit-learn's metrics require

    def _leaf_margins(self, features: sp.csr_array) -> np.ndarray:
        """Return each leaf's lead over its best competitor, at the fork where it is least."""
        scorer, tree = self.model.scorer, self.model.scorer.tree
        scores = scorer.scores(features).astype(np.float64)
        if scorer.layout.rule == "leaf":
            return _leads(scores[:, tree.leaves], np.array([0, len(tree.leaves)]))
        leads = _leads(scores, tree.group_starts)
        for depth in range(2, tree.depths.max() + 1):
            level = np.flatnonzero(tree.depths == depth)
            leads[:, level] = np.minimum(leads[:, level], leads[:, tree.parents[level]])
        return leads[:, tree.leaves]

    def _classes_of(self, nodes: np.ndarray) -> np.ndarray:
        distinct, first = np.unique(self.class_nodes, return_index=True)
        return first[np.searchsorted(distinct, nodes)]

    def _by_class(
        self, runs: Iterable[tuple[slice, np.ndarray]], n_rows: int, unreachable: float
    ) -> np.ndarray:
        tree = self.model.scorer.tree
        classes = self._classes_of(tree.nodes[tree.leaves])
        result = np.full((n_rows, len(self.class_nodes)), unreachable)
        for span, by_leaf in runs:
            result[span, classes] = by_leaf
        return result


def _leads(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each score less the best other one in its run of columns; infinity if it is alone."""

    def over_group(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(operation.reduceat(values, starts[:-1], axis=1), np.diff(starts), axis=1)

    best = over_group(np.maximum, scores)
    is_best = scores == best
    second = over_group(np.maximum, np.where(is_best, -np.inf, scores))
    return scores - np.where(is_best & (over_group(np.add, is_best) == 1), second, best)
