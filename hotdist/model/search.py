"""A scorer's weights as the compiled search reads them, and the calls into that search."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import count, pairwise

import numpy as np
import scipy.sparse as sp

from hotdist.execution.resources import may_keep_mapped
from hotdist.kernels import search as kernels
from hotdist.kernels.layout import aligned_zeros
from hotdist.kernels.search import Known, Met, Panels, Sparse
from hotdist.kernels.vectors import MAX_LANES
from hotdist.lazy_sparse import SparseRows, read_only
from hotdist.model.layout import Layout
from hotdist.model.parts import PartWeights
from hotdist.model.weights import PanelWeights

# Dense panels score long rows several times faster. They are built if they take no more than
# this many entries, or no more than this many for each stored weight.
_MOST_EXPANDED, _MOST_GROWTH = 1 << 24, 3
_EXPANDED_AT_ONCE = 1 << 22
_MOST_WORDS_PER_FEATURE = 2  # of a support. A sparser one is searched by bisection
_FEWEST_FEATURES_PER_WORD = 4  # likewise in a model in parts, where each process has its own words
_NOTHING = np.zeros(0, np.float32)
_NOT_KNOWN = Known(0, np.zeros((0, 0), np.float32), *np.zeros((2, 0, 0), np.int32))


class Search(ABC):
    """Runs mapped rows through the kernels."""

    descends = False  # whether the answer is the best classifier of each panel in turn

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        is_leaf = layout.tree.is_leaf[layout.columns]
        self.leaves = np.where(is_leaf, layout.columns, np.int32(-1))  # each classifier's, or −1
        # How many are in the fullest panel, in the fullest two, and so on.
        self._leaves_in_fullest, self._columns_in_fullest, self._in_fullest = (
            np.sort(np.add.reduceat(each, layout.panel_starts[:-1], dtype=int))[::-1].cumsum()
            for each in (self.leaves >= 0, layout.columns >= 0, np.ones(len(is_leaf), bool))
        )

    @property
    @abstractmethod
    def stored_panels(self) -> Panels:
        """The sparse weights as they are stored, and the blend of their scores."""

    @property
    def panels(self) -> Panels:
        """The quickest form."""
        return self.stored_panels

    @abstractmethod
    def _run(self, rows: SparseRows, panels: Panels, beam: int, out: Met) -> None: ...

    def _blended(self, sparse: Sparse, width: int) -> Panels:
        layout = self.layout
        own = layout.blend.diagonal()
        lent = sp.csr_array(layout.blend - sp.diags_array(own))
        is_blended = layout.n_tiers > 1 or lent.nnz or (own != 1).any()
        return Panels(
            starts=_plain(layout.panel_starts),
            children=_plain(layout.child_panels),
            columns=self.leaves,
            expanded=_NOTHING,
            width=width,
            sparse=sparse,
            own_shares=_plain(own, np.float32) if is_blended else _NOTHING,
            blend_starts=_plain(lent.indptr, np.int64),
            blend_sources=_plain(lent.indices, np.int32),
            blend_shares=_plain(lent.data, np.float64),
            alike_until=_next_changes(lent),
        )

    def most_leaves(self, beam: int | None = None) -> int:
        """Return the most leaves that a row can meet under the leaf rule."""
        return self._most_met(self._leaves_in_fullest, beam or self.layout.beam)

    def most_columns(self) -> int:
        return self._most_met(self._columns_in_fullest, self.layout.beam)

    def _most_met(self, in_fullest: np.ndarray, beam: int) -> int:
        return int(in_fullest[min(beam * (self.layout.n_tiers - 1), len(in_fullest) - 1)])

    def best_leaves(self, rows: SparseRows) -> np.ndarray:
        if self.descends:
            return self._search(rows, self.panels, 1, kernels.DESCENT).columns[:, 0]
        met = self.leaf_scores(rows)
        return met.columns[np.arange(len(met.columns)), met.scores.argmax(axis=1)]

    def leaf_scores(self, rows: SparseRows, beam: int | None = None) -> Met:
        """Under the leaf rule, list the leaves that each row meets, with their scores."""
        return self._search(rows, self.panels, self.most_leaves(beam), beam or self.layout.beam)

    def raw_scores(self, rows: SparseRows) -> Met:
        """Like `leaf_scores`, with inner columns, raw scores and the worst group on the way."""
        panels = self.stored_panels._replace(columns=_plain(self.layout.columns))
        return self._search(rows, panels, self.most_columns(), self.layout.beam, is_raw=True)

    def _search(
        self, rows: SparseRows, panels: Panels, room: int, beam: int, is_raw: bool = False
    ) -> Met:
        shape = (len(rows.starts) - 1, room)
        routes = np.empty(shape if is_raw else (0, 0), np.float32)
        met = Met(np.empty(shape, np.int32), np.empty(shape, np.float32), routes)
        self._run(rows, panels, min(beam, self.layout.n_panels), met)
        return met

    def route_scores(self, rows: SparseRows, routes: np.ndarray) -> np.ndarray:
        """Under descent, score each row's panels in `routes`, end to end. −1 stands for none."""
        panels, starts = routes[routes >= 0], self.layout.panel_starts
        out = np.empty((starts[panels + 1] - starts[panels]).sum())
        kernels.score_routes(rows, self.panels, _plain(routes, np.int32), out)
        return out


