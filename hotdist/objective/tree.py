"""The tree that a model has weights for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.taxonomy import MAX_DEPTH, Taxonomy

TOP = -1


@dataclass(frozen=True, eq=False)
class ColumnTree:
    """One column of W for each node that has rows below it; the root has none.

    Where rows stop at an inner node that may be predicted, the node has one more child, a leaf
    column that stands for "this node itself". Columns are ordered by parent, so a parent comes
    before its children and siblings are adjacent.
    """

    parents: np.ndarray  # int32: each column's parent column, or TOP
    nodes: np.ndarray  # int32: the taxonomy node that each column stands for

    def __post_init__(self) -> None:
        # Compiled kernels follow these indices unchecked, and they may come from a stored file.
        parents = self.parents
        if not (
            parents.dtype == self.nodes.dtype == np.int32
            and parents.ndim == 1
            and parents.shape == self.nodes.shape
            and len(parents) > 0
            and parents[0] == TOP
            and np.all(parents[1:] >= parents[:-1])
            and np.all(parents < np.arange(len(parents)))
            and self.depths.max() <= MAX_DEPTH + 1
        ):
            raise InputError("The columns do not form a tree.")

    @classmethod
    def grow(cls, taxonomy: Taxonomy, label_counts: np.ndarray, predict_inner: bool) -> Self:
        """Make the columns for a taxonomy, given the number of rows that end at each node."""
        counts = taxonomy.subtree_sums(label_counts)
        real = np.flatnonzero(counts[1:]) + 1
        itself = np.flatnonzero(predict_inner & (label_counts > 0) & (counts > label_counts))
        above = np.append(taxonomy.parents[real], itself)
        order = np.argsort(above, kind="stable")
        columns = np.full(len(taxonomy), TOP, np.int32)
        columns[real] = order.argsort()[: len(real)]
        return cls(columns[above[order]], np.append(real, itself)[order].astype(np.int32))

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def depths(self) -> np.ndarray:
        """1 for the root's children."""
        ends = [0]  # of each level: the next holds the children of all columns so far
        while ends[-1] < len(self) and len(ends) <= MAX_DEPTH + 1:
            ends.append(int(np.searchsorted(self.parents, ends[-1])))
        return np.searchsorted(ends, np.arange(len(self)), side="right").astype(np.int32)

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return np.bincount(self.parents + 1, minlength=len(self) + 1)[1:] == 0

    @cached_property
    def is_itself(self) -> np.ndarray:
        """Marks the leaves that stand for "this node itself"."""
        return (self.parents != TOP) & (self.nodes[self.parents] == self.nodes)

    @cached_property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.is_leaf).astype(np.int32)

    @cached_property
    def group_starts(self) -> np.ndarray:
        """Sibling group g is the columns `group_starts[g]:group_starts[g + 1]`."""
        return np.append(np.unique(self.parents, return_index=True)[1], len(self)).astype(np.int32)

    @cached_property
    def leaf_counts(self) -> np.ndarray:
        """The number of leaves at or below each column."""
        return self.subtree_sums(self.is_leaf.astype(np.int64))

    def label_columns(self, n_nodes: int) -> np.ndarray:
        """Map each taxonomy node to the deepest column that stands for it, or to -1."""
        columns = np.full(n_nodes, -1, np.int32)
        np.maximum.at(columns, self.nodes, np.arange(len(self), dtype=np.int32))
        return columns

    def subtree_sums(self, per_column: np.ndarray) -> np.ndarray:
        """Sum over each column and all the columns below it."""
        sums = np.array(per_column)
        for depth in range(self.depths.max(), 1, -1):
            level = np.flatnonzero(self.depths == depth)
            np.add.at(sums, self.parents[level], sums[level])
        return sums

    def path_sums(self, per_column: np.ndarray) -> np.ndarray:
        """Sum along each column's path from the top, on the last axis."""
        sums = np.array(per_column)
        for depth in range(2, self.depths.max() + 1):
            level = np.flatnonzero(self.depths == depth)
            sums[..., level] += sums[..., self.parents[level]]
        return sums


def subtrees(parents: np.ndarray) -> sp.csr_array:
    """Return the matrix that is true at [u, v] where v is u or lies below it."""
    lower = upper = np.arange(len(parents))
    cells = []
    while len(lower):
        cells.append((upper, lower))
        above = parents[upper]
        lower, upper = lower[above != TOP], above[above != TOP]
    upper, lower = np.concatenate(cells, axis=1)
    return sp.csr_array((np.ones(len(lower), bool), (upper, lower)))
