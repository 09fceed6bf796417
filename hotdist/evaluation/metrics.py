"""What the metrics are, and those of answers that are one path."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from hotdist.errors import InputError
from hotdist.taxonomy import NodePath

# The summed weight of the rows with each (true path, predicted path). Paths, not node numbers,
# because a true label may be outside the model's taxonomy.
Confusion = Mapping[tuple[NodePath, NodePath], float]
Truths = tuple[NodePath, ...]  # the paths of one row
Table = list[dict[str, Any]]
LOSSES = ("error", "tree_distance")  # of every other metric, more is better


class Metrics(TypedDict, total=False):
    """What `evaluate` returns. docs/evaluation.md and docs/label-sets.md define the keys."""

    rows: int
    trained_share: float | None
    error: float
    tree_distance: float
    hierarchical_precision: float
    hierarchical_recall: float
    hierarchical_f1: float
    macro_f1: float
    calibration_error: float
    unknown_label_rows: int
    unknown_labels: list[str]
    dropped: dict[str, int]
    # Of paths:
    error_by_level: list[float]
    backoff: Table
    mistakes: Table
    # Of label sets:
    micro_precision: float
    micro_recall: float
    micro_f1: float
    mean_f1: float
    precision_at_1: float
    precision_at_3: float
    precision_at_5: float
    by_confidence: Table
    nodes: Table


class Outcome(NamedTuple):
    """One row's true labels beside an answer, both with all their ancestors."""

    true: set[NodePath]
    answer: set[NodePath]
    ranked: Sequence[NodePath] | None = None  # the most probable labels; None for one path


class Overlap(NamedTuple):
    """The counts from which most metrics follow, for one row or summed over weighted rows.

    A path counts as the set of its nodes, so that paths and label sets share these metrics.
    """

    rows: float
    wrong: float  # rows whose answer is not exactly right
    true: float  # nodes
    chosen: float
    right: float  # nodes that are both
    hits: Sequence[float] = ()  # true nodes at each place in the ranking

    def fraction(self, metric: str) -> tuple[float, float]:
        """Return a metric's numerator and denominator."""
        match metric:
            case "error":
                return self.wrong, self.rows
            case "tree_distance":
                return self.true + self.chosen - 2 * self.right, self.rows
            case "hierarchical_precision" | "micro_precision":
                return self.right, self.chosen
            case "hierarchical_recall" | "micro_recall":
                return self.right, self.true
            case "hierarchical_f1" | "micro_f1":
                return 2 * self.right, self.true + self.chosen
        k = int(metric.removeprefix("precision_at_"))
        return sum(self.hits[:k]), k * self.rows

    def scores(self, *metrics: str) -> Metrics:
        if not self.rows > 0:
            raise InputError("There are no labelled rows with a positive weight to score.")
        return cast(Metrics, {metric: ratio(*self.fraction(metric)) for metric in metrics})


def value_of(metrics: Mapping[str, Any], metric: str) -> float:
    return float(metrics[metric])


def as_loss(metric: str, value: float) -> float:
    """Turn a metric's value so that less is better, or turn such a loss back."""
    return value if metric in LOSSES else 1 - value


def with_ancestors(paths: Iterable[NodePath]) -> set[NodePath]:
    return {path[:end] for path in paths for end in range(1, len(path) + 1)}


def number_truths(label_paths: Sequence[Sequence[NodePath]]) -> tuple[list[Truths], np.ndarray]:
    """Return the distinct labellings, and which of them each row has."""
    numbering: dict[Truths, int] = {}
    numbers = [numbering.setdefault(tuple(paths), len(numbering)) for paths in label_paths]
    return list(numbering), np.array(numbers, np.int64)


def shared_depth(first: NodePath, second: NodePath) -> int:
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return depth
    return min(len(first), len(second))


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
    depths = [(len(pair[0]), len(pair[1]), shared_depth(*pair)) for pair in confusion]
    true, predicted, shared = np.reshape(depths, (-1, 3)).T
    wrong = weights @ (true + predicted > 2 * shared)
    overlap = Overlap(weights.sum(), wrong, weights @ true, weights @ predicted, weights @ shared)
    scores = overlap.scores("error")
    scores["error_by_level"] = [
        ratio(weights @ ((true >= level) & (shared < level)), weights @ (true >= level))
        for level in range(1, true.max() + 1)
    ]
    scores |= overlap.scores("tree_distance", "hierarchical_precision", "hierarchical_recall")
    precision, recall = scores["hierarchical_precision"], scores["hierarchical_recall"]
    scores["hierarchical_f1"] = ratio(2 * precision * recall, precision + recall)
    scores["macro_f1"] = _macro_f1(confusion)
    return scores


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
