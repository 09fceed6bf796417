"""Flat and hierarchical metrics, from a tally of which paths were predicted for which."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hotdist.errors import InputError
from hotdist.taxonomy import NodePath, Taxonomy

# The summed weight of the rows with each (true path, predicted path). Paths, not node numbers,
# because a true label may be outside the model's taxonomy.
Confusion = Mapping[tuple[NodePath, NodePath], float]
Truths = tuple[NodePath, ...]  # the paths of one row
Metrics = dict[str, Any]  # what `evaluate --json` prints


def loss_of(metrics: Metrics, name: str) -> float:
    """Return a metric such that less is better."""
    return float(metrics[name] if name in ("error", "tree_distance") else 1 - metrics[name])


def number_truths(label_paths: Sequence[Sequence[NodePath]]) -> tuple[list[Truths], np.ndarray]:
    """Return the distinct labellings, and which of them each row has."""
    numbering: dict[Truths, int] = {}
    numbers = [numbering.setdefault(tuple(paths), len(numbering)) for paths in label_paths]
    return list(numbering), np.array(numbers, np.int64)


def shared_depth(first: NodePath, second: NodePath) -> int:
    depth = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        depth += 1
    return depth


def tree_distance(true: NodePath, predicted: NodePath) -> int:
    return len(true) + len(predicted) - 2 * shared_depth(true, predicted)


def judged_pair(truths: Truths, predicted: NodePath, partial: bool) -> tuple[NodePath, NodePath]:
    """Return the true path nearest to the prediction, and the prediction as it counts against it.

    Under `partial`, a prediction below the true node counts as that node.
    """
    pairs = [
        (true, true if partial and true and predicted[: len(true)] == true else predicted)
        for true in truths
    ]
    return min(pairs, key=lambda pair: (tree_distance(*pair), -shared_depth(*pair), pair))


def confusion_of(
    truths: Sequence[Truths],
    true: np.ndarray,
    paths: Sequence[NodePath],
    predicted: np.ndarray,
    weights: np.ndarray | None,
    partial: bool,
) -> Confusion:
    """Judge row i's answer `paths[predicted[i]]` against `truths[true[i]]`, once for each pair."""
    codes, places = np.unique(true.astype(np.int64) * len(paths) + predicted, return_inverse=True)
    confusion: dict[tuple[NodePath, NodePath], float] = defaultdict(float)
    for code, weight in zip(codes.tolist(), np.bincount(places, weights).tolist(), strict=True):
        truth, answer = divmod(code, len(paths))
        confusion[judged_pair(truths[truth], paths[answer], partial)] += weight
    return confusion


def score_confusion(confusion: Confusion) -> Metrics:
    """Return the metrics that docs/evaluation.md defines."""
    weights = np.array(list(confusion.values()), np.float64)
    total = weights.sum()
    if not total > 0:
        raise InputError("There are no labelled rows with a positive weight to score.")
    true, predicted, shared = np.array(
        [(len(pair[0]), len(pair[1]), shared_depth(*pair)) for pair in confusion]
    ).T
    distances = true + predicted - 2 * shared
    precision = ratio(weights @ shared, weights @ predicted)
    recall = ratio(weights @ shared, weights @ true)
    return {
        "error": float(weights @ (distances > 0) / total),
        "error_by_level": [
            ratio(weights @ ((true >= level) & (shared < level)), weights @ (true >= level))
            for level in range(1, true.max() + 1)
        ],
        "tree_distance": float(weights @ distances / total),
        "hierarchical_precision": precision,
        "hierarchical_recall": recall,
        "hierarchical_f1": ratio(2 * precision * recall, precision + recall),
        "macro_f1": _macro_f1(confusion),
    }


def score_nodes(
    taxonomy: Taxonomy,
    true_nodes: np.ndarray,
    predicted_nodes: np.ndarray,
    *,
    partial: bool = False,
    weights: np.ndarray | None = None,
) -> Metrics:
    """Score node numbers. A true node of -1, outside the taxonomy, is wrong at the top level."""
    truths = [(path,) for path in (*taxonomy.paths, ("",))]
    return score_confusion(
        confusion_of(truths, true_nodes, taxonomy.paths, predicted_nodes, weights, partial)
    )


def _macro_f1(confusion: Confusion) -> float:
    """Average over the labels that are true of some row or predicted for one."""
    mentions: dict[NodePath, float] = defaultdict(float)
    for pair, weight in confusion.items():
        for path in pair:
            mentions[path] += weight
    scores = [2 * confusion.get((path, path), 0) / n for path, n in mentions.items() if n > 0]
    return float(np.mean(scores))


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else 0.0
