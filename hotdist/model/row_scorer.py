"""Predict one row with NumPy alone, so that a service of a small model need not load Numba."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.model.compressed import Compressed, rows_of_entries
from hotdist.model.input_map import InputMap
from hotdist.objective.tree import TOP, ColumnTree


class RowScorer:
    """It scores every classifier at once, since a call of NumPy costs as much as 1,000 weights.

    With `leaf_blend`, which makes the leaves' scores of those, it follows the leaf rule.
    """

    def __init__(
        self,
        tree: ColumnTree,
        input_map: InputMap,
        weights: Compressed | sp.csc_array,
        mixing: Compressed | sp.csr_array | None,
        leaf_blend: sp.csr_array | None,
    ) -> None:
        self.leaves, self.lookup, self.leaf_blend = tree.leaves, input_map.lookup, leaf_blend
        self.classifiers, self.values, edges = weights.indices, weights.data, weights.indptr
        # Each mapped feature's first and last place, and then none for an unknown one.
        self.spans = np.vstack([np.column_stack([edges[:-1], edges[1:]]), [0, 0]])
        self.bias, self.depth = np.zeros(weights.shape[0]), int(tree.depths[-1])
        if input_map.bias:
            self.bias[self.classifiers[edges[-2] :]] = self.values[edges[-2] :]
        shares = np.zeros((len(tree), self.depth))  # of each column's ancestors' scores, by level
        if mixing is not None:
            places = rows_of_entries(mixing), tree.depths[mixing.indices] - 1
            np.add.at(shares, places, mixing.data)
        self.children: dict[int, tuple[slice, np.ndarray | None]] = {}
        starts = tree.group_starts.tolist()
        parents, is_mixed = tree.parents[starts[:-1]].tolist(), np.asarray(shares.any(axis=1))
        for parent, (first, stop) in zip(parents, pairwise(starts), strict=True):
            own = shares[first:stop] if is_mixed[first:stop].any() else None
            self.children[parent] = slice(first, stop), own

    def leaf(self, indices: np.ndarray, values: np.ndarray) -> int:
        scores = self._raw_scores(indices, values)
        if self.leaf_blend is not None:
            return int(self.leaves[(self.leaf_blend @ scores).argmax()])
        column, level, path = TOP, 0, np.zeros(self.depth)
        while column in self.children:
            span, shares = self.children[column]
            if span.start + 1 == span.stop and span.start not in self.children:
                return int(span.start)
            options = scores[span] if shares is None else scores[span] + shares.dot(path)
            best = int(options.argmax())
            column, path[level], level = span.start + best, options.item(best), level + 1
        return column

    def _raw_scores(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not len(indices):
            return self.bias
        spans = self.spans.take(self.lookup.take(indices, mode="clip"), axis=0).tolist()
        owners = np.concatenate([self.classifiers[a:b] for a, b in spans], dtype=np.intp)
        terms = np.concatenate([self.values[a:b] for a, b in spans])
        terms *= values.repeat([b - a for a, b in spans])
        return self.bias + np.bincount(owners, terms, len(self.bias))
