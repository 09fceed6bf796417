"""Split a tree into branches: sets of sibling groups, which `per-node` can solve apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hotdist.objective.tree import TOP, ColumnTree, subtrees


@dataclass(frozen=True, eq=False)
class Branch:
    """One sibling group, or all that lies below some siblings."""

    columns: np.ndarray  # ascending
    # Where it lies below several siblings, they join its parts into one tree, and have no loss.
    joints: np.ndarray

    def tree(self, whole: ColumnTree) -> ColumnTree:
        """Return the branch as a tree of its own: its joints, and then its columns."""
        columns = np.append(self.joints, self.columns)
        parents = np.searchsorted(columns, whole.parents[columns])
        parents[columns[parents] != whole.parents[columns]] = TOP
        return ColumnTree(parents.astype(np.int32), whole.nodes[columns])


def split_into_branches(tree: ColumnTree, work: np.ndarray, most: float) -> Iterator[Branch]:
    """Cover the tree with branches whose columns take at most `most` work, or are one group."""
    below, none = subtrees(tree.parents), np.zeros(0, np.int64)
    beneath = below @ work - work
    if work.sum() <= most:
        yield Branch(np.arange(len(tree)), none)
        return

    def under(joints: list[int]) -> Branch:
        columns = np.setdiff1d(below[joints].indices, joints).astype(np.int64)
        return Branch(columns, np.array(joints) if len(joints) > 1 else none)

    waiting = [TOP]
    for parent in waiting:
        group = np.arange(*np.searchsorted(tree.parents, [parent, parent + 1]))
        yield Branch(group, none)
        joints: list[int] = []
        total = 0.0
        for column in group[~tree.is_leaf[group]].tolist():
            if beneath[column] > most:
                waiting.append(column)
                continue
            if total + beneath[column] > most:
                yield under(joints)
                joints, total = [], 0.0
            joints.append(column)
            total += beneath[column]
        if joints:
            yield under(joints)
