"""The metrics of paths and of label sets, for answers and for rows held out of a fit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypedDict, cast

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import Rows
from hotdist.errors import InputError
from hotdist.model.candidates import Pairs
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import SetHead
from hotdist.taxonomy import ROOT, NodePath, Taxonomy

# The summed weight of the rows with each (true path, predicted path). Paths, not node numbers,
# because a true label may be outside the model's taxonomy.
Confusion = Mapping[tuple[NodePath, NodePath], float]
Truths = tuple[NodePath, ...]  # the paths of one row
Table = list[dict[str, Any]]
LOSSES = ("error", "tree_distance")  # of every other metric, more is better
RANKS = (1, 3, 5)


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
    no_known_feature: int
    unknown_label_rows: int
    unknown_labels: list[str]
    dropped: dict[str, int]
    # Of paths:
    error_by_level: list[float]
    backoff: Table
    mistakes: Table
    classes: Table
    coverage: float  # these three only under --precision or --confidence
    accuracy: float | None
    by_depth: Table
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


@dataclass
class SetSums:
    """Summed weights of rows."""

    nodes: np.ndarray  # 3 × nodes: true, chosen, both
    rows: float = 0.0
    wrong: float = 0.0  # whose set is not exactly right
    hits: np.ndarray = field(default_factory=lambda: np.zeros(max(RANKS)))  # at each rank
    outside: Counter[NodePath] = field(default_factory=Counter)  # true nodes that the model lacks

    @classmethod
    def of(
        cls,
        ranked: np.ndarray | None,
        chosen: sp.csr_array,
        true: sp.csr_array,
        weights: np.ndarray,
        is_outside: np.ndarray | bool = False,
    ) -> Self:
        """Sum over rows, whose chosen and true nodes are closed under ancestors.

        `ranked` has each row's most probable nodes, for the precision at each of RANKS.
        `is_outside` marks the rows that also have a label outside the taxonomy.
        """
        n_rows, n_nodes = true.shape
        weights = weights.astype(np.float64)
        answers = Pairs(chosen)
        sets = [Pairs(true), answers, Pairs(answers.only(answers.are_in(true)))]
        sizes = [np.diff(pairs.matrix.indptr) for pairs in sets]
        wrong = (sizes[0] + sizes[1] > 2 * sizes[2]) | is_outside
        ranked = np.full((n_rows, max(RANKS)), ROOT) if ranked is None else ranked
        best = ranked + n_nodes * np.arange(n_rows)[:, None]
        return cls(
            np.array([np.bincount(pairs.nodes, weights[pairs.rows], n_nodes) for pairs in sets]),
            float(weights.sum()),
            float(weights @ wrong),
            weights @ np.isin(best, sets[0].keys),
        )

    def absorb(self, other: Self) -> None:
        self.nodes += other.nodes
        self.rows += other.rows
        self.wrong += other.wrong
        self.hits += other.hits
        self.outside.update(other.outside)


def score_sets(sums: SetSums, is_trained: np.ndarray) -> Metrics:
    """Return the metrics. Macro F1 is over the nodes that were trained or occur in some row."""
    true, chosen, right = sums.nodes[:, 1:]
    n_true = true.sum() + sums.outside.total()
    overlap = Overlap(sums.rows, sums.wrong, n_true, chosen.sum(), right.sum(), sums.hits.tolist())
    present = true + chosen > 0
    n_nodes = int(np.count_nonzero(present | is_trained[1:])) + len(+sums.outside)

    scores = overlap.scores("micro_precision", "micro_recall", "micro_f1")
    scores["macro_f1"] = ratio(np.sum(2 * right[present] / (true + chosen)[present]), n_nodes)
    scores["mean_f1"] = (scores["micro_f1"] + scores["macro_f1"]) / 2
    scores |= overlap.scores(*(f"precision_at_{k}" for k in RANKS), "error", "tree_distance")
    scores |= overlap.scores("hierarchical_precision", "hierarchical_recall", "hierarchical_f1")
    return scores


def commonest_nodes(counts: np.ndarray) -> np.ndarray:
    """Return as many of the commonest nodes as give the best micro F1. The root counts all rows."""
    nodes = 1 + np.argsort(-counts[1:], kind="stable")
    hits, sizes = np.cumsum(counts[nodes]), np.arange(1, len(nodes) + 1)
    return nodes[: sizes[np.argmax(hits / (sizes * counts[ROOT] + hits[-1]))]]


def score_paths(answers: np.ndarray, taxonomy: Taxonomy, rows: Rows, partial: bool) -> Metrics:
    """Score one node a row. The copies of a row that was split among its paths count as one."""
    _, firsts, owners = np.unique(rows.origins, return_index=True, return_inverse=True)
    label_paths: list[list[NodePath]] = [[] for _ in firsts]
    for owner, node in zip(owners.tolist(), rows.labels.tolist(), strict=True):
        label_paths[owner].append(taxonomy.paths[node])
    truths, true = number_truths(label_paths)
    predicted = answers[firsts]
    weights = np.bincount(owners, rows.weights)
    return score_confusion(confusion_of(truths, true, taxonomy.paths, predicted, weights, partial))


def score_held_out_sets(scorer: Scorer, head: SetHead, rows: Rows) -> Metrics:
    assert rows.label_sets is not None
    probabilities = head.probabilities(scorer, rows.features)
    ranked = head.ranked(probabilities, max(RANKS))[0]
    sums = SetSums.of(ranked, head.choose(probabilities), rows.label_sets, rows.weights)
    return score_sets(sums, head.counts > 0)
