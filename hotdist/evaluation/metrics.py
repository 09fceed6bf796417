"""Flat and hierarchical metrics, from a tally of which paths were predicted for which."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from hotdist.errors import InputError
from hotdist.taxonomy import NodePath, Taxonomy

# The summed weight of the rows with each (true path, predicted path). Paths, not node numbers,
# because a true label may be outside the model's taxonomy.
Confusion = Mapping[tuple[NodePath, NodePath], float]


def shared_depth(first: NodePath, second: NodePath) -> int:
    depth = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        depth += 1
    return depth


def tree_distance(true: NodePath, predicted: NodePath) -> int:
    return len(true) + len(predicted) - 2 * shared_depth(true, predicted)


def judged_pair(
    truths: tuple[NodePath, ...], predicted: NodePath, partial: bool
) -> tuple[NodePath, NodePath]:
    """Return the true path nearest to the prediction, and the prediction as it counts against it.

    Under `partial`, a prediction below the true node counts as that node.
    """
    pairs = [
        (true, true if partial and true and predicted[: len(true)] == true else predicted)
        for true in truths
    ]
    return min(pairs, key=lambda pair: (tree_distance(*pair), -shared_depth(*pair), pair))


def score_confusion(confusion: Confusion) -> dict[str, Any]:
    """Return the metrics that docs/answers.md defines."""
    weights = np.array(list(confusion.values()), np.float64)
    total = weights.sum()
    if not total > 0:
        raise InputError("There are no labelled rows with a positive weight to score.")
    true, predicted, shared = np.array(
        [(len(pair[0]), len(pair[1]), shared_depth(*pair)) for pair in confusion]
    ).T
    distances = true + predicted - 2 * shared
    precision = _ratio(weights @ shared, weights @ predicted)
    recall = _ratio(weights @ shared, weights @ true)
    return {
        "error": float(weights @ (distances > 0) / total),
        "error_by_level": [
            _ratio(weights @ ((true >= level) & (shared < level)), weights @ (true >= level))
            for level in range(1, true.max() + 1)
        ],
        "tree_distance": float(weights @ distances / total),
        "hierarchical_precision": precision,
        "hierarchical_recall": recall,
        "hierarchical_f1": _ratio(2 * precision * recall, precision + recall),
        "macro_f1": _macro_f1(confusion),
    }


def score_nodes(
    taxonomy: Taxonomy,
    true_nodes: np.ndarray,
    predicted_nodes: np.ndarray,
    *,
    partial: bool = False,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """Score node numbers. A true node of -1, outside the taxonomy, is wrong at the top level."""
    paths = [*taxonomy.paths, ("",)]
    codes = np.asarray(true_nodes, np.int64) * len(taxonomy) + predicted_nodes
    distinct, places = np.unique(codes, return_inverse=True)
    confusion: dict[tuple[NodePath, NodePath], float] = defaultdict(float)
    for code, weight in zip(distinct.tolist(), np.bincount(places, weights).tolist(), strict=True):
        true, predicted = divmod(code, len(taxonomy))
        confusion[judged_pair((paths[true],), paths[predicted], partial)] += weight
    return score_confusion(confusion)


def _macro_f1(confusion: Confusion) -> float:
    """Average over the labels that are true of some row or predicted for one."""
    mentions: dict[NodePath, float] = defaultdict(float)
    for pair, weight in confusion.items():
        for path in pair:
            mentions[path] += weight
    scores = [2 * confusion.get((path, path), 0) / n for path, n in mentions.items() if n > 0]
    return float(np.mean(scores))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else 0.0
