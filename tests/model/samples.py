"""Seeded trees and untrained models, and slow recursive readings of them to serve as oracles."""

import numpy as np

from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import Taxonomy


def ragged(seed, nodes=14):
    """A taxonomy with only children, empty subtrees and inner labels, and its columns."""
    rng = np.random.default_rng(seed)
    paths = [(), ("a",), ("b",)]
    for number in range(nodes):
        paths.append((*paths[rng.integers(len(paths))], f"n{number}"))
    taxonomy = Taxonomy(paths)
    counts = (rng.random(len(taxonomy)) < np.where(taxonomy.is_leaf, 0.85, 0.3)).astype(int)
    counts[:3] = 0, 1, 1
    return taxonomy, ColumnTree.grow(taxonomy, counts, predict_inner=True)


def children(tree, column):
    return np.flatnonzero(tree.parents == column).tolist()


def path_to(tree, column):
    return [] if column == TOP else [*path_to(tree, tree.parents[column]), int(column)]
