"""A model's answers, scores and probabilities, arranged by the estimator's classes."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hotdist.model.answers import answer, log_probabilities, row_runs
from hotdist.model.model import Model
from hotdist.settings.prediction import AnswerSettings

NEVER = float(np.finfo(np.float32).min)  # finite, as scikit-learn's metrics require


@dataclass(frozen=True)
class Outputs:
    model: Model
    class_nodes: np.ndarray  # two spellings of one path share a node; the first stands for it
    settings: AnswerSettings
    threads: int

    def predictions(self, features: sp.csr_array) -> np.ndarray:
        return self._classes_of(answer(self.model, features, self.settings, self.threads).nodes)

    def probabilities(self, features: sp.csr_array) -> np.ndarray:
        leaves = self.model.scorer.tree.leaves
        runs = [np.exp(logs[:, leaves]) for logs in log_probabilities(self.model, features)]
        return self._by_class(runs, 0.0)

    def margins(self, features: sp.csr_array) -> np.ndarray:
        runs = [self._leaf_margins(run) for run in row_runs(self.model, features)]
        return self._by_class(runs, NEVER)

    def _leaf_margins(self, features: sp.csr_array) -> np.ndarray:
        """Return each leaf's lead over its best rival, at the fork where that lead is least."""
        scorer, tree = self.model.scorer, self.model.scorer.tree
        scores = scorer.scores(features).astype(np.float64)
        if scorer.rule == "leaf":
            return _leads(tree.path_sums(scores)[:, tree.leaves], np.array([0, len(tree.leaves)]))
        leads = _leads(scores, tree.group_starts)
        for depth in range(2, tree.depths.max() + 1):
            level = np.flatnonzero(tree.depths == depth)
            leads[:, level] = np.minimum(leads[:, level], leads[:, tree.parents[level]])
        return leads[:, tree.leaves]

    def _classes_of(self, nodes: np.ndarray) -> np.ndarray:
        distinct, first = np.unique(self.class_nodes, return_index=True)
        return first[np.searchsorted(distinct, nodes)]

    def _by_class(self, runs: list[np.ndarray], unreachable: float) -> np.ndarray:
        tree, by_leaf = self.model.scorer.tree, np.concatenate(runs)
        result = np.full((len(by_leaf), len(self.class_nodes)), unreachable)
        result[:, self._classes_of(tree.nodes[tree.leaves])] = by_leaf
        return result


def _leads(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each score less the best other one in its run of columns; infinity if it is alone."""

    def over_group(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(operation.reduceat(values, starts[:-1], axis=1), np.diff(starts), axis=1)

    best = over_group(np.maximum, scores)
    is_best = scores == best
    second = over_group(np.maximum, np.where(is_best, -np.inf, scores))
    return scores - np.where(is_best & (over_group(np.add, is_best) == 1), second, best)
