"""A scikit-learn classifier over every method."""

import numbers
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from hotdist.dataset.rows import stacked
from hotdist.errors import InputError
from hotdist.estimator.label_sets import holds_sets, in_form
from hotdist.estimator.outputs import Outputs
from hotdist.estimator.partitions import fit_on_workers
from hotdist.estimator.rows import MATRIX, part_features, training_rows
from hotdist.estimator.scorers import score_estimator
from hotdist.estimator.targets import Targets, read_set_targets, read_targets
from hotdist.execution import usable_cores
from hotdist.execution.dask.collections import (
    current_client,
    gathered,
    is_collection,
    map_parts,
    no_rows_of,
)
from hotdist.features.featurizer import MAX_FEATURES
from hotdist.features.matrices import as_csr
from hotdist.model.model import Model, for_answering
from hotdist.objective.methods import ONE_VS_REST
from hotdist.settings.prediction import AnswerSettings
from hotdist.settings.training import TrainSettings
from hotdist.training.in_memory import fit_rows

Output = Callable[[Outputs, sp.csr_array], np.ndarray | sp.csr_array]


class HierarchicalSVC(ClassifierMixin, BaseEstimator):
    """A support vector classifier whose labels form a tree.

    `X` is a sparse or dense matrix, a data frame, or a Dask array or data frame. `y` holds one
    path a row, such as "comp/graphics", or one column a level. For sets of labels it is an
    indicator matrix, or a list of paths a row. Predictions take the same form.

    Parameters
    ----------
    method : str
        "orthogonal", "hierarchical", "multitask", "per-node", "flat", "path-01", "path-loss" or
        "one-vs-rest". Sets of labels get the last.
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

    def __init__(
        self,
        method: str = "orthogonal",
        *,
        C: float = 1.0,
        alpha: float | None = None,
        diagonal: str = "ones",
        k: Any = None,
        beta: float = 1.0,
        sharing: float = 1.0,
        average_loss: bool = False,
        bias: bool = True,
        kernel: str = "linear",
        gamma: float | None = None,
        degree: int = 2,
        landmarks: int = 2000,
        taxonomy: Any = None,
        label_separator: str | None = None,
        inner_labels: str = "leaf",
        class_weight: str | Mapping[Any, float] | None = None,
        solver: str = "dual",
        averaging: str = "accelerated",
        tol: float = 0.01,
        absolute_gap: float | None = None,
        max_rounds: int | None = None,
        calibrate: bool = True,
        beam: int | None = None,
        threads: int | None = None,
        random_state: Any = 0,
        multi_path: str | None = None,
        set_metric: str = "mean_f1",
        ancestor_share: float = 0.2,
        group_size: int | None = None,
        prune: float | None = None,
    ) -> None:
        self.method = method
        self.C = C
        self.alpha = alpha
        self.diagonal = diagonal
        self.k = k
        self.beta = beta
        self.sharing = sharing
        self.average_loss = average_loss
        self.bias = bias
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.landmarks = landmarks
        self.taxonomy = taxonomy
        self.label_separator = label_separator
        self.inner_labels = inner_labels
        self.class_weight = class_weight
        self.solver = solver
        self.averaging = averaging
        self.tol = tol
        self.absolute_gap = absolute_gap
        self.max_rounds = max_rounds
        self.calibrate = calibrate
        self.beam = beam
        self.threads = threads
        self.random_state = random_state
        self.multi_path = multi_path
        self.set_metric = set_metric
        self.ancestor_share = ancestor_share
        self.group_size = group_size
        self.prune = prune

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
        labels = y, sample_weight, self.taxonomy, self.label_separator
        if holds_sets(y, self.multi_path, self.method):
            targets = read_set_targets(*labels)
        else:
            targets = read_targets(*labels, self.inner_labels)
        settings = self._settings(targets)
        if features is None:
            model = fit_on_workers(client, X, self.n_features_in_, targets, settings, self.k)
        else:
            targets.require_rows(features.shape[0])
            rows = training_rows(features, targets.nodes, targets.weights, targets.sets)
            model = fit_rows(rows, targets.taxonomy, settings, targets.inner_labels, k=self.k)
        self.model_: Model = for_answering(model)
        self.classes_ = targets.classes
        self.n_iter_: int = model.training["rounds"]
        self._class_nodes, self._label_reader = targets.class_nodes, targets.reader
        self._set_form = targets.sets and targets.sets.form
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
        check_is_fitted(self, "model_")
        if self._set_form:
            return in_form(self._apply(Outputs.sets, X), self._set_form, self.classes_)
        classes = self._apply(Outputs.predictions, X)
        return self.classes_[classes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return rows × `classes_` of calibrated probabilities. With one path, a row sums to 1."""
        return self._apply(Outputs.probabilities, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return rows × `classes_` of margins; with two classes, the second one's alone.

        A class's margin is its lead over its best rival, at the fork of its path where that lead
        is least. So only the class that the method's rule picks has a positive one. For sets
        of labels, it is a class's probability less the cut at which it is chosen.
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
        if targets.sets:
            if self.method not in ("orthogonal", ONE_VS_REST):
                raise InputError(
                    f"The method {self.method!r} needs one label a row, and y holds sets. "
                    "Use 'one-vs-rest', or pass multi_path='error' if y has a column a level."
                )
            values["method"] = ONE_VS_REST
        class_weight = targets.by_node_name(self.class_weight)
        return TrainSettings.parse(values | {"seed": int(seed), "class_weight": class_weight})

    def _features(self, X: Any) -> sp.csr_array:
        if is_collection(X):
            return sp.vstack(map_parts(part_features, X), format="csr")
        return as_csr(validate_data(self, X, reset=False, **MATRIX), self.n_features_in_)

    def _apply(self, output: Output, X: Any) -> Any:
        check_is_fitted(self, "model_")
        settings = AnswerSettings.parse({"beam": self.beam})
        threads = 1 if is_collection(X) else self.threads or usable_cores()
        outputs = Outputs(self.model_, self._class_nodes, settings, threads)
        if not is_collection(X):
            return output(outputs, self._features(X))
        validate_data(self, no_rows_of(X), reset=False, skip_check_array=True)
        return stacked(map_parts(_apply_to_part, X, output, outputs))


def _apply_to_part(part: Any, output: Output, outputs: Outputs) -> Any:
    return output(outputs, part_features(part))
