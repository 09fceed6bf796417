"""Predict one row with NumPy, so that a service of a small model need not load Numba."""

from itertools import pairwise

import numpy as np

from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.weights import PanelWeights


class RowScorer:
    """It scores every classifier at once, since a call of NumPy costs as much as 1,000 weights."""

    def __init__(self, layout: Layout, input_map: InputMap, weights: PanelWeights) -> None:
        self.tree, self.lookup = layout.tree, input_map.lookup
        starts, self.classifiers, self.values = weights.by_feature(np.arange(input_map.width))
        # Where each mapped feature's weights begin and end, and then nowhere for an unknown one.
        self.spans = np.vstack([np.column_stack([starts[:-1], starts[1:]]), [0, 0]])
        self.bias = np.zeros(len(layout.columns))
        if input_map.bias:
            self.bias[self.classifiers[starts[-2] :]] = self.values[starts[-2] :]
        self.leaf_blend = layout.column_blend[self.tree.leaves] if layout.rule == "leaf" else None
        # For descent: each classifier's shares of its ancestors' scores, by level.
        self.depth, self.child_panels = int(self.tree.depths[-1]), layout.child_panels.tolist()
        shares = np.zeros((len(layout.columns), self.depth))
        if mixing := layout.mixing:
            shares[mixing.entry_rows(), self.tree.depths[mixing.indices] - 1] = mixing.values
        is_mixed = np.logical_or.reduceat(shares.any(axis=1), layout.panel_starts[:-1]).tolist()
        self.panels = [
            (first, stop, shares[first:stop] if mixed else None)
            for (first, stop), mixed in zip(
                pairwise(layout.panel_starts.tolist()), is_mixed, strict=True
            )
        ]

    def leaf(self, indices: np.ndarray, values: np.ndarray) -> int:
        """Return the column of the best leaf for a row with these features."""
        raw = self._raw_scores(indices, values)
        if self.leaf_blend is not None:
            return int(self.tree.leaves[(self.leaf_blend @ raw).argmax()])
        panel, level, path_scores = 0, 0, np.zeros(self.depth)
        while True:
            first, stop, shares = self.panels[panel]
            if first + 1 == stop and self.child_panels[first] < 0:
                return first
            scores = (
                raw[first:stop] if shares is None else raw[first:stop] + shares.dot(path_scores)
            )
            best = int(scores.argmax())
            if (panel := self.child_panels[first + best]) < 0:
                return first + best
            path_scores[level] = scores.item(best)
            level += 1

    def _raw_scores(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not len(indices):
            return self.bias
        spans = self.spans.take(self.lookup.take(indices, mode="clip"), axis=0).tolist()
        owners = np.concatenate([self.classifiers[a:b] for a, b in spans], dtype=np.intp)
        terms = np.concatenate([self.values[a:b] for a, b in spans])
        terms *= values.repeat([b - a for a, b in spans])
        return self.bias + np.bincount(owners, terms, len(self.bias))
