"""The penalty side of a round: the coordinator's passes over all of W, and the signs."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from hotdist.execution import usable_cores
from hotdist.kernels.panels import Panels
from hotdist.kernels.penalty import (
    MEASURE,
    RESIDUALS_TO_WEIGHTS,
    SUMS_TO_RESIDUALS,
    Products,
    Tiles,
    TreeMatrix,
    add_implied_products,
    find_in_parents,
    sweep,
)
from hotdist.objective.penalties import Penalty
from hotdist.solvers.jobs import thread_map
from hotdist.solvers.loss import Loss, Totals
from hotdist.solvers.rounds import Bounds

_TILE_ENTRIES = 32_768  # of float64, which stay in the second-level cache
_TILE_ENTRIES_PER_COLUMN = 64  # with fewer, starting each column's loop costs more than the loop
_ENTRIES_PER_THREAD = 250_000  # with fewer, starting a thread costs more than it saves

Measure = Callable[[np.ndarray, TreeMatrix], tuple[float, Products]]

_MAX_TRIALS = 8  # in a round; each is a sweep over W
_SHARE_OF_GAP = 0.05  # what poor signs may cost; less takes more sweeps in a round


class Sweeper:
    """Runs kernels over W in `Tiles`, on as many threads as pay."""

    def __init__(self, loss: Loss, threads: int | None) -> None:
        panels, parents = loss.panels, loss.constraints.parents
        self.panels, self.depth = panels, int(loss.constraints.depths.max())
        self.groups = np.append(np.unique(parents, return_index=True)[1], len(parents))
        self.above = panels.features.copy()
        if len(self.above):
            tops = parents[panels.starts[:-1]]
            find_in_parents(panels, np.where(tops < 0, tops, panels.of_column[tops]), self.above)
        edges, self.most_entries = _tile_edges(panels)
        self.most_features = int(np.diff(edges).max())
        threads = min(threads or usable_cores(), panels.size // _ENTRIES_PER_THREAD + 1)
        firsts = np.linspace(0, len(edges) - 1, threads + 1).astype(int)
        self.thread_edges = [edges[first : stop + 1] for first, stop in pairwise(firsts)]

    def sweep(
        self, factors: TreeMatrix, entries: np.ndarray, stages: int, in_place: bool = False
    ) -> tuple[float, Products]:
        """Take an array over the entries through some of the stages of kernels/penalty.py."""
        return self.run(sweep, factors, entries, stages, in_place)

    def run(
        self, kernel: Callable[..., Any], factors: TreeMatrix, *more: Any
    ) -> tuple[Any, Products]:
        """Call `kernel(tiles, *more)` on each thread. Sum what it returns, and the products."""
        parts = [self._tiles(factors, edges) for edges in self.thread_edges]
        with thread_map(len(parts)) as each:
            total = sum(each(lambda tiles: kernel(tiles, *more), parts))
        fields = zip(*(tiles.products for tiles in parts), strict=True)
        products = Products(*(np.sum(field, axis=0) for field in fields))
        if len(self.above):
            add_implied_products(factors, self.panels, products)
        return total, products

    def _tiles(self, factors: TreeMatrix, edges: np.ndarray) -> Tiles:
        n_columns, n_pairs = len(factors.diagonal), len(factors.pairs)
        return Tiles(
            factors,
            self.panels,
            self.groups,
            self.above,
            edges,
            Products(np.zeros(n_columns), np.zeros(n_pairs), np.zeros(n_pairs)),
            data=np.empty(self.most_entries),
            starts=np.empty(n_columns + 1, np.int64),
            firsts=np.empty(len(self.panels.full), np.int64),
            lineage=np.empty((self.depth + 1, self.most_features)),
            places=np.empty(self.most_features, np.uint32),
        )


def _tile_edges(panels: Panels) -> tuple[np.ndarray, int]:
    """Return the tiles' edges among the features, and the most entries in a tile."""
    widths = np.diff(panels.starts)
    spread = np.repeat(widths, np.diff(panels.support_starts))
    per_feature = np.bincount(panels.features, spread, panels.n_features).astype(np.int64)
    before = np.append(0, np.cumsum(per_feature + widths[panels.full].sum()))
    size = max(_TILE_ENTRIES, _TILE_ENTRIES_PER_COLUMN * len(panels.of_column))
    firsts = np.searchsorted(before, np.arange(0, before[-1], size))
    edges = np.union1d(firsts, [0, panels.n_features])
    return edges.astype(np.int64), int(np.diff(before[edges]).max())


