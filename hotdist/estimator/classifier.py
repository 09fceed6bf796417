"""A scikit-learn classifier over every method."""

import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from hotdist.dataset.rows import stacked
from hotdist.errors import InputError
from hotdist.estimator.fitting import MATRIX, Targets, part_features
from hotdist.estimator.labels import encode, encode_sets, holds_sets, in_form
from hotdist.estimator.scorers import score_estimator
from hotdist.execution import usable_cores
from hotdist.execution.dask.collections import (
    current_client,
    gathered,
    is_collection,
    map_parts,
    no_rows_of,
)
from hotdist.features.matrices import as_csr
from hotdist.io.conventions import MAX_FEATURES
from hotdist.model.model import Model, for_answering
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import NEVER
from hotdist.model.set_head import SetHead
from hotdist.objective.methods import LABEL_SET_METHOD, METHODS
from hotdist.settings.prediction import AnswerSettings
from hotdist.settings.training import TrainSettings

_DEFAULTS = TrainSettings.parse({})


@dataclass(eq=False, repr=False)  # for the plain `__init__` that scikit-learn requires
class HierarchicalSVC(ClassifierMixin, BaseEstimator):
    """A support vector classifier whose labels form a tree.

    `X` is a sparse or dense matrix, a data frame, or a Dask array or data frame. `y` holds one
    path a row, such as "comp/graphics", or one column a level. For sets of labels it is an
    indicator matrix, or a list of paths a row. Predictions take the same form.

    Parameters
    ----------
    method : str
        "orthogonal-by-level", "orthogonal", "hierarchical", "multitask", "per-node", "flat",
        "path-01", "path-loss" or "one-vs-rest". Sets of labels get the last.
    multi_path : {"keep", "error"}, optional
        Whether a row of `y` is a set of labels, or the levels of one path. By default a matrix
        of 0 and 1 holds sets. Lists that look like sets need this, or the method "one-vs-rest".
    C : float
        The weight of each row's loss, as in LinearSVC.
    k : array of shape (n_nodes, n_nodes), optional
        The orthogonality penalty's own coefficients, in place of `alpha` and `diagonal`.
    taxonomy : Taxonomy, path of a taxonomy file, or list of paths, optional
        The tree. With one, a label may be a bare node name. By default it comes from the labels.
    label_separator : str, optional
        Between the levels of a label. By default ">" or "/", whichever the labels hold.
    inner_labels : {"leaf", "partial", "drop"}
        For rows that stop above a leaf: let that node be predicted, train only the levels named,
        or leave them out.
    class_weight : "balanced", or dict from label to weight, optional
    beam : int, optional
        How many paths `predict` keeps at each level. By default one, greedy descent.
    random_state : int, RandomState or None
        Seeds the order of the rows, a kernel's landmarks and the rows held out for calibration.

    Every other parameter is the option of `hotdist train` with the same name.

    Attributes
    ----------
    classes_ : array of shape (n_classes,), or (n_classes, n_levels)
    model_ : hotdist.Model
        It has the taxonomy and both bounds, and can explain, back off and be saved.
    n_iter_ : int
        The solver's rounds.
    n_features_in_, feature_names_in_
    """

    method: str = _DEFAULTS.method
    _: KW_ONLY
    C: float = _DEFAULTS.C
    alpha: float | None = _DEFAULTS.alpha
    diagonal: str = _DEFAULTS.diagonal
    k: Any = None
    beta: float = _DEFAULTS.beta
    sharing: float = _DEFAULTS.sharing
    average_loss: bool = _DEFAULTS.average_loss
    bias: bool = _DEFAULTS.bias
    kernel: str = _DEFAULTS.kernel
    gamma: float | None = _DEFAULTS.gamma
    degree: int = _DEFAULTS.degree
    landmarks: int = _DEFAULTS.landmarks
    taxonomy: Any = None
    label_separator: str | None = None
    inner_labels: str = "leaf"
    class_weight: str | Mapping[Any, float] | None = _DEFAULTS.class_weight
    solver: str = _DEFAULTS.solver
    averaging: str = _DEFAULTS.averaging
    tol: float = _DEFAULTS.tol
    absolute_gap: float | None = _DEFAULTS.absolute_gap
    max_rounds: int | None = _DEFAULTS.max_rounds
    calibrate: bool = _DEFAULTS.calibrate
    beam: int | None = None
    threads: int | None = _DEFAULTS.threads
    random_state: Any = _DEFAULTS.seed
    multi_path: str | None = None
    set_metric: str = _DEFAULTS.set_metric
    ancestor_share: float = _DEFAULTS.ancestor_share
    group_size: int | None = _DEFAULTS.group_size
    prune: float | None = _DEFAULTS.prune

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit in this process; or, for a Dask collection under a `Client`, on its workers."""
        AnswerSettings.parse({"beam": self.beam})
        validate_data(self, no_rows_of(X), y, skip_check_array=True)
        if (width := getattr(self, "n_features_in_", 0)) > MAX_FEATURES:
            raise InputError(
                f"X has {width:,} columns; the limit is {MAX_FEATURES:,}. Hash the features into "
                "fewer, or leave out the columns that no row uses."
            )
        client = current_client() if is_collection(X) else None
        features = None if client else self._features(X)
        y = gathered(y)
        as_sets = holds_sets(y, self.multi_path, self.method)
        labels = encode_sets(y, self.taxonomy) if as_sets else encode(y)
        targets = Targets.of(
            labels, sample_weight, self.taxonomy, self.label_separator, self.inner_labels
        )
        options = dict(self._settings(targets), k=self.k, checks=False)
        if features is None:
            model = targets.fit_on_workers(client, X, self.n_features_in_, options)
        else:
            model = targets.fit_here(features, options)
        self.model_ = for_answering(model)
        self.classes_ = targets.classes
        self.n_iter_ = model.training["rounds"]
        self._class_nodes, self._label_reader = targets.class_nodes, targets.reader
        self._set_form = labels.set_form
        if not model.training["converged"]:
            warnings.warn(
                f"The solver stopped after {self.n_iter_:,} rounds, with the optimum between "
                f"{model.training['lower']:.6g} and {model.training['upper']:.6g}. Scale the "
                "features, lower C, or raise max_rounds or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> np.ndarray | sp.csr_array | list[list[str]]:
        """Return each row's label, by the method's own rule or by a search `beam` paths wide."""
        classes = self._apply(Outputs.predictions, X)
        if self._set_form:
            return in_form(classes, self._set_form, self.classes_)
        return self.classes_[classes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return rows × `classes_` of calibrated probabilities. With one path, a row sums to 1."""
        return self._apply(Outputs.probabilities, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return rows × `classes_` of margins; with two classes, the second one's alone.

        A class's margin is its lead over the best competing one, at the fork of its path where
        that lead is least. So only the class that the method's rule picks has a positive one. For
        sets of labels, it is a class's probability less the threshold at which it is chosen.
        """
        margins = self._apply(Outputs.margins, X)
        return margins[:, 1] if len(self.classes_) == 2 and not self._set_form else margins

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose whole path, or whole set, is right."""
        return 1 - float(score_estimator(self, X, y, sample_weight)["error"])

    def _settings(self, targets: Targets) -> TrainSettings:
        given = self.get_params(deep=False)
        values = {name: given[name] for name in given.keys() & TrainSettings.model_fields}
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        if targets.rows.label_sets is not None:
            if self.method == _DEFAULTS.method:
                values["method"] = LABEL_SET_METHOD
            elif self.method in METHODS and not METHODS[self.method].label_sets:
                raise InputError(
                    f"The method {self.method!r} needs one label a row, and y holds sets. Use "
                    f"{LABEL_SET_METHOD!r}, or pass multi_path='error' if y has a column a level."
                )
        class_weight = targets.by_node_name(self.class_weight)
        return TrainSettings.parse(values | {"seed": int(seed), "class_weight": class_weight})

    def _features(self, X: Any) -> sp.csr_array:
        if is_collection(X):
            return sp.vstack(map_parts(part_features, X), format="csr")
        return as_csr(validate_data(self, X, reset=False, **MATRIX), self.n_features_in_)

    def _apply(self, output: Callable[..., Any], X: Any) -> Any:
        check_is_fitted(self, "model_")
        settings = AnswerSettings.parse({"beam": self.beam})
        threads = 1 if is_collection(X) else self.threads or usable_cores()
        outputs = Outputs(self.model_, self._class_nodes, settings, threads)
        if not is_collection(X):
            return output(outputs, self._features(X))
        validate_data(self, no_rows_of(X), reset=False, skip_check_array=True)
        return stacked(map_parts(lambda part, own: output(own, part_features(part)), X, outputs))


@dataclass(frozen=True)
class Outputs:
    """A model's answers, probabilities and margins, arranged by the estimator's classes."""

    model: Model
    class_nodes: np.ndarray  # two spellings of one path share a node; the first stands for it
    settings: AnswerSettings
    threads: int

    def predictions(self, features: sp.csr_array) -> np.ndarray | sp.csr_array:
        """Return each row's class; or, for sets of labels, rows × classes."""
        model = self.model
        answers = model.head.answer(model.scorer, features, self.settings, self.threads)
        if model.label_sets:
            return answers.to_matrix(len(model.taxonomy))[:, self.class_nodes]
        return self._classes_of(answers.nodes)

    def probabilities(self, features: sp.csr_array) -> np.ndarray:
        head, scorer = self.model.head, self.model.scorer
        if isinstance(head, PathHead):
            return self._by_class(head.leaf_probabilities(scorer, features), features.shape[0], 0.0)
        assert isinstance(head, SetHead)
        return head.probabilities(scorer, features)[:, self.class_nodes].toarray()

    def margins(self, features: sp.csr_array) -> np.ndarray:
        head, scorer, n_rows = self.model.head, self.model.scorer, features.shape[0]
        if isinstance(head, SetHead):
            return self.probabilities(features) - head.thresholds[self.class_nodes]
        spans = scorer.spans(n_rows, len(scorer.tree))
        runs = ((span, self._leaf_margins(features[span])) for span in spans)
        return self._by_class(runs, n_rows, NEVER)  # finite, as scikit-learn's metrics require

    def _leaf_margins(self, features: sp.csr_array) -> np.ndarray:
        """Return each leaf's lead over its best competitor, at the fork where it is least."""
        scorer, tree = self.model.scorer, self.model.scorer.tree
        scores = scorer.scores(features).astype(np.float64)
        if scorer.layout.rule == "leaf":
            return _leads(scores[:, tree.leaves], np.array([0, len(tree.leaves)]))
        leads = _leads(scores, tree.group_starts)
        for depth in range(2, tree.depths.max() + 1):
            level = np.flatnonzero(tree.depths == depth)
            leads[:, level] = np.minimum(leads[:, level], leads[:, tree.parents[level]])
        return leads[:, tree.leaves]

    def _classes_of(self, nodes: np.ndarray) -> np.ndarray:
        distinct, first = np.unique(self.class_nodes, return_index=True)
        return first[np.searchsorted(distinct, nodes)]

    def _by_class(
        self, runs: Iterable[tuple[slice, np.ndarray]], n_rows: int, unreachable: float
    ) -> np.ndarray:
        tree = self.model.scorer.tree
        classes = self._classes_of(tree.nodes[tree.leaves])
        result = np.full((n_rows, len(self.class_nodes)), unreachable)
        for span, by_leaf in runs:
            result[span, classes] = by_leaf
        return result


def _leads(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each score less the best other one in its run of columns; infinity if it is alone."""

    def over_group(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(operation.reduceat(values, starts[:-1], axis=1), np.diff(starts), axis=1)

    best = over_group(np.maximum, scores)
    is_best = scores == best
    second = over_group(np.maximum, np.where(is_best, -np.inf, scores))
    return scores - np.where(is_best & (over_group(np.add, is_best) == 1), second, best)
