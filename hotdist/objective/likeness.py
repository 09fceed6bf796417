"""Put like siblings side by side, where a node has too many leaves for one group.

A tree says nothing of which siblings belong together. So they are halved again and again by
spherical 2-means on their mean rows, as PECOS clusters labels (Yu et al., JMLR 23, 2022).
"""

import numpy as np
import scipy.sparse as sp

from hotdist.objective.tree import ColumnTree

_FEWEST_SIBLINGS = 16  # fewer leave too little choice to be worth reading the rows
_STEPS = 6  # of 2-means; later ones move few siblings
_LEAST_SHARE = 0.3  # of the leaves, in either half: less follows the clusters, but leaves scraps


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
    """Return the `likeness` of `Scopes.cut`, given the sum of the rows of each `wide` column.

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
