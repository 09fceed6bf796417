"""Which classifiers one-vs-rest trains on a tree, and which rows each of them sees.

The columns are put in tree order, so that a subtree is a *span* of that order. A large tree's
leaves are cut into *groups*, which are spans too, and many groups are grouped again. A *scope* is
a group, or the whole tree: its classifiers see only its rows. Each classifier belongs to the
smallest scope around it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hotdist.objective.tree import ColumnTree

# Up to this many times the group size, the groups all see all rows. Another tier would be faster,
# but is one more place to lose the right answer.
_WIDEST_TOP = 4


@dataclass(frozen=True, eq=False)
class Scopes:
    """Classifiers are numbered by scope, from the top tier down, and then in tree order."""

    tree: ColumnTree
    group_size: int
    column_spans: np.ndarray  # columns × 2
    starts: np.ndarray  # scope s has the classifiers starts[s]:starts[s + 1]; scope 0 has all rows
    spans: np.ndarray  # classifiers × 2
    columns: np.ndarray  # the column that a classifier stands for; −1 for a group that is none
    groups: np.ndarray  # the classifiers of the groups that are the scopes 1, 2, ...

    @classmethod
    def cut(
        cls, tree: ColumnTree, trained: np.ndarray, group_size: int, likeness: np.ndarray
    ) -> Self:
        """Give a classifier to each group, and to each column that is `trained`.

        `likeness` is (columns × 2): a key that orders siblings, and how like the sibling before
        it a column is, from 0 up to but not including 1.
        """
        column_spans = _spans(tree, likeness[:, 0])
        tiers = _cut_tiers(tree, column_spans, group_size, likeness[:, 1])
        group_spans = np.concatenate([np.zeros((0, 2), np.int64), *tiers])
        in_order = np.argsort(column_spans[:, 0])[group_spans[:, 0]]
        is_column = column_spans[in_order, 1] == group_spans[:, 1]
        others = np.setdiff1d(np.flatnonzero(trained), in_order[is_column])
        columns = np.concatenate([np.where(is_column, in_order, -1), others])
        spans = np.concatenate([group_spans, column_spans[others]])

        scope, before = np.zeros(len(spans), np.int64), 0
        for tier in tiers:
            below = slice(before + len(tier), None)
            place = np.searchsorted(tier[:, 0], spans[below, 0], side="right") - 1
            inside = (place >= 0) & (spans[below, 1] <= tier[place, 1])
            scope[below][inside] = 1 + before + place[inside]
            before += len(tier)
        order = np.lexsort((-spans[:, 1], spans[:, 0], scope))
        starts = np.searchsorted(scope[order], np.arange(before + 2))
        groups = order.argsort()[:before]
        return cls(tree, group_size, column_spans, starts, spans[order], columns[order], groups)

    def __len__(self) -> int:
        return len(self.starts) - 1


def leaf_counts(tree: ColumnTree) -> np.ndarray:
    return _subtree_sums(tree, tree.is_leaf)


def _subtree_sums(tree: ColumnTree, per_column: np.ndarray) -> np.ndarray:
    sums = per_column.astype(np.int64)
    for depth in range(tree.depths.max(), 1, -1):
        level = np.flatnonzero(tree.depths == depth)
        np.add.at(sums, tree.parents[level], sums[level])
    return sums


def _spans(tree: ColumnTree, keys: np.ndarray) -> np.ndarray:
    sizes = _subtree_sums(tree, np.ones(len(tree)))
    order = np.lexsort((keys, tree.parents))
    ends = np.cumsum(sizes[order]) - sizes[order]
    before = np.empty_like(sizes)
    before[order] = ends - np.repeat(ends[tree.group_starts[:-1]], np.diff(tree.group_starts))
    firsts = tree.path_sums(before + 1) - 1
    return np.stack([firsts, firsts + sizes], axis=1)


def _cut_tiers(
    tree: ColumnTree, spans: np.ndarray, group_size: int, likeness: np.ndarray
) -> list[np.ndarray]:
    """Return the groups' spans, for each tier from the top down."""
    in_order = np.argsort(spans[:, 0])
    stops = np.sort(spans[tree.leaves, 1])
    # After a leaf comes the column at which the tree forks away from it.
    forks = (tree.depths + likeness)[in_order[stops[:-1]]]
    leaves_first = np.append(0, stops[:-1])
    tiers: list[np.ndarray] = []
    while len(stops) > group_size * (_WIDEST_TOP if tiers else 1):
        cuts = _cuts(forks, group_size)
        if not len(cuts):
            break
        forks, stops = forks[cuts], stops[np.append(cuts, -1)]
        firsts = leaves_first[np.searchsorted(leaves_first, np.append(0, stops[:-1]))]
        # Columns that begin with a group but end after it are not a part of it.
        while (too_wide := spans[in_order[firsts], 1] > stops).any():
            firsts += too_wide
        tiers.insert(0, np.stack([firsts, stops], axis=1))
    return tiers


def _cuts(forks: np.ndarray, size: int) -> np.ndarray:
    """Join neighbours across the deepest forks first, up to `size`, and list the forks left.

    Then the scraps join a neighbour even so, since a group of one or two tells little apart.
    """
    first, last = list(range(len(forks) + 1)), list(range(len(forks) + 1))  # kept at groups' ends
    left = np.argsort(-forks, kind="stable").tolist()
    for scrap in 0, max(1, size // 8):
        waiting, left = left, []
        for fork in waiting:
            a, b = first[fork], last[fork + 1]
            if b - a < size or min(fork + 1 - a, b - fork) <= scrap:
                last[a], first[b] = b, a
            else:
                left.append(fork)
    return np.sort(np.array(left, np.int64))
