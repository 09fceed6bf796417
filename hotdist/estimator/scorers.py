"""The hierarchical metrics, for labels in memory and for scikit-learn's model selection."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_consistent_length

from hotdist.errors import InputError
from hotdist.estimator.label_sets import is_indicator, row_paths
from hotdist.estimator.labels import Labels, encode, label_reader
from hotdist.estimator.targets import row_weights
from hotdist.evaluation.metrics import confusion_of, score_confusion
from hotdist.evaluation.set_metrics import SetSums, score_sets
from hotdist.evaluation.set_tally import true_sets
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
) -> dict[str, Any]:
    """Return the error, tree distance, hierarchical F1 and other metrics of predicted labels."""
    _require_paths(y_true)
    true, predicted = encode(y_true), encode(y_pred)
    reader = label_reader(true.texts + predicted.texts, taxonomy, label_separator)
    return _score(true, predicted, sample_weight, reader, partial)


def score_estimator(estimator: Any, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """Read the labels as the estimator read its own, even at the end of a pipeline or a search."""
    answers = estimator.predict(X)
    while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
        estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.best_estimator_
    if getattr(estimator, "_set_form", None):
        return _score_sets(estimator, y, answers, sample_weight)
    if not (reader := getattr(estimator, "_label_reader", None)):
        _require_paths(y)
    true, predicted = encode(y), encode(answers)
    reader = reader or label_reader(true.texts + predicted.texts, None, None)
    partial = getattr(estimator, "inner_labels", None) == "partial"
    return _score(true, predicted, sample_weight, reader, partial)


def _require_paths(y: Any) -> None:
    if is_indicator(gathered(y)):
        raise InputError(
            "y is an indicator matrix, which only get_scorer with a HierarchicalSVC can score. Use "
            "sklearn.metrics; or, if its columns are levels, join them into paths such as '0/1'."
        )


def _score_sets(estimator: Any, y: Any, answers: Any, sample_weight: Any) -> dict[str, Any]:
    model = estimator.model_
    reader = replace(estimator._label_reader, strict=False)
    true, predicted = (row_paths(gathered(x), reader, estimator.classes_) for x in (y, answers))
    check_consistent_length(true, predicted)
    # A fold may have labels that the estimator never saw, which count as missed.
    tree = model.taxonomy
    if unseen := {path for paths in true for path in paths} - tree.index.keys():
        tree = Taxonomy([*tree.paths, *unseen])
    is_trained = np.zeros(len(tree), bool)
    is_trained[[tree.index[path] for path in model.taxonomy.paths]] = model.set_rule.counts > 0
    chosen, wanted = (true_sets(tree, each)[0] for each in (predicted, true))
    sums = SetSums.of(None, chosen, wanted, row_weights(sample_weight, len(true)))
    return score_sets(sums, is_trained)


@dataclass(frozen=True)
class _Scorer:
    name: str

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        scores = score_estimator(estimator, X, y, sample_weight)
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


def _score(
    true: Labels, predicted: Labels, sample_weight: Any, reader: LabelReader, partial: bool
) -> dict[str, Any]:
    weights = None if sample_weight is None else np.asarray(gathered(sample_weight), np.float64)
    check_consistent_length(true.codes, predicted.codes, weights)
    lenient = replace(reader, strict=False)
    truths, answers = [(path,) for path in true.paths(lenient)], predicted.paths(lenient)
    return score_confusion(
        confusion_of(truths, true.codes, answers, predicted.codes, weights, partial)
    )
