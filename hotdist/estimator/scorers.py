"""The hierarchical metrics, for labels in memory and for scikit-learn's model selection."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_consistent_length

from hotdist.cluster.collections import gathered
from hotdist.data.labels import LabelReader
from hotdist.errors import InputError, did_you_mean
from hotdist.estimator.labels import Labels, encode, label_reader
from hotdist.evaluation.metrics import judged_pair, score_confusion
from hotdist.taxonomy import NodePath

SCORERS = (
    "accuracy",
    "neg_tree_distance",
    "hierarchical_precision",
    "hierarchical_recall",
    "hierarchical_f1",
    "macro_f1",
)


def score_labels(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    taxonomy: Any = None,
    label_separator: str | None = None,
    partial: bool = False,
) -> dict[str, Any]:
    """Return the error, tree distance, hierarchical F1 and other metrics of predicted labels."""
    true, predicted = encode(y_true), encode(y_pred)
    reader = label_reader(true.texts + predicted.texts, taxonomy, label_separator)
    return _score(true, predicted, sample_weight, reader, partial)


def score_estimator(estimator: Any, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """Read the labels as the estimator read its own, even at the end of a pipeline or a search."""
    true, predicted = encode(y), encode(estimator.predict(X))
    while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
        estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.best_estimator_
    reader = getattr(estimator, "_label_reader", None)
    reader = reader or label_reader(true.texts + predicted.texts, None, None)
    partial = getattr(estimator, "inner_labels", None) == "partial"
    return _score(true, predicted, sample_weight, reader, partial)


@dataclass(frozen=True)
class _Scorer:
    name: str

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        scores = score_estimator(estimator, X, y, sample_weight)
        scores |= {"accuracy": 1 - scores["error"], "neg_tree_distance": -scores["tree_distance"]}
        return float(scores[self.name])

    def _accept_sample_weight(self) -> bool:
        """GridSearchCV asks this of each scorer in a dictionary."""
        return True


def get_scorer(name: str) -> Any:
    """Return a metric for the `scoring` argument of GridSearchCV and the like. Higher is better."""
    if name not in SCORERS:
        hint = did_you_mean(name, SCORERS) or f" Choose from {', '.join(SCORERS)}."
        raise InputError(f"There is no scorer {name!r}.{hint}")
    return _Scorer(name)


def _score(
    true: Labels, predicted: Labels, sample_weight: Any, reader: LabelReader, partial: bool
) -> dict[str, Any]:
    weights = None if sample_weight is None else np.asarray(gathered(sample_weight), np.float64)
    check_consistent_length(true.codes, predicted.codes, weights)
    lenient = replace(reader, strict=False)
    truths, answers = true.paths(lenient), predicted.paths(lenient)
    pairs, places = np.unique(true.codes * len(answers) + predicted.codes, return_inverse=True)
    confusion: dict[tuple[NodePath, NodePath], float] = defaultdict(float)
    for pair, weight in zip(pairs.tolist(), np.bincount(places, weights).tolist(), strict=True):
        truth, answer = divmod(pair, len(answers))
        confusion[judged_pair((truths[truth],), answers[answer], partial)] += weight
    return score_confusion(confusion)
