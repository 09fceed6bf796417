"""The angles between nodes' weights and their ancestors', which orthogonal transfer widens."""

import math
from collections import defaultdict

import numpy as np

from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP

# Weights are made dense to be compared, so a model of many features shows fewer nodes.
_FEWEST_NODES, _MOST_NODES = 50, 2500
_MOST_WEIGHTS = 30_000_000
_FEATURES_AT_ONCE = 256


def ancestor_cosines(scorer: Scorer, trained: np.ndarray) -> dict[int, list[tuple[int, float]]]:
    """Return, for the nodes with most `trained` rows, each ancestor from the top and its cosine.

    A cosine is NaN where either node has no weights.
    """
    tree, width = scorer.tree, scorer.input_map.width
    nodes, columns = np.unique(tree.nodes, return_index=True)
    most = int(np.clip(_MOST_WEIGHTS // width, _FEWEST_NODES, _MOST_NODES))
    # No node has more rows than its parent, which comes first: so ancestors are kept too.
    columns = np.sort(columns[np.argsort(-trained[nodes], kind="stable")[:most]])
    pairs = []
    for column in columns.tolist():
        ancestor = tree.parents[column]
        while ancestor != TOP:
            pairs.append((ancestor, column))
            ancestor = tree.parents[ancestor]
    above, below = np.searchsorted(columns, np.array(sorted(pairs), int).reshape(-1, 2).T)
    products, squares = np.zeros(len(pairs)), np.zeros(len(columns))
    for start in range(0, width if pairs else 0, _FEATURES_AT_ONCE):
        features = np.arange(start, min(start + _FEATURES_AT_ONCE, width))
        part = scorer.weights_of(features, columns).T.astype(np.float64, order="C")
        squares += np.einsum("ij,ij->i", part, part)
        products += np.einsum("ij,ij->i", part[above], part[below])
    with np.errstate(invalid="ignore", divide="ignore"):
        cosines = products / np.sqrt(squares[above] * squares[below])
    found = defaultdict(list)
    shown = tree.nodes[columns].tolist()
    for ancestor, place, cosine in zip(above, below, cosines.tolist(), strict=True):
        found[shown[place]].append((shown[ancestor], cosine))
    return {node: row for node, row in found.items() if any(math.isfinite(x) for _, x in row)}
