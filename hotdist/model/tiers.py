"""Classifiers in tiers: groups that a beam chooses among, and the leaves within them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import MAX_DEPTH

DEFAULT_BEAM = 10


@dataclass(frozen=True, eq=False)
class Tiers:
    """The first panel is always scored, and then those that each tier's `beam` best groups open.

    Groups and leaves compete by `score[c] = Σ shares[c, u] · (weights[u] · x)`, where u is in the
    panel of c or in one on the route to it.
    """

    panel_starts: np.ndarray  # int32: panel p is the classifiers from panel_starts[p] on
    child_panels: np.ndarray  # int32: the later panel that each classifier opens, or −1
    columns: np.ndarray  # int32: the column that each stands for; −1 for a made-up group
    shares: sp.csr_array
    beam: int = DEFAULT_BEAM

    @cached_property
    def panel_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.panel_starts) - 1), np.diff(self.panel_starts))

    @cached_property
    def parent_panels(self) -> np.ndarray:
        parents = np.full(len(self.panel_starts) - 1, TOP)
        opens = self.child_panels >= 0
        parents[self.child_panels[opens]] = self.panel_of[opens]
        return parents

    @cached_property
    def count(self) -> int:
        """How many tiers there are, counted up to one past the limit."""
        panels, count = np.arange(len(self.parent_panels)), 0
        while len(panels) and count <= MAX_DEPTH:
            panels, count = self.parent_panels[panels], count + 1
            panels = panels[panels != TOP]
        return count

    def check(self, tree: ColumnTree) -> None:
        """Compiled kernels follow these indices unchecked, and they may come from a file."""
        starts, children, columns = arrays = self.panel_starts, self.child_panels, self.columns
        size = len(columns)
        opens = children >= 0
        if not (
            all(array.dtype == np.int32 and array.ndim == 1 for array in arrays)
            and len(starts) > 1
            and (starts[0], starts[-1], len(children)) == (0, size, size)
            and np.all(starts[1:] > starts[:-1])
            and np.array_equal(np.sort(children[opens]), np.arange(1, len(starts) - 1))
            and children.min() >= -1
            and np.all(children[opens] > self.panel_of[opens])
            and self.count <= MAX_DEPTH
            and 1 <= self.beam < 2**31
        ):
            raise ValueError("its tiers do not form a tree")
        if columns.min() < -1 or columns.max() >= len(tree):
            raise ValueError("a classifier stands for no column")
        counts = np.bincount(columns[columns >= 0], minlength=len(tree))
        if counts.max() > 1 or not counts[tree.leaves].all():
            raise ValueError("its tiers do not hold each leaf once")
        ends = opens | ((columns >= 0) & tree.is_leaf[columns])
        if not np.logical_or.reduceat(ends, starts[:-1]).all():
            raise ValueError("a panel of its tiers leads to no leaf")
        takers, givers = self.shares.nonzero()
        if not is_at_or_above(self.panel_of[givers], self.panel_of[takers], self.parent_panels):
            raise ValueError("a classifier takes a share of one that is not on its route")


def is_at_or_above(uppers: np.ndarray, lowers: np.ndarray, parents: np.ndarray) -> bool:
    """Whether that holds for every pair, in a tree whose parents come before their children."""
    while (below := lowers > uppers).any():
        lowers = np.where(below, parents[lowers], lowers)
    return np.array_equal(lowers, uppers)
