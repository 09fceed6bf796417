"""The hierarchical metrics, for labels in memory and for scikit-learn's model selection."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_consistent_length

from hotdist.errors import InputError
from hotdist.estimator.labels import (
    Labels,
    encode,
    encode_sets,
    is_indicator,
    label_reader,
    marked_nodes,
    row_weights,
)
from hotdist.evaluation.metrics import Metrics, SetSums, confusion_of, score_confusion, score_sets
from hotdist.execution.dask.collections import gathered
from hotdist.io.labels import LabelReader
from hotdist.taxonomy import Taxonomy
from hotdist.wording import did_you_mean

SCORERS = (
    "accuracy",
    "neg_tree_distance",
    "hierarchical_precision",
    "hierarchical_recall",
    "hierarchical_f1",
    "macro_f1",
    "micro_f1",
)


def score_labels(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    taxonomy: Any = None,
    label_separator: str | None = None,
    partial: bool = False,
) -> Metrics:
    """Return the error, tree distance, hierarchical F1 and other metrics of predicted labels."""
    if is_indicator(gathered(y_true)):
        raise InputError(
            "y is an indicator matrix, which only get_scorer with a HierarchicalSVC can score. Use "
            "sklearn.metrics; or, if its columns are levels, join them into paths such as '0/1'."
        )
    true, predicted = encode(y_true), encode(y_pred)
    reader = label_reader(true.texts + predicted.texts, taxonomy, label_separator)
    return _score_paths(true, predicted, sample_weight, reader, partial)


def score_estimator(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Metrics:
    """Score an estimator. One of ours reads `y` as it did in `fit`, even inside a search."""
    answers = estimator.predict(X)
    while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
        estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.best_estimator_
    if not hasattr(estimator, "_label_reader"):
        return score_labels(y, answers, sample_weight=sample_weight)
    if estimator._set_form:
        return _score_sets(estimator, y, answers, sample_weight)
    reader, partial = estimator._label_reader, estimator.inner_labels == "partial"
    return _score_paths(encode(y), encode(answers), sample_weight, reader, partial)


def _score_paths(
    true: Labels, predicted: Labels, sample_weight: Any, reader: LabelReader, partial: bool
) -> Metrics:
    weights = None if sample_weight is None else np.asarray(gathered(sample_weight), np.float64)
    check_consistent_length(true.codes, predicted.codes, weights)
    lenient = replace(reader, strict=False)
    truths, answers = [(path,) for path in true.paths(lenient)], predicted.paths(lenient)
    confusion = confusion_of(truths, true.codes, answers, predicted.codes, weights, partial)
    return score_confusion(confusion)


def _score_sets(estimator: Any, y: Any, answers: Any, sample_weight: Any) -> Metrics:
    model, lenient = estimator.model_, replace(estimator._label_reader, strict=False)
    true, predicted = (encode_sets(gathered(x), columns=estimator.classes_) for x in (y, answers))
    check_consistent_length(true.marks, predicted.marks)
    # A fold may have labels that the estimator never saw, which count as missed.
    tree = model.taxonomy
    if unseen := set(true.paths(lenient)) - tree.index.keys():
        tree = Taxonomy([*tree.paths, *unseen])
    is_trained = np.zeros(len(tree), bool)
    is_trained[[tree.index[path] for path in model.taxonomy.paths]] = model.node_counts > 0
    chosen, wanted = (tree.close(marked_nodes(x, lenient, tree)) for x in (predicted, true))
    sums = SetSums.of(None, chosen, wanted, row_weights(sample_weight, len(true)))
    return score_sets(sums, is_trained)


@dataclass(frozen=True)
class _Scorer:
    name: str

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        scores: dict[str, Any] = dict(score_estimator(estimator, X, y, sample_weight))
        scores |= {"accuracy": 1 - scores["error"], "neg_tree_distance": -scores["tree_distance"]}
        scores["micro_f1"] = scores["hierarchical_f1"]  # one name for paths, another for sets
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
