"""A model's weights, held panel by panel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.lazy_sparse import SparseRows, narrow_type
from hotdist.model.mapped import MappedFile

_WEIGHTS_PER_RELEASE = 2_000_000  # the allocator keeps freed runs unless it is told not to


class Run(NamedTuple):
    """The weights of consecutive classifiers of one panel, as a task of a fit gives them."""

    first: int  # the first classifier
    support: np.ndarray  # the features that have weights, rising
    rows: SparseRows  # support × classifiers, which are counted from `first`
    dense: np.ndarray | None = None  # classifiers × the dense features, unless `rows` has those

    def move_dense(self, dense: np.ndarray) -> Run:
        """Write the first features' weights into classifiers × those features. Return the rest."""
        if self.dense is not None:
            dense[self.first : self.first + len(self.dense)] = self.dense
        starts, classifiers, values = self.rows
        n_moved = np.searchsorted(self.support, dense.shape[1])
        split = starts[n_moved]
        features = self.support[:n_moved].repeat(np.diff(starts[: n_moved + 1]))
        dense[self.first :][classifiers[:split], features] = values[:split]
        rest = SparseRows(starts[n_moved:] - split, classifiers[split:], values[split:])
        return Run(self.first, self.support[n_moved:], rest)


@dataclass(frozen=True, eq=False)
class PanelWeights:
    """Each panel has a sorted support, and a sparse row of weights for each feature in it.

    In every array, a panel's entries are adjacent. Features are those of the model's `InputMap`.
    """

    panel_starts: np.ndarray  # as in the layout
    width: int  # the number of features
    dense: np.ndarray  # float32, classifiers × the first features, which are in no support
    supports: SparseRows  # panels × features. Its values are of no account
    rows: SparseRows  # entries of `supports` × classifiers, counted within their panel; float32
    file: MappedFile | None = None  # of which some of the arrays are views

    def __getstate__(self) -> dict[str, object]:
        self.require_unchanged()
        return vars(self) | {"file": None}

    def require_unchanged(self) -> None:
        if self.file:
            self.file.require_unchanged()

    @classmethod
    def from_matrix(cls, panel_starts: np.ndarray, n_dense: int, matrix: sp.sparray) -> Self:
        """Arrange a sparse matrix of classifiers × features."""
        matrix = matrix.tocsc()
        dense = matrix[:, :n_dense].toarray(order="C")
        by_feature = SparseRows.for_storing((matrix[:, n_dense:] if n_dense else matrix).T)
        supports, rows = by_feature.by_panel(panel_starts, first=n_dense)
        return cls(panel_starts, matrix.shape[1], dense, supports, rows)

    @classmethod
    def from_runs(cls, panel_starts: np.ndarray, width: int, n_dense: int, runs: list[Run]) -> Self:
        """Gather runs, and empty their list, so that each is freed once it has been copied."""
        from hotdist.execution import release_freed_memory

        runs.sort(key=lambda run: -run.first)
        small = narrow_type(np.diff(panel_starts).max())
        dense = np.zeros((panel_starts[-1], n_dense), np.float32)
        classifiers: np.ndarray = np.empty(sum(len(run.rows.values) for run in runs), small)
        values = np.empty(len(classifiers), np.float32)
        features: list[np.ndarray] = []  # by panel, as is the next
        sizes: list[np.ndarray] = []
        filled = released = 0
        for first, stop in pairwise(panel_starts.tolist()):
            own = []
            while runs and runs[-1].first < stop:
                own.append(runs.pop().move_dense(dense))
            support, counts = _merged_supports(own, width)
            features.append(support.astype(narrow_type(width)))
            sizes.append(counts.astype(small))
            is_interleaved = len(own) > 1
            if is_interleaved:
                free = np.zeros(width, np.int64)  # where each feature's next weight goes
                free[support] = filled + counts.cumsum() - counts
            while own:
                start, run_support, run_rows, _ = own.pop(0)
                places: slice | np.ndarray = slice(filled, filled + len(run_rows.values))
                if is_interleaved:
                    places = (free[run_support] - run_rows.starts[:-1]).repeat(run_rows.sizes())
                    places += np.arange(len(places))
                    free[run_support] += run_rows.sizes()
                classifiers[places] = run_rows.indices + small(start - first)
                values[places] = run_rows.values
                filled += len(run_rows.values)
                if filled > released + _WEIGHTS_PER_RELEASE:
                    release_freed_memory()
                    released = filled
        lengths = np.array([len(each) for each in features])
        supports = SparseRows.from_sizes(lengths, np.concatenate(features), np.concatenate(sizes))
        rows = SparseRows.from_sizes(supports.values, classifiers[:filled], values[:filled])
        return cls(panel_starts, width, dense, supports, rows)

    @property
    def count(self) -> int:
        self.require_unchanged()
        return int(np.count_nonzero(self.dense)) + len(self.rows.values)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.dense, *self.supports, *self.rows))

    def check(self, panel_starts: np.ndarray, width: int, n_dense: int) -> None:
        """Check the indices that compiled kernels follow, which may come from a file."""
        widths = np.diff(panel_starts)
        self.supports.check(len(widths), self.width)
        self.rows.check(len(self.supports.indices), widths.max())
        # Where each panel's weights begin, for the panels that have any:
        firsts = self.rows.starts[self.supports.starts]
        filled = np.flatnonzero(np.diff(firsts))
        if not (
            self.width == width
            and self.dense.shape == (self.panel_starts[-1], n_dense)
            and self.dense.dtype == self.rows.values.dtype == np.float32
            and self.supports.indices.min(initial=n_dense) >= n_dense
            and np.all(np.maximum.reduceat(self.rows.indices, firsts[filled]) < widths[filled])
        ):
            raise ValueError("its weights do not fit its features and its tree")
        require_finite(self.dense, self.rows.values)

    def by_feature(self, features: np.ndarray) -> SparseRows:
        """Return all features × classifiers, with the sparse weights of these features alone."""
        is_wanted = np.zeros(self.width, bool)
        is_wanted[features] = True
        entries = np.flatnonzero(is_wanted[self.supports.indices])
        panel_firsts = self.panel_starts[:-1].repeat(self.supports.sizes())
        entries = entries[np.argsort(self.supports.indices[entries], kind="stable")]
        rows = self.rows.take(entries)
        classifiers = rows.indices + panel_firsts[entries].repeat(rows.sizes())
        firsts = np.searchsorted(self.supports.indices[entries], np.arange(self.width + 1))
        return SparseRows(rows.starts[firsts], classifiers, rows.values)

    def to_matrix(self, features: np.ndarray) -> sp.csc_array:
        """Return classifiers × these features, of which the dense ones must come first."""
        self.require_unchanged()
        is_dense = features < self.dense.shape[1]
        sparse = self.by_feature(features).to_csr(len(self.dense))[features[~is_dense]].T
        if not is_dense.any():
            return sparse
        return sp.hstack([sp.csc_array(self.dense[:, features[is_dense]]), sparse], format="csc")

    def summer(self, features: np.ndarray) -> Callable[[sp.csr_array], sp.csr_array]:
        """Return a function from sums × classifiers to those sums' weights of these features."""
        matrix = self.to_matrix(features).tocsr()
        return lambda sums: sums @ matrix


def require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite([each.min(initial=0), each.max(initial=0)]).all() for each in arrays):
        raise ValueError("it holds NaN or infinity")


def _merged_supports(runs: list[Run], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features that any of the runs has weights for, and the number of those weights."""
    if len(runs) == 1:
        return runs[0].support, runs[0].rows.sizes()
    counts = np.zeros(width, np.int64)
    for run in runs:
        counts[run.support] += run.rows.sizes()
    support = np.flatnonzero(counts)
    return support, counts[support]