class PanelSearch(Search):
    """Takes one row at a time through weights that are all at hand, and lays them out first."""

    def __init__(self, layout: Layout, weights: PanelWeights) -> None:
        super().__init__(layout)
        self.weights = weights
        # The other classifiers only lend their scores.
        self.competes = (self.leaves >= 0) | (layout.child_panels >= 0)
        entries = int(self.competes.sum()) * weights.width
        self.expands = entries <= max(_MOST_EXPANDED, _MOST_GROWTH * weights.count)
        self.descends = layout.n_tiers == 1 and (self.expands or bool(self.competes.all()))

    @property
    def stored_panels(self) -> Panels:
        self.weights.require_unchanged()
        return self._stored

    @property
    def panels(self) -> Panels:
        return self._expanded if self.expands else self.stored_panels

    def _run(self, rows: SparseRows, panels: Panels, beam: int, out: Met) -> None:
        kernels.search(rows, panels, beam, _NOT_KNOWN, out)

    @cached_property
    def _stored(self) -> Panels:
        return self._blended(_sparse(self.weights, _MOST_WORDS_PER_FEATURE), self.weights.width)

    @cached_property
    def _expanded(self) -> Panels:
        """The competing classifiers' weights, dense and blended."""
        kept, width = np.flatnonzero(self.competes), self.weights.width
        starts = np.searchsorted(kept, self.layout.panel_starts).astype(np.int32)
        expanded = aligned_zeros(len(kept) * width + MAX_LANES)
        blend, step = self.layout.blend[kept], max(1, _EXPANDED_AT_ONCE // len(self.competes))
        for first in range(0, width, step):
            stored = self.weights.to_matrix(np.arange(first, min(first + step, width)))
            blended = (blend @ stored.toarray(order="C")).T
            for a, b in pairwise(starts.tolist()):
                panel = expanded[a * width : b * width].reshape(width, b - a)
                panel[first : first + step] = blended[:, a:b]
        return self.stored_panels._replace(
            starts=starts,
            children=self.layout.child_panels[kept],
            columns=self.leaves[kept],
            expanded=expanded,
        )


class PartSearch(Search):
    """Takes all rows through one panel at a time, so that the weights need not fit in memory."""

    def __init__(self, layout: Layout, weights: PartWeights) -> None:
        super().__init__(layout)
        self.weights = weights
        nothing = PanelWeights.from_runs(np.array([0, 1]), weights.width, 0, [])
        self._panels = self._blended(_sparse(nothing, 0), weights.width)
        self._sparse: dict[int, Sparse] = {}

    @property
    def stored_panels(self) -> Panels:
        return self._panels

    def _run(self, rows: SparseRows, panels: Panels, beam: int, out: Met) -> None:
        """Search again for each tier, which finds the panels that the next search needs."""
        n_rows, may_stay = len(out.columns), may_keep_mapped(self.weights.nbytes)
        raw = np.empty((n_rows, self._most_met(self._in_fullest, beam)), np.float32)
        for tier in count():
            known = Known(tier, raw, *np.full((2, n_rows, beam), -1, np.int32))
            kernels.search(rows, panels, beam, known, out)
            wanted = known.wanted.ravel()
            cells = np.argsort(wanted, kind="stable")[np.count_nonzero(wanted < 0) :]
            if not len(cells):
                return
            numbers, firsts = np.unique(wanted[cells], return_index=True)
            for number, span in zip(numbers.tolist(), pairwise([*firsts, len(cells)]), strict=True):
                # A first use does not count, so that one answer leaves a process small.
                with self.weights.using(number, may_stay and number in self._sparse) as panel:
                    if number not in self._sparse:
                        self._sparse[number] = _sparse(panel, 1 / _FEWEST_FEATURES_PER_WORD)
                    kernels.score_wanted(rows, self._sparse[number], cells[slice(*span)], known)


def _sparse(weights: PanelWeights, words_per_feature: float) -> Sparse:
    n_words = weights.width // kernels.WORD + 1
    has_words = n_words <= words_per_feature * weights.supports.sizes()
    word_starts = np.append(0, np.cumsum(np.where(has_words, n_words, 0)))
    arrays = weights.dense, *weights.supports[:2], *weights.rows, word_starts
    sparse = Sparse._make([*map(read_only, arrays), np.zeros(word_starts[-1], np.int64)])
    kernels.fill_words(sparse)
    return sparse


def _next_changes(matrix: sp.csr_array) -> np.ndarray:
    """Return, for each row, the first later one that differs from it, or the number of rows."""
    differs = np.diff((matrix[1:] != matrix[:-1]).indptr) > 0
    changes = np.append(np.flatnonzero(differs) + 1, matrix.shape[0])
    return _plain(changes.repeat(np.diff(changes, prepend=0)), np.int32)


def _plain(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Copy an array if it is read-only or strided, for which Numba would compile anew."""
    return np.require(array, dtype, ["C", "W", "A"])
