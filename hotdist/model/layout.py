"""How a model's classifiers are arranged in panels, and how their scores are blended."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.lazy_sparse import SparseRows
from hotdist.objective.tree import TOP, ColumnTree, subtrees
from hotdist.taxonomy import MAX_DEPTH

Rule = Literal["descent", "leaf"]

DEFAULT_BEAM = 10


@dataclass(frozen=True, eq=False)
class Layout:
    """A tree of panels. A search scores the first, and then those that its best classifiers open.

    Under the rule `descent`, a panel is a group of siblings, and only its best classifier counts.
    Under the rule `leaf`, the answer is the best of all the leaves that the search meets. Those are
    either in one panel, or in tiers, of which each opens the panels of its `beam` best groups.

    Classifiers compete by `blend` times their raw scores w·x. It is made of one of these:

    - `shares`, in tiers: score[c] = Σ shares[c, u] · raw[u], for u in c's panel or on its route.
    - `mixing`, if any: score[c] = raw[c] + Σ mixing[c, u] · score[u], over the ancestors u of c.
      So weights that are dense because of their ancestors' are stored sparsely. The leaf rule then
      sums those scores along a leaf's path.
    """

    tree: ColumnTree
    rule: Rule
    panel_starts: np.ndarray  # int32: panel p is the classifiers from panel_starts[p] on
    child_panels: np.ndarray  # int32: the later panel that each classifier opens, or −1
    columns: np.ndarray  # int32: the column that each classifier stands for; −1 for a made-up group
    beam: int = 1
    shares: SparseRows | None = None
    mixing: SparseRows | None = None

    @classmethod
    def of_tree(cls, tree: ColumnTree, rule: Rule, mixing: sp.csr_array | None = None) -> Self:
        """Lay out one classifier for each column, in the columns' order."""
        starts = tree.group_starts if rule == "descent" else np.array([0, len(tree)], np.int32)
        child_panels = np.full(len(tree), -1, np.int32)
        child_panels[tree.parents[starts[1:-1]]] = np.arange(1, len(starts) - 1)
        columns = np.arange(len(tree), dtype=np.int32)
        arrays = None if mixing is None else SparseRows.for_storing(mixing)
        return cls(tree, rule, starts, child_panels, columns, mixing=arrays)

    @classmethod
    def of_tiers(
        cls,
        tree: ColumnTree,
        panel_starts: np.ndarray,
        child_panels: np.ndarray,
        columns: np.ndarray,
        shares: sp.csr_array,
        beam: int = DEFAULT_BEAM,
    ) -> Self:
        arrays = SparseRows.for_storing(shares)
        return cls(tree, "leaf", panel_starts, child_panels, columns, beam, arrays)

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def in_tiers(self) -> bool:
        return self.shares is not None

    @property
    def n_panels(self) -> int:
        return len(self.panel_starts) - 1

    @cached_property
    def panel_of(self) -> np.ndarray:
        """The panel of each classifier."""
        return np.arange(self.n_panels).repeat(np.diff(self.panel_starts))

    @cached_property
    def parent_panels(self) -> np.ndarray:
        parents = np.full(self.n_panels, TOP)
        opens = self.child_panels >= 0
        parents[self.child_panels[opens]] = self.panel_of[opens]
        return parents

    @cached_property
    def n_tiers(self) -> int:
        """How many tiers there are, counted up to one past the limit. Descent counts as one."""
        if not self.in_tiers:
            return 1
        panels, count = np.arange(self.n_panels), 0
        while len(panels) and count <= MAX_DEPTH:
            parents = self.parent_panels[panels]
            panels = parents[parents != TOP]
            count += 1
        return count

    @cached_property
    def paths(self) -> sp.csr_array:
        """Columns × columns: 1 at each column itself and at its ancestors."""
        return subtrees(self.tree.parents).T.tocsr().astype(np.float64)

    @cached_property
    def stored_to_actual(self) -> sp.csr_array:
        """Columns × classifiers: each column's actual weights, as a sum of the stored ones."""
        if self.mixing:
            return _sum_of_powers(self.mixing.to_csr(len(self.tree)))
        real = np.flatnonzero(self.columns >= 0)
        entries = (np.ones(len(real)), (self.columns[real], real))
        return sp.csr_array(entries, shape=(len(self.tree), len(self.columns)))

    @cached_property
    def blend(self) -> sp.csr_array:
        """Classifiers × classifiers: the scores that the rule compares, as sums of the raw ones."""
        if self.shares:
            return self.shares.to_csr(len(self.columns)).astype(np.float64)
        return (
            self.stored_to_actual if self.rule == "descent" else self.paths @ self.stored_to_actual
        )

    @cached_property
    def column_blend(self) -> sp.csr_array:
        """The rows of `blend` by column. Only the leaves' count under the leaf rule."""
        return self.stored_to_actual @ self.blend if self.in_tiers else self.blend

    def check(self) -> None:
        """Check the indices that compiled kernels follow, which may come from a file."""
        if self.rule not in ("descent", "leaf"):
            raise ValueError(f"it predicts by an unknown rule, {self.rule!r}")
        if self.shares:
            self._check_tiers()
            self.shares.check(len(self.columns), len(self.columns))
            givers, takers = self.shares.indices, self.shares.entry_rows()
            if not _at_or_above(self.panel_of[givers], self.panel_of[takers], self.parent_panels):
                raise ValueError("a classifier takes a share of one that is not on its route")
        if self.mixing:
            self.mixing.check(len(self.tree), len(self.tree))
            parents = self.tree.parents
            if not _at_or_above(self.mixing.indices, parents[self.mixing.entry_rows()], parents):
                raise ValueError("a column is mixed with one that is not its ancestor")

    def _check_tiers(self) -> None:
        if self.rule != "leaf" or self.mixing:
            raise ValueError("it has tiers, which go with the leaf rule and no mixing")
        starts, children, columns = self.panel_starts, self.child_panels, self.columns
        opens = children >= 0
        if not (
            all(x.dtype == np.int32 and x.ndim == 1 for x in (starts, children, columns))
            and len(starts) > 1
            and starts[0] == 0
            and starts[-1] == len(children) == len(columns)
            and np.all(starts[1:] > starts[:-1])
            and np.array_equal(np.sort(children[opens]), np.arange(1, self.n_panels))
            and children.min() >= -1
            and np.all(children[opens] > self.panel_of[opens])
            and self.n_tiers <= MAX_DEPTH
            and 1 <= self.beam < 2**31
            and -1 <= columns.min() <= columns.max() < len(self.tree)
        ):
            raise ValueError("its tiers do not form a tree")
        counts = np.bincount(columns[columns >= 0], minlength=len(self.tree))
        if counts.max() > 1 or not counts[self.tree.leaves].all():
            raise ValueError("its tiers do not hold each leaf once")
        leads_on = opens | ((columns >= 0) & self.tree.is_leaf[columns])
        if not np.logical_or.reduceat(leads_on, starts[:-1]).all():
            raise ValueError("a panel of its tiers leads to no leaf")


def _at_or_above(uppers: np.ndarray, lowers: np.ndarray, parents: np.ndarray) -> bool:
    """Tell whether each upper is its lower or an ancestor of it. Parents come before children."""
    while (below := lowers > uppers).any():
        lowers = np.where(below, parents[lowers], lowers)
    return np.array_equal(lowers, uppers)


def _sum_of_powers(links: sp.csr_array) -> sp.csr_array:
    """Return (I − links)⁻¹ = (I + links)(I + links²)(I + links⁴)…, for links to ancestors."""
    total = sp.eye_array(links.shape[0], format="csr")
    power = sp.csr_array(links, dtype=np.float64)
    while power.nnz:
        total, power = total + total @ power, power @ power
    return total
