"""The coordinator's passes over all the entries of W, on as many threads as pay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotdist.execution import usable_cores
from hotdist.kernels.panels import Panels
from hotdist.kernels.penalty import (
    Products,
    Tiling,
    TreeMatrix,
    add_implied_products,
    find_in_parents,
    sweep,
)
from hotdist.solvers.loss import Loss, thread_map

_TILE_ENTRIES = 32_768  # of float64, which stay in the second-level cache
_TILE_ENTRIES_PER_COLUMN = 64  # with fewer, starting each column's loop costs more than the loop
_ENTRIES_PER_THREAD = 250_000  # with fewer, starting a thread costs more than it saves


class Sweeper:
    def __init__(self, loss: Loss, threads: int | None) -> None:
        panels, parents = loss.panels, loss.constraints.parents
        edges, most_entries = _cut(panels)
        above = panels.features.copy()
        if len(above):
            tops = parents[panels.starts[:-1]]
            find_in_parents(panels, np.where(tops < 0, tops, panels.of_column[tops]), above)
        groups = np.append(np.unique(parents, return_index=True)[1], len(parents)).astype(np.int32)
        sizes = most_entries, int(np.diff(edges).max()), int(loss.constraints.depths.max())
        self.tiling = Tiling(panels, groups, above, *sizes)
        threads = min(threads or usable_cores(), panels.size // _ENTRIES_PER_THREAD + 1)
        cuts = np.linspace(0, len(edges) - 1, threads + 1).astype(int)
        self.shares = [edges[cuts[i] : cuts[i + 1] + 1] for i in range(threads)]

    def sweep(
        self, factors: TreeMatrix, entries: np.ndarray, stages: int, in_place: bool = False
    ) -> tuple[float, Products]:
        return self.run(sweep, factors, entries, stages, in_place)

    def run(
        self, kernel: Callable[..., float], factors: TreeMatrix, *more: Any
    ) -> tuple[float, Products]:
        """Run a kernel on each thread's tiles, and sum what it returns and the products."""

        def run_share(edges: np.ndarray) -> tuple[float, Products]:
            out = Products(*map(np.zeros_like, (factors.diagonal, factors.pairs, factors.pairs)))
            return kernel(factors, self.tiling, edges, out, *more), out

        totals, parts = zip(*self.each_share(run_share), strict=True)
        products = Products(*(np.sum(field, axis=0) for field in zip(*parts, strict=True)))
        if len(self.tiling.above):
            add_implied_products(factors, self.tiling.panels, products)
        return sum(totals), products

    def each_share(self, work: Callable[[np.ndarray], Any]) -> list[Any]:
        """Call `work` on each thread, with the edges of that thread's tiles."""
        with thread_map(len(self.shares)) as each:
            return each(work, self.shares)


def _cut(panels: Panels) -> tuple[np.ndarray, int]:
    """Return the tiles' edges among the features, and the most entries in a tile."""
    widths = np.diff(panels.starts)
    spread = np.repeat(widths, np.diff(panels.support_starts))
    per_feature = np.bincount(panels.features, spread, panels.n_features).astype(np.int64)
    before = np.append(0, np.cumsum(per_feature + widths[panels.full].sum()))
    size = max(_TILE_ENTRIES, _TILE_ENTRIES_PER_COLUMN * len(panels.of_column))
    edges = np.union1d(
        np.searchsorted(before, np.arange(0, before[-1], size)), [0, len(before) - 1]
    )
    return edges.astype(np.int64), int(np.diff(before[edges]).max())
