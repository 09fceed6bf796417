"""Sparse weights that score rows and predict their leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.features.matrices import check_indices
from hotdist.model.compressed import Compressed, SciPyOnUse, rows_of_entries
from hotdist.model.input_map import InputMap
from hotdist.model.row_scorer import RowScorer
from hotdist.model.tiers import Tiers, is_at_or_above
from hotdist.objective.tree import TOP, ColumnTree

if TYPE_CHECKING:
    from hotdist.model.panels import PanelSearch

Rule = Literal["descent", "leaf"]

NEVER = float(np.finfo(np.float32).min)  # the score of a leaf that the beam did not reach
_ROWS_AT_ONCE = 2048  # mapped rows are scored while they are still in the cache
_SCORES_AT_ONCE = 1 << 19
_FEW_CLASSIFIERS = 4096  # up to here, NumPy scores them all as fast as a kernel is called


@dataclass(frozen=True, eq=False)
class Scorer:
    """`descent` takes the best child from the top down; `leaf` takes the best sum along a path.

    Each column has a classifier, and `score[v] = weights[v] · x + Σ mixing[v, u] · score[u]` over
    its ancestors u. So weights that are dense because of their ancestors' are stored sparsely.
    With `tiers`, those say what the classifiers are and how a leaf's score is made of theirs.
    """

    tree: ColumnTree
    rule: Rule
    input_map: InputMap
    # Float32, classifiers × input_map.width; other formats are converted. Then columns × columns.
    weights: sp.csc_array = SciPyOnUse()  # noqa: RUF009
    mixing: sp.csr_array = SciPyOnUse()  # noqa: RUF009
    tiers: Tiers | None = None

    def __post_init__(self) -> None:
        weights, mixing = self.matrices
        try:
            if not isinstance(weights, Compressed):
                weights = vars(self)["weights"] = _by_feature(weights)
            shape = (len(self.tiers.columns if self.tiers else self.tree), self.input_map.width)
            if weights.shape != shape or weights.data.dtype != np.float32:
                raise ValueError("its weights do not fit its features and its tree")
            self._check_links(mixing, shape[0])
        except ValueError as error:
            raise InputError(f"The model is not valid: {error}.") from None

    def _check_links(self, mixing: Compressed | sp.csr_array | None, size: int) -> None:
        if self.rule not in ("descent", "leaf"):
            raise ValueError(f"it predicts by an unknown rule, {self.rule!r}")
        if self.tiers and (self.rule != "leaf" or mixing is not None):
            raise ValueError("it has tiers, which go with the leaf rule and no mixing")
        if (links := self.tiers.shares if self.tiers else mixing) is None:
            return
        if links.shape != (size, size):
            raise ValueError("its shares of scores do not fit its classifiers")
        if not isinstance(links, Compressed):
            check_indices(links)
        parents = self.tree.parents
        if self.tiers:
            self.tiers.check(self.tree)
        elif not is_at_or_above(links.indices, parents[rows_of_entries(links)], parents):
            raise ValueError("a column is mixed with one that is not its ancestor")

    @property
    def matrices(self) -> tuple[Compressed | sp.csc_array, Compressed | sp.csr_array | None]:
        """The weights and the mixing, without importing SciPy for them."""
        return vars(self)["weights"], vars(self)["mixing"]

    def __getstate__(self) -> dict[str, object]:
        """Send the weights to a worker once, without what is derived from them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def nbytes(self) -> int:
        return sum(getattr(self.weights, part).nbytes for part in ("data", "indices", "indptr"))

    @cached_property
    def unmixing(self) -> sp.csr_array:
        """Columns × classifiers: each column's actual weights, as a sum of the stored ones."""
        if self.tiers:
            return self._classifiers_by_column
        if self.mixing is None:
            return sp.eye_array(len(self.tree), format="csr")
        return _sum_of_powers(self.mixing)

    @cached_property
    def blend(self) -> sp.csr_array:
        """Classifiers × classifiers: the scores that the rule compares, as sums of the raw ones."""
        if self.tiers:
            return sp.csr_array(self.tiers.shares, dtype=np.float64)
        return self.unmixing if self.rule == "descent" else self.paths @ self.unmixing

    @cached_property
    def column_blend(self) -> sp.csr_array:
        """The rows of `blend` by column. Only the leaves' count under the leaf rule."""
        return self._classifiers_by_column @ self.blend if self.tiers else self.blend

    @cached_property
    def paths(self) -> sp.csr_array:
        """Columns × columns: 1 at each column itself and at its ancestors."""
        below = np.flatnonzero(self.tree.parents != TOP)
        edges = (np.ones(len(below)), (below, self.tree.parents[below]))
        return _sum_of_powers(sp.csr_array(edges, shape=(len(self.tree),) * 2))

    @property
    def _classifiers_by_column(self) -> sp.csr_array:
        assert self.tiers
        columns = self.tiers.columns
        real = np.flatnonzero(columns >= 0)
        entries = (np.ones(len(real)), (columns[real], real))
        return sp.csr_array(entries, shape=(len(self.tree), len(columns)))

    @cached_property
    def search(self) -> PanelSearch:
        from hotdist.model.panels import PanelSearch  # Numba takes half a second to import

        return PanelSearch(
            self.tree, self.rule, self.input_map, self.weights, self.blend, self.tiers
        )

    def weights_of(self, features: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Return the actual weights of these mapped features: features × columns, float32."""
        unmixing = self.unmixing if columns is None else self.unmixing[columns]
        return (unmixing @ self.weights[:, features]).T.astype(np.float32).toarray()

    def run_length(self, scores_per_row: int) -> int:
        """How many rows to take at once, for little memory."""
        return max(1, min(_ROWS_AT_ONCE, _SCORES_AT_ONCE // scores_per_row))

    def predict_columns(self, features: sp.csr_array, threads: int = 1) -> np.ndarray:
        search, out = self.search, np.empty(features.shape[0], np.int32)

        def predict(first: int) -> None:
            rows = self.input_map.rows(features, first, first + _ROWS_AT_ONCE)
            out[first : first + _ROWS_AT_ONCE] = search.best_leaves(rows)

        _for_each(predict, range(0, len(out), _ROWS_AT_ONCE), threads)
        return out

    @cached_property
    def row_scorer(self) -> RowScorer | None:
        """For a small model, the quickest way to the leaf of one row."""
        weights, mixing = self.matrices
        in_tiers = self.tiers and self.tiers.count > 1
        if in_tiers or weights.shape[0] > _FEW_CLASSIFIERS or self.input_map.n_dense:
            return None
        leaf_blend = self.column_blend[self.tree.leaves] if self.rule == "leaf" else None
        return RowScorer(self.tree, self.input_map, weights, mixing, leaf_blend)

    def scores(self, features: sp.csr_array) -> np.ndarray:
        """Return rows × columns of what the rule compares.

        That is w·x under descent. Under the leaf rule it is a leaf's whole score, and 0 elsewhere.
        """
        out = np.zeros((features.shape[0], len(self.tree)), np.float32)
        step = self.run_length(len(self.tree))
        for first in range(0, len(out), step):
            rows, part = self.input_map.rows(features, first, first + step), out[first:][:step]
            if self.rule == "descent":
                part[:] = self.search.all_scores(rows)
                continue
            columns, scores = self.search.leaf_scores(rows)
            part[:, self.tree.leaves] = NEVER
            part[np.nonzero(columns >= 0)[0], columns[columns >= 0]] = scores[columns >= 0]
        return out

    def node_scores(self, features: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
        """Return rows × columns of the raw w·x of each classifier that the beam visits.

        Beside each entry, return the lowest raw score of the groups that led to it, at most 1.
        """
        runs, step = [], self.run_length(self.search.most_columns)
        for first in range(0, max(features.shape[0], 1), step):
            rows = self.input_map.rows(features, first, first + step)
            columns, scores, routes = self.search.raw_scores(rows)
            met = columns >= 0
            runs.append((scores[met], columns[met], routes[met], met.sum(axis=1)))
        scores, columns, routes, sizes = map(np.concatenate, zip(*runs, strict=True))
        shape = (len(sizes), len(self.tree))
        return sp.csr_array((scores, columns, np.append(0, sizes.cumsum())), shape), routes


def _by_feature(weights: np.ndarray | sp.sparray) -> sp.csc_array:
    """A dense array is features × classifiers."""
    if isinstance(weights, np.ndarray):
        weights = sp.csr_array(weights).T
    if weights.format != "csc":
        weights = sp.csc_array(weights)
    check_indices(weights)
    weights.sum_duplicates()
    return weights


def _sum_of_powers(links: sp.csr_array) -> sp.csr_array:
    """Return (I − links)⁻¹ = (I + links)(I + links²)(I + links⁴)…, for links to ancestors."""
    total, power = sp.eye_array(links.shape[0], format="csr"), sp.csr_array(links, dtype=np.float64)
    while power.nnz:
        total, power = total + total @ power, power @ power
    return total


def _for_each(work: Callable[[int], None], items: range, threads: int) -> None:
    if threads == 1 or len(items) <= 1:
        for item in items:
            work(item)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, items))