class Signs:
    """The dual variables s in [−1, 1] of a penalty's absolute values, and the factors of K(s).

    Each |w_u·w_v| is at least s · w_u·w_v, so any signs give a quadratic ½⟨W, K(s) W⟩ under the
    penalty, and with it a true lower bound. Projected gradient steps keep them near the best.
    """

    def __init__(self, penalty: Penalty, start: np.ndarray | None = None) -> None:
        self.penalty, self.step = penalty, 1.0
        self.values = np.zeros(len(penalty.ancestors)) if start is None else np.clip(start, -1, 1)
        self.factors = penalty.factors_at(self.values)

    def fit_to_sums(self, sweeper: Sweeper, totals: Totals, bounds: Bounds) -> float:
        """Raise the lower bound that some multipliers prove, and return its ⟨V, K(s)⁻¹V⟩."""

        def measure(_: np.ndarray, factors: TreeMatrix) -> tuple[float, Products]:
            stages = SUMS_TO_RESIDUALS | RESIDUALS_TO_WEIGHTS | MEASURE
            return sweeper.sweep(factors, totals.sums, stages)

        def enough(quadratic: float) -> float:
            lower = max(bounds.lower, totals.linear - quadratic / 2)
            return _SHARE_OF_GAP * (bounds.upper - lower)

        return self._improve(measure, self._curvatures, enough)[0]

    def fit_to_weights(
        self, sweeper: Sweeper, entries: np.ndarray, bounds: Bounds
    ) -> tuple[float, Products]:
        """Raise ½⟨W, K(s) W⟩ towards the penalty at `entries`. Return it, and W's products."""
        penalty, panels = self.penalty, sweeper.panels
        stored = panels.full[panels.of_column[penalty.descendants]]

        def measure(signs: np.ndarray, factors: TreeMatrix) -> tuple[float, Products]:
            products = sweeper.sweep(factors, entries, MEASURE)[1]
            return -penalty.value(products, signs), products

        def curvatures(products: Products) -> np.ndarray:
            # A sign moves only the implied weights, which follow the ancestor's.
            implied = np.where(stored, 0, products.norms[penalty.ancestors] - products.covered)
            return penalty.absolute**2 * implied / penalty.diagonal[penalty.descendants]

        enough = 0.0 if stored.all() else _SHARE_OF_GAP * (bounds.upper - bounds.lower)
        self.step = 1.0  # so that a resumed run takes the same steps
        negated, products = self._improve(measure, curvatures, lambda _: enough)
        return -negated, products

    def ahead(self, products: Products, stride: float) -> np.ndarray:
        """Return the signs `stride` steps on, towards those of some weights' products."""
        return self._stepped(products, self._curvatures(products), stride)

    def _curvatures(self, products: Products) -> np.ndarray:
        """Estimate how fast each pair's term changes with its sign, once the weights follow."""
        lower, upper = self.penalty.descendants, self.penalty.ancestors
        norms, diagonal = products.norms, self.penalty.diagonal
        return self.penalty.absolute**2 * (
            norms[lower] / diagonal[upper] + norms[upper] / diagonal[lower]
        )

    def _stepped(self, products: Products, curvatures: np.ndarray, stride: float) -> np.ndarray:
        slopes = self.penalty.absolute * products.pairs
        # Where there is no curvature, the move is long enough to end on a bound.
        least = np.maximum(1e-6 * np.abs(slopes), 1e-300)
        return np.clip(self.values + stride * (slopes / np.maximum(curvatures, least)), -1, 1)

    def _improve(
        self,
        measure: Measure,
        curvatures: Callable[[Products], np.ndarray],
        enough: Callable[[float], float],
    ) -> tuple[float, Products]:
        """Take projected, scaled gradient steps until the shortfall is within `enough(value)`.

        `measure` gives the value to lower, and the products of the weights that go with it.
        Return its result at the signs that were kept.
        """
        value, products = measure(self.values, self.factors)
        for _ in range(_MAX_TRIALS):
            if self.shortfall(products) <= enough(value):
                break
            signs = self._stepped(products, curvatures(products), self.step)
            factors = self.penalty.factors_at(signs)
            new_value, new_products = measure(signs, factors)
            if new_value < value:
                self.values, self.factors = signs, factors
                value, products = new_value, new_products
                self.step = min(1.0, 1.2 * self.step)
            else:
                self.step = max(self.step / 2, 1e-3)
        return value, products

    def shortfall(self, products: Products) -> float:
        """Return how far Σ k·s·t falls short of Σ k·|t|, over the products t of some weights."""
        slopes = self.penalty.absolute * products.pairs
        return float(np.sum(np.abs(slopes) - self.values * slopes))
