"""Which classifiers one-vs-rest trains on a tree, and which rows each of them sees.

The columns are put in tree order, so that a subtree is a *span* of that order. A large tree's
leaves are split into *groups*, which are spans too, and many groups are grouped again. A *scope* is
a group, or the whole tree: its classifiers see only its rows. Each classifier belongs to the
smallest scope around it.

A tree says nothing of which siblings belong together. So where they are too many for one group,
they are halved again and again by spherical 2-means on their mean rows, as PECOS clusters labels
(Yu et al., JMLR 23, 2022).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from hotdist.objective.tree import ColumnTree

# Up to this many times the group size, the groups all see all rows. Another tier would be faster,
# but is one more place to lose the right answer.
_WIDEST_TOP = 4

_FEWEST_SIBLINGS = 16  # fewer leave too little choice to be worth reading the rows
_STEPS = 6  # of 2-means; later ones move few siblings
_LEAST_SHARE = 0.3  # of the leaves, in either half: less follows the clusters, but leaves scraps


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
    def build(
        cls, tree: ColumnTree, trained: np.ndarray, group_size: int, likeness: np.ndarray
    ) -> Self:
        """Give a classifier to each group, and to each column that is `trained`.

        `likeness` is (columns × 2): a key that orders siblings, and how like the sibling before
        it a column is, from 0 up to but not including 1.
        """
        column_spans = _spans(tree, likeness[:, 0])
        tiers = _tiers(tree, column_spans, group_size, likeness[:, 1])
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


def _spans(tree: ColumnTree, keys: np.ndarray) -> np.ndarray:
    """Return each column's span, (columns × 2), with siblings in the order of their `keys`."""
    sizes = tree.subtree_sums(np.ones(len(tree), np.int64))
    order = np.lexsort((keys, tree.parents))
    ends = np.cumsum(sizes[order]) - sizes[order]
    before = np.empty_like(sizes)
    before[order] = ends - np.repeat(ends[tree.group_starts[:-1]], np.diff(tree.group_starts))
    firsts = tree.path_sums(before + 1) - 1
    return np.stack([firsts, firsts + sizes], axis=1)


def _tiers(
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
        boundaries = _boundaries(forks, group_size)
        if not len(boundaries):
            break
        forks, stops = forks[boundaries], stops[np.append(boundaries, -1)]
        firsts = leaves_first[np.searchsorted(leaves_first, np.append(0, stops[:-1]))]
        # Columns that begin with a group but end after it are not a part of it.
        while (too_wide := spans[in_order[firsts], 1] > stops).any():
            firsts[too_wide] += 1
        tiers.insert(0, np.stack([firsts, stops], axis=1))
    return tiers


def _boundaries(forks: np.ndarray, size: int) -> np.ndarray:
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


def wide_siblings(tree: ColumnTree, leaves: np.ndarray, group_size: int) -> np.ndarray:
    """Mark the columns that are to be clustered. `leaves` counts those of each column."""
    small, starts = leaves <= group_size, tree.group_starts
    count, total = np.add.reduceat([small, leaves * small], starts[:-1], axis=1)
    return small & np.repeat((count >= _FEWEST_SIBLINGS) & (total > group_size), np.diff(starts))


def order_siblings(
    tree: ColumnTree,
    leaves: np.ndarray,
    group_size: int,
    wide: np.ndarray,
    sums: sp.csr_array | None,
) -> np.ndarray:
    """Return the `likeness` of `Scopes.build`, given the sum of the rows of each `wide` column.

    Columns that are too large for a group go first, so that the others can join.
    """
    found = np.where((leaves <= group_size)[:, None], (1, 0.5), 0.0)
    if sums is None:
        return found
    random, marked = np.random.default_rng(0), np.flatnonzero(wide)
    for siblings in np.split(marked, np.flatnonzero(np.diff(tree.parents[marked])) + 1):
        waiting, placed = [(siblings, _unit(sums[siblings]), 0, 0.0)], 1
        while waiting:
            columns, means, depth, fork = waiting.pop()
            if leaves[columns].sum() <= group_size:
                found[columns] = placed, 0.99
                found[columns[0], 1] = fork
                placed += 1
                continue
            near, far = _halves(means, leaves[columns], random)
            waiting.append((columns[far], means[far], depth + 1, (depth + 1) / 100))
            waiting.append((columns[near], means[near], depth + 1, fork))
    return found


def _unit(rows: sp.csr_array) -> sp.csr_array:
    lengths = np.sqrt((rows * rows).sum(axis=1))
    return sp.csr_array(rows * (1 / np.maximum(lengths, 1e-30))[:, None])


def _halves(
    means: sp.csr_array, leaves: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Split siblings in two by 2-means on their unit `means`, and return the places of each."""
    if means.nnz < means.shape[1]:  # the centres then cost no more than the rows
        used, indices = np.unique(means.indices, return_inverse=True)
        means = sp.csr_array((means.data, indices, means.indptr), (len(leaves), len(used)))
    order, half, transposed = random.permutation(len(leaves)), len(leaves) // 2, means.T
    for _ in range(_STEPS):
        sides = np.zeros((len(leaves), 2), np.float32)
        sides[order[:half], 0] = sides[order[half:], 1] = 1
        centres = transposed @ sides
        centres /= np.maximum(np.linalg.norm(centres, axis=0), 1e-30)
        leanings = means @ (centres[:, 1] - centres[:, 0])
        order = np.argsort(leanings, kind="stable")
        shares = np.cumsum(leaves[order]) / leaves.sum()
        fewest, most = np.searchsorted(shares, [_LEAST_SHARE, 1 - _LEAST_SHARE]) + 1
        half = min(int(np.clip(np.count_nonzero(leanings < 0), fewest, most)), len(leaves) - 1)
    return np.sort(order[:half]), np.sort(order[half:])
