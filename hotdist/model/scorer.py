"""The part of a model that a fit makes: it scores rows, and finds their best leaves."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.parts import PartWeights
from hotdist.model.weights import PanelWeights
from hotdist.objective.tree import ColumnTree

if TYPE_CHECKING:
    from hotdist.model.search import Search

NEVER = float(np.finfo(np.float32).min)  # the score of a leaf that the beam did not reach
_ROWS_AT_ONCE = 2048  # mapped rows are scored while they are still in the cache
_SCORES_AT_ONCE = 1 << 19
_SCORES_FROM_PARTS = 1 << 21  # each span of rows reads most of the panels, so there are fewer
_MOST_DENSE_WEIGHTS = 1 << 24  # of a small model, with the zeros in its panels


@dataclass(frozen=True, eq=False)
class Scorer:
    layout: Layout
    input_map: InputMap
    by_panel: PanelWeights | PartWeights

    def __post_init__(self) -> None:
        try:
            self.layout.check()
            if isinstance(self.by_panel, PartWeights) and self.layout.n_tiers == 1:
                raise ValueError("it has parts, but no tiers")
            starts, inputs = self.layout.panel_starts, self.input_map
            self.by_panel.check(starts, inputs.width, inputs.n_dense)
        except ValueError as error:
            raise InputError(f"The model is not valid: {error}.") from None

    @classmethod
    def from_matrix(cls, layout: Layout, input_map: InputMap, matrix: sp.sparray) -> Self:
        """Take float32 weights as a sparse matrix of classifiers × mapped features."""
        weights = PanelWeights.from_matrix(layout.panel_starts, input_map.n_dense, matrix)
        return cls(layout, input_map, weights)

    def __getstate__(self) -> dict[str, object]:
        """Send the weights to a worker once, without what is derived from them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def tree(self) -> ColumnTree:
        return self.layout.tree

    @cached_property
    def search(self) -> Search:
        from hotdist.model.search import PanelSearch, PartSearch  # Numba is slow to import

        if isinstance(self.by_panel, PartWeights):
            return PartSearch(self.layout, self.by_panel)
        return PanelSearch(self.layout, self.by_panel)

    @cached_property
    def row_scorer(self) -> RowScorer | None:
        """For a small model, the quickest way to the leaf of one row."""
        layout, weights = self.layout, self.by_panel
        if not isinstance(weights, PanelWeights) or layout.n_tiers > 1 or self.input_map.n_dense:
            return None
        size = weights.supports.sizes() @ np.diff(layout.panel_starts)
        return RowScorer(layout, self.input_map, weights) if size <= _MOST_DENSE_WEIGHTS else None

    @property
    def weights(self) -> sp.csr_array:
        """A copy of the stored weights, as classifiers × mapped features. No answer needs it."""
        each = sp.eye_array(len(self.layout.columns), dtype=np.float32, format="csr")
        return self.by_panel.summer(np.arange(self.input_map.width))(each).sorted_indices()

    def weights_of(self, columns: np.ndarray) -> sp.csr_array:
        """Return the actual weights of some columns, as those columns × mapped features."""
        sums = self.layout.stored_to_actual[columns]
        return self.by_panel.summer(np.arange(self.input_map.width))(sums)

    def spans(self, n_rows: int, scores_per_row: int) -> list[slice]:
        """Cut rows into spans that need little memory."""
        most = _SCORES_FROM_PARTS if isinstance(self.by_panel, PartWeights) else _SCORES_AT_ONCE
        step = max(1, min(_ROWS_AT_ONCE, most // scores_per_row))
        return [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]

    def predict_columns(self, features: sp.csr_array, threads: int = 1) -> np.ndarray:
        """Return the column of each row's best leaf."""
        search, out = self.search, np.empty(features.shape[0], np.int32)

        def predict(span: slice) -> None:
            out[span] = search.best_leaves(self.input_map.map_rows(features, span))

        spans = self.spans(len(out), 1 if search.descends else search.most_leaves())
        if threads == 1 or len(out) <= _ROWS_AT_ONCE:
            for span in spans:
                predict(span)
            return out
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(predict, spans))
        return out

    def scores(self, features: sp.csr_array) -> np.ndarray:
        """Return rows × columns of what the rule compares.

        That is w·x under descent. Under the leaf rule it is a leaf's whole score, and 0 elsewhere.
        """
        out = np.zeros((features.shape[0], len(self.tree)), np.float32)
        for span in self.spans(len(out), len(self.tree)):
            rows, part = self.input_map.map_rows(features, span), out[span]
            if self.layout.rule == "descent":
                every_panel = np.tile(np.arange(self.layout.n_panels), (len(part), 1))
                part[:] = self.search.route_scores(rows, every_panel).reshape(part.shape)
                continue
            met = self.search.leaf_scores(rows)
            is_real = met.columns >= 0
            part[:, self.tree.leaves] = NEVER
            part[np.nonzero(is_real)[0], met.columns[is_real]] = met.scores[is_real]
        return out

    def node_scores(self, features: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
        """Return rows × columns of the raw w·x of each classifier that the beam visits.

        Beside each entry, return the lowest raw score of the groups that led to it, at most 1.
        """
        parts = []
        for span in self.spans(features.shape[0], self.search.most_columns()) or [slice(0, 0)]:
            met = self.search.raw_scores(self.input_map.map_rows(features, span))
            is_real = met.columns >= 0
            parts.append((*(array[is_real] for array in met), is_real.sum(axis=1)))
        columns, scores, routes, sizes = map(np.concatenate, zip(*parts, strict=True))
        shape = (len(sizes), len(self.tree))
        return sp.csr_array((scores, columns, np.append(0, sizes.cumsum())), shape), routes


class _DensePanel(NamedTuple):
    support: np.ndarray  # int32, with one more feature past all others
    weights: np.ndarray  # support × classifiers
    shares: np.ndarray | None  # under descent: of the ancestors' scores, as classifiers × levels


class RowScorer:
    """Predicts one row with NumPy, so that a service of a small model need not load Numba.

    A call of NumPy costs as much as 1,000 weights, so a panel is made dense when a row first
    reaches it.
    """

    def __init__(self, layout: Layout, input_map: InputMap, weights: PanelWeights) -> None:
        self.layout, self.input_map, self.weights = layout, input_map, weights
        self.starts, self.child_panels = layout.panel_starts.tolist(), layout.child_panels.tolist()
        self.leaf_blend = layout.column_blend[layout.tree.leaves] if layout.rule == "leaf" else None
        self.depth = int(layout.tree.depths[-1])
        self._panels: dict[int, _DensePanel] = {}
        bias = [input_map.width - 1] if input_map.bias else []
        self._bias = np.array(bias, np.int32), np.ones(len(bias), np.float32)

    def leaf(self, indices: np.ndarray, values: np.ndarray) -> int:
        """Return the column of the best leaf for a row with these features."""
        features = np.concatenate([self.input_map.lookup.take(indices, mode="clip"), self._bias[0]])
        values = np.concatenate([values, self._bias[1]])
        panel, level, path_scores = 0, 0, np.zeros(self.depth)
        while True:
            first, stop = self.starts[panel : panel + 2]
            if first + 1 == stop and self.child_panels[first] < 0:
                return first
            support, weights, shares = self._panels.get(panel) or self._expand(panel)
            places = support.searchsorted(features)
            scores = (values * (support.take(places) == features)).dot(weights.take(places, 0))
            if self.leaf_blend is not None:
                return int(self.layout.tree.leaves[(self.leaf_blend @ scores).argmax()])
            if shares is not None:
                scores = scores + shares.dot(path_scores)
            best = int(scores.argmax())
            if (panel := self.child_panels[first + best]) < 0:
                return first + best
            path_scores[level] = scores.item(best)
            level += 1

    def _expand(self, panel: int) -> _DensePanel:
        self.weights.require_unchanged()
        first, stop = self.starts[panel : panel + 2]
        entries = self.weights.supports.starts[panel : panel + 2]
        support = np.append(self.weights.supports.indices[slice(*entries)], self.input_map.width)
        rows = self.weights.rows.span(*entries)
        weights = np.zeros((len(support), stop - first), np.float32)
        weights[rows.entry_rows(), rows.indices] = rows.values
        shares = None
        if self.layout.mixing and len((own := self.layout.mixing.span(first, stop)).values):
            shares = np.zeros((stop - first, self.depth))
            shares[own.entry_rows(), self.layout.tree.depths[own.indices] - 1] = own.values
        self._panels[panel] = _DensePanel(support.astype(np.int32), weights, shares)
        return self._panels[panel]
