"""Weights that score rows and predict their leaves."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.kernels.layout import PackedWeights, SparseRows
from hotdist.kernels.scoring import descend, score_all
from hotdist.model.input_map import InputMap
from hotdist.objective.tree import ColumnTree

Rule = Literal["descent", "leaf"]

_ROWS_AT_ONCE = 2048  # mapped rows are scored while they are still in the cache


@dataclass(frozen=True, eq=False)
class Scorer:
    """`descent` takes the best child from the top down; `leaf` takes the best sum along a path."""

    tree: ColumnTree
    rule: Rule
    input_map: InputMap
    weights: np.ndarray  # float32, (input_map.width × columns)

    def __post_init__(self) -> None:
        shape = (self.input_map.width, len(self.tree))
        if self.weights.shape != shape or self.weights.dtype != np.float32:
            raise InputError("The model's weights do not fit its features and its tree.")
        if self.rule not in ("descent", "leaf"):
            raise InputError(f"The model predicts by an unknown rule, {self.rule!r}.")

    def __getstate__(self) -> dict[str, Any]:
        """Send the weights to a worker once, without their packed copies."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _by_group(self) -> PackedWeights:
        return PackedWeights.pack(self.weights, self.tree.group_starts)

    @cached_property
    def _by_leaf(self) -> PackedWeights:
        leaves = self.tree.leaves
        sums = self.tree.path_sums(self.weights)[:, leaves]
        return PackedWeights.pack(sums, np.array([0, len(leaves)], np.int32))

    def scores(self, features: sp.csr_array) -> np.ndarray:
        """Return w·x for each row and column."""
        out = np.empty((features.shape[0], len(self.tree)), np.float32)
        self._fill(out, features, lambda rows, part: score_all(rows, self._by_group, part))
        return out

    def predict_columns(self, features: sp.csr_array, threads: int = 1) -> np.ndarray:
        out = np.empty(features.shape[0], np.int32)
        self._fill(out, features, self._predictor(), threads)
        return out

    def _predictor(self) -> Callable[[SparseRows, np.ndarray], None]:
        tree = self.tree
        child_panels = np.full(len(tree), -1, np.int32)
        if self.rule == "descent":
            weights = self._by_group
            inner_starts = tree.group_starts[1:-1]
            child_panels[tree.parents[inner_starts]] = np.arange(1, len(inner_starts) + 1)
            return lambda rows, out: descend(rows, weights, child_panels, out)
        leaf_weights = self._by_leaf

        def best_leaf(rows: SparseRows, out: np.ndarray) -> None:
            descend(rows, leaf_weights, child_panels, out)
            out[:] = tree.leaves[out]

        return best_leaf

    def _fill(
        self,
        out: np.ndarray,
        features: sp.csr_array,
        fill: Callable[[SparseRows, np.ndarray], None],
        threads: int = 1,
    ) -> None:
        def fill_from(first: int) -> None:
            stop = first + _ROWS_AT_ONCE
            fill(self.input_map.rows(features, first, stop), out[first:stop])

        with ThreadPoolExecutor(threads) as pool:
            each = pool.map if threads > 1 else map
            list(each(fill_from, range(0, len(out), _ROWS_AT_ONCE)))
