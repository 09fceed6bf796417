"""A scorer's weights as the compiled searches read them, and the calls into those searches."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from hotdist.kernels import search as kernels
from hotdist.kernels.layout import SparseRows, aligned_zeros
from hotdist.kernels.search import Panels
from hotdist.kernels.vectors import MAX_LANES
from hotdist.model.input_map import InputMap
from hotdist.model.tiers import Tiers
from hotdist.objective.tree import ColumnTree

# Dense panels score long rows several times faster. They are built if they take no more than
# this many entries, or no more than this many for each stored weight.
_MOST_EXPANDED, _MOST_GROWTH = 1 << 24, 3
_FEWEST_FOR_A_TABLE = 64  # weights of a feature; fewer are searched as quickly
_NO_ROUTES, _NO_BEST = np.empty((0, 0), np.float32), np.empty(0, np.int32)


class PanelSearch:
    """Under descent a panel is a group of siblings. The leaf rule without tiers has one panel."""

    def __init__(
        self,
        tree: ColumnTree,
        rule: str,
        input_map: InputMap,
        weights: sp.csc_array,
        blend: sp.csr_array,
        tiers: Tiers | None,
    ) -> None:
        self.tree, self.input_map, self.weights, self.blend = tree, input_map, weights, blend
        self.beam, self.n_tiers = (tiers.beam, tiers.count) if tiers else (1, 1)
        self.children = np.full(len(tree), -1, np.int32)
        self.columns = np.arange(len(tree), dtype=np.int32)
        self.starts = np.array([0, len(tree)], np.int32)
        if tiers:
            self.starts, self.children = tiers.panel_starts, tiers.child_panels
            self.columns = tiers.columns
        elif rule == "descent":
            self.starts = tree.group_starts
            self.children[tree.parents[self.starts[1:-1]]] = np.arange(1, len(self.starts) - 1)
        self.leaves = np.where(tree.is_leaf[self.columns], self.columns, np.int32(-1))
        self.competes = (self.leaves >= 0) | (self.children >= 0)
        entries = int(self.competes.sum()) * input_map.width
        self.expands = entries <= max(_MOST_EXPANDED, _MOST_GROWTH * weights.nnz)
        # Whether the answer is the best classifier of each panel in turn.
        self.descends = self.n_tiers == 1 and (self.expands or bool(self.competes.all()))

    @cached_property
    def _sparse(self) -> Panels:
        weights, n_dense = self.weights, self.input_map.n_dense
        own = self.blend.diagonal()
        lent = sp.csr_array(self.blend - sp.diags_array(own))
        is_plain = not lent.nnz and (own == 1).all()
        tables, panel_places = _panel_tables(weights, self.starts)
        return Panels(
            _plain(self.starts),
            _plain(self.children),
            _plain(self.leaves),
            np.zeros(0, np.float32),
            self.input_map.width,
            weights[:, :n_dense].toarray(order="C"),
            _plain(weights.indptr, np.int64),
            _plain(weights.indices),
            _plain(weights.data, np.float32),
            tables,
            panel_places,
            own_shares=_plain(own[: 0 if is_plain else None], np.float32),
            blend_starts=_plain(lent.indptr, np.int64),
            blend_sources=_plain(lent.indices),
            blend_shares=_plain(lent.data, np.float64),
            alike_until=_next_changes(lent),
        )

    @cached_property
    def panels(self) -> Panels:
        if not self.expands:
            return self._sparse
        kept, width = np.flatnonzero(self.competes), self.input_map.width
        starts = np.searchsorted(kept, self.starts).astype(np.int32)
        expanded = aligned_zeros(len(kept) * width + MAX_LANES)
        blend, step = self.blend[kept], max(1, (1 << 22) // self.weights.shape[0])
        for first in range(0, width, step):
            block = (blend @ self.weights[:, first : first + step].toarray(order="C")).T
            for a, b in pairwise(starts.tolist()):
                expanded[a * width : b * width].reshape(width, b - a)[first:][:step] = block[:, a:b]
        return self._sparse._replace(
            starts=starts,
            children=self.children[kept],
            columns=self.leaves[kept],
            expanded=expanded,
            own_shares=np.zeros(0, np.float32),
        )

    @cached_property
    def _leaves_in_largest(self) -> np.ndarray:
        return self._in_largest(self.leaves)

    def _in_largest(self, columns: np.ndarray) -> np.ndarray:
        """How many of these columns the largest panel holds, the largest two, and so on."""
        return np.sort(np.add.reduceat(columns >= 0, self.starts[:-1], dtype=int))[::-1].cumsum()

    def _last_opened(self, beam: int | None) -> int:
        return min((beam or self.beam) * (self.n_tiers - 1), len(self.starts) - 2)

    def most_leaves(self, beam: int | None = None) -> int:
        """The most that a row can meet."""
        return int(self._leaves_in_largest[self._last_opened(beam)])

    @cached_property
    def most_columns(self) -> int:
        return int(self._in_largest(self.columns)[self._last_opened(None)])

    def best_leaves(self, rows: SparseRows) -> np.ndarray:
        best = np.empty(len(rows.starts) - 1, np.int32)
        if self.descends:
            kernels.descend(rows, self.panels, best)
        elif len(best):
            self._search(rows, self.panels, None, (1, self.most_leaves()), best=best)
        return best

    def leaf_scores(
        self, rows: SparseRows, beam: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the leaves that each row meets and their scores, padded with −1 and −∞."""
        shape = (len(rows.starts) - 1, self.most_leaves(beam))
        return self._search(rows, self.panels, beam, shape)

    def raw_scores(self, rows: SparseRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Like `leaf_scores`, but with inner columns, raw scores, and the scores of the routes."""
        shape = (len(rows.starts) - 1, self.most_columns)
        panels = self._sparse._replace(columns=_plain(self.columns))
        routes = np.empty(shape, np.float32)
        return *self._search(rows, panels, None, shape, routes), routes

    def _search(
        self,
        rows: SparseRows,
        panels: Panels,
        beam: int | None,
        shape: tuple[int, int],
        routes: np.ndarray = _NO_ROUTES,
        best: np.ndarray = _NO_BEST,
    ) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty(shape, np.int32), np.empty(shape, np.float32)
        beam = min(beam or self.beam, len(self.starts))
        kernels.search_tiers(rows, panels, beam, *out, routes, best)
        return out

    def route_scores(self, rows: SparseRows, routes: np.ndarray) -> np.ndarray:
        """Under descent, score each row's sibling groups in `routes`. −1 stands for none."""
        groups = routes[routes >= 0]
        out = np.empty((self.starts[groups + 1] - self.starts[groups]).sum())
        kernels.score_routes(rows, self.panels, _plain(routes), out)
        return out

    def all_scores(self, rows: SparseRows) -> np.ndarray:
        routes = np.tile(np.arange(len(self.starts) - 1), (len(rows.starts) - 1, 1))
        return self.route_scores(rows, routes).reshape(len(routes), len(self.tree))


def _panel_tables(weights: sp.csc_array, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A feature gets a table if that is small beside its weights."""
    edges = weights.indptr
    common = np.flatnonzero(np.diff(edges) >= max(2 * len(starts), _FEWEST_FOR_A_TABLE))
    tables = np.full(weights.shape[1], -1, np.int64)
    tables[common] = np.arange(len(common)) * len(starts)
    places = np.empty((len(common), len(starts)), np.int32)
    for row, feature in zip(places, common.tolist(), strict=True):
        row[:] = weights.indices[edges[feature] : edges[feature + 1]].searchsorted(starts)
    return tables, places.ravel()


def _next_changes(matrix: sp.csr_array) -> np.ndarray:
    """Return, for each row, the first later one that differs from it, or the number of rows."""
    differs = np.diff((matrix[1:] != matrix[:-1]).indptr) > 0
    changes = np.append(np.flatnonzero(differs) + 1, matrix.shape[0])
    return _plain(changes.repeat(np.diff(changes, prepend=0)))


def _plain(array: np.ndarray, dtype: type = np.int32) -> np.ndarray:
    """Numba compiles anew for an array that is read-only or strided."""
    return np.require(array, dtype, ["C", "W", "A"])
